// Package pipeline joins one supply of samples to a list of outputs. It owns the goroutines, keeps them within the
// memory budget, and tunes them:
//
//	supply ─steps─► assembler ─ready─► Next
//	                  ├─► workers, which run the outputs on rows
//	                  └─► a goroutine for each batch, which completes it
package pipeline

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/trace"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// Config is all that a pipeline is made of. It does not change while one runs.
type Config struct {
	output.Env
	Supply  supply.Supply
	Outputs []output.Output
	// Collate, unless nil, gets each batch once it is padded: one at a time and in order, unless CollatesAtOnce.
	Collate        func(*output.Batch) error
	CollatesAtOnce bool
	// Prepare is output.External's.
	Prepare func([]output.Sample) any
	// RowsPerWorker is how many rows each worker is at, of which all but one wait for another process.
	RowsPerWorker int
	// Started, unless nil, is given each pipeline's context.
	Started func(ctx context.Context)
	// Announce runs beside the pipeline, and can ask how far the supply has planned.
	Announce func(ctx context.Context, planned func() supply.Position)
	// LosesRows says that a run goes on after samples are left out of a batch, and DropsPadding that the batch is
	// then shorter.
	LosesRows, DropsPadding bool
	// Epochs, unless 0, is where the run ends.
	Epochs int

	Link   Link
	Tuner  *tuning.Tuner
	Meters Meters
	Host   machine.Limits
	Trace  *trace.Writer
	Log    *slog.Logger

	standIn *standIn // outlasts a pipeline
}

// Pipeline makes batches from one position on. Its exported methods are for one goroutine, the consumer.
type Pipeline struct {
	*Config
	ctx        context.Context
	cancel     context.CancelCauseFunc
	goroutines sync.WaitGroup

	flow        *flow
	workers     *workerPool
	allowance   *output.Allowance
	ready       chan *Batch   // in order, from when they are begun
	slots       chan struct{} // one for each batch that is being made or is ready
	completed   atomic.Int64  // of the ready batches
	collating   sync.Mutex
	load        load
	idleWorkers sync.Pool // of *output.Worker, for borrowed samples

	// These are the consumer's.
	taken    []*Batch // from ready, and not yet delivered
	observer observer
	worker   output.Worker
}

var errStopped = errors.New("the reader is closed")

// Start begins to fetch and decode.
func (c *Config) Start(at supply.Position) *Pipeline {
	p := &Pipeline{Config: c, ready: make(chan *Batch, c.Budget.Prefetch), slots: make(chan struct{}, c.Budget.Prefetch)}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	if c.Started != nil {
		c.Started(p.ctx)
	}
	p.allowance = output.NewAllowance(c.Budget)
	p.flow = newFlow(p.ctx, c.Link, c.Budget, &c.Meters, at)
	p.flow.lastEpoch, p.flow.startsSlowly = int64(c.Epochs)-1, !c.Tuner.IsReadAheadByHand()
	p.workers = &workerPool{ctx: p.ctx, jobs: make(chan job, 256), start: p.run, load: &p.load, trace: c.Trace, isNeeded: len(c.Outputs) > 0, rowsEach: max(1, c.RowsPerWorker)}
	p.observer = observer{tuner: c.Tuner, link: c.Link, meters: &c.Meters, load: &p.load, trace: c.Trace, began: time.Now(), before: c.Meters.total()}
	p.applySettings()
	p.run(func() {
		defer close(p.flow.steps)
		c.Supply.Run(p.flow, at)
	})
	p.run(func() { c.Announce(p.ctx, func() supply.Position { return *p.flow.planned.Load() }) })
	p.run(p.assemble)
	return p
}

// run turns a goroutine's panic into the reader's error, so that it cannot take down a program that embeds the reader.
func (p *Pipeline) run(work func()) {
	p.goroutines.Go(func() {
		routine.GrowStack()
		if err := routine.Recover(func() error { work(); return nil }); err != nil {
			p.cancel(err)
		}
	})
}

// Stop ends the goroutines, and frees the batches that were not delivered.
func (p *Pipeline) Stop() {
	p.cancel(errStopped)
	p.goroutines.Wait()
	for step := range p.flow.steps {
		supply.Release(step.Items)
	}
	for batch := range p.ready {
		batch.Release()
	}
	for _, batch := range p.taken {
		batch.Release()
	}
}

