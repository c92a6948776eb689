package fetch

import (
	"context"
	"iter"

	"github.com/shardctl/shardctl/internal/dataset"
)

const (
	// walkRequestBytes is the size of request that S3 advises.
	walkRequestBytes = 8 << 20
	walkAheadBytes   = 256 << 20
	// stagingAhead multiplies walkAheadBytes for chunks that only go to the cache, and so hold no memory. Requests that
	// began together end together, and the link would idle if no more were queued.
	stagingAhead = 4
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
			most := int64(walkAheadBytes)
			if want.Purpose == ForCache {
				most *= stagingAhead
			}
			if len(group) > 0 && (want.Shard != group[0].Shard || groupBytes >= walkRequestBytes) && !flush(most) {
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
				more := yield(part, err)
				if err == nil {
					part.Release()
				}
				if !more || err != nil {
					return
				}
			}
		}
	}
}
