package dataset

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
)

const (
	smallShardBytes = 10e6
	largeShardBytes = 5e9
	// fewShards are no burden, however small.
	fewShards = 7
)

// Sizes describes a set of sizes in bytes.
type Sizes struct {
	Min    int64 `json:"min"`
	Median int64 `json:"median"`
	Max    int64 `json:"max"`
}

// SizesOf describes sizes, which it sorts.
func SizesOf(sizes []int64) Sizes {
	slices.Sort(sizes)
	if len(sizes) == 0 {
		return Sizes{}
	}
	return Sizes{sizes[0], sizes[len(sizes)/2], sizes[len(sizes)-1]}
}

func (s Sizes) String() string {
	least, most := humanize.Bytes(uint64(s.Min)), humanize.Bytes(uint64(s.Max))
	if least == most {
		return least
	}
	return fmt.Sprintf("%s to %s, median %s", least, most, humanize.Bytes(uint64(s.Median)))
}

// ShardSizes describes the sizes of the shards as they are stored.
func (d *Dataset) ShardSizes() Sizes {
	var sizes []int64
	for _, shard := range d.Shards {
		if shard.Size >= 0 { // a web server need not tell
			sizes = append(sizes, shard.Size)
		}
	}
	return SizesOf(sizes)
}

// HasSmallShards reports whether opening shards takes a large share of the time that reading them does.
func (d *Dataset) HasSmallShards() bool {
	median := d.ShardSizes().Median
	return len(d.Shards) > fewShards && median > 0 && median < smallShardBytes
}

// LayoutWarnings says how the layout of the shards will slow or harm training, and what mends it.
func (d *Dataset) LayoutWarnings() []string {
	warnings, sizes := []string{}, d.ShardSizes()
	for _, err := range []error{d.CheckOneSplit(), d.CheckClasses(nil)} {
		if err != nil {
			warnings = append(warnings, err.Error())
		}
	}
	if d.HasSmallShards() {
		warnings = append(warnings, fmt.Sprintf("the shards are too small (median %s), and each costs requests of its own; 100 MB to 1 GB suits most stores (shardctl pack SRC DEST joins them)",
			humanize.Bytes(uint64(sizes.Median))))
	}
	if sizes.Max > largeShardBytes {
		warnings = append(warnings, fmt.Sprintf("the shards are large (up to %s), which hampers loaders that shuffle and share out whole shards; 100 MB to 1 GB suits those (shardctl pack SRC DEST splits them)",
			humanize.Bytes(uint64(sizes.Max))))
	}
	if d.Indexed && slices.ContainsFunc(d.Shards, func(shard *Shard) bool { return shard.LacksRestartPoints() }) {
		warnings = append(warnings, "some shards are compressed without restart points, so each is fetched and held whole (shardctl pack SRC DEST --compress zstd adds them)")
	}
	if d.ClassOrdered {
		warnings = append(warnings, "the samples are stored in class order, so a rank's batches hold few classes (shardctl pack SRC DEST shuffles them)")
	}
	return warnings
}
