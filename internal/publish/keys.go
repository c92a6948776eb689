package publish

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// KeyHashes returns the xxhash of each key of the dataset that is appended to, in ascending order.
func (p *Publication) KeyHashes(ctx context.Context) (hashes []uint64, err error) {
	var mu sync.Mutex
	err = routine.Each(ctx, requestsAtOnce, p.Base.Shards, func(ctx context.Context, _ int, shard catalog.Shard) error {
		index, err := p.found.Read(ctx, shard.IndexName(), shard.IndexSize)
		if err != nil {
			return fmt.Errorf("%s: %w", p.found.URL(shard.IndexName()), err)
		}
		return shard.Tables(index, func(_ catalog.Chunk, table *catalog.Table) error {
			mu.Lock()
			defer mu.Unlock()
			for n := range table.Len() {
				key, _ := table.At(n)
				hashes = append(hashes, xxhash.Sum64String(key))
			}
			return nil
		})
	})
	slices.Sort(hashes)
	return hashes, err
}
