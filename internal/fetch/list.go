package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/tarshard"
)

// Listed is a sample without its content.
type Listed struct {
	catalog.Sample
	Shard int // within the dataset
	Place int // within the shard
}

// List yields every sample in stored order. It reads no tar that has an index.
func (f *Fetcher) List(ctx context.Context, d *dataset.Dataset) iter.Seq2[Listed, error] {
	return f.list(ctx, d, true)
}

// Keys is List for those who need no members of a table's rows, and spares them reading it.
func (f *Fetcher) Keys(ctx context.Context, d *dataset.Dataset) iter.Seq2[Listed, error] {
	return f.list(ctx, d, false)
}

func (f *Fetcher) list(ctx context.Context, d *dataset.Dataset, needsMembers bool) iter.Seq2[Listed, error] {
	return func(yield func(Listed, error) bool) {
		const indexesAhead = 16
		var preloads sync.WaitGroup
		defer preloads.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		preloaded := 1
		for i, shard := range d.Shards {
			for ; preloaded < min(i+indexesAhead, len(d.Shards)); preloaded++ {
				if next := d.Shards[preloaded]; next.Digest != "" {
					preloads.Go(func() { _, _ = f.table(ctx, next, 0) }) // a failure comes again in its turn
				}
			}
			list, place := f.listIndex, 0
			if !d.Indexed || (shard.IsTable() && needsMembers) {
				list = f.listByScanning
			} else if shard.Parquet != nil {
				list = f.listParquetKeys
			}
			if err := list(ctx, shard, func(sample catalog.Sample) error {
				place++
				if !yield(Listed{sample, i, place - 1}, nil) {
					return errStopped
				}
				return nil
			}); err != nil {
				if !errors.Is(err, errStopped) {
					yield(Listed{}, err)
				}
				return
			}
		}
	}
}

func (f *Fetcher) listIndex(ctx context.Context, shard *dataset.Shard, visit func(catalog.Sample) error) error {
	for chunk := range shard.Chunks() {
		table, err := f.table(ctx, shard, chunk)
		if err != nil {
			return err
		}
		for n, sample := range table.Samples() {
			if shard.IsTable() && sample.Key == "" {
				sample.Key = rows.NumberedKey(shard.Stem, shard.SampleNumber(chunk, int32(n)))
			}
			if err := visit(sample); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Fetcher) listParquetKeys(ctx context.Context, shard *dataset.Shard, visit func(catalog.Sample) error) (err error) {
	if shard.Parquet.HasKeys {
		return f.EachRow(ctx, shard, []string{}, func(sample tarshard.Sample, _ error) error { return visit(catalog.Sample{Key: sample.Key}) })
	}
	for row := int64(0); row < shard.Samples && err == nil; row++ {
		err = visit(catalog.Sample{Key: rows.NumberedKey(shard.Stem, row)})
	}
	return cmp.Or(err, ctx.Err())
}

// listByScanning holds no content, so samples of any size take no memory.
func (f *Fetcher) listByScanning(ctx context.Context, shard *dataset.Shard, visit func(catalog.Sample) error) error {
	var members []catalog.Member
	var failure error
	if err := f.scanSamples(ctx, shard, func(_, field string, size int64, _ io.Reader) error {
		members = append(members, catalog.Member{Field: field, Ending: field, Size: size})
		return nil
	}, func(key string, fault error) (bool, error) {
		if fault != nil {
			failure = fmt.Errorf("%s: %w", shard.Name, fault)
		} else {
			failure, members = visit(catalog.Sample{Key: key, Members: members}), nil
		}
		return failure == nil, nil
	}); err != nil {
		return describeScanError(shard, err)
	}
	return failure
}

// Count counts the samples, and those that have each field: from the manifests where they tell, or else by listing.
func (f *Fetcher) Count(ctx context.Context, d *dataset.Dataset) (samples int64, fields map[string]int64, err error) {
	samples, _ = d.Totals()
	if len(d.Fields) > 0 && !slices.Contains(slices.Collect(maps.Values(d.Fields)), 0) {
		return samples, d.Fields, nil
	}
	if d.Indexed && d.HasTables() { // listing would read them whole
		return samples, maps.Clone(d.Fields), nil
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
