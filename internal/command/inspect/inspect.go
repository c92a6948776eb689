// Package inspect sums a dataset up, for the command info.
package inspect

import (
	"context"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
)

const (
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
	ShardSizes   dataset.Sizes         `json:"shard_sizes"`
	// Fields counts the samples that have each field. FieldSizes are those in the first Measured samples.
	Fields     map[string]int64         `json:"fields"`
	FieldSizes map[string]dataset.Sizes `json:"field_sizes"`
	Measured   int64                    `json:"measured_samples"`
	Classes    []string                 `json:"classes,omitempty"`
	Warnings   []string                 `json:"warnings"`
}

// Summarize reads the manifest and a few indexes, or all of the shards where there are none.
func Summarize(ctx context.Context, fetcher *fetch.Fetcher, d fetch.Dataset) (s Summary, err error) {
	s = Summary{
		Source: d.Source.Name, Version: d.Version(), Indexed: d.Indexed, Shards: len(d.Shards), Classes: d.Classes,
		ShardSizes: d.ShardSizes(), Warnings: d.LayoutWarnings(),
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
	s.FieldSizes = map[string]dataset.Sizes{}
	for field, all := range sizes {
		s.FieldSizes[field] = dataset.SizesOf(all)
	}
	return nil
}
