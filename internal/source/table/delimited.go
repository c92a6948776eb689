package table

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// headerWithin is how many rows, not counting empty ones, may come before the header.
const headerWithin = 50

var errEnough = errors.New("enough rows")

// delimited is a CSV or TSV file.
type delimited struct {
	text      string
	delimiter rune
	unquoted  bool // quotes are text, as in most TSV files

	header     []string
	headerLine int
	columns    []column
}

func openDelimited(text string, keyColumns []string) (*Table, error) {
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(strings.TrimRight(text, "\x1a"))
	var best *delimited
	var bestScore []int
	for _, delimiter := range "\t,;|" {
		d := &delimited{text: text, delimiter: delimiter}
		if score := d.findHeader(keyColumns); slices.Compare(score, bestScore) > 0 {
			best, bestScore = d, score
		}
	}
	if best.header == nil {
		return nil, cmp.Or(best.records(func(int, []string) error { return nil }), errors.New("it is empty"))
	}
	err := best.findColumns()
	if errors.Is(err, csv.ErrQuote) && best.delimiter == '\t' {
		best.unquoted = true
		err = best.findColumns()
	}
	return &Table{Rows: best.rows, Warnings: settleTypes(best.columns)}, err
}

// records visits the rows that are not empty, with their cells trimmed and without empty ones at the end.
func (d *delimited) records(visit func(line int, cells []string) error) error {
	next := d.quotedRecords()
	if d.unquoted {
		next = d.unquotedRecords()
	}
	for {
		line, cells, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		width := 0
		for i, cell := range cells {
			if cells[i] = strings.TrimSpace(strings.TrimPrefix(cell, "\ufeff")); cells[i] != "" {
				width = i + 1
			}
		}
		if width > 0 {
			if err := visit(line, cells[:width]); err != nil {
				return err
			}
		}
	}
}

func (d *delimited) newReader(text string) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = d.delimiter, -1, d.delimiter != '\t'
	return r
}

func (d *delimited) quotedRecords() func() (int, []string, error) {
	r := d.newReader(d.text)
	return func() (line int, cells []string, err error) {
		start := r.InputOffset()
		if cells, err = r.Read(); err == nil {
			line, _ = r.FieldPos(0)
		}
		fault, failed := errors.AsType[*csv.ParseError](err)
		switch {
		case !failed:
			return line, cells, err
		case errors.Is(err, csv.ErrBareQuote): // as in 5" nail. Leniency for the whole file would let an open quote swallow rows.
			lenient := d.newReader(d.text[start:r.InputOffset()])
			lenient.LazyQuotes = true
			cells, err = lenient.Read()
			return fault.StartLine, cells, err
		}
		return 0, nil, fmt.Errorf("line %d: %w (write a quote inside quotes twice)", fault.StartLine, fault.Err)
	}
}

func (d *delimited) unquotedRecords() func() (int, []string, error) {
	rest, line := d.text, 0
	return func() (int, []string, error) {
		if rest == "" {
			return 0, nil, io.EOF
		}
		var text string
		text, rest, _ = strings.Cut(rest, "\n")
		line++
		return line, strings.Split(text, "\t"), nil
	}
}

// findHeader takes the widest of the first rows that names a key column, or else the first that is as wide as the
// rows mostly are. The score tells how well the delimiter fits.
func (d *delimited) findHeader(keyColumns []string) (score []int) {
	var rows [][]string
	var lines []int
	widths := map[int]int{}
	_ = d.records(func(line int, cells []string) error { // a fault comes again when the rows are read
		rows, lines = append(rows, cells), append(lines, line)
		if widths[len(cells)]++; len(rows) > 2*headerWithin {
			return errEnough
		}
		return nil
	})
	usual := 0
	for width, count := range widths {
		if slices.Compare([]int{count, width}, []int{widths[usual], usual}) > 0 {
			usual = width
		}
	}
	isKey := func(cell string) bool {
		return slices.ContainsFunc(keyColumns, func(name string) bool { return SameName(name, cell) })
	}
	hasKey := 0
	for i, cells := range rows[:min(len(rows), headerWithin)] {
		if slices.ContainsFunc(cells, isKey) && 2*len(cells) > usual && (hasKey == 0 || len(cells) > len(d.header)) {
			d.header, d.headerLine, hasKey = cells, lines[i], 1
		} else if d.header == nil && len(cells) >= usual {
			d.header, d.headerLine = cells, lines[i]
		}
	}
	return []int{hasKey, min(len(d.header), 2), widths[len(d.header)], len(d.header)}
}

// body visits the rows under the header. Files that were joined repeat it.
func (d *delimited) body(visit func(line int, cells []string) error) error {
	return d.records(func(line int, cells []string) error {
		switch {
		case line <= d.headerLine || slices.Equal(cells, d.header):
			return nil
		case len(cells) > len(d.header):
			return fmt.Errorf("line %d has %d cells, and the header on line %d has %d (put quotes round a cell that holds %q)", line, len(cells), d.headerLine, len(d.header), d.delimiter)
		}
		return visit(line, cells)
	})
}

// findColumns names the columns, in lower case so that a header's case makes no difference, and finds their types.
func (d *delimited) findColumns() error {
	d.columns = make([]column, len(d.header))
	taken := map[string]bool{}
	for i, name := range d.header {
		c := &d.columns[i]
		c.name, c.mayHaveDecimalComma = norm.NFC.String(name), d.delimiter == ';'
		if lower := strings.ToLower(c.name); !taken[lower] {
			c.name = lower
		}
		if taken[c.name] {
			return fmt.Errorf("line %d: two columns are named %q", d.headerLine, name)
		}
		taken[c.name] = name != ""
	}
	return d.body(func(line int, cells []string) error {
		for i, cell := range cells {
			d.columns[i].observe(line, cell)
		}
		return nil
	})
}

func (d *delimited) rows(visit func(Row) error) error {
	var row Row
	return d.body(func(line int, cells []string) error {
		row = Row{Place{"line", line}, row.Cells[:0]}
		for i := range d.columns {
			c, text := &d.columns[i], ""
			if i < len(cells) {
				text = cells[i]
			}
			if c.name != "" {
				row.Cells = append(row.Cells, Cell{Column: c.name, JSON: c.toJSON(text)})
			} else if c.values > 0 {
				row.Cells = append(row.Cells, Cell{Column: fmt.Sprint("column ", i+1), JSON: c.toJSON(text)})
			}
		}
		return visit(row)
	})
}
