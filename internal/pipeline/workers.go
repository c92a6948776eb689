package pipeline

import (
	"context"
	"time"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/trace"
)

// job is some rows of a batch to run the outputs on.
type job struct {
	batch    *Batch
	from, to int
}

// workerPool lets the workers with the lowest numbers work, and starts each when it is first wanted.
type workerPool struct {
	ctx      context.Context
	jobs     chan job
	start    func(work func())
	load     *load
	trace    *trace.Writer
	isNeeded bool
	rowsEach int // the goroutines that make up a worker

	mu            routine.Watched
	size, started int
}

func (p *workerPool) resize(size int) {
	p.mu.Change(func() {
		for p.size = size * p.rowsEach; p.isNeeded && p.started < p.size; p.started++ {
			number := p.started
			p.start(func() { p.work(number) })
		}
	})
}

// awaitTurn reports false once the pipeline is stopped. The first worker always has its turn, and drains the jobs.
func (p *workerPool) awaitTurn(number int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mu.Await(p.ctx, func() bool { return number < p.size }) == nil
}

func (p *workerPool) work(number int) {
	var w output.Worker
	for p.awaitTurn(number) {
		job, ok := <-p.jobs
		if !ok {
			return
		}
		p.do(&w, number, job)
	}
}

func (p *workerPool) do(w *output.Worker, number int, job job) {
	b, began := job.batch, time.Now()
	defer b.working.Done()
	w.Tally = output.Tally{}
	b.fill(p.ctx, w, job.from, job.to)
	p.trace.Span(trace.Decode+trace.Track(number), "decode", began)
	busy := time.Since(began) / time.Duration(p.rowsEach)
	p.load.busy.Add(int64(busy))
	p.load.reading.Add(int64(w.Tally.Reading) / int64(p.rowsEach))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Times.Decoding += busy
	b.Cache.Add(w.Tally)
}

func (p *workerPool) count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.size
}
