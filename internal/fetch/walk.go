package fetch

import (
	"context"
	"iter"
	"sync"

	"github.com/shardctl/shardctl/internal/catalog"
	"github.com/shardctl/shardctl/internal/dataset"
)

const (
	// walkRequestBytes is the size of request that S3 advises.
	walkRequestBytes = 8 << 20
	walkAheadBytes   = 256 << 20
)

// Walk loads chunks in parallel and yields them in order. The caller does not hold the parts. The wants of a shard
// come together, in ascending order.
func (f *Fetcher) Walk(ctx context.Context, wants iter.Seq[Want]) iter.Seq2[*Part, error] {
	return func(yield func(*Part, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var started []*Part
		defer func() {
			for _, part := range started {
				part.Release()
			}
		}()
		var group []Want
		var groupBytes, ahead int64
		weight := func(want Want) int64 { return max(minSkip, want.Shard.TarSize/int64(want.Shard.Chunks())) }
		flush := func(leave int64) bool {
			if len(group) > 0 {
				started = append(started, f.Start(ctx, group...)...)
				group, groupBytes, ahead = nil, 0, ahead+groupBytes
			}
			for ahead > leave {
				part := started[0]
				if err := part.Wait(ctx); !yield(part, err) || err != nil {
					return false
				}
				started, ahead = started[1:], ahead-weight(part.Want)
				part.Release()
			}
			return true
		}
		for want := range wants {
			if len(group) > 0 && (want.Shard != group[0].Shard || groupBytes >= walkRequestBytes) && !flush(walkAheadBytes) {
				return
			}
			group, groupBytes = append(group, want), groupBytes+weight(want)
		}
		flush(0)
	}
}

// AllChunks wants every chunk of the shards.
func AllChunks(purpose Purpose, shards ...*dataset.Shard) iter.Seq[Want] {
	return func(yield func(Want) bool) {
		for _, shard := range shards {
			for chunk := range shard.Chunks() {
				if !yield(Want{Shard: shard, Chunk: chunk, Purpose: purpose}) {
					return
				}
			}
		}
	}
}

// Parts yields every sample's part in stored order, with or without an index. The caller does not hold them.
func (f *Fetcher) Parts(ctx context.Context, d *dataset.Dataset) iter.Seq2[*Part, error] {
	if d.Indexed {
		return f.Walk(ctx, AllChunks(ForSamples, d.Shards...))
	}
	return func(yield func(*Part, error) bool) {
		for _, shard := range d.Shards {
			for part, err := range f.Scan(ctx, shard) {
				if more := yield(part, err); err != nil {
					return
				} else if part.Release(); !more {
					return
				}
			}
		}
	}
}

// Listed is a sample without its content.
type Listed struct {
	catalog.Sample
	Shard int // within the dataset
	Place int // within the shard
}

// List yields every sample in stored order. With an index it reads no shard.
func (f *Fetcher) List(ctx context.Context, d *dataset.Dataset) iter.Seq2[Listed, error] {
	return func(yield func(Listed, error) bool) {
		if !d.Indexed {
			f.listByScanning(ctx, d, yield)
			return
		}
		const indexesAhead = 16
		var preloads sync.WaitGroup
		defer preloads.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		preloaded := 1
		for i, shard := range d.Shards {
			for ; preloaded < min(i+indexesAhead, len(d.Shards)); preloaded++ {
				next := d.Shards[preloaded]
				preloads.Go(func() { _, _, _ = f.table(ctx, next, 0) }) // a failure comes again in its turn
			}
			for chunk := range shard.Chunks() {
				_, table, err := f.table(ctx, shard, chunk)
				if err != nil {
					yield(Listed{}, err)
					return
				}
				for n, sample := range table.Samples {
					if !yield(Listed{sample, i, chunk*int(shard.ChunkSamples) + n}, nil) {
						return
					}
				}
			}
		}
	}
}

func (f *Fetcher) listByScanning(ctx context.Context, d *dataset.Dataset, yield func(Listed, error) bool) {
	listed := Listed{}
	for part, err := range f.Parts(ctx, d) {
		for n := 0; err == nil && n < part.Len(); n++ {
			for d.Shards[listed.Shard] != part.Shard {
				listed = Listed{Shard: listed.Shard + 1}
			}
			if listed.Sample, _, err = part.Sample(int32(n)); err == nil && !yield(listed, nil) {
				return
			}
			listed.Place++
		}
		if err != nil {
			yield(Listed{}, err)
			return
		}
	}
}
