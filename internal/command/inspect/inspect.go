// Package inspect sums a dataset up, and says what is amiss with its shards.
package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
)

const (
	smallShardBytes = 10e6
	largeShardBytes = 5e9
	// fewShards are no burden, however small.
	fewShards = 7

	// Fields are measured in so many samples, or where shards must be read for that, in so many bytes.
	maxMeasuredSamples = 10_000
	maxMeasuredBytes   = 64 << 20
)

// Summary describes a dataset.
type Summary struct {
	Source  string `json:"source"`
	Version string `json:"version"`
	Indexed bool   `json:"indexed"`
	Shards  int    `json:"shards"`
	Samples int64  `json:"samples"`
	Bytes   int64  `json:"bytes"`
	// TarBytes, the size before compression, and Compressions are known only with an index.
	TarBytes     int64                 `json:"tar_bytes,omitempty"`
	Compressions []catalog.Compression `json:"compressions,omitempty"`
	ShardSizes   Sizes                 `json:"shard_sizes"`
	// Fields counts the samples that have each field. FieldSizes are those in the first Measured samples.
	Fields     map[string]int64 `json:"fields"`
	FieldSizes map[string]Sizes `json:"field_sizes"`
	Measured   int64            `json:"measured_samples"`
	Classes    []string         `json:"classes,omitempty"`
	Warnings   []string         `json:"warnings"`
}

// Sizes describes a set of sizes in bytes.
type Sizes struct {
	Min    int64 `json:"min"`
	Median int64 `json:"median"`
	Max    int64 `json:"max"`
}

func sizesOf(sizes []int64) Sizes {
	if slices.Sort(sizes); len(sizes) == 0 {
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

// Summarize reads the manifest and a few indexes, or all of the shards where there are none.
func Summarize(ctx context.Context, fetcher *fetch.Fetcher, d fetch.Dataset) (s Summary, err error) {
	s = Summary{
		Source: d.Source.Name, Version: d.Version(), Indexed: d.Indexed, Shards: len(d.Shards), Classes: d.Classes,
		ShardSizes: shardSizes(d.Dataset), Warnings: Warnings(d.Dataset),
	}
	_, s.Bytes = d.Totals()
	for _, shard := range d.Shards {
		if s.TarBytes += shard.TarSize; d.Indexed && !slices.Contains(s.Compressions, shard.Compression) {
			s.Compressions = append(s.Compressions, shard.Compression)
		}
	}
	if s.Samples, s.Fields, err = fetcher.Count(ctx, d.Dataset); err == nil {
		err = s.measureFields(ctx, fetcher, d.Dataset)
	}
	return s, err
}

func (s *Summary) measureFields(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset) error {
	sizes, bytes := map[string][]int64{}, int64(0)
	for sample, err := range fetcher.List(ctx, d) {
		if err != nil {
			return err
		}
		for _, member := range sample.Members {
			sizes[member.Field], bytes = append(sizes[member.Field], member.Size), bytes+member.Size
		}
		if s.Measured++; s.Measured == maxMeasuredSamples || (!d.Indexed && bytes > maxMeasuredBytes) {
			break
		}
	}
	s.FieldSizes = map[string]Sizes{}
	for field, all := range sizes {
		s.FieldSizes[field] = sizesOf(all)
	}
	return nil
}

func shardSizes(d *dataset.Dataset) Sizes {
	var sizes []int64
	for _, shard := range d.Shards {
		if shard.Size >= 0 { // a web server need not tell
			sizes = append(sizes, shard.Size)
		}
	}
	return sizesOf(sizes)
}

// HasSmallShards reports whether opening shards takes a large share of the time that reading them does.
func HasSmallShards(d *dataset.Dataset) bool {
	median := shardSizes(d).Median
	return len(d.Shards) > fewShards && median > 0 && median < smallShardBytes
}

// Warnings says how the layout of the shards will slow or harm training, and what mends it.
func Warnings(d *dataset.Dataset) []string {
	warnings, sizes := []string{}, shardSizes(d)
	if HasSmallShards(d) {
		warnings = append(warnings, fmt.Sprintf("the shards are too small (median %s), and each costs requests of its own; 100 MB to 1 GB suits most stores (shardctl pack SRC DEST joins them)",
			humanize.Bytes(uint64(sizes.Median))))
	}
	if sizes.Max > largeShardBytes {
		warnings = append(warnings, fmt.Sprintf("the shards are large (up to %s), which hampers loaders that shuffle and share out whole shards; 100 MB to 1 GB suits those (shardctl pack SRC DEST splits them)",
			humanize.Bytes(uint64(sizes.Max))))
	}
	if d.Indexed && slices.ContainsFunc(d.Shards, func(shard *dataset.Shard) bool { return shard.LacksRestartPoints() }) {
		warnings = append(warnings, "some shards are compressed without restart points, so each is fetched and held whole (shardctl pack SRC DEST --compress zstd adds them)")
	}
	if d.ClassOrdered {
		warnings = append(warnings, "the samples are stored in class order, so a rank's batches hold few classes (shardctl pack SRC DEST shuffles them)")
	}
	return warnings
}
