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
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/pipeline"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/supply/indexed"
	"github.com/shardctl/shardctl/internal/sys/trace"
	"github.com/shardctl/shardctl/store"
)

// Reader reads one rank's batches. Use it from one goroutine at a time; to stop it from another, cancel the context
// given to Epoch.
type Reader struct {
	*parts
	running *pipeline.Pipeline // started by the first Epoch, as the position may change before that
	lookup  *indexed.Lookup

	at       supply.Position
	stats    Stats
	losses   lossPolicy
	watch    pipeline.WaitWatch
	lastStep time.Duration // how long the loop took over its last batch
	opening  time.Duration // counts towards the first epoch
	err      error
	closing  sync.Once
}

var (
	// ErrNoIndex means that the shards need "shardctl index" for what was asked.
	ErrNoIndex = supply.ErrNoIndex
	// ErrNoSample means that Sample or Find was asked for one that the dataset does not have.
	ErrNoSample = fetch.ErrNoSample

	errClosed = errors.New("the reader is closed")
)

// Open opens a source: a folder, a URL (s3, gs, az, hf or http), one shard, a pattern, or several of these joined
// by "::". It checks that the shards are there. ctx bounds only the opening.
func Open(ctx context.Context, source string, opts Options) (*Reader, error) {
	began, p := time.Now(), &parts{opts: opts}
	if err := p.open(ctx, source); err != nil {
		_ = p.close(func() {}) // the first error says more
		return nil, err
	}
	return &Reader{parts: p, losses: lossPolicy{opts: &p.opts}, opening: time.Since(began)}, nil
}

// Close stops the reader and frees what it holds. Retained batches and tensors stay valid.
func (r *Reader) Close() (err error) {
	r.closing.Do(func() { r.err, err = errClosed, r.close(r.stop) })
	resumedByPosition.Delete(r.parts)
	return err
}

func (r *Reader) stop() {
	if r.running != nil {
		r.running.Stop()
		r.running = nil
	}
}

// Len is the number of samples in an epoch over all ranks, or -1 for shards without an index. With Options.EpochSteps
// it is the number in one pass through the data.
func (r *Reader) Len() int64 { return r.supply.Len() }

// Steps is the number of batches left in the current epoch, which is the same on every rank. It is -1 for shards
// without an index, unless Options.EpochSteps is set.
func (r *Reader) Steps() int {
	left, _, _ := r.CountSteps(context.Background()) // Epoch reports a failure
	return left
}

// StepsPerEpoch is Steps at the start of an epoch, and is the same for every epoch.
func (r *Reader) StepsPerEpoch() int {
	_, perEpoch, _ := r.CountSteps(context.Background())
	return perEpoch
}

// CountSteps returns Steps and StepsPerEpoch, which are -1 after an error. Planned batches are counted from all of their
// columns, which takes minutes for a billion samples; the cache keeps the result.
func (r *Reader) CountSteps(ctx context.Context) (left, perEpoch int, err error) {
	if perEpoch, err = r.supply.Steps(ctx, supply.Position{}, math.MaxInt); err == nil {
		left, err = r.supply.Steps(ctx, r.at, math.MaxInt)
	}
	if err != nil {
		return -1, -1, err
	}
	return left, perEpoch, nil
}

// Device is where the tensors go: "cpu" or "cuda:N".
func (r *Reader) Device() string { return r.pipeline.Pool.Device.Name() }

// Classes are the names that the field cls counts through, where the dataset was packed with them. Joined or mixed
// datasets share one list.
func (r *Reader) Classes() []string { return r.described()[0].Classes }

// Fields counts the samples that have each field, for each dataset of a mix or else for all. The counts are 0 where only
// some of a dataset's shards are read, and there are none without an index.
func (r *Reader) Fields() (counts []map[string]int64) {
	for _, d := range r.described() {
		counts = append(counts, maps.Clone(d.Fields))
	}
	return counts
}

