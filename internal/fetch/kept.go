package fetch

import (
	"context"
	"iter"

	"github.com/shardctl/shardctl/internal/dataset"
)

// KeptChunks wants the samples of a shard that lie at some places, which are in ascending order.
func KeptChunks(shard *dataset.Shard, places []int32) iter.Seq[Want] {
	return func(yield func(Want) bool) {
		size := int32(shard.ChunkSamples)
		for rest := places; len(rest) > 0; {
			want := Want{Shard: shard, Chunk: int(rest[0] / size), Purpose: ForSamples}
			for ; len(rest) > 0 && int(rest[0]/size) == want.Chunk; rest = rest[1:] {
				want.Samples = append(want.Samples, rest[0]%size)
			}
			if !yield(want) {
				return
			}
		}
	}
}

// KeptParts is Parts for some places in each shard of an indexed dataset, or for all samples if kept is nil.
func (f *Fetcher) KeptParts(ctx context.Context, d *dataset.Dataset, kept [][]int32) iter.Seq2[*Part, error] {
	if kept == nil {
		return f.Parts(ctx, d)
	}
	return f.Walk(ctx, func(yield func(Want) bool) {
		for i, shard := range d.Shards {
			for want := range KeptChunks(shard, kept[i]) {
				if !yield(want) {
					return
				}
			}
		}
	})
}

// Wanted yields the numbers of the samples that the part was loaded for.
func (p *Part) Wanted(yield func(n int32) bool) {
	for _, n := range p.Samples {
		if !yield(n) {
			return
		}
	}
	for n := int32(0); p.Samples == nil && int(n) < p.Len() && yield(n); {
		n++
	}
}
