// Package reader streams WebDataset shards into a training loop: fetched ahead of need, verified, cached, shuffled,
// decoded and batched.
//
//	r, err := reader.Open(ctx, "s3://bucket/train", reader.Options{BatchSize: 256})
//	if err != nil { … }
//	defer r.Close()
//	for batch, err := range r.Epoch(ctx) { … }
package reader

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/fetch/retry"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/internal/sys/trace"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// Reader reads one rank's batches. Use it from one goroutine at a time; to stop it from another, cancel the context
// given to Epoch.
type Reader struct {
	opts     Options
	limits   machine.Limits
	imaging  *imaging // nil where pictures stay bytes
	stages   []boundStage
	keeper   *keeper // nil without a decoded cache
	required []string
	fetcher  *fetch.Fetcher
	datasets []fetch.Dataset // one, unless they are mixed
	tensors  *tensorPool
	budget   budget
	tuner    *tuning.Tuner
	trace    *trace.Writer
	metrics  *metrics // nil unless they are served

	// These are for indexed datasets only.
	order     *order.Order
	selection string // identifies the subset and the weights
	version   string // of the datasets, once a state has been asked for
	lookup    *lookup

	at        order.Position
	pipeline  *pipeline // started by the first Epoch, as the position may change before that
	meters    meters
	stats     Stats
	watch     waitWatch
	opening   time.Duration // counts towards the first epoch
	began     int64         // the offset at which this process entered the epoch
	lastFault error
	err       error
	closing   sync.Once
}

// ErrNoIndex means that the shards need "shardctl index" for what was asked.
var ErrNoIndex = errors.New("the shards have no index (run shardctl index)")

var errClosed = errors.New("the reader is closed")

// Open opens a source: a folder, an s3:// or http(s):// URL, one shard, a brace pattern, or several of these joined
// by "::". It checks that the shards are there. ctx bounds only the opening.
func Open(ctx context.Context, source string, opts Options) (_ *Reader, err error) {
	began := time.Now()
	r := &Reader{opts: opts, limits: machine.Read()}
	err = r.configure()
	sources := []string{source}
	if len(opts.Weights) > 0 {
		if sources = dataset.Split(source); len(sources) != len(opts.Weights) {
			err = fmt.Errorf("there are %d weights for %d datasets (join the datasets with ::)", len(opts.Weights), len(sources))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrOptions, err)
	}
	device, err := gpuupload.Open(opts.Device)
	if err != nil {
		return nil, err
	}
	r.tensors = &tensorPool{device: device}
	defer func() {
		if err != nil {
			_ = r.Close()
		}
	}()
	if err := r.startReporting(); err != nil {
		return nil, err
	}
	if r.fetcher, err = fetch.New(fetch.Config{
		S3: opts.S3, IndexDir: opts.IndexDir, CacheDir: opts.CacheDir, CacheSize: opts.CacheSize, CacheShared: opts.CacheShared,
		Fields: r.opts.Fields, Connections: opts.Connections, IdleBytes: idleBytes(r.opts.Memory), Log: r.opts.Logger, Trace: r.trace,
	}); err != nil {
		return nil, err
	}
	ctx = retry.WithMeter(ctx, &r.meters.opening)
	for _, source := range sources {
		d, err := r.fetcher.Open(ctx, source)
		if err != nil {
			return nil, err
		}
		r.datasets = append(r.datasets, d)
	}
	if err := r.prepareOrder(ctx); err != nil {
		return nil, err
	}
	if r.budget, err = r.planMemory(); err != nil {
		return nil, err
	}
	if r.required = r.requiredFields(); r.keeper != nil {
		if err := r.openKeeper(); err != nil {
			return nil, err
		}
	}
	r.opening = time.Since(began)
	return r, nil
}

// configure works out all that follows from the options alone.
func (r *Reader) configure() (err error) {
	o := &r.opts
	if err = o.complete(r.limits); err == nil {
		r.imaging, err = o.newImaging()
	}
	if err == nil {
		r.stages, err = o.bindStages()
	}
	if err == nil {
		r.keeper, err = r.newKeeper()
	}
	r.tuner = tuning.New(tuning.Settings{Workers: o.Workers, Connections: o.Connections, ReadAhead: o.ReadAhead}, r.limits.CoresPerRank(), r.limits.Ranks)
	return err
}

// Close stops the reader and frees what it holds. Retained batches stay valid.
func (r *Reader) Close() (err error) {
	r.closing.Do(func() {
		r.stop()
		if r.err = errClosed; r.fetcher != nil {
			err = r.fetcher.Close()
		}
		// A load may be the last to hold a part, whose results are written as it lets go.
		if r.keeper != nil && r.keeper.Store != nil {
			r.keeper.Close()
		}
		err = errors.Join(err, r.tensors.close(), r.trace.Close(), r.metrics.close())
	})
	return err
}

