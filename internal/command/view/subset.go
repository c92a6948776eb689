package view

import (
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/where"
)

// maxCounted bounds the indexes and columns that are read, by the samples in them.
const maxCounted = 2_000_000

// subset is some shards, and their samples that pass --where.
type subset struct {
	*dataset.Dataset
	kept    where.Kept
	isWhole bool
}

// countedPart is what the plots cover: the shards that have a sample which passes, or of too many, some spread evenly.
func countedPart(d *dataset.Dataset, kept where.Kept) subset {
	var numbers []int
	var samples int64
	for number, shard := range d.Shards {
		if kept == nil || len(kept[number]) > 0 {
			numbers, samples = append(numbers, number), samples+shard.Samples
		}
	}
	part := subset{Dataset: &dataset.Dataset{Indexed: true}}
	for _, number := range spread(numbers, max(1, int(int64(len(numbers))*maxCounted/max(1, samples)))) {
		part.Shards = append(part.Shards, d.Shards[number])
		if kept != nil {
			part.kept = append(part.kept, kept[number])
		}
	}
	part.isWhole = len(part.Shards) == len(numbers)
	return part
}

// spread picks up to limit items, evenly from first to last.
func spread[T any](items []T, limit int) (picked []T) {
	count := min(limit, len(items))
	for i := range count {
		picked = append(picked, items[i*len(items)/count])
	}
	return picked
}
