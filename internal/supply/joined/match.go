package joined

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
)

// What stands for a position where a sample has no single match.
const (
	missing  = -1
	repeated = -2
)

// LeastUnlisted is the size from which datasets whose manifests show the same keys in the same order are matched by
// position, without a look at their indexes. Below it, listing them is quick, and finds keys that repeat. Tests lower it.
var LeastUnlisted int64 = 1 << 18

func hashOfAll(datasets ...fetch.Dataset) uint64 {
	return catalog.HashOfKeys(func(yield func(*catalog.Shard) bool) {
		for _, d := range datasets {
			for _, shard := range d.Shards {
				if !yield(&shard.Shard) {
					return
				}
			}
		}
	})
}

// hashKeys returns a hash of each key, in stored order. Each sample's key is compared again when it is read, so a
// collision cannot join the wrong fields.
func hashKeys(ctx context.Context, fetcher *fetch.Fetcher, seed maphash.Seed, datasets ...fetch.Dataset) (hashes []uint64, err error) {
	for _, d := range datasets {
		samples, _ := d.Totals()
		hashes = slices.Grow(hashes, int(samples))
		for sample, err := range fetcher.Keys(ctx, d.Dataset) {
			if err != nil {
				return nil, err
			}
			hashes = append(hashes, maphash.String(seed, sample.Key))
		}
	}
	return hashes, nil
}

// match returns the position among others of each of own.
func match(own, others []uint64) []int64 {
	type entry struct {
		hash     uint64
		position int64
	}
	sorted := make([]entry, len(others))
	for i, hash := range others {
		sorted[i] = entry{hash, int64(i)}
	}
	slices.SortFunc(sorted, func(a, b entry) int { return cmp.Compare(a.hash, b.hash) })
	positions := make([]int64, len(own))
	for n, hash := range own {
		switch i, isFound := slices.BinarySearchFunc(sorted, hash, func(e entry, hash uint64) int { return cmp.Compare(e.hash, hash) }); {
		case !isFound:
			positions[n] = missing
		case i+1 < len(sorted) && sorted[i+1].hash == hash:
			positions[n] = repeated
		default:
			positions[n] = sorted[i].position
		}
	}
	return positions
}

// isAligned reports whether neighbours have their matches close together, so that reading those in place wastes little.
// A few jumps are no harm, as where the same shards come in another order.
func isAligned(positions []int64) bool {
	const near, samplesPerJump = 64, 1000
	jumps, last := 0, int64(0)
	for _, position := range positions {
		if position < 0 {
			continue
		}
		if position < last || position > last+near {
			jumps++
		}
		last = position
	}
	return jumps <= len(positions)/samplesPerJump
}

// shardEnds returns the position after each shard's last sample.
func shardEnds(shards []*dataset.Shard) (ends []int64) {
	end := int64(0)
	for _, shard := range shards {
		end += shard.Samples
		ends = append(ends, end)
	}
	return ends
}
