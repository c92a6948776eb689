// Package doctor finds out what holds a reader back. It measures each stage alone, runs the reader as a training loop
// would, and holds both against what the model's step needs.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/internal/sys/tuning"
	"github.com/shardctl/shardctl/reader"
)

// The shares of Options.Duration that the measurements get.
const (
	sampleShare = 0.10
	storeShare  = 0.15
	probeShare  = 0.05 // each of several
	trialShare  = 0.40
)

const (
	defaultDuration = 10 * time.Second
	defaultBatch    = 64
	defaultMemory   = 1 << 30
	// ampleConnections is what the store is measured with, unless the user chose a number.
	ampleConnections = 64
)

var quiet = slog.New(slog.DiscardHandler)

// Options describes the run to examine.
type Options struct {
	Reader reader.Options
	// StepTime is that of the model. With 0, the slowest stage is named.
	StepTime time.Duration
	Duration time.Duration
	// Ranks share this node. 0 asks the launcher's variables.
	Ranks int
	// Checkpoints is the room to leave on the cache's disk. 0 leaves what the cache would.
	Checkpoints int64
	// Command spells a command on the user's source, with those of their flags that the words do not replace.
	Command func(verb string, words ...string) string
}

// exam holds what has been measured so far.
type exam struct {
	Options
	Report
	source   string
	machine  machine.Limits
	dataset  fetch.Dataset
	scratch  string
	warnings warnings

	// tooLittleMemory is the reader's refusal to run in its budget.
	tooLittleMemory error
	sample          sample
	cores           coreRates
	// roomier is the trial again, with the budget roomyBytes.
	roomier    *Run
	roomyBytes int64
	cause      string // why the bottleneck is one, where no stage's ceiling shows it
}

// Examine measures for about Options.Duration. Its trial fills the cache, as reading does.
func Examine(ctx context.Context, source string, opts Options) (_ *Report, err error) {
	e := &exam{Options: opts, source: source, machine: machine.Read()}
	e.Report = Report{GPUs: []GPU{}, Compression: []Compression{}, Advice: []Advice{}}
	if err := e.completeOptions(); err != nil {
		return nil, err
	}
	fetcher, err := fetch.New(fetch.Config{S3: e.Reader.S3, IndexDir: e.Reader.IndexDir, CacheDir: fetch.CacheOff, Log: quiet})
	if err != nil {
		return nil, err
	}
	defer fetcher.Close()
	if e.scratch, err = os.MkdirTemp("", "shardctl-doctor"); err != nil {
		return nil, err
	}
	defer os.RemoveAll(e.scratch)

	stopWatching := watchGPUs()
	if err = e.openReader(ctx); err == nil {
		err = e.examineShards(ctx, fetcher)
	} else if errors.Is(err, dataset.ErrNoShards) {
		err = e.examineLooseFiles(ctx, fetcher.Stores(), err)
	}
	e.GPUs = append(e.GPUs, stopWatching()...)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	e.putInWords()
	return &e.Report, nil
}

func (e *exam) completeOptions() (err error) {
	r := &e.Reader
	if r.WorldSize == 0 && r.Rank == 0 {
		if r.Rank, r.WorldSize, err = machine.RankFromEnv(); err != nil {
			return fmt.Errorf("%w: %w", reader.ErrOptions, err)
		}
	}
	r.BatchSize, r.Epochs, r.Logger = cmp.Or(r.BatchSize, defaultBatch), 0, slog.New(&e.warnings)
	e.Duration, e.Ranks = cmp.Or(e.Duration, defaultDuration), cmp.Or(e.Ranks, e.machine.Ranks)
	if r.WorldSize > 0 {
		r.WorldSize = max(r.WorldSize, e.Ranks)
	}
	if e.StepTime > 0 {
		e.Needed = float64(e.Ranks*r.BatchSize) / e.StepTime.Seconds()
	}
	e.roomyBytes = max(defaultMemory, 4*r.Memory)
	if r.Memory == 0 {
		e.roomyBytes = 4 * defaultMemory
	}
	if e.machine.Memory > 0 {
		e.roomyBytes = min(e.roomyBytes, e.machine.Memory/int64(2*e.Ranks)>>20<<20)
	}
	return nil
}

func (e *exam) time(share float64) time.Duration { return time.Duration(share * float64(e.Duration)) }

// openReader finds bad options and sources before any time is spent.
func (e *exam) openReader(ctx context.Context) error {
	opts := e.Reader
	opts.Logger = quiet
	r, err := reader.Open(ctx, e.source, opts)
	if errors.Is(err, reader.ErrNoIndex) && opts.EpochSteps == 0 { // the trial keeps no other rank waiting
		e.Reader.EpochSteps, opts.EpochSteps = math.MaxInt32, math.MaxInt32
		r, err = reader.Open(ctx, e.source, opts)
	}
	if err != nil {
		return e.unlessMemory(err)
	}
	return r.Close()
}

// unlessMemory keeps a refusal of the memory budget as a finding, and returns any other error.
func (e *exam) unlessMemory(err error) error {
	if errors.Is(err, tuning.ErrTooSmall) {
		e.tooLittleMemory = err
		return nil
	}
	return err
}

func (e *exam) examineShards(ctx context.Context, fetcher *fetch.Fetcher) (err error) {
	if e.dataset, err = fetcher.Open(ctx, e.source); err != nil {
		return err
	}
	e.Source, e.Store.SmallShards = e.dataset.Source.Name, e.dataset.HasSmallShards()
	if err := e.takeSample(ctx, fetcher); err != nil {
		return err
	}
	if err := e.measureCores(ctx); err != nil {
		// The cause is likely in the data, and then the user's own reader names the sample.
		_, trialErr := e.trial(ctx, e.Reader)
		return cmp.Or(trialErr, fmt.Errorf("reading a copy of some samples: %w", err))
	}
	e.measureFit()
	for _, measure := range []func(context.Context) error{e.measureStore, e.measureCacheDisk, e.addCoreStages, e.measureTransfer, e.runTrials} {
		if err := measure(ctx); err != nil {
			return err
		}
	}
	e.decide()
	e.weighCompression()
	return e.advise(ctx)
}
