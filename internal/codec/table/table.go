// Package table reads the rows of CSV, TSV, JSON, JSON Lines and Parquet files, as people and their tools save them.
package table

import (
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
	"golang.org/x/text/unicode/norm"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/codec/text"
)

// Table is an open file.
type Table struct {
	// Rows calls visit for each row, until that fails. A row is valid until visit returns. Rows may be called again.
	Rows func(visit func(Row) error) error
	// ClassNames holds the names behind each of Hugging Face's ClassLabel columns.
	ClassNames map[string][]string
	// Header is the line of a CSV file that was taken for one, if that was a guess.
	Header []string
}

// Options say what is known of a file. All but Warn and Guess may be empty.
type Options struct {
	// KeyColumns are the likely names of a column that identifies the rows, best first, and Columns are others that are
	// wanted. They show which row is the header. The first of KeyColumns names the keys of a JSON object of rows.
	KeyColumns, Columns []string
	// NeedsNoKey says that rows will be numbered, so nothing suggests that the names in a JSON object are their keys.
	NeedsNoKey bool
	// TextColumns of a CSV file stay as they were typed, even if they look like numbers.
	TextColumns []string
	// Header names the columns of a CSV file, Delimiter separates its cells, and Quotes is one of the constants.
	Header            []string
	Delimiter, Quotes string
	Decoder           text.Decoder

	// Warn is told of what may not be read as it was meant, and Guess of what had one reading only.
	Warn, Guess func(message string)
}

// The ways to read quotes.
const (
	QuotesAsText = "text" // they are characters like any other
	QuotesAsCSV  = "csv"  // they enclose cells
)

// Row is one row. Those of a JSON file need not have the same columns.
type Row struct {
	Place Place
	Cells []Cell
	// Stray says why a line of a CSV file looks like a note or a sum. It is empty for a row of data.
	Stray string

	members *text.Members // for parsing the next line
}

// Place tells a person where a row is.
type Place struct {
	Unit   string // line or row
	Number int
}

func (p Place) String() string { return fmt.Sprint(p.Unit, " ", p.Number) }

// Cell is one value.
type Cell struct {
	Column string
	// JSON is the value, compact. For a cell that holds a file, it is the file's path or null.
	JSON string
	// File is the content of a binary cell, or of one of Hugging Face's image or audio cells. It is nil for others, and
	// is valid only as long as the row.
	File []byte
	// Files has the elements of a list of such cells, whose paths JSON then lists if any has one.
	Files []Cell
	// MayHoldFile is true throughout such a column, also where a cell is null.
	MayHoldFile bool

	typed string // in a CSV file
}

// AsTyped is Text, before a CSV file's TRUE became true or its 1,5 became 1.5.
func (c Cell) AsTyped() string {
	if c.typed != "" && c.JSON[0] != '"' {
		return c.typed
	}
	return c.Text()
}

// Text is a string's content, nothing for null, and the JSON of any other value.
func (c Cell) Text() string {
	switch {
	case c.JSON == "null":
		return ""
	case strings.HasPrefix(c.JSON, `"`):
		return gjson.Parse(c.JSON).Str
	}
	return c.JSON
}

// Index finds a column as it is spelled or, failing that, as SameName does. It is -1 where there is none.
func (r Row) Index(column string) int {
	if i := slices.IndexFunc(r.Cells, func(cell Cell) bool { return cell.Column == column }); i >= 0 {
		return i
	}
	return slices.IndexFunc(r.Cells, func(cell Cell) bool { return SameName(cell.Column, column) })
}

// Typed is AsTyped of a column's cell, and is empty where there is none.
func (r Row) Typed(column string) string {
	if i := r.Index(column); i >= 0 {
		return r.Cells[i].AsTyped()
	}
	return ""
}

// Columns lists the row's columns for a message.
func (r Row) Columns() string {
	var names []string
	for _, cell := range r.Cells[:min(len(r.Cells), 20)] {
		names = append(names, fmt.Sprintf("%.40q", cell.Column))
	}
	return strings.Join(names, ", ")
}

// AppendJSON appends the row as an object, without its files. isKept, unless nil, chooses among the cells.
func (r Row) AppendJSON(out []byte, isKept func(cell int) bool) []byte {
	out = append(out, '{')
	start := len(out)
	for i, cell := range r.Cells {
		if (isKept != nil && !isKept(i)) || (cell.MayHoldFile && cell.JSON == "null") {
			continue
		}
		if len(out) > start {
			out = append(out, ',')
		}
		out = append(append(text.AppendQuoted(out, cell.Column), ':'), cell.JSON...)
	}
	return append(out, '}')
}

// SameName takes "File Name", "file_name" and "fileName" for one column.
func SameName(a, b string) bool { return simplify(a) == simplify(b) }

func hasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return other != "" && SameName(other, name) })
}

func simplify(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFC.String(name))
}

// Ending is that of a file's name before any compression's, in lower case and without its dot.
func Ending(name string) string {
	return strings.ToLower(strings.TrimPrefix(path.Ext(compressed.TrimEnding(name)), "."))
}

// Open tells a file's format from its content and name.
func Open(name string, content *io.SectionReader, opts Options) (*Table, error) {
	file := &textFile{content, opts.Decoder}
	magic := make([]byte, 4)
	_, _ = content.ReadAt(magic, 0) // a failure comes again below
	switch ending := Ending(name); {
	case string(magic) == parquetMagic || ending == "parquet":
		return openParquet(content)
	case string(magic) == "PK\x03\x04" || string(magic) == "\xd0\xcf\x11\xe0":
		return nil, errors.New("it is a spreadsheet or an archive (save the table as CSV)")
	case (ending == "jsonl" || ending == "ndjson") && !file.beginsAsList():
		return &Table{Rows: file.jsonLines}, nil
	}
	all, err := file.readAll()
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(all) == "" {
		return nil, errors.New("it is empty")
	}
	if Ending(name) == "json" || jsonStart.MatchString(all) {
		return openJSON(all, file, &opts)
	}
	return openDelimited(name, all, &opts)
}

var jsonStart = regexp.MustCompile(`^\x{feff}?\s*(\[\s*\{|\{\s*")`)
