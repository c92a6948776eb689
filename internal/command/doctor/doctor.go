// Package doctor finds out what holds a reader back. It measures each stage alone, runs the reader as a training loop
// would, and compares both with what the model's step needs.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/reader"
)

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
	e.moreMemory = max(defaultMemory, 4*r.Memory)
	if r.Memory == 0 {
		e.moreMemory = 4 * defaultMemory
	}
	if e.machine.Memory > 0 {
		e.moreMemory = min(e.moreMemory, e.machine.Memory/int64(2*e.Ranks)>>20<<20)
	}
	return nil
}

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

func (e *exam) examineShards(ctx context.Context, fetcher *fetch.Fetcher) (err error) {
	if e.dataset, err = fetcher.Open(ctx, e.source); err != nil {
		return err
	}
	e.Source, e.Store.SmallShards = e.dataset.Source.Name, e.dataset.HasSmallShards()
	if err := e.makeLocalCopy(ctx, fetcher); err != nil {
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

func (e *exam) putInWords() {
	e.Verdict = e.verdict()
	add := func(topic, text string) { e.Findings = append(e.Findings, Finding{topic, text}) }
	if e.Run != nil {
		add("trial", e.Run.words(e.StepTime > 0))
	}
	for _, gpu := range e.GPUs {
		add("gpu", fmt.Sprintf("%s was %.0f%% busy meanwhile, with the work of all processes.", gpu.Name, 100*gpu.Utilization))
	}
	switch trip := "A round trip takes " + timeText(e.Store.RoundTrip); {
	case e.Store.LooksFar:
		add("store", trip+", so the store looks to be in another region.")
	case e.Store.Remote:
		add("store", trip+", so the store looks to be near.")
	}
	if e.Store.LooseFiles {
		add("layout", fmt.Sprintf("The source is loose files, of %s a sample, and each costs a request of its own.", bytesText(e.local.fetchedBytes)))
		return
	}
	warnings := e.dataset.LayoutWarnings()
	if !e.dataset.Indexed {
		warnings = append(warnings, "the shards have no index, so each is read from its start, without checksums (shardctl index adds one)")
	}
	for _, warning := range warnings {
		add("layout", strings.ToUpper(warning[:1])+warning[1:]+".")
	}
	if len(warnings) == 0 {
		add("layout", plural(len(e.dataset.Shards), "indexed shard")+", with nothing amiss.")
	}
	for _, warning := range e.warnings.texts {
		add("warning", warning)
	}
	if budgets := int64(e.Ranks) * e.Reader.Memory; e.machine.Memory > 0 && budgets > e.machine.Memory {
		add("warning", fmt.Sprintf("--memory lets the readers take %s, and this node or container has %s.", bytesText(float64(budgets)), bytesText(float64(e.machine.Memory))))
	}
	add("room", e.Fit.words())
	add("compression", e.compressionWords())
}

func (e *exam) verdict() string {
	limit := e.slowest(func(s Stage) bool { return s.Limits })
	switch {
	case e.cause != "":
		return e.cause
	case limit == nil && e.Store.LooseFiles:
		return fmt.Sprintf("The store gives the %s samples a second that the step needs.", e.Need())
	case limit == nil:
		return fmt.Sprintf("The reader keeps up with the %s samples a second that the step needs. If training is slow, the cause is in the step itself.", e.Need())
	case e.Needed == 0:
		return fmt.Sprintf("The slowest stage is %q, at %s samples a second. Pass --step-time to learn whether that is enough.", limit.Name, limit.Rate())
	}
	text := fmt.Sprintf("The stage %q gives %s samples a second and the step needs %s, so the model waits about %.0f%% of the time.",
		limit.Name, limit.Rate(), e.Need(), 100*(1-limit.Ceiling/e.Needed))
	if next := e.slowest(func(s Stage) bool { return s.Counts && s.Kind != limit.Kind }); next != nil && next.Ceiling < e.Needed {
		text += fmt.Sprintf(" After that, %q is too slow as well, at %s.", next.Name, next.Rate())
	}
	return text
}

func (e *exam) compressionWords() string {
	var sizes []string
	outcome := "A change would not make this run faster."
	for _, trial := range slices.Backward(e.Compression) {
		sizes = append(sizes, fmt.Sprintf("%.0f%% with %s", 100*trial.Size, trial.Name))
		if trial.Pays {
			outcome = fmt.Sprintf("--compress %s would pay: %.1f times the rate, on this link and these cores.", trial.Name, trial.Gain)
		} else if fit := e.Fit; e.Store.Remote && !fit.OnDisk && fit.Bytes > 0 && trial.Size*float64(fit.Bytes) <= float64(fit.CacheRoom) && !strings.HasPrefix(outcome, "--") {
			outcome = fmt.Sprintf("With --compress %s the data would fit in the cache.", trial.Name)
		}
	}
	return fmt.Sprintf("Of their present size, %s took %s. %s", plural(len(e.local.samples), "sample"), strings.Join(sizes, " and "), outcome)
}
