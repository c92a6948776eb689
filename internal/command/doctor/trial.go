package doctor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/reader"
)

const (
	// A trial whose first batch is late goes on waiting for it, up to so many times its length.
	firstBatchWait = 2
)

// runTrials runs the user's reader. If that falls short of what the stages allow, and its budget is tight, it runs
// again with more memory, since only that shows whether memory is the cause.
func (e *exam) runTrials(ctx context.Context) (err error) {
	if e.tooLittleMemory != nil {
		return nil
	}
	if e.Run, err = e.trial(ctx, e.Reader); err != nil {
		return e.unlessMemory(err)
	}
	if e.Run.WaitShare <= tolerance || e.nodeRate(e.Run) > 0.8*e.allowedRate(nil) || !e.isMemoryTight() {
		return nil
	}
	opts := e.Reader
	opts.Memory, opts.ReadAhead, opts.Logger = e.moreMemory, 0, quiet
	if e.Run.NetworkBytes > 0 && !e.Run.neededNoNetwork {
		opts.CacheDir = reader.CacheOff // or it would gain from what the first has fetched
	}
	e.moreMemoryRun, err = e.trial(ctx, opts)
	return err
}

// isMemoryTight reports whether the budget may be too small for the shuffle window, some batches and reading ahead.
func (e *exam) isMemoryTight() bool {
	const blockBytes, readAheadBytes, batches = 5 << 20, 192 << 20, 12
	r := e.Reader
	lanes := max(1, cmp.Or(r.Lanes, order.DefaultLanes)/r.WorldSize)
	sampleBytes := e.local.sizes[catalog.None]
	window := float64(lanes*max(1, r.Window)) * max(blockBytes, 4*sampleBytes)
	wanted := window + readAheadBytes + batches*float64(r.BatchSize)*(sampleBytes+float64(e.cores.uploadBytes))
	memory := cmp.Or(r.Memory, defaultMemory)
	return (float64(memory) < wanted && memory < e.moreMemory) || (r.ReadAhead > 0 && r.ReadAhead < readAheadBytes)
}

// reading is a trial's totals at a moment, in seconds and bytes.
type reading struct{ at, waited, network float64 }

// loop stands for a training loop.
type loop struct {
	reader   *reader.Reader
	stepTime time.Duration
	received int64 // by the process, before it began
	began    time.Time
	end      time.Time

	run      Run
	samples  int64
	stepping float64 // seconds spent in steps
	byEpoch  map[int]reader.Stats
	readings []reading
}

// trial runs a reader from its first batch on for a share of the time.
func (e *exam) trial(ctx context.Context, opts reader.Options) (*Run, error) {
	length, cpu := e.time(trialShare), cpuSeconds()
	l := &loop{stepTime: e.StepTime, began: time.Now(), received: retry.Received.Load(), byEpoch: map[int]reader.Stats{}, readings: []reading{{}}}
	r, err := reader.Open(ctx, e.source, opts)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	l.reader, l.end = r, time.Now().Add(firstBatchWait*length)
	for time.Now().Before(l.end) {
		// The reader's figures can be read only between batches, so a long wait is broken off now and then.
		tick, cancel := context.WithTimeout(ctx, max(time.Millisecond, length/ticks))
		err := l.take(ctx, tick, length)
		if tick.Err() != nil && errors.Is(err, tick.Err()) {
			err = nil
		}
		cancel()
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return nil, err
		}
		l.read()
	}
	final, run := l.readings[len(l.readings)-1], &l.run
	run.Timeline, run.CoresBusy = timeline(l.readings), (cpuSeconds()-cpu)/final.at
	if run.Batches == 0 {
		run.FirstBatch, run.WaitShare = final.at, 1
		return run, nil
	}
	steady := final.at - run.FirstBatch
	run.Rate, run.WaitShare = float64(l.samples)/steady, min(1, max(0, 1-l.stepping/steady))
	run.neededNoNetwork = r.CurrentEpoch() > 0 && float64(l.byEpoch[0].NetworkBytes) < 0.02*e.local.fetchedBytes*float64(l.byEpoch[0].Samples)
	return run, nil
}

// take takes batches until the tick or the epoch ends.
func (l *loop) take(ctx, tick context.Context, length time.Duration) error {
	for batch, err := range l.reader.Epoch(tick) {
		if err != nil {
			return err
		}
		l.run.Batches++
		if l.run.Batches == 1 {
			l.run.FirstBatch, l.end = time.Since(l.began).Seconds(), time.Now().Add(max(length, l.stepTime*3/2))
		}
		l.samples += int64(len(batch.Samples))
		if l.stepTime > 0 {
			arrived := time.Now()
			routine.SleepExactly(ctx, l.stepTime)
			l.stepping += time.Since(arrived).Seconds()
		}
		if tick.Err() != nil {
			break
		}
	}
	return nil
}

// read notes the totals. The reader counts its waiting epoch by epoch.
func (l *loop) read() {
	stats := l.reader.Stats()
	before, waited := l.byEpoch[stats.Epoch], &l.run.waitedFor
	l.byEpoch[stats.Epoch] = stats
	l.run.NetworkBytes = retry.Received.Load() - l.received // with what comes for the next epoch
	if before.Batches > 0 || stats.Epoch > 0 {              // the first batch is another matter
		waited.fetch += stats.Fetch.Waited - before.Fetch.Waited
		waited.decode += stats.Decode.Waited - before.Decode.Waited
		waited.upload += stats.Upload.Waited - before.Upload.Waited
	}
	at := time.Since(l.began).Seconds()
	l.readings = append(l.readings, reading{at, at - l.stepping, float64(l.run.NetworkBytes)})
}

// timeline cuts the readings into intervals of equal length.
func timeline(readings []reading) (intervals []Tick) {
	length := readings[len(readings)-1].at / ticks
	var before reading
	for n := 1; n <= ticks; n++ {
		at := float64(n) * length
		for len(readings) > 2 && readings[1].at < at {
			readings = readings[1:]
		}
		from, to := readings[0], readings[1]
		part := min(1, (at-from.at)/max(1e-9, to.at-from.at))
		now := reading{at, from.waited + part*(to.waited-from.waited), from.network + part*(to.network-from.network)}
		intervals = append(intervals, Tick{at, min(1, max(0, now.waited-before.waited)/length), max(0, now.network-before.network) / length})
		before = now
	}
	return intervals
}
