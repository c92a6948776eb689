package writer

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/source/table"
)

// joinLabels returns each sample's label, which is empty where it has no row.
func (in *intake) joinLabels(samples groups, isArchive bool) (labels []label, err error) {
	opts := in.opts
	place, name, err := in.stores.File(in.ctx, opts.Labels)
	if err != nil {
		return nil, err
	}
	keyColumns := usualKeyColumns
	if opts.KeyColumn != "" {
		keyColumns = []string{opts.KeyColumn}
	}
	roots := []string{cmp.Or(opts.LabelsRoot, in.name)}
	if isArchive && opts.LabelsRoot == "" { // it is extracted into a folder of its name, or where it lies
		stem, _ := cutLast(compressed.TrimEnding(in.name))
		roots = []string{stem, path.Dir(stem)}
	}
	j := &join{intake: in, finder: newFinder(samples, roots, opts.LabelsRoot != ""), labels: make([]label, samples.count())}
	j.key = keyColumn{finder: j.finder, given: opts.KeyColumn, labels: append([]string{opts.ClassColumn, opts.CaptionColumn}, labelColumns...)}
	return j.labels, in.readTable(place, name, keyColumns, func(t *table.Table) error {
		if err := j.key.choose(t, in.ctx.Err); err != nil {
			return err
		}
		if j.columns, err = in.columnsOf(t, false); err != nil {
			return err
		}
		if err := t.Rows(func(row table.Row) error { return atRow(row, j.add(row)) }); err != nil {
			return err
		}
		if err := cmp.Or(j.key.checkRivals(), j.checkSeen()); err != nil {
			return err
		}
		j.addConverted()
		return j.report(place.URL(name))
	})
}

// join gives the rows of a label file to the samples.
type join struct {
	*intake
	columns
	finder *finder
	key    keyColumn
	labels []label

	converted []matchedRow // wait until every row that names its file exactly has been seen
	folder    match        // of the first row that has folders before its file's path

	withoutFile, elsewhere, byStem, repeated, conflicting tally
}

type matchedRow struct {
	name   string
	place  table.Place
	sample int
	label  label
}

func (j *join) add(row table.Row) error {
	name, at := "", row.Index(j.key.name)
	if at >= 0 {
		name = row.Cells[at].AsTyped()
	}
	m := j.finder.find(name)
	j.key.observe(row, m.sample)
	if at >= 0 && !table.SameName(j.key.name, j.class) && !table.SameName(j.key.name, j.caption) {
		row.Cells = slices.Concat(row.Cells[:at], row.Cells[at+1:])
	}
	if i := slices.IndexFunc(row.Cells, func(c table.Cell) bool { return c.File != nil }); i >= 0 {
		return fmt.Errorf("the column %q holds files, which JSON cannot (pack the table alone)", row.Cells[i].Column)
	}
	read, err := j.read(row, false)
	if err != nil {
		return err
	}
	if m.sample != noSample && j.folder.folder == "" {
		j.folder = m
	}
	switch matched := (matchedRow{name, row.Place, m.sample, read}); {
	case m.fit == contradicts:
		j.elsewhere.add("%q (%v)", name, row.Place)
	case m.sample == noSample:
		j.withoutFile.add("%q (%v)", name, row.Place)
	case m.other != noSample:
		return fmt.Errorf("%q may be %s or %s (give its folder too)", name, j.finder.at(m.sample)[0].path, j.finder.at(m.other)[0].path)
	case m.folder != "" && m.folder != j.folder.folder && (m.fit == mayBeMoved || j.folder.fit == mayBeMoved):
		return fmt.Errorf("the source may be the folder %q or %q of the rows (choose one with --labels-root)", j.folder.folder, m.folder)
	case m.hasOtherEnding:
		j.converted = append(j.converted, matched)
	default:
		j.assign(matched)
	}
	return j.ctx.Err()
}

func (j *join) assign(row matchedRow) {
	switch known := &j.labels[row.sample]; {
	case known.json == "":
		*known = row.label
	case *known != row.label:
		j.conflicting.add("%q (%v)", row.name, row.place)
	default:
		j.repeated.add("%q (%v)", row.name, row.place)
	}
}

// addConverted lets a row for a.png label a.jpg, unless a.jpg has a row of its own.
func (j *join) addConverted() {
	j.converted = slices.DeleteFunc(j.converted, func(row matchedRow) bool {
		isTaken := j.labels[row.sample].json != ""
		if isTaken {
			j.withoutFile.add("%q (%v)", row.name, row.place)
		}
		return isTaken
	})
	for _, row := range j.converted {
		j.byStem.add("%q for %s", row.name, j.finder.at(row.sample)[0].path)
		j.assign(row)
	}
}

func (j *join) report(url string) error {
	if j.opts.KeyColumn == "" {
		j.guess("the column %q names the files (--key-column)", j.key.name)
	}
	if j.folder.fit == mayBeMoved {
		j.guess("the folder %q of the rows is the source (--labels-root)", j.folder.folder)
	}
	if j.byStem.count > 0 {
		j.guess("%s matched by stem, as the file has another ending, such as %v", j.byStem.counted("row is", "rows are"), &j.byStem)
	}
	var withoutRow tally
	for i, l := range j.labels {
		if l.json == "" {
			withoutRow.add("%q", j.finder.at(i)[0].path)
		}
	}
	var faults []string
	for _, trouble := range []struct {
		*tally
		one, many, what string
		isFault         bool
	}{
		{&j.withoutFile, "row has", "rows have", "no file", true},
		{&j.elsewhere, "row names", "rows name", "another folder than the source (see --labels-root)", true},
		{&withoutRow, "file has", "files have", "no row", true},
		{&j.repeated, "row is", "rows are", "repeated", false},
		{&j.conflicting, "row is", "rows are", "repeated with other values, and the first is used", true},
	} {
		text := fmt.Sprintf("%s %s, such as %v", trouble.counted(trouble.one, trouble.many), trouble.what, trouble.tally)
		if trouble.count > 0 && trouble.isFault && j.opts.Incomplete == Fail {
			faults = append(faults, text)
		} else if trouble.count > 0 {
			j.warn("%s: %s", url, text)
		}
	}
	if faults != nil {
		return errors.New(strings.Join(faults, "; "))
	}
	return nil
}
