package fetch

import (
	"context"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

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
				preloads.Go(func() { _, _ = f.table(ctx, next, 0) }) // a failure comes again in its turn
			}
			for chunk := range shard.Chunks() {
				table, err := f.table(ctx, shard, chunk)
				if err != nil {
					yield(Listed{}, err)
					return
				}
				for n, sample := range table.Samples() {
					if !yield(Listed{sample, i, chunk*int(shard.ChunkSamples) + n}, nil) {
						return
					}
				}
			}
		}
	}
}

// listByScanning holds no content, so samples of any size take no memory.
func (f *Fetcher) listByScanning(ctx context.Context, d *dataset.Dataset, yield func(Listed, error) bool) {
	for i, shard := range d.Shards {
		next, more := Listed{Shard: i}, true
		err := f.scanSamples(ctx, shard, func(_, field string, size int64, _ io.Reader) error {
			next.Members = append(next.Members, catalog.Member{Field: field, Ending: field, Size: size})
			return nil
		}, func(key string, fault error) (bool, error) {
			if next.Key = key; fault != nil {
				yield(Listed{}, fmt.Errorf("%s: %w", shard.Name, fault))
			}
			more = fault == nil && yield(next, nil)
			next = Listed{Shard: i, Place: next.Place + 1}
			return more, nil
		})
		if err != nil {
			yield(Listed{}, describeScanError(shard, err))
		}
		if err != nil || !more {
			return
		}
	}
}

// Count counts the samples, and those that have each field: from the manifests where they tell, or else by listing.
func (f *Fetcher) Count(ctx context.Context, d *dataset.Dataset) (samples int64, fields map[string]int64, err error) {
	if samples, _ = d.Totals(); len(d.Fields) > 0 && !slices.Contains(slices.Collect(maps.Values(d.Fields)), 0) {
		return samples, d.Fields, nil
	}
	samples, fields = 0, map[string]int64{}
	for sample, err := range f.List(ctx, d) {
		if err != nil {
			return 0, nil, err
		}
		samples++
		for _, member := range sample.Members {
			fields[member.Field]++
		}
	}
	return samples, fields, nil
}