func (p *Pipeline) applySettings() {
	p.workers.resize(p.Tuner.Workers)
	p.Link.SetConnections(p.Tuner.Connections)
	p.flow.readAhead.Store(p.Tuner.ReadAhead)
	p.flow.wake()
	p.Trace.Count("workers", int64(p.Tuner.Workers))
	p.Trace.Count("connections", int64(p.Tuner.Connections))
	p.Trace.Count("read-ahead", p.Tuner.ReadAhead)
}

// assemble begins a batch for each step, as slots come free.
func (p *Pipeline) assemble() {
	defer close(p.ready)
	defer close(p.workers.jobs)
	var previous chan struct{}
	for number := int64(0); ; number++ {
		began := time.Now()
		select {
		case p.slots <- struct{}{}:
		case <-p.ctx.Done():
			return
		}
		asked, wasPlanned := time.Now(), len(p.flow.steps) > 0
		step, ok := <-p.flow.steps
		if !ok {
			return
		}
		b := p.newBatch(output.NewBatch(p.ctx, &p.Env, step.Step), number)
		b.Times.FetchBlocked, b.Times.DecodeBlocked = step.blocked, asked.Sub(began)
		if !wasPlanned {
			b.Arrived = time.Now()
			b.Starved = b.Arrived.Sub(asked)
		}
		b.next = step.next
		p.ready <- b
		if b.Err == nil {
			b.Err = p.handOut(b)
		}
		p.load.starved.Add(int64(b.Starved))
		p.flow.begin()
		b.Earlier, previous = previous, b.done
		p.run(func() { p.complete(b) })
	}
}

func (p *Pipeline) newBatch(made *output.Batch, number int64) *Batch {
	*made.Charge = output.Charge{Allowance: p.allowance, Number: number}
	return &Batch{Batch: made, done: make(chan struct{}), freed: p.flow.wake}
}

// handOut gives a batch's rows to the workers as their bytes arrive.
func (p *Pipeline) handOut(b *Batch) error {
	if err := b.Await(0); err != nil {
		return err
	}
	p.flow.begin() // the next requests' round trip then passes while the rest of the batch comes
	if err := b.begin(p.Outputs); err != nil {
		return err
	}
	rowsPerJob := min(max(1, len(b.Items)/(4*p.Host.Cores)), 32) // a job for each would cost more than parsing a small field
	for _, o := range p.Outputs {
		if o.Cost(0).IsSlow || p.RowsPerWorker > 1 {
			rowsPerJob = 1
		}
	}
	for row, handed := 0, 0; row < len(b.Items); row++ {
		if err := b.Await(row); err != nil {
			return err
		}
		if len(p.Outputs) > 0 && (row+1-handed == rowsPerJob || row+1 == len(b.Items)) {
			b.working.Add(1)
			p.workers.jobs <- job{b, handed, row + 1}
			handed = row + 1
		}
	}
	return nil
}

// complete finishes a batch once the workers have.
func (p *Pipeline) complete(b *Batch) {
	defer close(b.done)
	defer b.AwaitEarlier() // so that done stands for the earlier batches too
	defer p.completed.Add(1)
	b.working.Wait()
	began := time.Now()
	if b.Err == nil {
		b.Err = routine.Recover(func() error { return p.finish(b) })
	}
	b.next = nil // or a retained batch would keep every later step
	b.needsStandIn = b.good == 0 && p.LosesRows && b.Gaps != supply.GapsClosedToNone
	b.Times.Decoding += time.Since(began)
	if p.Collate != nil && !p.CollatesAtOnce {
		b.AwaitEarlier()
		began = time.Now()
	}
	if b.Err == nil && !b.needsStandIn {
		b.Err = p.collate(b)
	}
	if b.Err == nil && !b.needsStandIn && p.Prepare != nil {
		b.Prepared = p.Prepare(b.Samples)
	}
	p.Trace.Span(trace.Batch+trace.Track(b.Number%int64(p.Budget.Prefetch)), "batch", began)
}

func (p *Pipeline) collate(b *Batch) error {
	if p.Collate == nil {
		return nil
	}
	if !p.CollatesAtOnce {
		p.collating.Lock()
		defer p.collating.Unlock()
	}
	began := time.Now()
	defer func() { b.Times.Decoding += time.Since(began) }()
	if err := p.ctx.Err(); err != nil {
		return err
	}
	return p.Collate(b.Batch)
}

