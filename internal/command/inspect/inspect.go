// Package inspect sums a dataset up, for the command info.
package inspect

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/fetch"
)

const (
	// Fields are measured in so many samples, or where shards must be read for that, in so many bytes.
	maxMeasuredSamples = 10_000
	maxListedShards    = 2000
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
	// Fields counts the samples that have each field, or is 0 where only reading all tables would tell.
	// FieldSizes are those in the first Measured samples.
	Fields      map[string]int64         `json:"fields"`
	FieldSizes  map[string]dataset.Sizes `json:"field_sizes"`
	Measured    int64                    `json:"measured_samples"`
	Columns     []columns.Stats          `json:"columns,omitempty"`
	ColumnsNote string                   `json:"columns_note,omitempty"` // says why there are none
	// Hours is the sum of the column seconds.
	Hours    float64  `json:"hours,omitempty"`
	Classes  []string `json:"classes,omitempty"`
	Warnings []string `json:"warnings"`
}

// Summarize reads the manifest and a few indexes, or all of the shards where there are none. With kept, the
// samples, fields and columns are those of the subset.
func Summarize(ctx context.Context, fetcher *fetch.Fetcher, d fetch.Dataset, kept where.Kept) (s Summary, err error) {
	s = Summary{
		Source: d.Source.Name, Version: d.Version(), Indexed: d.Indexed, Shards: len(d.Shards), Classes: d.Classes,
		ShardSizes: d.ShardSizes(), Warnings: d.LayoutWarnings(),
	}
	_, s.Bytes = d.Totals()
	for _, shard := range d.Shards {
		s.TarBytes += shard.TarSize
		if d.Indexed && !slices.Contains(s.Compressions, shard.Compression) {
			s.Compressions = append(s.Compressions, shard.Compression)
		}
	}
	if kept != nil {
		s.Samples, s.Fields = kept.Count(), map[string]int64{}
	} else if s.Samples, s.Fields, err = fetcher.Count(ctx, d.Dataset); err != nil {
		return s, err
	}
	if err := s.listColumns(ctx, d.Dataset, kept); err != nil {
		return s, err
	}
	s.sumHours(ctx, d.Dataset, kept)
	return s, s.measureFields(ctx, fetcher, d.Dataset, kept)
}

// listColumns reads a footer for each shard, so of very many it reads none unless asked for a subset.
func (s *Summary) listColumns(ctx context.Context, d *dataset.Dataset, kept where.Kept) (err error) {
	switch {
	case kept != nil:
		s.Columns, err = kept.Stats(ctx, d)
		for _, c := range s.Columns {
			if field, isSize := strings.CutSuffix(c.Name, ".bytes"); isSize && hasKey(d.Fields, field) {
				s.Fields[field] = c.Samples
			}
		}
	case len(d.Shards) > maxListedShards:
		s.ColumnsNote = "shardctl columns lists them"
	case d.Indexed:
		if s.Columns, err = columns.List(ctx, d); errors.Is(err, columns.ErrMissing) {
			s.ColumnsNote, err = "not measured (shardctl columns does that, for --where and planned batches)", nil
		} else if err != nil && ctx.Err() == nil { // the rest is still worth showing
			s.Warnings, err = append(s.Warnings, err.Error()), nil
		}
	}
	s.Columns = columns.Distinct(s.Columns)
	return err
}

// sumHours gives a warning and no sum where some shards were measured without a library.
func (s *Summary) sumHours(ctx context.Context, d *dataset.Dataset, kept where.Kept) {
	const name = "seconds"
	if !slices.ContainsFunc(s.Columns, func(c columns.Stats) bool { return c.ID == columns.ID{Name: name, Kind: columns.Number} }) {
		return
	}
	sums := make([]float64, len(d.Shards)) // added up in order, so that every run prints the same
	if _, err := columns.Numbers(ctx, d, name, func(shard int, values []float64) {
		for place, seconds := range values {
			if !math.IsNaN(seconds) && kept.Has(shard, place) {
				sums[shard] += seconds
			}
		}
	}); err != nil {
		s.Warnings = append(s.Warnings, err.Error())
		return
	}
	for _, seconds := range sums {
		s.Hours += seconds / 3600
	}
}

func hasKey(counts map[string]int64, key string) bool {
	_, has := counts[key]
	return has
}

func (s *Summary) measureFields(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset, kept where.Kept) error {
	sizes, bytes := map[string][]int64{}, int64(0)
	for sample, err := range fetcher.List(ctx, d) {
		if err != nil {
			return err
		}
		if !kept.Has(sample.Shard, sample.Place) {
			continue
		}
		for _, member := range sample.Members {
			sizes[member.Field], bytes = append(sizes[member.Field], member.Size), bytes+member.Size
		}
		s.Measured++
		if s.Measured == maxMeasuredSamples || ((!d.Indexed || d.HasTables()) && bytes > maxMeasuredBytes) {
			break
		}
	}
	s.FieldSizes = map[string]dataset.Sizes{}
	for field, all := range sizes {
		s.FieldSizes[field] = dataset.SizesOf(all)
		if d.HasTables() && s.Measured == s.Samples {
			s.Fields[field] = int64(len(all))
		} else if !hasKey(s.Fields, field) {
			s.Fields[field] = 0
		}
	}
	return nil
}
