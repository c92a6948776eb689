// Package multipart turns a stream of writes into parts that upload in parallel, in bounded memory.
package multipart

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/store"
)

const (
	buffersInPool = 12
	// grace is how long, after a cancellation, we keep trying to abort an upload.
	grace = 5 * time.Second
)

// Pool is the part buffers that all of a job's Writers share.
type Pool struct {
	inUse chan struct{}
	free  chan []byte
}

// NewPool returns a pool that makes a buffer only when none is free.
func NewPool() Pool {
	return Pool{make(chan struct{}, buffersInPool), make(chan []byte, buffersInPool)}
}

func (p Pool) take(ctx context.Context) ([]byte, error) {
	select {
	case p.inUse <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	select {
	case part := <-p.free:
		return part, nil
	default:
		return make([]byte, 0, store.PartSize), nil
	}
}

func (p Pool) giveBack(part []byte) {
	p.free <- part[:0]
	<-p.inUse
}

// Writer writes one object. End it with Commit or Abort.
type Writer struct {
	ctx     context.Context
	failure context.Context // also done once a part has failed
	pool    Pool
	place   dataset.Place
	name    string

	upload  store.Upload // nil while everything fits in one part
	uploads *errgroup.Group
	part    []byte
	parts   int
	size    int64
}

// Create starts an object in a folder.
func (p Pool) Create(ctx context.Context, place dataset.Place, name string) *Writer {
	w := &Writer{ctx: ctx, pool: p, place: place, name: name}
	w.uploads, w.failure = errgroup.WithContext(ctx)
	return w
}

func (w *Writer) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("writing %s: %w", w.place.URL(w.name), err)
}

func (w *Writer) Write(data []byte) (_ int, err error) {
	for rest := data; len(rest) > 0; {
		if len(w.part) == store.PartSize {
			if err := w.sendPart(); err != nil {
				return 0, w.wrap(err)
			}
		}
		if w.part == nil {
			if w.part, err = w.pool.take(w.failure); err != nil {
				return 0, w.wrap(err)
			}
		}
		n := min(len(rest), store.PartSize-len(w.part))
		w.part, rest = append(w.part, rest[:n]...), rest[n:]
	}
	w.size += int64(len(data))
	return len(data), nil
}

// withGrace returns a context that ends a little after the writer's.
func (w *Writer) withGrace() (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(w.ctx))
	stop := context.AfterFunc(w.ctx, func() { time.AfterFunc(grace, cancel) })
	return ctx, func() { stop(); cancel() }
}

func (w *Writer) sendPart() (err error) {
	if err := context.Cause(w.failure); err != nil {
		return err
	}
	if w.upload == nil {
		ctx, done := w.withGrace() // without the reply, which has the upload's ID, we could not abort it
		defer done()
		if w.upload, err = w.place.Store.Begin(ctx, w.place.Path(w.name)); err != nil {
			return err
		}
	}
	part, n := w.part, w.parts
	w.part, w.parts = nil, n+1
	w.uploads.Go(func() error {
		defer w.pool.giveBack(part)
		return routine.Recover(func() error { return w.upload.Put(w.failure, n, part) })
	})
	return nil
}

func (w *Writer) returnPart() {
	if w.part != nil {
		w.pool.giveBack(w.part)
		w.part = nil
	}
}

// Commit waits for the parts and publishes the object. After a failure it aborts.
func (w *Writer) Commit() (err error) {
	defer w.returnPart()
	path := w.place.Path(w.name)
	if w.upload == nil {
		return w.wrap(w.place.Store.Put(w.ctx, path, w.part))
	}
	if err = w.sendPart(); err == nil {
		err = w.uploads.Wait()
	}
	if err == nil {
		// An upload that is gone may have been committed by a try whose reply was lost.
		if err = w.upload.Commit(w.ctx); errors.Is(err, store.ErrNotFound) {
			if object, statErr := w.place.Store.Stat(w.ctx, path); statErr == nil && object.Size == w.size {
				err = nil
			}
		}
	}
	if err != nil {
		w.Abort()
	}
	return w.wrap(err)
}

// Abort discards what was written.
func (w *Writer) Abort() {
	w.returnPart()
	w.uploads.Go(func() error { return context.Canceled })
	_ = w.uploads.Wait() // the caller has its own error
	if w.upload != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), grace)
		defer cancel()
		_ = w.upload.Abort(ctx) // if this fails, the next upload of the object clears it
	}
}
