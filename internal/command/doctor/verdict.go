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

// ceilings gives some stages, by name, other top rates than those measured.
type ceilings map[string]float64

var unlimited = math.Inf(1)

// onCores replaces the ceilings of all the stages that the cores share.
func onCores(rate float64) ceilings {
	return ceilings{decompressStage: unlimited, decodeStage: unlimited, coresStage: rate}
}

func (e *exam) stage(name string) *Stage {
	return &e.Stages[slices.IndexFunc(e.Stages, func(s Stage) bool { return s.Name == name })]
}

// allowedRate is the rate that the step and the stages allow.
func (e *exam) allowedRate(changed ceilings) float64 {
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

// nodeRate scales one rank's trial up to all the ranks of the node.
func (e *exam) nodeRate(run *Run) float64 { return run.Rate * float64(e.Ranks) }

// currentRate is the rate that gains are counted from.
func (e *exam) currentRate() float64 {
	switch {
	case e.tooLittleMemory != nil:
		return 0
	case e.cause != "" && e.Run.WaitShare > tolerance:
		return min(e.nodeRate(e.Run), e.allowedRate(nil))
	}
	return e.allowedRate(nil)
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

// correctByTrial corrects the ceilings by what the reader was seen to do. A short measurement can come out too low.
func (e *exam) correctByTrial() {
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
		e.correctByTrial()
	}
	slowest := e.slowest(func(s Stage) bool { return s.Counts })
	// A single rank that never waited shows that the cores are enough, whatever was measured. It does not show that of
	// the store, since reading ahead or the cache may have hidden it.
	keptUp := e.Run != nil && e.Ranks == 1 && e.Run.WaitShare <= tolerance && slowest.Kind == CPU && e.Run.Batches > 1
	switch {
	case e.tooLittleMemory != nil:
		e.Bottleneck, e.cause = Memory, fmt.Sprintf("The reader refuses to run: %v.", e.tooLittleMemory)
	case e.moreMemoryRun != nil && e.moreMemoryRun.Rate > memoryGain*e.Run.Rate:
		e.Bottleneck = Memory
		e.cause = fmt.Sprintf("The reader's budget is too small to fetch ahead well: it gave %s samples a second, and %s with --memory %s.", number(e.Run.Rate), number(e.moreMemoryRun.Rate), sizeWord(e.moreMemory))
	case e.Needed == 0 || (slowest.Ceiling < (1-tolerance)*e.Needed && !keptUp):
		e.Bottleneck, slowest.Limits = slowest.Kind, true
	case e.Run == nil || e.Run.WaitShare <= tolerance:
		e.Bottleneck = None
	default:
		e.explainWaiting()
	}
}

// explainWaiting is for a loop that waited though each stage alone is fast enough.
func (e *exam) explainWaiting() {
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
	size = e.local.sizes[compression] / e.local.sizes[e.local.compression]
	fetched := size
	if compression != catalog.None { // all fields then come together
		fetched /= e.local.fetchedShare
	}
	cost := e.cores.with(e.cores.asAsked, e.local.compression) / e.cores.with(e.cores.asAsked, compression)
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
		if compression != e.local.compression {
			size, changed := e.recompressed(compression)
			gain := e.allowedRate(changed) / e.allowedRate(nil)
			e.Compression = append(e.Compression, Compression{string(compression), size, gain, gain > 1+tolerance && e.Bottleneck != None})
		}
	}
}

// addAdvice adds advice with the rate that it should give, and reports whether that is worth the trouble.
func (e *exam) addAdvice(advice Advice, changed ceilings) bool {
	advice.Rate = cmp.Or(advice.Rate, e.allowedRate(changed))
	if e.currentRate() > 0 {
		advice.Gain = advice.Rate / e.currentRate()
	}
	e.Advice = append(e.Advice, advice)
	return advice.Gain > 1+tolerance
}

// addAdviceIfItHelps is addAdvice for a remedy that was measured, and may have turned out useless.
func (e *exam) addAdviceIfItHelps(text, command string, changed ceilings) {
	if !e.addAdvice(Advice{Text: text, Command: command}, changed) || e.allowedRate(changed) <= (1+tolerance)*e.allowedRate(nil) {
		e.Advice = e.Advice[:len(e.Advice)-1]
	}
}