// Next returns the next batch of an epoch, which the caller must Release. Batches of earlier epochs are dropped.
func (p *Pipeline) Next(ctx context.Context, epoch int64) (*Batch, error) {
	p.flow.ask(epoch)
	asked, ready := time.Now(), p.completed.Load()
	b, err := p.peek(ctx, 0)
	for ; err == nil && b.Start.Epoch < epoch && b.Err == nil; b, err = p.peek(ctx, 0) {
		b.Release()
		p.taken = p.taken[1:]
	}
	if err == nil && b.Err == nil && p.LosesRows {
		err = p.fillIfBlank(ctx, b)
	}
	if err != nil {
		return nil, err
	}
	p.taken = slices.Delete(p.taken, 0, 1)
	taken := time.Now()
	if b.Err == nil {
		b.Uploaded, b.Err = b.AwaitUpload()
	}
	if b.Err != nil {
		b.Release()
		return nil, b.Err
	}
	b.Times.WaitedForFetch = max(0, b.Arrived.Sub(asked))
	b.Times.WaitedForDecode, b.Times.WaitedForUpload = taken.Sub(asked)-b.Times.WaitedForFetch, time.Since(taken)
	if p.observer.observe(2*int(ready) < p.Budget.Prefetch) {
		p.Log.Debug("tuned", "workers", p.Tuner.Workers, "connections", p.Tuner.Connections, "read_ahead", p.Tuner.ReadAhead)
		p.applySettings()
	}
	return b, nil
}

// peek returns the batch that comes after so many others, once it is complete. Those must have been peeked at.
func (p *Pipeline) peek(ctx context.Context, after int) (*Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if after == len(p.taken) {
		b, err := receive(ctx, p.ctx, p.ready)
		if b == nil {
			return nil, cmp.Or(err, context.Cause(p.ctx), errStopped)
		}
		p.taken = append(p.taken, b)
		p.allowance.SetDue(b.Number)
	}
	b := p.taken[after]
	if _, err := receive(ctx, p.ctx, b.done); err != nil {
		return nil, err
	}
	if !b.hasLeft {
		b.hasLeft = true
		<-p.slots
		p.completed.Add(-1)
		p.flow.consumed()
	}
	return b, nil
}

// receive waits for a channel unless either context ends.
func receive[T any](ctx, pipeline context.Context, channel chan T) (value T, err error) {
	select {
	case value = <-channel:
		return value, nil
	case <-pipeline.Done():
		return value, context.Cause(pipeline)
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// fillIfBlank pads a batch that has no good sample with copies of the stand-in, so that it has the same tensors and
// values as any other. If no batch has had a good sample yet, it looks ahead in the epoch for one.
func (p *Pipeline) fillIfBlank(ctx context.Context, b *Batch) error {
	const mostRows = 1 << 14 // or data that is all bad would be read whole before it is refused
	for i := 0; p.standIn == nil && i*len(b.Faults) < mostRows; i++ {
		later, err := p.peek(ctx, i)
		if err != nil {
			return err
		}
		if later.Err != nil {
			break
		}
		p.standIn = later.firstGood(p.ctx)
		if later.needsStandIn {
			later.Release() // it is made anew
		}
		if later.End.Epoch != b.Start.Epoch {
			break
		}
	}
	if !b.needsStandIn {
		return nil
	}
	sample, rows := cmp.Or(p.standIn, &standIn{}), max(1, len(b.Samples))
	if b.Gaps == supply.GapsClosed {
		rows = 1
	}
	filled := p.newBatch(output.NewStandIn(p.ctx, &p.Env, b.Step, rows, &sample.Sample, sample.seed), b.Number)
	filled.Arrived = b.Arrived
	b.Err = filled.begin(p.Outputs)
	if b.Err == nil {
		filled.fill(p.ctx, &p.worker, 0, 1)
		b.Err = p.finish(filled)
	}
	if b.Err == nil {
		b.Err = p.collate(filled)
	}
	filled.Damage, filled.Err = b.Damage, b.Err
	b.Release()
	b.Batch, b.needsStandIn = filled.Batch, false
	return nil
}
