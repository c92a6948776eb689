package indexing

import (
	"context"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/source/measure"
	"github.com/shardctl/shardctl/tarshard"
)

// measureParquet stores the columns that a footer cannot give, such as the sizes of pictures. Their file is named after the
// shard's version, so no manifest has to list it.
func (x *indexer) measureParquet(ctx context.Context, shard *dataset.Shard, s *set) error {
	footer, err := x.fetcher.Footer(ctx, shard)
	if err == nil {
		err = shard.SetFooter(footer, x.fetcher)
	}
	if err != nil {
		return err
	}
	isUnchanged, _ := columns.AreSound(ctx, shard) // on a failure they are measured again
	if !isUnchanged {
		var measured measure.Builder
		if err := x.fetcher.EachRow(ctx, shard, nil, func(sample tarshard.Sample, fault error) error {
			measured.Sample(sample)
			return fault
		}); err != nil {
			return err
		}
		if err := measured.Save(ctx, s.lock.Place, shard.Entry()); err != nil {
			return adviseOut(err)
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.count(shard.Shard, isUnchanged)
	return nil
}
