package writer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/source/table"
)

// captionColumns hold text, even where all of it looks like numbers.
var captionColumns = []string{"caption", "text", "txt", "prompt", "sentence", "transcript", "description"}

// label is what a row gives its sample. Each part may be empty.
type label struct{ json, caption, class string }

// columns turns the rows of one table into labels.
type columns struct {
	class, caption string
	// numbers are ours for the classes of a ClassLabel column, which holds their places.
	numbers []int

	hasClass, hasCaption bool
	firstColumns         string
}

func (in *intake) readTable(place dataset.Place, name string, keyColumns []string, use func(*table.Table) error) error {
	content, err := in.open(place, name)
	if err != nil {
		return err
	}
	defer content.Close()
	opts, decoder := in.opts, in.decoder(place.URL(name))
	opened, err := table.Open(name, content.SectionReader, table.Options{
		KeyColumns: keyColumns, Columns: []string{opts.ClassColumn, opts.CaptionColumn}, TextColumns: append([]string{opts.CaptionColumn}, captionColumns...),
		NeedsNoKey: opts.Labels+opts.KeyColumn == "",
		Header:     opts.Header, Delimiter: opts.Delimiter, Quotes: opts.Quotes, Encoding: decoder.Encoding,
		Warn: decoder.Warn, Guess: func(guess string) { in.guess("%s", guess) },
	})
	if err == nil {
		err = use(opened)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", place.URL(name), err)
	}
	return nil
}

func atRow(row table.Row, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%v: %w", row.Place, err)
}

// columnsOf may take a table's only ClassLabel column for the class, where none is named.
func (in *intake) columnsOf(t *table.Table, mayGuess bool) (c columns, err error) {
	c = columns{class: in.opts.ClassColumn, caption: in.opts.CaptionColumn}
	for _, name := range slices.Sorted(maps.Keys(t.ClassNames)) {
		if table.SameName(name, c.class) || (mayGuess && c.class == "" && len(t.ClassNames) == 1) {
			if c.class == "" {
				in.guess("the column %q has the classes (--class-column)", name)
			}
			c.class = name
			c.numbers, err = in.classes.adopt(t.ClassNames[name])
			break
		}
	}
	return c, err
}

// read leaves the caption out of the JSON of a row that is a sample by itself, as it may be most of the row.
func (c *columns) read(row table.Row, isAlone bool) (l label, err error) {
	if c.firstColumns == "" {
		c.firstColumns = row.Columns()
	}
	without := -1
	if i := row.Index(c.caption); c.caption != "" && i >= 0 {
		if l.caption, c.hasCaption = row.Cells[i].Text(), true; isAlone {
			without = i
		}
	}
	if i := row.Index(c.class); c.class != "" && i >= 0 {
		c.hasClass = true
		l.class, err = c.classOf(row.Cells[i])
	}
	l.json = string(row.AppendJSON(nil, without))
	return l, err
}

func (c *columns) classOf(cell table.Cell) (string, error) {
	value := strings.TrimSpace(cell.Text())
	switch {
	case strings.ContainsAny(cell.JSON[:1], "[{"):
		return "", fmt.Errorf("the class %.40s is not one name or number", cell.JSON)
	case cell.JSON[0] != '"':
		value = strings.TrimSuffix(value, ".0") // pandas makes floats of a column with a gap
	}
	if c.numbers == nil || value == "" {
		return value, nil
	}
	place, err := strconv.Atoi(value)
	switch {
	case err != nil || place < -1 || place >= len(c.numbers):
		return "", fmt.Errorf("the class %s is none of the table's %d", value, len(c.numbers))
	case place == -1: // Hugging Face's mark of a hidden label
		return "", nil
	}
	return settledMark + strconv.Itoa(c.numbers[place]), nil
}

// settledMark begins a label's class where that is its number already. Values are trimmed, so none begins so.
const settledMark = " "

func (c *columns) checkSeen() error {
	for _, wanted := range []struct {
		name   string
		isSeen bool
	}{{c.class, c.hasClass}, {c.caption, c.hasCaption}} {
		if wanted.name != "" && !wanted.isSeen && c.firstColumns != "" {
			return fmt.Errorf("it has no column %q (its columns are %s; --header a,b names those of a CSV file without a header)", wanted.name, c.firstColumns)
		}
	}
	return nil
}

func (l label) addTo(s *sample, opts *Options) (err error) {
	if l.json == "" {
		return nil
	}
	if opts.CaptionColumn != "" && l.caption != "" {
		err = s.add(inline("txt", []byte(l.caption)), "--caption-column")
	}
	if l.class != "" {
		number, isSettled := strings.CutPrefix(l.class, settledMark)
		class := inline("cls", []byte(number))
		class.isClass = !isSettled
		err = cmp.Or(err, s.add(class, "--class-column"))
	}
	return cmp.Or(err, s.add(inline("json", []byte(l.json)), "--labels"))
}
