package doctor

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/internal/sys/tuning"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/tarshard"
)

// The shares of Options.Duration that the measurements get.
const (
	copyShare  = 0.10
	storeShare = 0.15
	probeShare = 0.05 // each of several
	trialShare = 0.40
)

const (
	defaultDuration = 10 * time.Second
	defaultBatch    = 64
	defaultMemory   = 1 << 30
	// defaultConnections is what the store is measured with, unless the user chose a number.
	defaultConnections = 64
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
	local           localCopy
	cores           coreRates
	// moreMemoryRun is the trial again, with the budget moreMemory.
	moreMemoryRun *Run
	moreMemory    int64
	cause         string // why the bottleneck is one, where no stage's ceiling shows it
}

func (e *exam) time(share float64) time.Duration { return time.Duration(share * float64(e.Duration)) }

// unlessMemory keeps a refusal of the memory budget as a finding, and returns any other error.
func (e *exam) unlessMemory(err error) error {
	if errors.Is(err, tuning.ErrTooSmall) {
		e.tooLittleMemory = err
		return nil
	}
	return err
}

var compressions = []catalog.Compression{catalog.None, catalog.Zstd, catalog.Gzip}

// tableRows stands for the compression of Parquet and JSON Lines, whose rows likewise cost work before they are samples.
const tableRows catalog.Compression = "the rows of tables"

// localCopy is some of the dataset's own samples, copied to local shards. Reading those at full speed tells what the cores
// can do with this data, by the reader's own code and with no store in the way.
type localCopy struct {
	samples []tarshard.Sample
	bytes   int64
	// compression is the dataset's. sizes has the bytes a sample of the copy in each.
	compression catalog.Compression
	sizes       map[catalog.Compression]float64
	// fetchedBytes is what the reader fetches for one sample of the dataset, and fetchedShare its part of all the bytes.
	fetchedBytes, fetchedShare float64
	// rowSeconds is the CPU time of reading a table's row.
	rowSeconds float64
}

// coreRates are the rates of reading the copies at full speed.
type coreRates struct {
	// asBytes delivers the copy in each compression undecoded, and asAsked the plain one with the user's options.
	asBytes map[catalog.Compression]float64
	asAsked float64
	// firstEpoch is the rate before the decoded cache is filled, where there is one.
	firstEpoch float64
	// coresUsed is the CPU time that decoding had in each second.
	coresUsed float64
	// uploadBytes is what goes to the device for one sample.
	uploadBytes int
}

// with is the rate that results when decoding at the given rate shares the cores with decompressing.
func (c coreRates) with(decoding float64, compression catalog.Compression) float64 {
	return 1 / (1/decoding + max(0, 1/c.asBytes[compression]-1/c.asBytes[catalog.None]))
}

// usesCache follows the reader: by default only remote shards are cached.
func (e *exam) usesCache() bool {
	isRemote := slices.ContainsFunc(e.dataset.Shards, func(shard *dataset.Shard) bool { return shard.Place.IsRemote() })
	return e.Fit.CacheDir != "" && e.Reader.CacheDir != reader.CacheOff && (isRemote || e.Reader.CacheDir != "")
}

func (e *exam) cachedShare() float64 {
	if !e.usesCache() || e.Fit.Bytes == 0 {
		return 0
	}
	return min(1, float64(e.Fit.Cached)/float64(e.Fit.Bytes))
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

// warnings collects those of the readers, to be shown with the findings.
type warnings struct {
	mu    sync.Mutex
	texts []string
}

func (*warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (w *warnings) WithAttrs([]slog.Attr) slog.Handler             { return w }
func (w *warnings) WithGroup(string) slog.Handler                  { return w }

func (w *warnings) Handle(_ context.Context, record slog.Record) error {
	const maxWarnings = 5
	// The doctor reports these in its own words, or they may be about its local copy.
	for _, topic := range []string{"shardctl doctor", "class order", "skipped ", "samples repeat"} {
		if strings.Contains(record.Message, topic) {
			return nil
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.texts) < maxWarnings && !slices.Contains(w.texts, record.Message) {
		w.texts = append(w.texts, record.Message)
	}
	return nil
}
