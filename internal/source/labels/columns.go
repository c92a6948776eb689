package labels

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// captionColumns hold text, even where all of it looks like numbers.
var captionColumns = []string{"caption", "text", "txt", "prompt", "sentence", "transcript", "description"}

// Label is what a row gives its sample. Each part may be empty.
type Label struct {
	JSON, caption, class string
	span                 *source.Span // of a row that is about a part of its recording
	key                  string       // of that part, if the row names it
	segments             *[]Label     // the rows of a recording that is to be cut
}

// appendRow adds a row to a label whose JSON is a list of rows.
func (l *Label) appendRow(row Label, name string) error {
	if l.class != "" && row.class != "" && l.class != row.class {
		return setting.Errorf("the rows of %q have different classes, and cls is one number (leave out {class-column}: each row's class is in json)", name)
	}
	if l.caption != "" && row.caption != "" {
		l.caption += "\n"
	}
	l.caption, l.class = l.caption+row.caption, cmp.Or(l.class, row.class)
	if l.JSON == "" {
		l.JSON = "[" + row.JSON + "]"
	} else {
		l.JSON = l.JSON[:len(l.JSON)-1] + "," + row.JSON + "]"
	}
	return nil
}

// Columns turns the rows of one table into labels.
type Columns struct {
	class, caption string
	// numbers are ours for the classes of a ClassLabel column, which holds their places.
	numbers []int

	hasClass, hasCaption bool
	firstColumns         string
}

// ReadTable opens a table for as long as use runs, and puts its address into errors.
func ReadTable(in *source.Intake, place dataset.Place, name string, keyColumns []string, use func(*table.Table) error) error {
	content, err := in.Open(place, name)
	if err != nil {
		return err
	}
	defer content.Close()
	opts := in.Opts
	open := table.Open
	if isKaldi(name) {
		open = kaldiFolder{in, place}.open
	}
	opened, err := open(name, content.SectionReader, table.Options{
		KeyColumns: keyColumns, Columns: []string{opts.ClassColumn, opts.CaptionColumn}, TextColumns: append([]string{opts.CaptionColumn}, captionColumns...),
		NeedsNoKey: opts.Labels+opts.KeyColumn == "",
		Header:     opts.Header, Delimiter: opts.Delimiter, Quotes: opts.Quotes, Decoder: in.Decoder(),
		Warn: func(message string) { in.Warn("%s: %s", place.URL(name), message) }, Guess: func(guess string) { in.Guess("%s", guess) },
	})
	if err == nil {
		err = use(opened)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", place.URL(name), err)
	}
	return nil
}

// AtRow puts a row's place into an error.
func AtRow(row table.Row, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%v: %w", row.Place, err)
}

// ColumnsOf prepares to read a table's labels. With mayGuess, its only ClassLabel column is the class unless one is named.
func ColumnsOf(in *source.Intake, t *table.Table, mayGuess bool) (c Columns, err error) {
	c = Columns{class: in.Opts.ClassColumn, caption: in.Opts.CaptionColumn}
	for _, name := range slices.Sorted(maps.Keys(t.ClassNames)) {
		if table.SameName(name, c.class) || (mayGuess && c.class == "" && len(t.ClassNames) == 1) {
			if c.class == "" {
				in.Guess("the column %q has the classes ({class-column})", name)
			}
			c.class = name
			c.numbers, err = in.Classes.Adopt(t.ClassNames[name])
			break
		}
	}
	return c, err
}

// Label returns a row's label. A row that is a sample by itself keeps its caption out of the JSON, which would double its size.
func (c *Columns) Label(row table.Row, isAlone bool) (l Label, err error) {
	if c.firstColumns == "" {
		c.firstColumns = row.Columns()
	}
	without := -1
	if i := indexIfNamed(row, c.caption); i >= 0 {
		l.caption, c.hasCaption = row.Cells[i].Text(), true
		if isAlone {
			without = i
		}
	}
	if i := indexIfNamed(row, c.class); i >= 0 {
		c.hasClass = true
		l.class, err = c.classOf(row.Cells[i])
	}
	l.JSON = string(row.AppendJSON(nil, func(cell int) bool { return cell != without }))
	return l, err
}

// indexIfNamed spares every row a search that compares all its names loosely.
func indexIfNamed(row table.Row, column string) int {
	if column == "" {
		return -1
	}
	return row.Index(column)
}

func (c *Columns) classOf(cell table.Cell) (string, error) {
	value, err := rows.ClassOf(cell)
	if c.numbers == nil || err != nil {
		return value, err
	}
	place, err := rows.PlaceOfClass(value, len(c.numbers))
	if err != nil || place < 0 {
		return "", err
	}
	return settledMark + strconv.Itoa(c.numbers[place]), nil
}

// settledMark begins a label's class where that is its number already. Values are trimmed, so none begins so.
const settledMark = " "

// CheckSeen refuses a table in which no row had the class column or the caption column.
func (c *Columns) CheckSeen() error {
	for _, wanted := range []struct {
		name   string
		isSeen bool
	}{{c.class, c.hasClass}, {c.caption, c.hasCaption}} {
		if wanted.name != "" && !wanted.isSeen && c.firstColumns != "" {
			return setting.Errorf("it has no column %q (its columns are %s; {header a,b} names those of a CSV file without a header)", wanted.name, c.firstColumns)
		}
	}
	return nil
}

// AddTo adds the fields json, txt and cls.
func (l Label) AddTo(s *source.Sample, opts *source.Options) (err error) {
	if l.JSON == "" {
		return nil
	}
	if l.segments != nil {
		return l.addSegments(s, opts)
	}
	if opts.CaptionColumn != "" && l.caption != "" {
		err = s.Add(source.Inline("txt", []byte(l.caption)), "{caption-column}")
	}
	if l.class != "" {
		number, isSettled := strings.CutPrefix(l.class, settledMark)
		class := source.Inline("cls", []byte(number))
		class.IsClass = !isSettled
		err = cmp.Or(err, s.Add(class, "{class-column}"))
	}
	return cmp.Or(err, s.Add(source.Inline("json", []byte(l.JSON)), "{labels}"))
}
