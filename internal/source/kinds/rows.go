package kinds

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/labels"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// rowSource makes a sample of each row of some tables.
type rowSource struct {
	*source.Intake
	all, tables []tableFile // the second are this part's
}

type tableFile struct {
	place dataset.Place
	name  string
	stem  string // begins the keys of rows that have none
}

func openTables(in *source.Intake, src string, locations []string) (source.Origin, error) {
	if o := in.Opts; o.Classes || o.SeparatePictures || o.Labels+o.LabelsRoot+o.Stem != "" {
		return nil, setting.Errorf("%w: %s holds rows, which take no {classes}, {labels}, {stem} or {separate-pictures} (see {class-column})", source.ErrOptions, in.Name)
	}
	if len(locations) == 0 {
		return nil, fmt.Errorf("%s: it has no JSON Lines, Parquet or CSV files", in.Name)
	}
	s := &rowSource{Intake: in}
	var urls []string
	for _, location := range locations {
		place, name, err := in.Stores.File(in.Ctx, location)
		if err != nil {
			return nil, err
		}
		s.all, urls = append(s.all, tableFile{place: place, name: name}), append(urls, place.URL(name))
	}
	if len(slices.Compact(slices.Sorted(slices.Values(urls)))) < len(urls) {
		return nil, fmt.Errorf("%s: the source names a file twice, which would repeat its samples", in.Name)
	}
	if isLikeShards, err := s.isReadLikeShards(); err != nil {
		return nil, err
	} else if isLikeShards {
		return openShards(in, src)
	}
	for i, stem := range rows.Stems(urls) {
		s.all[i].stem = stem
	}
	s.tables = source.ShareOf(in, s.all, func(t tableFile) (string, int64) { return t.stem, 0 })
	return s, nil
}

// isReadLikeShards chooses the reader's way to the same samples, where only that gives added columns or members of json.
func (s *rowSource) isReadLikeShards() (bool, error) {
	o := s.Opts
	if o.From != "" || slices.ContainsFunc(s.all, func(t tableFile) bool { return !catalog.IsTableName(t.name) }) {
		return false, nil
	}
	hasAdded, isSeen := false, map[dataset.Place]bool{}
	for _, t := range s.all {
		if !isSeen[t.place] && !hasAdded && (!s.DropsColumns || o.Where != "") {
			added, _, _ := t.place.Files(s.Ctx, catalog.AddedColumnsDir, 1) // what cannot be listed has none
			hasAdded, isSeen[t.place] = len(added) > 0, true
		}
	}
	if o.NamesColumns() || o.Encoding != "" {
		if hasAdded {
			return false, setting.Errorf("%s has added columns, which go only with its rows as they are ({from rows} leaves them out)", s.Name)
		}
		return false, nil
	}
	return hasAdded || slices.ContainsFunc(o.Fields, rows.IsMember), nil
}

func (s *rowSource) Identify(w io.Writer) error {
	for _, t := range s.all {
		if err := s.IdentifyFile(w, t.place, t.name); err != nil {
			return err
		}
	}
	return nil
}

func (s *rowSource) Each(visit func(*source.Sample) error) error {
	var given labels.Columns
	var strays source.Tally
	for _, t := range s.tables {
		if err := labels.ReadTable(s.Intake, t.place, t.name, []string{cmp.Or(s.Opts.KeyColumn, "key"), "id"}, func(opened *table.Table) (err error) {
			if given, err = labels.ColumnsOf(s.Intake, opened, true); err != nil {
				return err
			}
			var current source.Sample
			number := 0
			err = opened.Rows(func(row table.Row) error {
				current, number = source.Sample{Key: rows.NumberedKey(t.stem, int64(number)), Fields: current.Fields[:0]}, number+1
				if number == 1 && namesSoundFile(row) {
					s.Warn("%s names sound files, and only its rows are packed (to pack the sound, name its folder as the source and this file with {labels})", t.name)
				}
				switch {
				case row.Stray == "" || s.Opts.Incomplete == source.Keep:
				case s.Opts.Incomplete == source.Skip:
					strays.Add("%v of %s", row.Place, t.name)
					return nil
				default:
					return setting.Errorf("%v may be no sample: %s ({incomplete skip} leaves such lines out, and keep packs them)", row.Place, row.Stray)
				}
				err := s.fill(&current, row, &given)
				if err == nil {
					err = visit(&current)
				}
				return labels.AtRow(row, err)
			})
			return cmp.Or(err, given.CheckSeen())
		}); err != nil {
			return err
		}
	}
	s.Skipped += strays.Count
	if strays.Count > 0 {
		s.Warn("left out %s like notes or sums, such as %v", strays.Counted("line that looks", "lines that look"), &strays)
	}
	return nil
}

func namesSoundFile(row table.Row) bool {
	i := row.Index(labels.NeMoColumn)
	return i >= 0 && row.Cells[i].File == nil
}

func (s *rowSource) fill(current *source.Sample, row table.Row, given *labels.Columns) error {
	if s.Opts.KeyColumn == "" {
		current.Key = cmp.Or(rows.OwnKey(row), current.Key)
	} else if name := row.Typed(s.Opts.KeyColumn); name != "" {
		current.Key = rows.NamedKey(name)
	} else {
		return fmt.Errorf("it has no value in the column %q (its columns are %s)", s.Opts.KeyColumn, row.Columns())
	}
	read, err := given.Label(row, true)
	if err == nil {
		err = read.AddTo(current, s.Opts)
	}
	if err != nil {
		return err
	}
	s.HasLists = s.HasLists || slices.ContainsFunc(row.Cells, func(cell table.Cell) bool { return cell.Files != nil })
	return rows.EachFile(row, func(field string) bool { return current.Index(field) >= 0 }, func(field string, content []byte, column string) error {
		return current.Add(source.Inline(field, content), "the column "+column)
	})
}
