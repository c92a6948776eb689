package where

import (
	"context"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
)

// EachColumn calls visit, never at once, with each shard's part of each wanted column. It has only the samples that pass.
func (k Kept) EachColumn(ctx context.Context, d *dataset.Dataset, isWanted func(columns.ID) bool, visit func(*columns.Column)) error {
	var mu sync.Mutex
	return columns.Each(ctx, d, func(number int, shard *columns.Shard) error {
		all, err := shard.Stats()
		if err != nil {
			return err
		}
		for _, stats := range all {
			if !isWanted(stats.ID) {
				continue
			}
			c, _, err := shard.Read(stats.ID)
			if err != nil {
				return err
			}
			if k != nil {
				subset := &columns.Column{ID: c.ID}
				for _, place := range k[number] {
					subset.Numbers = append(subset.Numbers, c.Numbers[place])
				}
				c = subset
			}
			mu.Lock()
			visit(c)
			mu.Unlock()
		}
		return nil
	})
}

// Stats sums up the columns of the samples that pass.
func (k Kept) Stats(ctx context.Context, d *dataset.Dataset) (all []columns.Stats, err error) {
	err = k.EachColumn(ctx, d, func(id columns.ID) bool { return id.Name != columns.Key }, func(c *columns.Column) {
		if stats := c.Stats(); stats.Samples > 0 {
			all = columns.Merge(all, []columns.Stats{stats})
		}
	})
	return all, err
}
