package where

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/sys/setting"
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

// shardResult is what a shard has of each of the filter's Columns, and what the filter keeps of it.
type shardResult struct {
	*dataset.Shard
	found []foundColumn
	kept  []int32
}

type foundColumn struct {
	columns.Stats          // zero if the shard lacks the column
	isAdded, wasNeverGiven bool
}

// Select applies the filter to the datasets of one run, each of which may lack some columns. It refuses a column that
// none has, and a dataset of which nothing passes. A nil Filter gives a nil Kept for each.
func (f *Filter) Select(ctx context.Context, datasets ...*dataset.Dataset) ([]Kept, error) {
	kept := make([]Kept, len(datasets))
	if f == nil {
		return kept, nil
	}
	var results []shardResult
	for i, d := range datasets {
		own := make([]shardResult, len(d.Shards))
		if err := columns.Each(ctx, d, func(number int, shard *columns.Shard) (err error) {
			own[number], err = f.apply(shard)
			return err
		}); err != nil {
			return nil, setting.Errorf("{where}: %w", err)
		}
		for _, result := range own {
			kept[i] = append(kept[i], result.kept)
		}
		results = append(results, own...)
	}
	if err := columns.CheckUnchanged(ctx, datasets...); err != nil {
		return nil, setting.Errorf("{where}: %w", err)
	}
	used := make([]columns.Stats, len(f.Columns))
	for _, result := range results {
		for slot, found := range result.found {
			if found.Name != "" {
				used[slot].Merge(found.Stats)
			}
		}
	}
	empty := slices.IndexFunc(kept, func(k Kept) bool { return k.Count() == 0 })
	if f.CheckColumns(used) == nil && empty < 0 {
		return kept, f.checkGaps(results)
	}
	all, err := columns.List(ctx, datasets...)
	if err = cmp.Or(err, f.CheckColumns(all), f.CheckValues(used) /* which a footer does not tell */, f.checkGaps(results)); err != nil {
		return nil, err
	}
	return nil, f.Empty(datasets[max(0, empty)].Shards[0].Place.URL(""), all)
}

func (f *Filter) apply(shard *columns.Shard) (shardResult, error) {
	result := shardResult{Shard: shard.Shard, found: make([]foundColumn, len(f.Columns))}
	values := make([]*columns.Column, len(f.Columns))
	for slot, id := range f.Columns {
		c, isFound, err := shard.Read(id)
		if err != nil {
			return result, err
		}
		if isFound {
			result.found[slot] = foundColumn{Stats: columns.Stats{ID: id, TooLong: int64(c.TooLong), IsRounded: c.IsRounded}, isAdded: shard.IsAdded(id.Name)}
		}
		values[slot], result.found[slot].wasNeverGiven = c, shard.WasNeverGiven(id.Name)
	}
	var places []int32
	for place := range int(shard.Samples) {
		if f.holds(values, place) {
			places = append(places, int32(place))
		}
	}
	result.kept = append([]int32{}, places...) // without the spare room
	return result, nil
}

// checkGaps refuses to lose all of a joined dataset that lacks a column, or to judge shards that a table was never added
// to, such as appended ones.
func (f *Filter) checkGaps(results []shardResult) error {
	for slot, id := range f.Columns {
		if f.testsNil[id.Name] {
			continue
		}
		isAdded, isCovered := false, map[string]bool{}
		for _, r := range results {
			isAdded = isAdded || r.found[slot].isAdded
			isCovered[r.SetURL()] = isCovered[r.SetURL()] || r.found[slot].Name != "" || len(r.kept) > 0
		}
		for _, r := range results {
			switch {
			case !isCovered[r.SetURL()]:
				return setting.Errorf("{where}: the dataset of %s has no column %q, so all its samples would be left out (%s)", r.URL(), id.Name, adviseNil(id.Name))
			case isAdded && r.found[slot].wasNeverGiven && r.found[slot].Name == "":
				return setting.Errorf("{where}: the column %q was added to other shards, and not to %s (shardctl columns --from adds it; or %s)", id.Name, r.URL(), adviseNil(id.Name))
			}
		}
	}
	return nil
}

var identifier = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[\pL_][\pL\pN_]*(\.[\pL_][\pL\pN_]*)*$`)
})

func adviseNil(name string) string {
	if !identifier().MatchString(name) {
		name = fmt.Sprintf("$env[%q]", name)
	}
	return fmt.Sprintf("begin with '%s == nil or' to keep such samples, or with '%[1]s != nil and' to leave them out", name)
}

// CheckColumns refuses a filter that uses a column which is not among all, and what CheckValues does.
func (f *Filter) CheckColumns(all []columns.Stats) error {
	for _, id := range f.Columns {
		if !slices.ContainsFunc(all, func(c columns.Stats) bool { return c.ID == id || (c.Name == id.Name && !f.compared[id]) }) {
			return setting.Errorf("{where}: %w", columns.Unknown(id, all))
		}
	}
	return f.CheckValues(all)
}

// CheckValues refuses a filter that would give a wrong answer, because a column has not kept all of its values whole.
func (f *Filter) CheckValues(all []columns.Stats) error {
	for _, c := range all {
		switch {
		case f.compared[c.ID] && c.IsRounded:
			return setting.Errorf("{where}: the column %q has whole numbers that were rounded (if an earlier release stored it, run shardctl columns SRC, or the --from that added it, again; "+
				"otherwise they do not fit in 64 bits, so store them as texts)", c.Name)
		case f.testsNil[c.Name] && c.TooLong > 0 && !f.compared[c.ID]:
			return setting.Errorf("{where}: %s too long for the column %q, and would count as missing (shardctl columns --from adds texts of any length; "+
				"or, to count them so, also compare the column with \"\")", english.Plural(int(c.TooLong), "text is", "texts are"), c.Name)
		case f.needsAllTexts[c.ID] && c.TooLong > 0 && !f.testsNil[c.Name]:
			return setting.Errorf("{where}: %s too long for the column %q, and cannot be tested (shardctl columns --from adds texts of any length; or %s)",
				english.Plural(int(c.TooLong), "text is", "texts are"), c.Name, adviseNil(c.Name))
		}
	}
	return nil
}

// Empty is the error for a source of which no sample passes.
func (f *Filter) Empty(source string, all []columns.Stats) error {
	return setting.Errorf("{where} %.200q leaves no sample of %s (%s)", f.text, source, columns.Describe(all))
}
