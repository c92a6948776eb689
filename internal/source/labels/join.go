// Package labels turns a table's rows into the fields json, txt and cls, and joins a label file to loose files.
package labels

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset/naming"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Join returns each sample's label, which is empty where it has no row. The first table shows which column is the key.
func Join(in *source.Intake, tables []string, samples filename.Groups) ([]Label, error) {
	if samples.Count() == 0 {
		return nil, fmt.Errorf("%s has no samples to give labels to", in.Name)
	}
	j := newJoiner(in, false)
	j.use(samples)
	return j.labels, j.join(tables, func(t *table.Table) error { return j.key.choose(t, j.Ctx.Err) }, j.add)
}

func (j *joiner) join(tables []string, begin func(*table.Table) error, add func(table.Row) error) error {
	url, err := j.eachTable(tables, begin, add)
	if err != nil {
		return err
	}
	if err = j.key.checkRivals(); err == nil {
		err = cmp.Or(j.settle(), j.report(url))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	return nil
}

func newJoiner(in *source.Intake, isArchive bool) *joiner {
	opts := in.Opts
	j := &joiner{Intake: in, roots: []string{cmp.Or(opts.LabelsRoot, in.Name)}}
	if isArchive && opts.LabelsRoot == "" { // it is extracted into a folder of its name, or where it lies
		stem, _ := naming.CutLast(compressed.TrimEnding(in.Name))
		j.roots = []string{stem, path.Dir(stem)}
	}
	j.key = keyColumn{given: opts.KeyColumn, candidates: map[string]*candidate{}, labels: append([]string{opts.ClassColumn, opts.CaptionColumn}, labelColumns...)}
	return j
}

// use makes these the samples that rows are given to.
func (j *joiner) use(samples filename.Groups) {
	j.finder, j.labels, j.converted = newFinder(samples, j.roots, j.Opts.LabelsRoot != ""), make([]Label, samples.Count()), nil
	j.key.finder = j.finder
}

// eachTable shows begin the first table, and add every row. It returns the address that stands for all tables in messages.
func (j *joiner) eachTable(tables []string, begin func(*table.Table) error, add func(table.Row) error) (url string, _ error) {
	keyColumns := usualKeyColumns
	if j.Opts.KeyColumn != "" {
		keyColumns = []string{j.Opts.KeyColumn}
	}
	for i, location := range tables {
		place, name, err := j.Stores.File(j.Ctx, location)
		if err != nil {
			return "", err
		}
		prefix := ""
		url = place.URL(name)
		if len(tables) > 1 {
			url, prefix = place.URL(""), name+", "
		}
		if err := ReadTable(j.Intake, place, name, keyColumns, func(t *table.Table) error {
			if i == 0 {
				if err := begin(t); err != nil {
					return err
				}
			}
			return j.eachRow(t, prefix, add)
		}); err != nil {
			return "", err
		}
	}
	return url, nil
}

func (j *joiner) eachRow(t *table.Table, prefix string, add func(table.Row) error) (err error) {
	if j.Columns, err = ColumnsOf(j.Intake, t, false); err != nil {
		return err
	}
	if err := t.Rows(func(row table.Row) error {
		named := row
		named.Place.Unit = prefix + row.Place.Unit
		return AtRow(row, add(named))
	}); err != nil {
		return err
	}
	return j.CheckSeen()
}

// joiner gives the rows of a label file to the samples.
type joiner struct {
	*source.Intake
	Columns
	finder *finder
	key    keyColumn
	labels []Label
	roots  []string // as for the finder

	converted []matchedRow // wait until every row that names its file exactly has been seen
	folder    match        // of the first row that has folders before its file's path

	withoutFile, withoutRow, elsewhere, byStem, repeated source.Tally
}

type matchedRow struct {
	name   string
	place  table.Place
	sample int
	label  Label
}

func (j *joiner) labelOf(row table.Row) (Label, error) {
	if at := row.Index(j.key.name); at >= 0 && !table.SameName(j.key.name, j.class) && !table.SameName(j.key.name, j.caption) {
		row.Cells = slices.Concat(row.Cells[:at], row.Cells[at+1:])
	}
	if i := slices.IndexFunc(row.Cells, func(c table.Cell) bool { return c.File != nil || c.Files != nil }); i >= 0 {
		return Label{}, fmt.Errorf("the column %q holds files, which JSON cannot (pack the table alone)", row.Cells[i].Column)
	}
	return j.Label(row, false)
}

func (j *joiner) add(row table.Row) error {
	name := row.Typed(j.key.name)
	m := j.finder.find(name)
	j.key.observe(row, m.sample)
	read, err := j.labelOf(row)
	if err == nil {
		err = j.readSpan(&read, row, name)
	}
	if err != nil {
		return err
	}
	return j.place(m, name, row.Place, read)
}

// place gives a row to the sample that its name has matched, or counts it as one without a sample.
func (j *joiner) place(m match, name string, at table.Place, read Label) error {
	isUsable, err := j.accepts(m, name, at)
	if matched := (matchedRow{name, at, m.sample, read}); isUsable && m.hasOtherEnding {
		j.converted = append(j.converted, matched)
	} else if isUsable {
		err = j.assign(matched)
	}
	return cmp.Or(err, j.Ctx.Err())
}

// accepts reports whether a name has matched one sample, and counts it if it has none.
func (j *joiner) accepts(m match, name string, at table.Place) (bool, error) {
	if m.sample != noSample && j.folder.folder == "" {
		j.folder = m
	}
	switch {
	case m.fit == contradicts:
		j.elsewhere.Add("%q (%v)", name, at)
	case m.sample == noSample:
		j.withoutFile.Add("%q (%v)", name, at)
	case m.other != noSample:
		return false, fmt.Errorf("%q may be %s or %s (give its folder too)", name, j.finder.At(m.sample)[0].Path, j.finder.At(m.other)[0].Path)
	case m.folder != "" && m.folder != j.folder.folder && (m.fit == mayBeMoved || j.folder.fit == mayBeMoved):
		return false, setting.Errorf("the source may be the folder %q or %q of the rows (choose one with {labels-root})", j.folder.folder, m.folder)
	default:
		return true, nil
	}
	return false, nil
}

// NeMoColumn names the files in a manifest of NeMo.
const NeMoColumn = "audio_filepath"

func (j *joiner) assign(row matchedRow) error {
	switch known := &j.labels[row.sample]; {
	case row.label.span != nil || known.segments != nil:
		j.HasSegments = true
		known.appendSegment(row.label)
	case j.Opts.RepeatedRows == source.ListRows:
		return known.appendRow(row.label, row.name)
	case known.JSON == "":
		*known = row.label
	case *known == row.label || j.Opts.RepeatedRows == source.FirstRow:
		j.repeated.Add("%q (%v)", row.name, row.place)
	default:
		return setting.Errorf("%q has an earlier row with other values (pack keeps them all with {repeated-rows list}, as for boxes or captions; {repeated-rows first} keeps one)", row.name)
	}
	return nil
}

// settle follows the last row. It lets a row for a.png label a.jpg, unless a.jpg has a row of its own.
func (j *joiner) settle() error {
	j.converted = slices.DeleteFunc(j.converted, func(row matchedRow) bool {
		isTaken := j.labels[row.sample].JSON != ""
		if isTaken {
			j.withoutFile.Add("%q (%v)", row.name, row.place)
		}
		return isTaken
	})
	for _, row := range j.converted {
		j.byStem.Add("%q for %s", row.name, j.finder.At(row.sample)[0].Path)
		if err := j.assign(row); err != nil {
			return fmt.Errorf("%v: %w", row.place, err)
		}
	}
	for i, l := range j.labels {
		if l.JSON == "" {
			j.withoutRow.Add("%q", j.finder.At(i)[0].Path)
		}
	}
	return nil
}

func (j *joiner) report(url string) error {
	if j.Opts.KeyColumn == "" {
		j.Guess("the column %q names the files ({key-column})", j.key.name)
	}
	if j.folder.fit == mayBeMoved {
		j.Guess("the folder %q of the rows is the source ({labels-root})", j.folder.folder)
	}
	if j.byStem.Count > 0 {
		j.Guess("%s matched by stem, as the file has another ending, such as %v", j.byStem.Counted("row is", "rows are"), &j.byStem)
	}
	var faults []string
	for _, trouble := range []struct {
		*source.Tally
		one, many, what string
		isFault         bool
	}{
		{&j.withoutFile, "row has", "rows have", "no file", true},
		{&j.elsewhere, "row names", "rows name", setting.Spell("another folder than the source (see {labels-root})"), true},
		{&j.withoutRow, "file has", "files have", "no row", true},
		{&j.repeated, "row is", "rows are", "repeated, and only the first is used", false},
	} {
		text := fmt.Sprintf("%s %s, such as %v", trouble.Counted(trouble.one, trouble.many), trouble.what, trouble.Tally)
		if trouble.Count > 0 && trouble.isFault && j.Opts.Incomplete == source.Fail {
			faults = append(faults, text)
		} else if trouble.Count > 0 {
			j.Warn("%s: %s", url, text)
		}
	}
	if faults != nil {
		return errors.New(strings.Join(faults, "; "))
	}
	return nil
}
