package reader

import (
	"context"
	"errors"
	"slices"

	"github.com/shardctl/shardctl/internal/plan/order"
)

// SyncOptions configures Sync.
type SyncOptions struct {
	// Ranks is the number of ranks, from the reader's own on, whose shares to stage: those of one node. The default is 1.
	Ranks int
	// Progress, unless nil, is told the bytes fetched so far and those to fetch in all. Calls never overlap.
	Progress func(done, total int64)
}

// Synced tells what Sync did.
type Synced struct {
	// Bytes is what is now staged, and Fetched the part of it that was not before.
	Bytes, Fetched int64
}

// Sync stages this rank's share in the cache, where it stays until it is pruned or replaced by a newer version. The
// same settings then read it without the store. Sync first checks that it fits, and goes on where an earlier one stopped.
func (r *Reader) Sync(ctx context.Context, opts SyncOptions) (total Synced, err error) {
	if errors.Is(r.err, errClosed) {
		return total, errClosed
	}
	if opts.Progress == nil {
		opts.Progress = func(int64, int64) {}
	}
	share, err := r.supply.Share(ctx, max(1, opts.Ranks))
	if err != nil {
		return total, err
	}
	for source, d := range slices.Concat(r.source.Datasets, r.source.Joined) {
		if err := r.source.Fetcher.StageColumns(ctx, d, r.usesColumns); err != nil {
			return total, err
		}
		staged, err := r.source.Fetcher.Stage(ctx, d, func(shard, chunk int) bool {
			return share == nil || source >= len(r.source.Datasets) || share[order.ChunkID{Source: source, Shard: shard, Chunk: chunk}]
		}, func(done, all int64) { opts.Progress(total.Fetched+done, total.Fetched+all) })
		if err != nil {
			return total, err
		}
		total.Bytes, total.Fetched = total.Bytes+staged.Bytes, total.Fetched+staged.Fetched
	}
	return total, nil
}