func (r *Reader) stop() {
	if r.pipeline != nil {
		r.pipeline.stop()
		r.pipeline = nil
	}
}

// Len is the number of samples in an epoch over all ranks, or -1 for shards without an index.
func (r *Reader) Len() int64 {
	if r.order == nil {
		return -1
	}
	return r.order.Len()
}

// Steps is the number of batches left in the current epoch, which is the same on every rank. It is -1 for shards
// without an index, unless Options.EpochSteps is set.
func (r *Reader) Steps() int { return r.stepsFrom(r.at.Offset) }

func (r *Reader) stepsFrom(offset int64) int {
	switch {
	case r.order != nil:
		return int(r.order.Steps(offset, r.opts.layout()))
	case r.opts.EpochSteps > 0:
		return r.opts.EpochSteps - int(offset)
	}
	return -1
}

// StepsPerEpoch is Steps at the start of an epoch.
func (r *Reader) StepsPerEpoch() int { return r.stepsFrom(0) }

// Device is where the tensors go: "cpu" or "cuda:N".
func (r *Reader) Device() string { return r.tensors.device.Name() }

// Classes are the names that the field cls counts through, where the dataset was packed with them.
func (r *Reader) Classes() []string { return r.datasets[0].Classes }

// CurrentEpoch is the epoch that the next batch belongs to, counted from 0.
func (r *Reader) CurrentEpoch() int { return int(r.at.Epoch) }

// SetEpoch moves to the start of an epoch. It does nothing within that epoch, so that calling it at the top of a
// loop keeps a restored position.
func (r *Reader) SetEpoch(epoch int) {
	if int64(epoch) != r.at.Epoch {
		r.moveTo(order.Position{Epoch: int64(max(0, epoch))})
	}
}

func (r *Reader) moveTo(at order.Position) {
	r.stop()
	if r.at, r.stats = at, (Stats{}); !errors.Is(r.err, errClosed) {
		r.err = nil
	}
}

// Epoch yields the batches left in the current epoch. If the loop is left early, the next call goes on from there.
//
// A batch is valid until the loop moves on, unless it is retained. An error ends the loop. Unless it is ctx's, it
// comes again until SetEpoch or Restore moves the reader.
func (r *Reader) Epoch(ctx context.Context) iter.Seq2[*Batch, error] {
	return func(yield func(*Batch, error) bool) {
		if r.Steps() == 0 { // restored into a tail that is dropped
			r.moveTo(order.Position{Epoch: r.at.Epoch + 1})
			return
		}
		if r.stats.Batches == 0 || r.stats.Epoch != int(r.at.Epoch) {
			r.beginEpoch()
		}
		entered, before := time.Now(), r.stats.Elapsed
		defer func() { r.stats.Elapsed = before + time.Since(entered) }()
		for epoch := r.at.Epoch; r.at.Epoch == epoch; {
			asked := time.Now()
			batch, err := r.next(ctx)
			waited := time.Since(asked)
			r.stats.Waited += waited
			if r.stats.Elapsed = before + time.Since(entered); r.stats.Batches == 1 {
				r.stats.FirstBatch = r.stats.Elapsed
			}
			if err != nil {
				yield(nil, err)
				return
			}
			batch.Waited = waited
			r.trace.Span(trace.Loop, "wait", asked)
			r.watchWaiting(batch)
			r.metrics.update(r)
			if !r.deliver(batch, yield) {
				return
			}
		}
	}
}

func (r *Reader) deliver(batch *Batch, yield func(*Batch, error) bool) bool {
	defer batch.Release()
	defer func(began time.Time) {
		r.trace.Span(trace.Loop, "step", began)
		r.watch.stepping += time.Since(began)
	}(time.Now())
	return yield(batch, nil)
}

func (r *Reader) beginEpoch() {
	r.stats = Stats{Epoch: int(r.at.Epoch), Elapsed: r.opening, Waited: r.opening}
	r.opening, r.began = 0, r.at.Offset
	r.meters.begin(r.at.Epoch)
}

// next takes a batch, and counts it as consumed.
func (r *Reader) next(ctx context.Context) (*Batch, error) {
	if r.err != nil {
		return nil, r.err
	}
	if r.pipeline == nil {
		r.pipeline = r.startPipeline()
	}
	batch, err := r.pipeline.take(ctx, r.at.Epoch)
	if err != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil, err
	}
	if err == nil {
		if err = r.judge(batch); err != nil {
			batch.Release()
		}
	}
	if err != nil {
		r.stop()
		r.err = r.explain(ctx, err)
		return nil, r.err
	}
	r.stats.count(batch)
	r.noteKept(batch)
	if r.at = batch.end; r.at.Offset == 0 && r.began == 0 {
		r.fetcher.Settle()
	}
	return batch, nil
}
