package writer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/shardctl/shardctl/internal/source/table"
)

// usualKeyColumns are in order of how surely they name a file.
var usualKeyColumns = []string{
	"file_name", "file_path", "image_path", "img_path", "relative_path", "rel_path", "path", "file", "image_file", "image_filename",
	"image_name", "img_name", "audio_path", "audio_filepath", "video_path", "fname", "image", "img", "audio", "video", "stem", "key",
	"image_id", "img_id", "file_id", "sample_id", "id", "name",
}

var errFound = errors.New("found")

// joinLabels returns each sample's label, which is empty where it has no row.
func (in *intake) joinLabels(samples groups) (labels []label, err error) {
	place, name, err := in.stores.File(in.ctx, in.opts.Labels)
	if err != nil {
		return nil, err
	}
	keyColumns := usualKeyColumns
	if in.opts.KeyColumn != "" {
		keyColumns = []string{in.opts.KeyColumn}
	}
	j := &join{intake: in, finder: newFinder(samples), labels: make([]label, samples.count())}
	return j.labels, in.readTable(place, name, keyColumns, func(t *table.Table) error {
		if err := j.chooseKey(t, keyColumns); err != nil {
			return err
		}
		if j.columns, err = in.columnsOf(t, false); err != nil {
			return err
		}
		if err := t.Rows(func(row table.Row) error { return atRow(row, j.add(row)) }); err != nil {
			return err
		}
		return cmp.Or(j.checkSeen(), j.report(place.URL(name)))
	})
}

type join struct {
	*intake
	columns
	finder *finder
	key    string
	labels []label

	withoutFile, repeated, conflicting tally
}

// chooseKey takes the first of the likely columns that names any of the files.
func (j *join) chooseKey(t *table.Table, likely []string) error {
	best, columns, example := len(likely), "", ""
	ranks := map[string]int{}
	err := t.Rows(func(row table.Row) error {
		if columns == "" {
			columns = row.Columns()
		}
		mayImprove := false
		for _, cell := range row.Cells {
			rank, known := ranks[cell.Column]
			if !known {
				rank = slices.IndexFunc(likely, func(name string) bool { return table.SameName(name, cell.Column) })
				ranks[cell.Column] = rank
			}
			if rank < 0 || rank >= best {
				continue
			}
			if found, _ := j.finder.find(cell.Text()); found != noSample {
				best, j.key = rank, cell.Column
			} else if mayImprove = true; example == "" {
				example = fmt.Sprintf("the column %q has %.80q", cell.Column, cell.Text())
			}
		}
		if j.key != "" && !mayImprove {
			return errFound
		}
		return j.ctx.Err()
	})
	switch {
	case err != nil && !errors.Is(err, errFound):
		return err
	case j.key != "":
		return nil
	case columns == "":
		return errors.New("it has no rows")
	case example != "":
		return fmt.Errorf("no row names any of the files: %s, and a file is %q (--key-column names another column)", example, j.finder.files[0].path)
	case j.opts.KeyColumn != "":
		return fmt.Errorf("it has no column %q (its columns are %s)", j.opts.KeyColumn, columns)
	}
	return fmt.Errorf("none of its columns (%s) is known to name the files (it needs a header, and --key-column NAME unless that is file_name, path, image, id or the like)", columns)
}

func (j *join) add(row table.Row) error {
	name := ""
	if i := row.Index(j.key); i >= 0 {
		if name = row.Cells[i].Text(); !table.SameName(j.key, j.class) && !table.SameName(j.key, j.caption) {
			row.Cells = slices.Concat(row.Cells[:i], row.Cells[i+1:])
		}
	}
	if i := slices.IndexFunc(row.Cells, func(c table.Cell) bool { return c.File != nil }); i >= 0 {
		return fmt.Errorf("the column %q holds files, which JSON cannot (pack the table alone)", row.Cells[i].Column)
	}
	read, err := j.read(row, false)
	if err != nil {
		return err
	}
	switch found, other := j.finder.find(name); {
	case found == noSample:
		j.withoutFile.add("%q (%v)", name, row.Place)
	case other != noSample:
		return fmt.Errorf("%q may be %s or %s (give its folder too)", name, j.finder.at(found)[0].path, j.finder.at(other)[0].path)
	case j.labels[found].json == "":
		j.labels[found] = read
	case j.labels[found] != read:
		j.conflicting.add("%q (%v)", name, row.Place)
	default:
		j.repeated.add("%q (%v)", name, row.Place)
	}
	return j.ctx.Err()
}

func (j *join) report(url string) error {
	var withoutRow tally
	for i, l := range j.labels {
		if l.json == "" {
			withoutRow.add("%q", j.finder.at(i)[0].path)
		}
	}
	var faults []string
	for _, trouble := range []struct {
		*tally
		what    string
		isFault bool
	}{
		{&j.withoutFile, "rows have no file", true},
		{&withoutRow, "files have no row", true},
		{&j.repeated, "rows are repeated", false},
		{&j.conflicting, "rows are repeated with other values, and the first is used", true},
	} {
		text := fmt.Sprintf("%d %s, such as %v", trouble.count, trouble.what, trouble.tally)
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

const noSample = -1

// finder finds the sample that a path or a stem means.
type finder struct {
	groups
	// Each holds up to two samples for a name: by their whole keys, and by those without their first folders.
	byKey, byTail map[string][2]int32
}

func newFinder(samples groups) *finder {
	f := &finder{groups: samples, byKey: make(map[string][2]int32, samples.count()), byTail: map[string][2]int32{}}
	note := func(names map[string][2]int32, name string, i int) {
		if known, isKnown := names[name]; isKnown {
			names[name] = [2]int32{known[0], int32(i)}
		} else {
			names[name] = [2]int32{int32(i), noSample}
		}
	}
	for i := range samples.count() {
		key := norm.NFC.String(samples.at(i)[0].key)
		note(f.byKey, key, i)
		for _, tail, more := strings.Cut(key, "/"); more; _, tail, more = strings.Cut(tail, "/") {
			note(f.byTail, tail, i)
		}
	}
	return f
}

// find takes the whole name first. Then the name may lack the file's first folders, or have more of them. other is a
// second sample that fits as well.
func (f *finder) find(name string) (found, other int) {
	name = memberPath(strings.ReplaceAll(norm.NFC.String(strings.TrimSpace(name)), `\`, "/"))
	if found, other = f.lookUp(f.byKey, name); found == noSample {
		found, other = f.lookUp(f.byTail, name)
	}
	for _, tail, more := strings.Cut(name, "/"); more && found == noSample; _, tail, more = strings.Cut(tail, "/") {
		found, other = f.lookUp(f.byKey, tail)
	}
	return found, other
}

// lookUp takes a name for that of one of a sample's files, and else for a stem.
func (f *finder) lookUp(names map[string][2]int32, name string) (found, other int) {
	for stem, ending := cutLast(name); ending != ""; stem, ending = cutLast(stem) {
		field := fieldName(name[len(stem)+1:])
		has := func(i int32) bool {
			return i != noSample && slices.ContainsFunc(f.at(int(i)), func(file namedFile) bool { return file.field == field })
		}
		if samples, known := names[keyOf(stem)]; known && (has(samples[0]) || has(samples[1])) {
			return int(samples[0]), int(samples[1])
		}
	}
	if samples, known := names[keyOf(name)]; known {
		return int(samples[0]), int(samples[1])
	}
	return noSample, noSample
}
