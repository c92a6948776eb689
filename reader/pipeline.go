package reader

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/fetch/retry"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/trace"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// maxPlans bounds the steps planned ahead where samples are so small that the memory budget does not.
const maxPlans = 1024

// pipeline runs from one position on:
//
//	planner ─plans─► assembler ─building─► finisher ─ready─► Reader.next
//	   └─► fetcher        └─► workers
type pipeline struct {
	reader *Reader // only for what is constant after Open, and the meters
	ctx    context.Context
	cancel context.CancelCauseFunc
	stages sync.WaitGroup

	plans    chan plan
	jobs     chan rowsJob
	building chan *builder
	ready    chan *builder
	slots    chan struct{} // one for each batch that is being made or is ready

	ahead       atomic.Int64 // plans that the consumer has not taken
	asked       atomic.Int64 // the latest epoch that it has asked for a batch of
	hasGathered atomic.Bool  // the first batch's first bytes have come
	changed     chan struct{}

	planned atomic.Pointer[order.Position] // the end of the latest plan, which a prefetch service is told

	crew crew
	control

	sent          int64         // the planner's count of plans
	planBytes     int64         // the planner's: about the size of a recent plan
	blocked       time.Duration // the planner's, since its last plan
	warnOfRepeats sync.Once
	hasClasses    *bool        // the assembler's, once it is known
	lastArrays    []namedArray // the finisher's
}

// plan is what one batch is made of. It holds the part of each item.
type plan struct {
	epoch, step int
	end         order.Position
	items       []item
	padding     int
	isFiller    bool // the one item is only there to pad with
	blocked     time.Duration
	err         error
}

type item struct {
	part   *fetch.Part
	sample int32
	seed   uint64 // for augmentation
}

func release(items []item) {
	for _, item := range items {
		item.part.Release()
	}
}

func (r *Reader) startPipeline() *pipeline {
	prefetch := r.budget.prefetch
	p := &pipeline{
		reader: r, plans: make(chan plan, maxPlans), jobs: make(chan rowsJob, 256), building: make(chan *builder, prefetch),
		ready: make(chan *builder, prefetch), slots: make(chan struct{}, prefetch), changed: make(chan struct{}, 1),
	}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	p.asked.Store(r.at.Epoch)
	p.windowBegan, p.before = time.Now(), r.meters.total()
	p.apply()
	at := r.at
	p.run(func() {
		defer close(p.plans)
		if r.order != nil {
			p.planIndexed(at)
		} else {
			p.planStreamed(at)
		}
	})
	p.run(func() { p.announcePlan(at) })
	p.run(p.assemble)
	p.run(p.finish)
	return p
}

// run turns a stage's panic into the reader's error, so that it cannot take down a program that embeds the reader.
func (p *pipeline) run(stage func()) {
	p.stages.Go(func() {
		if err := routine.Recover(func() error { stage(); return nil }); err != nil {
			p.cancel(err)
		}
	})
}

func (p *pipeline) stop() {
	p.cancel(errClosed)
	p.stages.Wait()
	for plan := range p.plans {
		release(plan.items)
	}
	for _, queue := range []chan *builder{p.building, p.ready} {
		for len(queue) > 0 {
			(<-queue).batch.Release()
		}
	}
}

func (p *pipeline) signal() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// await is for the planner. It reports false once the pipeline is stopped.
func (p *pipeline) await(condition func() bool) bool {
	for !condition() {
		began := time.Now()
		select {
		case <-p.changed:
			p.blocked += time.Since(began)
		case <-p.ctx.Done():
			return false
		}
	}
	return p.ctx.Err() == nil
}

// awaitRoom holds the planner back until so many more bytes fit. What the very next batch needs always does, or the
// run would hang.
func (p *pipeline) awaitRoom(bytes int64) bool {
	r := p.reader
	return p.await(func() bool { return p.ahead.Load() == 0 || r.fetcher.Held()+bytes <= r.budget.chunks })
}

