package publish

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// maxComparedBytes bounds the indexes that an append reads to compare keys. It covers some 30 million samples.
const maxComparedBytes = 1 << 30

// WarnOfKnownKeys warns if an append adds keys that the dataset has. It takes the xxhash of each key, and sorts them.
func (p *Publication) WarnOfKnownKeys(ctx context.Context, hashes []uint64) {
	shards, size := p.Base.Shards, int64(0)
	for i, shard := range slices.Backward(shards) {
		if size += shard.IndexSize; size > maxComparedBytes {
			shards = shards[i+1:]
			break
		}
	}
	slices.Sort(hashes)
	var mu sync.Mutex
	known, example := map[uint64]bool{}, ""
	err := inParallel(ctx, len(shards), func(ctx context.Context, i int) error {
		index, err := p.found.Read(ctx, shards[i].IndexName(), shards[i].IndexSize)
		if err != nil {
			return err
		}
		return shards[i].Tables(index, func(_ catalog.Chunk, table *catalog.Table) error {
			for n := range table.Len() {
				key, _ := table.At(n)
				hash := xxhash.Sum64String(key)
				if _, isAdded := slices.BinarySearch(hashes, hash); isAdded {
					mu.Lock()
					if known[hash] = true; example == "" || key < example {
						example = key
					}
					mu.Unlock()
				}
			}
			return nil
		})
	})
	if err != nil && ctx.Err() == nil {
		p.log.Warn(fmt.Sprintf("%s: the new keys could not be compared with the old, as an index is unreadable: %v", p.found.URL(""), err))
	} else if len(known) > 0 {
		p.log.Warn(fmt.Sprintf("%s already has %s that this append adds, such as %q; nothing is replaced, so readers get both samples (--drop-keys leaves keys out)",
			p.found.URL(""), english.Plural(len(known), "key", ""), example))
	}
}
