package where

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
)

// Kept lists, for each shard of a dataset, the places of the samples that pass, in ascending order. No list is nil.
// A nil Kept has every sample.
type Kept [][]int32

// Has reports whether a sample passes.
func (k Kept) Has(shard, place int) bool {
	if k == nil {
		return true
	}
	_, has := slices.BinarySearch(k[shard], int32(place))
	return has
}

// Count is the number of samples that pass, unless k is nil.
func (k Kept) Count() (samples int64) {
	for _, places := range k {
		samples += int64(len(places))
	}
	return samples
}

// usage is what the shards have of one of the filter's columns.
type usage struct {
	shards, tooLong int
	isAdded         bool
}

// Select applies the filter to the datasets of one run, each of which may lack some columns. It refuses a column that
// none has, and a dataset of which nothing passes. A nil Filter gives a nil Kept for each.
func (f *Filter) Select(ctx context.Context, log *slog.Logger, datasets ...*dataset.Dataset) ([]Kept, error) {
	kept := make([]Kept, len(datasets))
	if f == nil {
		return kept, nil
	}
	var mu sync.Mutex
	used, shards := make([]usage, len(f.Columns)), 0
	for i, d := range datasets {
		kept[i], shards = make(Kept, len(d.Shards)), shards+len(d.Shards)
		if err := columns.Each(ctx, d, func(number int, shard *columns.Shard) error {
			values := make([]*columns.Column, len(f.Columns))
			for slot, id := range f.Columns {
				c, isFound, err := shard.Read(id)
				if values[slot] = c; err != nil {
					return err
				}
				if isFound {
					mu.Lock()
					used[slot] = usage{used[slot].shards + 1, used[slot].tooLong + c.TooLong, used[slot].isAdded || !shard.Measured.Has(id.Name)}
					mu.Unlock()
				}
			}
			var places []int32
			for place := range int(shard.Samples) {
				if f.holds(values, place) {
					places = append(places, int32(place))
				}
			}
			kept[i][number] = append([]int32{}, places...) // without the spare room
			return nil
		}); err != nil {
			return nil, fmt.Errorf("--where: %w", err)
		}
	}
	isEmpty := func(k Kept) bool { return k.Count() == 0 }
	if slices.ContainsFunc(used, func(u usage) bool { return u.shards == 0 }) || slices.ContainsFunc(kept, isEmpty) {
		all, err := columns.List(ctx, datasets...)
		if err != nil {
			return nil, err
		}
		if err := f.CheckColumns(all); err != nil {
			return nil, err
		}
		return nil, f.Empty(datasets[slices.IndexFunc(kept, isEmpty)].Shards[0].Place.URL(""), all)
	}
	for slot, u := range used {
		if name := f.Columns[slot].Name; u.isAdded && u.shards < shards {
			log.Warn(fmt.Sprintf("--where: %d of %d shards lack the column %q, so their samples fail its comparisons (shardctl columns --from adds it)", shards-u.shards, shards, name))
		}
		f.WarnOfLongTexts(log, slot, u.tooLong)
	}
	return kept, nil
}

// WarnOfLongTexts says how many texts one of the filter's Columns has left out.
func (f *Filter) WarnOfLongTexts(log *slog.Logger, slot, count int) {
	if count > 0 {
		log.Warn(fmt.Sprintf("--where: %s too long for the column %q, and so fail its comparisons", english.Plural(count, "text is", "texts are"), f.Columns[slot].Name))
	}
}

// CheckColumns refuses a filter that uses a column which is not among all.
func (f *Filter) CheckColumns(all []columns.Stats) error {
	for _, id := range f.Columns {
		if !slices.ContainsFunc(all, func(c columns.Stats) bool { return c.ID == id }) {
			return fmt.Errorf("--where: %w", columns.Unknown(id, all))
		}
	}
	return nil
}

// Empty is the error for a source of which no sample passes.
func (f *Filter) Empty(source string, all []columns.Stats) error {
	return fmt.Errorf("--where %.200q leaves no sample of %s (%s)", f.text, source, columns.Describe(all))
}