// awaitEpoch holds the planner to one epoch ahead, and to none past the run's end. It returns the context that counts
// the epoch's traffic.
func (p *pipeline) awaitEpoch(epoch int64) (context.Context, bool) {
	last := int64(p.reader.opts.Epochs) - 1
	ok := p.await(func() bool {
		return epoch <= p.asked.Load() || (epoch == p.asked.Load()+1 && (last < 0 || epoch <= last))
	})
	return retry.WithMeter(p.ctx, p.reader.meters.of(epoch)), ok
}

// send passes a plan on, or releases it if the pipeline is stopped. It returns when there is room for another.
func (p *pipeline) send(plan plan) bool {
	bytes := int64(len(plan.items)) * p.reader.budget.sampleBytes
	if p.reader.order == nil { // without an index, parts are loaded by now
		for _, item := range plan.items {
			bytes += item.part.Size() / int64(item.part.Len())
		}
	}
	p.planBytes = max(bytes, p.planBytes*7/8)
	plan.blocked, p.blocked = p.blocked, 0
	p.sent++
	p.ahead.Add(1)
	p.planned.Store(new(plan.end))
	select {
	case p.plans <- plan:
		return plan.err == nil && p.await(p.mayPlan)
	case <-p.ctx.Done():
		release(plan.items)
		return false
	}
}

// mayPlan lets the read-ahead grow to its size only as batches are taken. A burst at the start would take the link and
// the cores from the batches that are needed first.
func (p *pipeline) mayPlan() bool {
	ahead, allowed := p.ahead.Load(), p.readAhead.Load()
	if p.reader.opts.ReadAhead == 0 {
		allowed = min(allowed, tuning.LeastAhead+(p.sent-ahead)*p.planBytes/2)
	}
	return (ahead-int64(p.reader.budget.prefetch))*p.planBytes < allowed
}

func (p *pipeline) take(ctx context.Context, epoch int64) (*Batch, error) {
	if p.asked.Swap(epoch) != epoch {
		p.signal()
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	asked, ready := time.Now(), len(p.ready)
	select {
	case built := <-p.ready:
		<-p.slots
		p.ahead.Add(-1)
		p.signal()
		taken := time.Now()
		if err := built.awaitUpload(); err != nil {
			built.batch.Release()
			return nil, err
		}
		tally := &built.batch.tally
		tally.waitedForFetch = max(0, built.arrived.Sub(asked))
		tally.waitedForDecode, tally.waitedForUpload = taken.Sub(asked)-tally.waitedForFetch, time.Since(taken)
		p.tune(ready)
		return built.batch, nil
	case <-p.ctx.Done():
		return nil, context.Cause(p.ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// assemble starts a batch for each plan, as slots come free.
func (p *pipeline) assemble() {
	defer close(p.building)
	defer close(p.jobs)
	for {
		began := time.Now()
		select {
		case p.slots <- struct{}{}:
		case <-p.ctx.Done():
			return
		}
		asked, hasPlan := time.Now(), len(p.plans) > 0
		plan, ok := <-p.plans
		if !ok {
			return
		}
		b := p.newBuilder(plan)
		if b.batch.tally.decodeBlocked = asked.Sub(began); !hasPlan {
			b.arrived = time.Now()
			p.starved.Add(int64(b.arrived.Sub(asked)))
		}
		if b.err == nil {
			b.err = b.gather()
		}
		p.building <- b
		p.beginReadingAhead()
	}
}

func (p *pipeline) beginReadingAhead() {
	if !p.hasGathered.Swap(true) {
		p.signal()
	}
}

func (p *pipeline) finish() {
	for b := range p.building {
		b.working.Wait()
		began := time.Now()
		if b.err == nil {
			b.err = b.complete()
		}
		b.batch.tally.decoding += time.Since(began)
		p.reader.trace.Span(trace.Batch, "batch", began)
		p.ready <- b
	}
}
