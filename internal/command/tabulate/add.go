package tabulate

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
	"github.com/shardctl/shardctl/internal/source/labels"
	"github.com/shardctl/shardctl/internal/source/measure"
	"github.com/shardctl/shardctl/internal/source/table"
)

// Added tells what Add did.
type Added struct {
	Columns []string `json:"columns"`
	// Samples counts those that have a row.
	Samples int      `json:"samples"`
	Guesses []string `json:"guesses"`
}

// Add joins the tables at opts.Labels to a measured dataset, as pack joins a label file to files. Their columns replace
// those of the same names that were added before.
func Add(ctx context.Context, fetcher *fetch.Fetcher, d fetch.Dataset, opts *source.Options) (Added, error) {
	in := source.NewIntake(ctx, fetcher.Stores(), opts, dataset.Place{}, nil)
	defer in.Close()
	in.Name = d.Source.Name
	tables, err := findTables(in)
	if err != nil {
		return Added{}, err
	}
	samples, err := labels.SamplesOf(ctx, fetcher, d.Dataset)
	if err != nil {
		return Added{}, err
	}
	rows, err := labels.Join(in, tables, samples, false)
	if err != nil {
		return Added{}, err
	}
	added := Added{Guesses: in.Guesses}
	ids, err := columnsToAdd(in, d.Dataset, rows)
	if err != nil {
		return added, err
	}
	for id := range ids {
		added.Columns = append(added.Columns, id.Name)
	}
	added.Columns = slices.Compact(slices.Sorted(slices.Values(added.Columns)))
	byPlace, start := map[dataset.Place][]shardRows{}, 0
	for _, shard := range d.Shards {
		byPlace[shard.Index] = append(byPlace[shard.Index], shardRows{shard, rows[start:][:shard.Samples], samples, start})
		start += int(shard.Samples)
	}
	if err := addTo(in, byPlace, added.Columns, ids); err != nil {
		return added, adviseOut(err)
	}
	for _, row := range rows {
		if row.JSON != "" {
			added.Samples++
		}
	}
	return added, nil
}

// findTables takes a file, a pattern, or a folder's Parquet and JSON Lines files.
func findTables(in *source.Intake) (tables []string, err error) {
	given := in.Opts.Labels
	if isFile := slices.Contains([]string{"csv", "tsv", "json", "jsonl", "ndjson", "parquet", "txt"}, table.Ending(given)); !isFile {
		if folder, err := in.Stores.Folder(in.Ctx, given); err == nil {
			files, _, _ := folder.Files(in.Ctx, "", math.MaxInt) // what is no folder is tried as a file
			for _, name := range slices.Sorted(maps.Keys(files)) {
				if slices.Contains([]string{"jsonl", "ndjson", "parquet"}, table.Ending(name)) && !filename.IsClutter(name) {
					tables = append(tables, strings.TrimRight(given, "/")+"/"+name)
				}
			}
		}
	}
	if tables != nil {
		return tables, nil
	}
	return in.Stores.Expand(in.Ctx, given, nil)
}

// columnsToAdd leaves out the lists and objects, and the names that measured columns have.
func columnsToAdd(in *source.Intake, d *dataset.Dataset, rows []labels.Label) (map[columns.ID]bool, error) {
	var mu sync.Mutex
	isMeasured := map[string]bool{}
	if err := columns.Each(in.Ctx, d, func(_ int, shard *columns.Shard) error {
		mu.Lock()
		defer mu.Unlock()
		for _, c := range shard.Measured.Stats() {
			isMeasured[c.Name] = true
		}
		return nil
	}); err != nil {
		return nil, err
	}
	added, taken, nested := map[columns.ID]bool{}, map[string]bool{}, map[string]bool{}
	for _, row := range rows {
		for name, member := range gjson.Parse(row.JSON).ForEach {
			if value, isValue := measure.ValueOf(member); isMeasured[name.Str] {
				taken[name.Str] = true
			} else if isValue {
				added[columns.ID{Name: name.Str, Kind: value.Kind}] = true
			} else if member.Type == gjson.JSON {
				nested[name.Str] = true
			}
		}
	}
	if len(taken) > 0 {
		in.Warn("left out the table's columns %q, as the dataset has measured ones of those names", slices.Sorted(maps.Keys(taken)))
	}
	if len(nested) > 0 {
		in.Warn("left out the lists and objects in %q, as a column holds only numbers, flags and texts", slices.Sorted(maps.Keys(nested)))
	}
	if len(added) == 0 {
		return nil, fmt.Errorf("%s has no column to add", in.Opts.Labels)
	}
	if len(added) >= columns.MaxColumns {
		return nil, fmt.Errorf("%s has more than the limit of %d columns", in.Opts.Labels, columns.MaxColumns-1)
	}
	return added, nil
}

