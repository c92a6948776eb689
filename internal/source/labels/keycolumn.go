package labels

import (
	"errors"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

var (
	// fileColumns and then idColumns are in order of how surely they name a file.
	fileColumns = []string{
		"file_name", "file_path", "image_path", "img_path", "relative_path", "rel_path", "path", "file", "image_file", "image_filename",
		"image_name", "img_name", "audio_path", "audio_filepath", "video_path", "fname", "image", "img", "audio", "video", "stem",
		"image_id", "img_id", "file_id",
	}
	idColumns       = []string{"key", "sample_id", "id", "name"}
	usualKeyColumns = slices.Concat(fileColumns, idColumns)
	// labelColumns may hold numbers that are also the stems of files, and never mean those.
	labelColumns = []string{"label", "class", "cls", "target", "y", "category", "label_id", "class_id", "category_id"}

	errFound = errors.New("found")
)

// keyColumn chooses the column that names the files, and checks that no other could as well be it.
type keyColumn struct {
	name   string
	finder *finder
	given  string   // by the user
	labels []string // columns that are no rivals

	chosen     *candidate
	candidates map[string]*candidate
}

// candidate is what is known of a column that may name the files.
type candidate struct {
	name      string
	rank      int // in usualKeyColumns, or past it
	isLabel   bool
	hasEnding bool // in a cell that names a file

	named        []bool // by sample
	files        int
	disagreement string // a row in which it names another file than the chosen column
}

// sureness is highest for a column like file_name that holds whole names, and lowest for one like id that holds stems.
func (c *candidate) sureness() (sureness int) {
	if c.hasEnding {
		sureness += 2
	}
	if c.rank < len(fileColumns) {
		sureness++
	}
	return sureness
}

func (k *keyColumn) candidate(column string) *candidate {
	c := k.candidates[column]
	if c == nil {
		isColumn := func(name string) bool { return table.SameName(name, column) }
		c = &candidate{name: column, rank: slices.IndexFunc(usualKeyColumns, isColumn), isLabel: slices.ContainsFunc(k.labels, isColumn)}
		if c.rank < 0 {
			c.rank = len(usualKeyColumns)
		}
		k.candidates[column] = c
	}
	return c
}

func (k *keyColumn) find(cell table.Cell) match {
	if len(cell.JSON) > catalog.MaxNameBytes {
		return match{sample: noSample}
	}
	return k.finder.find(cell.AsTyped())
}

// choose takes the likeliest column that names any of the files. One with an unusual name has to hold whole names.
func (k *keyColumn) choose(t *table.Table, stop func() error) error {
	var columns, example, folder string
	err := t.Rows(func(row table.Row) error {
		if columns == "" {
			columns = row.Columns()
		}
		mayImprove, given := false, row.Index(k.given)
		for i, cell := range row.Cells {
			c := k.candidate(cell.Column)
			if (k.given != "" && i != given) || (k.chosen != nil && c.rank >= k.chosen.rank) {
				continue
			}
			m, isLikely := k.find(cell), k.given != "" || c.rank < len(usualKeyColumns)
			if m.sample != noSample && (isLikely || m.hasEnding) {
				k.chosen, k.name, c.hasEnding = c, c.name, m.hasEnding
			} else if isLikely || (m.fit == contradicts && m.hasEnding) {
				mayImprove = true
				if example == "" || (folder == "" && m.folder != "") {
					example, folder = fmt.Sprintf("the column %q has %.80q", cell.Column, cell.AsTyped()), m.folder
				}
			}
		}
		if k.chosen != nil && !mayImprove {
			return errFound
		}
		return stop()
	})
	switch {
	case err != nil && !errors.Is(err, errFound):
		return err
	case k.chosen != nil:
		return k.checkHeader(t.Header, k.name)
	case k.checkHeader(t.Header, "") != nil:
		return k.checkHeader(t.Header, "")
	case columns == "":
		return errors.New("it has no rows")
	case folder != "":
		return setting.Errorf("no row names any of the files: %s, and the source is not in %q (if that is the source, pass {labels-root} %q)", example, folder, folder)
	case example != "":
		return setting.Errorf("no row names any of the files: %s, and a file is %q ({key-column} names another column)", example, k.finder.Files[0].Path)
	case k.given != "":
		return setting.Errorf("it has no column %q (its columns are %s; {header a,b} names those of a file without a header)", k.given, columns)
	}
	return setting.Errorf("none of its columns (%s) is known to name the files (pass {key-column NAME}, or {header a,b} if it has no header)", columns)
}

// checkHeader refuses a header that names a file, in the chosen column or, without one, in any.
func (k *keyColumn) checkHeader(header []string, chosen string) error {
	for _, name := range header {
		isSuspect := (chosen == "" || table.SameName(name, chosen)) && k.candidate(name).rank == len(usualKeyColumns)
		if m := k.finder.find(name); isSuspect && m.sample != noSample {
			return setting.Errorf("its header looks like data, as %q names the file %s (name its columns with {header a,b} and {key-column} a)", name, k.finder.At(m.sample)[0].Path)
		}
	}
	return nil
}

// observe notes what each column names, in a row whose chosen column names the given sample.
func (k *keyColumn) observe(row table.Row, sample int) {
	if k.given != "" {
		return
	}
	for _, cell := range row.Cells {
		c, m := k.candidate(cell.Column), match{sample: sample}
		if c != k.chosen {
			if c.isLabel || (k.chosen.sureness() == 3 && c.rank >= len(fileColumns)) { // it can be no rival
				continue
			}
			m = k.find(cell)
		}
		if m.sample == noSample {
			continue
		}
		if c.named == nil {
			c.named = make([]bool, k.finder.Count())
		}
		if !c.named[m.sample] {
			c.named[m.sample], c.files = true, c.files+1
		}
		c.hasEnding = c.hasEnding || m.hasEnding
		if m.sample != sample && m.other != sample && c.disagreement == "" {
			c.disagreement = fmt.Sprintf("%v names %s in the column %q, but not in %q", row.Place, k.finder.At(m.sample)[0].Path, c.name, k.name)
		}
	}
}

// checkRivals refuses a table in which another column names other files, and does so as surely.
func (k *keyColumn) checkRivals() error {
	var faults []string
	for _, c := range k.candidates {
		if c.disagreement != "" && c.sureness() >= k.chosen.sureness() && (c.hasEnding || c.files >= k.chosen.files) {
			faults = append(faults, c.disagreement)
		}
	}
	if faults != nil {
		return setting.Errorf("two columns may name the files: %s (choose one with {key-column})", slices.Min(faults))
	}
	return nil
}
