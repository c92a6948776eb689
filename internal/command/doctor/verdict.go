package doctor

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

const (
	// tolerance is the share of the time that a loop may wait, and the least gain that is worth a change.
	tolerance = 0.1
	// memoryGain is how much faster a run with more memory must be, since two runs differ by chance too.
	memoryGain = 1.3
)

var stageKinds = map[string]Bottleneck{cacheStage: Disk, decompressStage: CPU, decodeStage: CPU, coresStage: CPU, transferStage: Transfer}

// ceilings replaces those of some stages, by name.
type ceilings map[string]float64

var unlimited = math.Inf(1)

// onCores replaces the ceilings of all the stages that the cores share.
func onCores(rate float64) ceilings {
	return ceilings{decompressStage: unlimited, decodeStage: unlimited, coresStage: rate}
}

func (e *exam) stage(name string) *Stage {
	return &e.Stages[slices.IndexFunc(e.Stages, func(s Stage) bool { return s.Name == name })]
}

// overall is the rate that the step and the stages allow.
func (e *exam) overall(changed ceilings) float64 {
	rate := cmp.Or(e.Needed, unlimited)
	for _, stage := range e.Stages {
		if ceiling, isChanged := changed[stage.Name]; isChanged {
			rate = min(rate, ceiling)
		} else if stage.Counts {
			rate = min(rate, stage.Ceiling)
		}
	}
	return rate
}

// nodeRate takes one rank's trial for all of them.
func (e *exam) nodeRate(run *Run) float64 { return run.Rate * float64(e.Ranks) }

// present is the rate that gains are counted from.
func (e *exam) present() float64 {
	switch {
	case e.tooLittleMemory != nil:
		return 0
	case e.cause != "" && e.Run.WaitShare > tolerance:
		return min(e.nodeRate(e.Run), e.overall(nil))
	}
	return e.overall(nil)
}

// slowest returns the first stage with the lowest ceiling, of those that are accepted.
func (e *exam) slowest(accept func(Stage) bool) (slowest *Stage) {
	for i, stage := range e.Stages {
		if stage.Ceiling > 0 && accept(stage) && (slowest == nil || stage.Ceiling < slowest.Ceiling) {
			slowest = &e.Stages[i]
		}
	}
	return slowest
}

// heedTrial corrects the ceilings by what the reader was seen to do. A short measurement can come out too low.
func (e *exam) heedTrial() {
	const manyBatches = 20 // more than can lie ready
	run := e.Run
	store := e.stage(storeStage)
	if run.neededNoNetwork && e.Store.Remote && e.usesCache() && store.Counts {
		store.Counts, store.Note = false, store.Note+"; not needed, as the cache has the data"
	}
	if seen := float64(run.NetworkBytes) / run.Timeline[ticks-1].End; seen > e.Store.Rate {
		store.Note += fmt.Sprintf("; the reader got %s/s", bytesText(seen))
		store.Ceiling, e.Store.Rate = store.Ceiling*seen/e.Store.Rate, seen
	}
	for i := range e.Stages {
		if stage := &e.Stages[i]; stage.Counts && (stage.Kind == CPU || stage.Kind == Transfer) && run.Batches >= manyBatches {
			stage.Ceiling = max(stage.Ceiling, run.Rate)
		}
	}
}

func (e *exam) decide() {
	if e.Run != nil {
		e.heedTrial()
	}
	slowest := e.slowest(func(s Stage) bool { return s.Counts })
	// With one rank, a trial that never waited outweighs a ceiling, unless reading ahead or the cache hid the store.
	keptUp := e.Run != nil && e.Ranks == 1 && e.Run.WaitShare <= tolerance && slowest.Kind == CPU && e.Run.Batches > 1
	switch {
	case e.tooLittleMemory != nil:
		e.Bottleneck, e.cause = Memory, fmt.Sprintf("The reader refuses to run: %v.", e.tooLittleMemory)
	case e.roomier != nil && e.roomier.Rate > memoryGain*e.Run.Rate:
		e.Bottleneck = Memory
		e.cause = fmt.Sprintf("The reader's budget is too small to fetch ahead well: it gave %s samples a second, and %s with --memory %s.", number(e.Run.Rate), number(e.roomier.Rate), sizeWord(e.roomyBytes))
	case e.Needed == 0 || (slowest.Ceiling < (1-tolerance)*e.Needed && !keptUp):
		e.Bottleneck, slowest.Limits = slowest.Kind, true
	case e.Run == nil || e.Run.WaitShare <= tolerance:
		e.Bottleneck = None
	default:
		e.blameWaiting()
	}
}

// blameWaiting is for a loop that waited though each stage alone is fast enough.
func (e *exam) blameWaiting() {
	blamed, why := e.slowest(func(s Stage) bool { return s.Counts || s.Name == cacheStage }), "and the marked stage has the least to spare"
	switch waited := e.Run.waitedFor; {
	case waited.upload > max(waited.fetch, waited.decode) && e.stage(transferStage).Counts:
		blamed, why = e.stage(transferStage), "mostly for copies to the device"
	case waited.decode > waited.fetch || e.Run.CoresBusy > 0.7*float64(e.machine.Cores):
		blamed, why = e.stage(coresStage), fmt.Sprintf("mostly for the cores, of which the reader got %.1f", e.Run.CoresBusy)
	case e.Store.Remote && e.stage(storeStage).Counts:
		blamed, why = e.stage(storeStage), "mostly for replies from the store"
	}
	e.Bottleneck, blamed.Limits = blamed.Kind, true
	e.cause = fmt.Sprintf("Each stage alone is fast enough, yet the loop waited %.0f%% of the time, %s.", 100*e.Run.WaitShare, why)
}

// recompressed is what the stages would give if the data were stored another way.
func (e *exam) recompressed(compression catalog.Compression) (size float64, changed ceilings) {
	size = e.sample.sizes[compression] / e.sample.sizes[e.sample.compression]
	fetched := size
	if compression != catalog.None { // all fields then come together
		fetched /= e.sample.fetchedShare
	}
	cost := e.cores.with(e.cores.asAsked, e.sample.compression) / e.cores.with(e.cores.asAsked, compression)
	return size, e.fetching(fetched, onCores(e.stage(coresStage).Ceiling/cost))
}

// fetching adds the ceilings of the store and the cache for samples of another size, relative to the present one.
func (e *exam) fetching(size float64, changed ceilings) ceilings {
	for _, name := range []string{storeStage, cacheStage} {
		if stage := e.stage(name); stage.Counts {
			changed[name] = stage.Ceiling / size
		}
	}
	return changed
}

func (e *exam) weighCompression() {
	for _, compression := range compressions {
		if compression != e.sample.compression {
			size, changed := e.recompressed(compression)
			gain := e.overall(changed) / e.overall(nil)
			e.Compression = append(e.Compression, Compression{string(compression), size, gain, gain > 1+tolerance && e.Bottleneck != None})
		}
	}
}
