package writer

import (
	"context"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/source/measure"
	"github.com/shardctl/shardctl/internal/source/spool"
	"github.com/shardctl/shardctl/tarshard"
)

// shardColumns measures a shard's samples as they are packed, and carries over the columns that were added to the source.
type shardColumns struct {
	measured measure.Builder
	added    columns.Table
	source   *columns.Table // nil if it has none
}

func (c *shardColumns) add(e spool.Entry, sample tarshard.Sample) {
	c.measured.Sample(sample)
	if c.source != nil {
		c.added.AppendRow(strings.Clone(sample.Key), c.source, int(e.AddedRow))
	}
}

func (c *shardColumns) save(ctx context.Context, index dataset.Place, shard *catalog.Shard) error {
	if err := c.measured.Save(ctx, index, shard); err != nil || c.source == nil {
		return err
	}
	data, err := c.added.Encode(shard.Digest)
	if err != nil {
		return err
	}
	return index.Put(ctx, shard.AddedColumnsName(), data)
}