// CurrentEpoch is the epoch that the next batch belongs to, counted from 0.
func (r *Reader) CurrentEpoch() int { return int(r.at.Epoch) }

// SetEpoch moves to the start of an epoch. It does nothing within that epoch, so that calling it at the top of a
// loop keeps a restored position.
func (r *Reader) SetEpoch(epoch int) {
	to := int64(max(0, epoch))
	if int64(epoch) == r.at.Epoch {
		return
	}
	if to <= r.at.Epoch || !r.supply.SeeksSlowly() {
		r.stop()
	}
	r.moveTo(r.supply.StartOf(to))
}

func (r *Reader) moveTo(at supply.Position) {
	r.at, r.stats = at, (Stats{})
	if !errors.Is(r.err, errClosed) {
		r.err = nil
	}
}

// State returns the position as a small JSON object, which is the same on every rank. It counts the batches that
// Epoch has yielded, the current one included.
func (r *Reader) State() ([]byte, error) {
	if err := r.at.Round.Err; err != nil {
		return nil, err
	}
	return r.supply.Save(r.at).Encode()
}

// Restore moves to a position that State returned, and refuses one from another dataset or order. With an index, the
// batch size and the world size may have changed. Without one they may not, and the reader gets to the position by
// reading the samples before it again.
func (r *Reader) Restore(data []byte) error {
	saved, err := supply.ParseState(data)
	if err != nil {
		return err
	}
	r.stop()
	at, err := r.supply.Restore(saved)
	if err == nil {
		r.moveTo(at)
		r.noteSplit()
	}
	return err
}

// Epoch yields the batches left in the current epoch. If the loop is left early, the next call goes on from there.
//
// A batch is valid until the loop moves on, unless it is retained. An error ends the loop. Unless it is ctx's, it
// comes again until SetEpoch or Restore moves the reader.
func (r *Reader) Epoch(ctx context.Context) iter.Seq2[*Batch, error] {
	return func(yield func(*Batch, error) bool) {
		if steps, err := r.supply.Steps(ctx, r.at, 1); steps == 0 && err == nil { // restored into a tail that is dropped
			r.SetEpoch(int(r.at.Epoch) + 1)
			return
		}
		if err := r.checkOtherSide(); err != nil {
			yield(nil, err)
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
			r.stats.Elapsed = before + time.Since(entered)
			if r.stats.Batches == 1 {
				r.stats.FirstBatch = r.stats.Elapsed
			}
			if err != nil {
				yield(nil, err)
				return
			}
			batch.Waited = waited
			r.pipeline.Trace.Span(trace.Loop, "wait", asked)
			r.report(batch.made)
			if !r.deliver(batch, yield) {
				return
			}
		}
	}
}

func (r *Reader) deliver(batch *Batch, yield func(*Batch, error) bool) bool {
	defer batch.Release()
	defer func(began time.Time) {
		r.pipeline.Trace.Span(trace.Loop, "step", began)
		r.lastStep = time.Since(began)
	}(time.Now())
	return yield(batch, nil)
}

func (r *Reader) beginEpoch() {
	r.stats = Stats{Epoch: int(r.at.Epoch), Elapsed: r.opening, Waited: r.opening}
	r.opening, r.losses.isWholeEpoch = 0, r.at.Step == 0
	r.pipeline.Meters.Begin(r.at.Epoch)
}

// next takes a batch, and counts it as consumed.
func (r *Reader) next(ctx context.Context) (*Batch, error) {
	if r.err != nil {
		return nil, r.err
	}
	if r.running == nil {
		r.running = r.pipeline.Start(r.at)
	}
	made, err := r.running.Next(ctx, r.at.Epoch)
	if err != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil, err
	}
	if err != nil {
		return nil, r.fail(ctx, err)
	}
	batch, stats := newBatch(made), r.stats
	stats.count(made, len(batch.Valid()))
	if err = r.losses.apply(made, &stats); err == nil && made.Damage != nil && r.changedSource(ctx) != "" {
		err = made.Damage
	}
	if err == nil && r.stats.Samples == 0 && stats.Samples > 0 { // only a sample shows which tensors there are
		err = r.opts.padValues().CheckUsed(made.Padded())
	}
	r.stats.Skipped = stats.Skipped
	if err != nil {
		batch.Release()
		return nil, r.fail(ctx, err)
	}
	r.stats, r.at = stats, made.End
	if made.CompletesPass {
		r.source.Fetcher.Settle()
	}
	return batch, nil
}

