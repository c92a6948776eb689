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

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
	"github.com/shardctl/shardctl/internal/source/labels"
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
	var added Added
	rows, inRows := newShardRows(in, d.Shards), members{}
	if err := labels.JoinShards(in, tables, fetcher, d.Dataset, func(number int, key, row string) error {
		if row != "" {
			added.Samples++
			inRows.note(row)
		}
		return rows.add(number, key, row)
	}); err != nil {
		return Added{}, err
	}
	added.Guesses = in.Guesses
	ids, err := columnsToAdd(in, d.Dataset, inRows)
	if err != nil {
		return added, err
	}
	for id := range ids {
		added.Columns = append(added.Columns, id.Name)
	}
	added.Columns = slices.Compact(slices.Sorted(slices.Values(added.Columns)))
	return added, adviseOut(addTo(in, rows, added.Columns, ids))
}

// members are those that any row has. Lists and objects have no kind.
type members map[columns.ID]bool

func (m members) note(row string) {
	for name, member := range gjson.Parse(row).ForEach {
		value, isValue := columns.ValueOf(member)
		if !isValue {
			value.Kind = ""
		}
		if id := (columns.ID{Name: name.Str, Kind: value.Kind}); (isValue || member.Type == gjson.JSON) && !m[id] && len(m) < 16*columns.MaxColumns {
			m[columns.ID{Name: strings.Clone(id.Name), Kind: id.Kind}] = true
		}
	}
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
func columnsToAdd(in *source.Intake, d *dataset.Dataset, inRows members) (map[columns.ID]bool, error) {
	var mu sync.Mutex
	isMeasured := map[string]bool{}
	if err := columns.Each(in.Ctx, d, func(_ int, shard *columns.Shard) error {
		mu.Lock()
		defer mu.Unlock()
		measured, err := shard.OwnStats()
		if err != nil {
			return err
		}
		for _, c := range measured {
			isMeasured[c.Name] = true
		}
		return nil
	}); err != nil {
		return nil, err
	}
	added, taken, nested := map[columns.ID]bool{}, map[string]bool{}, map[string]bool{}
	for id := range inRows {
		switch {
		case isMeasured[id.Name]:
			taken[id.Name] = true
		case id.Kind == "":
			nested[id.Name] = true
		default:
			added[id] = true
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

// addTo marks all the folders while it writes to any, so that no reader mixes new values with old ones.
func addTo(in *source.Intake, rows *shardRows, names []string, ids map[columns.ID]bool) error {
	ctx, locks := in.Ctx, map[dataset.Place]*publish.Lock{}
	defer func() {
		for _, lock := range locks {
			lock.Release(ctx)
		}
	}()
	setsByPlace := map[dataset.Place][]string{}
	for _, shard := range rows.shards {
		setsByPlace[shard.Index] = append(setsByPlace[shard.Index], catalog.SetOf(shard.Name))
	}
	for place, sets := range setsByPlace {
		lock, err := publish.Acquire(ctx, place, publish.LockOptions{Sets: slices.Compact(slices.Sorted(slices.Values(sets))), Log: in.Opts.Logger})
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
	err := rows.each(ctx, func(ctx context.Context, shard *dataset.Shard, own []keyedRow) error {
		data, err := encode(ctx, shard, own, names, ids)
		if err != nil {
			return err
		}
		return locks[shard.Index].Put(ctx, shard.AddedColumnsName(), data)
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
func encode(ctx context.Context, s *dataset.Shard, rows []keyedRow, names []string, ids map[columns.ID]bool) ([]byte, error) {
	old, err := columns.Open(ctx, s, s.AddedColumnsName())
	if err != nil {
		return nil, err
	}
	t := columns.Table{Samples: len(rows)}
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
	for place, row := range rows {
		keys.Set(place, 0, row.key)
		for name, member := range gjson.Parse(row.json).ForEach {
			value, isValue := columns.ValueOf(member)
			if id := (columns.ID{Name: name.Str, Kind: value.Kind}); isValue && ids[id] {
				t.Column(id).SetValue(place, value)
			}
		}
	}
	return t.Encode(s.ID())
}
