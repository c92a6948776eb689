// Package table reads the rows of CSV, TSV, JSON, JSON Lines and Parquet files, as people and their tools save them.
package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
	"golang.org/x/text/unicode/norm"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/source/textfile"
)

// maxTextBytes bounds what is held at once: a CSV or JSON file, or a line of JSON Lines.
const maxTextBytes = 2 << 30

// Table is an open file.
type Table struct {
	// Rows calls visit for each row, until that fails. A row is valid until visit returns. Rows may be called again.
	Rows func(visit func(Row) error) error
	// ClassNames holds the names behind each of Hugging Face's ClassLabel columns.
	ClassNames map[string][]string
	// Warnings tell of values that may not be read as they were meant.
	Warnings []string
}

// Row is one row. Those of a JSON file need not have the same columns.
type Row struct {
	Place Place
	Cells []Cell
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
	// File is the content of a binary cell, or of one of Hugging Face's image or audio cells. It is nil for others.
	File []byte
	// MayHoldFile is true throughout such a column, also where a cell is null.
	MayHoldFile bool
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
	for i, cell := range r.Cells {
		if cell.Column == column {
			return i
		}
	}
	for i, cell := range r.Cells {
		if SameName(cell.Column, column) {
			return i
		}
	}
	return -1
}

// Columns lists the row's columns for a message.
func (r Row) Columns() string {
	var names []string
	for _, cell := range r.Cells[:min(len(r.Cells), 20)] {
		names = append(names, fmt.Sprintf("%.40q", cell.Column))
	}
	return strings.Join(names, ", ")
}

// AppendJSON appends the row as an object, without its files and one more cell.
func (r Row) AppendJSON(out []byte, without int) []byte {
	out = append(out, '{')
	start := len(out)
	for i, cell := range r.Cells {
		if i == without || (cell.MayHoldFile && cell.JSON == "null") {
			continue
		}
		if len(out) > start {
			out = append(out, ',')
		}
		out = append(append(appendString(out, cell.Column), ':'), cell.JSON...)
	}
	return append(out, '}')
}

// SameName takes "File Name", "file_name" and "fileName" for one column.
func SameName(a, b string) bool { return simplify(a) == simplify(b) }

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

// Open tells a file's format from its content and name. keyColumns are the likely names of a column that identifies the
// rows, best first: they show which row is the header, and the first names the keys of a JSON object of rows.
func Open(name string, file *io.SectionReader, keyColumns []string) (*Table, error) {
	magic := make([]byte, 4)
	_, _ = file.ReadAt(magic, 0) // a failure comes again below
	switch ending := Ending(name); {
	case string(magic) == "PAR1" || ending == "parquet":
		return openParquet(file)
	case string(magic) == "PK\x03\x04" || string(magic) == "\xd0\xcf\x11\xe0":
		return nil, errors.New("it is a spreadsheet or an archive (save the table as CSV)")
	case (ending == "jsonl" || ending == "ndjson") && !beginsAsList(file):
		return &Table{Rows: func(visit func(Row) error) error { return readLines(file, visit) }}, nil
	}
	text, err := readText(file)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("it is empty")
	}
	if Ending(name) == "json" || jsonStart.MatchString(text) {
		return openJSON(text, file, keyColumns)
	}
	return openDelimited(text, keyColumns)
}

func inflate(file *io.SectionReader) (io.ReadCloser, error) {
	content, _, err := compressed.NewReader(io.NewSectionReader(file, 0, file.Size()))
	return content, err
}

var jsonStart = regexp.MustCompile(`^\x{feff}?\s*(\[\s*\{|\{\s*")`)

func beginsAsList(file *io.SectionReader) bool {
	start, _ := io.ReadAll(textfile.Narrow(io.NewSectionReader(file, 0, 256))) // a failure comes again
	return bytes.ContainsRune(jsonStart.Find(start), '[')
}

func readText(file *io.SectionReader) (string, error) {
	tooLarge := fmt.Errorf("it is larger than the limit of %d GiB for CSV and JSON (JSON Lines and Parquet have none)", maxTextBytes>>30)
	if file.Size() > maxTextBytes {
		return "", tooLarge
	}
	content, err := inflate(file)
	if err != nil {
		return "", err
	}
	defer content.Close()
	data, err := io.ReadAll(io.LimitReader(content, maxTextBytes+1))
	if len(data) > maxTextBytes {
		return "", tooLarge
	}
	if err == nil {
		data, err = textfile.Decode(data)
	}
	return string(data), err
}