// fail stops the reader at an error. It names the cause where that came of the dataset being replaced.
func (r *Reader) fail(ctx context.Context, err error) error {
	r.stop()
	if _, isUnreachable := errors.AsType[*store.Transient](err); !isUnreachable {
		if name := r.changedSource(ctx); name != "" {
			err = fmt.Errorf("%s has changed since the run began, and versions are never mixed: %w", name, err)
		}
	}
	r.err = err
	return err
}

// changedSource names a source whose shards are no longer the ones that were opened. Added ones change nothing.
func (r *Reader) changedSource(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, d := range slices.Concat(r.source.Datasets, r.source.Joined) {
		if d.Source.HasChanged(ctx, d.Dataset) {
			return d.Source.Name
		}
	}
	return ""
}

// report tells of a delivered batch whoever wants to know.
func (r *Reader) report(batch *pipeline.Batch) {
	if r.stats.Batches > 1 {
		if warning := r.watch.Observe(&batch.Times, r.lastStep, r.pipeline.Tuner.Workers, r.source.Fetcher.IsRemote()); warning != "" {
			if r.video != nil && r.video.SizeToPack() > 0 {
				warning += fmt.Sprintf("; these videos would read much faster after shardctl pack SRC DEST --video-size %d", r.video.SizeToPack())
			}
			r.opts.Logger.Warn(warning)
		}
	}
	if r.metrics != nil {
		r.metrics.Update(r.Stats().measures(), r.stats.Batches == 1)
	}
	if r.decoded != nil {
		r.planDecodedCache(batch)
	}
}

// Stats describes the epoch of the latest batch, so far.
func (r *Reader) Stats() Stats {
	s, t, tuner := r.stats, r.pipeline.Meters.Traffic(int64(r.stats.Epoch)), r.pipeline.Tuner
	s.NetworkBytes, s.Requests, s.Retries, s.CacheHits, s.CacheMisses, s.Fetch.Busy = t.Bytes, t.Requests, t.Retries, t.CacheHits, t.CacheMisses, t.Busy
	s.Workers, s.Connections, s.ReadAhead = tuner.Workers, tuner.Connections, tuner.ReadAhead
	return s
}

// Sample returns the sample at a position in stored order, whatever subset is selected. Its fields are not decoded,
// and belong to the caller.
func (r *Reader) Sample(ctx context.Context, position int64) (sample Sample, err error) {
	if err = r.prepareLookup(); err == nil {
		sample.Sample, sample.Shard, err = r.lookup.At(ctx, position)
	}
	return sample, err
}

// Find is Sample by key. Keys may repeat across shards, and one that does is an error. The first call reads every
// index, and keeps 16 bytes a sample.
func (r *Reader) Find(ctx context.Context, key string) (sample Sample, err error) {
	if err = r.prepareLookup(); err == nil {
		sample.Sample, sample.Shard, err = r.lookup.Find(ctx, key)
	}
	return sample, err
}

func (r *Reader) prepareLookup() error {
	switch {
	case errors.Is(r.err, errClosed):
		return errClosed
	case r.Len() < 0:
		return fmt.Errorf("reading single samples: %w", ErrNoIndex)
	case r.lookup == nil:
		r.lookup = indexed.NewLookup(&r.source)
		if r.joins != nil {
			r.lookup.Join = r.joins.AddTo
		}
	}
	return nil
}
