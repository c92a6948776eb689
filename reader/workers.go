package reader

import (
	"errors"
	"sync"
	"time"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/trace"
)

// rowsJob is some rows of a batch to decode and run the stages on.
type rowsJob struct {
	builder     *builder
	from, to    int
	withClasses bool
}

// worker does jobs one at a time.
type worker struct {
	*pipeline
	number  int
	decoder *decode.Decoder
	scratch []byte // for the decoded cache's entries
	tally   tally  // of the present job
}

// crew lets the workers with the lowest numbers work, and starts each when it is first wanted.
type crew struct {
	mu            sync.Mutex
	size, started int
	resized       chan struct{}
}

func (p *pipeline) setWorkers(size int) {
	c := &p.crew
	c.mu.Lock()
	defer c.mu.Unlock()
	if size == c.size || !p.reader.hasWork() {
		return
	}
	if c.resized != nil {
		close(c.resized)
	}
	for c.size, c.resized = size, make(chan struct{}); c.started < size; c.started++ {
		w := &worker{pipeline: p, number: c.started}
		p.run(w.work)
	}
}

func (r *Reader) hasWork() bool {
	return r.imaging != nil || r.opts.Decode || len(r.opts.Decoders) > 0 || len(r.stages) > 0
}

// awaitTurn reports false once the pipeline is stopped. The first worker always has its turn, and drains the jobs.
func (w *worker) awaitTurn() bool {
	for c := &w.crew; ; {
		c.mu.Lock()
		isWanted, resized := w.number < c.size, c.resized
		if c.mu.Unlock(); isWanted {
			return true
		}
		select {
		case <-resized:
		case <-w.ctx.Done():
			return false
		}
	}
}

func (w *worker) work() {
	r := w.reader
	if r.imaging != nil {
		if w.decoder = decode.NewDecoder(r.imaging.steps, r.opts.Logger); r.imaging.leavesFlip {
			w.decoder.LeaveFlip()
		}
	}
	for w.awaitTurn() {
		job, ok := <-w.jobs
		if !ok {
			return
		}
		w.do(job)
	}
}

func (w *worker) do(job rowsJob) {
	b, began := job.builder, time.Now()
	defer b.working.Done()
	for row := job.from; row < job.to && w.ctx.Err() == nil; row++ {
		if b.faults[row] != nil {
			continue
		}
		field := b.batch.Samples[row].Decoded
		switch err := routine.Recover(func() (err error) { // one odd file must not end a run that skips bad samples
			field, err = w.doRow(b, row, job.withClasses)
			return err
		}); {
		case errors.Is(err, errFiltered):
			b.faults[row] = err
		case err != nil:
			b.fail(row, field, err)
		}
	}
	w.reader.trace.Span(trace.Decode+trace.Track(w.number), "decode", began)
	w.tally.decoding = time.Since(began)
	w.busy.Add(int64(w.tally.decoding))
	w.reading.Add(int64(w.tally.reading))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.batch.tally.add(w.tally)
	w.tally = tally{}
}

// doRow names the field that is at fault.
func (w *worker) doRow(b *builder, row int, withClass bool) (field string, err error) {
	if field, err = b.parseFields(row, withClass); err == nil && w.decoder != nil {
		field, err = w.decodePicture(b, row)
	}
	if err == nil {
		field, err = w.runStages(b, row)
	}
	if err == nil && w.decoder != nil {
		b.image.filled(row, w.decoder.OwesFlip())
	}
	return field, err
}
