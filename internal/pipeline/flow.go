package pipeline

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// maxSteps bounds the steps planned ahead where samples are so small that the memory budget does not.
const maxSteps = 1024

// flow carries steps from the supply to the assembler, and holds the supply back. It implements supply.Flow.
type flow struct {
	ctx    context.Context
	link   Link
	budget *tuning.Budget
	meters *Meters
	// lastEpoch is -1 for a run without end.
	lastEpoch    int64
	startsSlowly bool

	steps     chan plannedStep
	changed   chan struct{}
	readAhead atomic.Int64
	ahead     atomic.Int64 // the steps that the consumer has not taken
	asked     atomic.Int64 // the latest epoch that it has asked for a batch of
	hasBegun  atomic.Bool
	planned   atomic.Pointer[supply.Position] // the end of the latest step
	borrowed  atomic.Int64                    // the number of the latest step that a batch has wanted to borrow from

	// These are the supply's.
	upcoming  *laterStep
	sent      int64
	stepBytes int64         // about the size of a recent step
	blocked   time.Duration // since the last step
}

// Link is the fetching behind the supply, as far as it is budgeted and tuned.
type Link interface {
	// Held is the memory that chunks hold.
	Held() int64
	IsRemote() bool
	SetConnections(count int)
}

type plannedStep struct {
	supply.Step
	blocked time.Duration // how long the supply stood still before it
	next    *laterStep
}

func newFlow(ctx context.Context, link Link, budget *tuning.Budget, meters *Meters, at supply.Position) *flow {
	f := &flow{ctx: ctx, link: link, budget: budget, meters: meters, steps: make(chan plannedStep, maxSteps), changed: make(chan struct{}, 1)}
	f.upcoming = newLaterStep(0)
	f.borrowed.Store(-1)
	f.asked.Store(at.Epoch)
	f.planned.Store(&at)
	return f
}

// wake has the supply look again at what it waits for.
func (f *flow) wake() {
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

func (f *flow) await(condition func() bool) bool {
	for !condition() && !f.isAwaited() {
		began := time.Now()
		select {
		case <-f.changed:
			f.blocked += time.Since(began)
		case <-f.ctx.Done():
			return false
		}
	}
	return f.ctx.Err() == nil
}

// isAwaited reports whether the batch that the consumer needs next may be waiting to borrow from the upcoming step.
func (f *flow) isAwaited() bool {
	return f.borrowed.Load() >= f.upcoming.number && f.ahead.Load() <= lookahead
}

// awaitStep has the supply plan a step, even past the memory budget or the run's last epoch.
func (f *flow) awaitStep(step *laterStep) bool {
	for latest := f.borrowed.Load(); latest < step.number && !f.borrowed.CompareAndSwap(latest, step.number); {
		latest = f.borrowed.Load()
	}
	f.wake()
	select {
	case <-step.sent:
		return true
	case <-f.ctx.Done():
		return false
	}
}

func (f *flow) Context() context.Context { return retry.WithMeter(f.ctx, &f.meters.Unassigned) }

func (f *flow) HasBegun() bool { return f.hasBegun.Load() }

// AwaitRoom always admits what the very next batch needs, or the run would hang.
func (f *flow) AwaitRoom(bytes int64) bool {
	return f.await(func() bool { return f.ahead.Load() == 0 || f.link.Held()+bytes <= f.budget.Chunks })
}

// AwaitEpoch holds the supply to one epoch ahead, and to none past the run's end.
func (f *flow) AwaitEpoch(epoch int64) (context.Context, bool) {
	ok := f.await(func() bool { return f.mayFetch(epoch) })
	return retry.WithMeter(f.ctx, f.meters.Of(epoch)), ok
}

func (f *flow) mayFetch(epoch int64) bool {
	return epoch <= f.asked.Load() || (epoch == f.asked.Load()+1 && (f.lastEpoch < 0 || epoch <= f.lastEpoch))
}

func (f *flow) Send(step supply.Step) bool {
	if step.Err == nil && step.Start.Epoch < f.asked.Load() { // the consumer has gone on to a later epoch
		supply.Release(step.Items)
		return f.ctx.Err() == nil
	}
	f.stepBytes = max(step.Bytes, f.stepBytes*7/8)
	f.sent++
	f.ahead.Add(1)
	if step.Err == nil {
		f.planned.Store(new(step.End))
	}
	this, next := f.upcoming, newLaterStep(f.sent)
	select {
	case f.steps <- plannedStep{step, f.blocked, next}:
		this.Step, this.next = step, next
		close(this.sent)
		f.blocked, f.upcoming = 0, next
		return step.Err == nil && f.await(func() bool { return f.mayPlan() && f.mayFetch(step.Start.Epoch) })
	case <-f.ctx.Done():
		supply.Release(step.Items)
		return false
	}
}

// mayPlan lets the read-ahead grow to its size only as batches are taken. A burst at the start would take the link and
// the cores from the batches that are needed first.
func (f *flow) mayPlan() bool {
	ahead, allowed := f.ahead.Load(), f.readAhead.Load()
	if f.startsSlowly {
		allowed = min(allowed, tuning.LeastAhead+(f.sent-ahead)*f.stepBytes/2)
	}
	return f.HasBegun() && (ahead-int64(f.budget.Prefetch))*f.stepBytes < allowed
}

// begin says that the first batch's first bytes have come.
func (f *flow) begin() {
	if !f.HasBegun() {
		f.hasBegun.Store(true)
		f.wake()
	}
}

// ask says which epoch the consumer is in.
func (f *flow) ask(epoch int64) {
	if f.asked.Swap(epoch) != epoch {
		f.wake()
	}
}

// consumed says that the consumer has taken a step.
func (f *flow) consumed() {
	f.ahead.Add(-1)
	f.wake()
}