// shardRows is a shard with its samples' rows. Its samples begin at start among all.
type shardRows struct {
	*dataset.Shard
	rows  []labels.Label
	all   filename.Groups
	start int
}

// addTo marks all the folders while it writes to any, so that no reader mixes new values with old ones.
func addTo(in *source.Intake, byPlace map[dataset.Place][]shardRows, names []string, ids map[columns.ID]bool) error {
	ctx, locks := in.Ctx, map[dataset.Place]*publish.Lock{}
	defer func() {
		for _, lock := range locks {
			lock.Release(ctx)
		}
	}()
	for place, shards := range byPlace {
		sets := map[string]bool{}
		for _, shard := range shards {
			sets[catalog.SetOf(shard.Name)] = true
		}
		lock, err := publish.Acquire(ctx, place, publish.LockOptions{Sets: slices.Collect(maps.Keys(sets)), Log: in.Opts.Logger})
		if err != nil {
			return err
		}
		locks[place] = lock
		unfinished, err := columns.Adding(ctx, place)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(unfinished, func(name string) bool { return !slices.Contains(names, name) }) {
			return fmt.Errorf("%s: adding the columns %q is unfinished (run that command again first)", place.URL(""), unfinished)
		}
	}
	for _, lock := range locks {
		if err := lock.Put(ctx, columns.AddingName, []byte(strings.Join(names, "\n"))); err != nil {
			return err
		}
	}
	shards := slices.Concat(slices.Collect(maps.Values(byPlace))...)
	err := inParallel(ctx, len(shards), func(ctx context.Context, i int) error {
		data, err := shards[i].encode(ctx, names, ids)
		if err != nil {
			return err
		}
		return locks[shards[i].Index].Put(ctx, shards[i].AddedColumnsName(), data)
	})
	for _, lock := range locks {
		if err == nil {
			err = lock.Delete(ctx, []string{columns.AddingName})
		}
	}
	return err
}

// encode returns the shard's file of added columns, with the named ones replaced. It has even those without a value
// here, by which readers know that the table was added to this shard too.
func (s shardRows) encode(ctx context.Context, names []string, ids map[columns.ID]bool) ([]byte, error) {
	old, err := columns.Open(ctx, s.Shard, s.AddedColumnsName())
	if err != nil {
		return nil, err
	}
	t := columns.Table{Samples: len(s.rows)}
	for _, c := range old.Stats() {
		if c.Name != columns.Key && !slices.Contains(names, c.Name) {
			kept, err := old.Read(c.ID)
			if err != nil {
				return nil, err
			}
			t.Columns = append(t.Columns, kept)
		}
	}
	keys := t.Column(columns.ID{Name: columns.Key, Kind: columns.Text})
	for id := range ids {
		if t.Column(id) == nil {
			return nil, fmt.Errorf("%s would have more than the limit of %d added columns", s.URL(), columns.MaxColumns)
		}
	}
	for place, row := range s.rows {
		keys.Set(place, 0, s.all.At(s.start + place)[0].Key)
		for name, member := range gjson.Parse(row.JSON).ForEach {
			value, isValue := measure.ValueOf(member)
			if id := (columns.ID{Name: name.Str, Kind: value.Kind}); isValue && ids[id] {
				t.Column(id).SetValue(place, value)
			}
		}
	}
	return t.Encode(s.Digest)
}
