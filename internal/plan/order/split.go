package order

import (
	"hash/fnv"
	"path"
	"strings"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Split is one side of a random split into a training and a validation set.
type Split struct {
	Seed     uint64
	ValShare float64
	IsTrain  bool
	// ByKey says that each sample's key decides its side, through HasKey. Otherwise its place does, through Narrow.
	ByKey bool
}

// Narrow keeps this side's samples of a dataset's shards. The share is exact to the nearest sample, and depends on the
// seed and the shards alone.
func (s *Split) Narrow(shards []*Shard) {
	left := int64(0)
	for _, shard := range shards {
		left += int64(shard.count())
	}
	wanted := int64(float64(s.ValShare*float64(left)) + 0.5) // the inner conversion keeps arm64 from fusing the two steps
	rng := seeded.New(s.Seed, forSplit)
	for _, shard := range shards {
		keep := []int32{}
		for n := range int32(shard.count()) {
			isVal := rng.Below(left) < wanted
			left--
			if isVal {
				wanted--
			}
			if isVal != s.IsTrain {
				keep = append(keep, int32(shard.stored(n)))
			}
		}
		shard.Keep = keep
	}
}

// HasKey reports whether a key is on this side. That depends on the seed, the share and the key alone.
func (s *Split) HasKey(key string) bool {
	if number := len(key) - len("-000000000"); number > 0 && key[number] == '-' && strings.Trim(key[number+1:], "0123456789") == "" {
		key = path.Base(key) // a table's row, whose key has folders only if other tables are named with it
	}
	hash := fnv.New64a()
	hash.Write([]byte(key))
	isVal := seeded.New(s.Seed, forSplitByKey, hash.Sum64()).Between(0, 1) < s.ValShare
	return isVal != s.IsTrain
}
