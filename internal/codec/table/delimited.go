package table

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/text/unicode/norm"

	"github.com/shardctl/shardctl/internal/sys/setting"
)

const delimiters = "\t,;|"

var (
	delimiterNames = map[rune]string{'\t': "tabs", ',': "commas", ';': "semicolons", '|': "bars"}
	unitOrNothing  = regexp.MustCompile(`^(|-+|%|\([^0-9,]+\)|\[[^0-9,'"]+\])$`)
	totalLabel     = regexp.MustCompile(`(?i)^((grand |sub-?)?totals?|sum|summe|gesamt|totale|合计|总计|合計|итого):?$`)
)

// delimited is a CSV or TSV file.
type delimited struct {
	*Options
	text      string
	delimiter rune
	unquoted  bool // quotes are text, as in most TSV files

	header   record
	above    []record // titles
	columns  []column
	lastLine int
}

// record is a row that is not empty.
type record struct {
	line  int
	cells []string // trimmed, and without the empty ones at the end
	width int      // with those
}

func openDelimited(name, text string, opts *Options) (*Table, error) {
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(strings.TrimRight(text, "\x1a"))
	d, err := chooseDelimiter(text, opts)
	if err == nil {
		err = d.checkQuotes(Ending(name) == "tsv")
	}
	if err == nil {
		err = d.checkHeader()
	}
	if err == nil {
		err = d.findColumns()
	}
	if err != nil {
		return nil, err
	}
	t := &Table{Rows: d.rows}
	if opts.Header == nil {
		t.Header = d.header.cells
	}
	return t, nil
}

func chooseDelimiter(text string, opts *Options) (*delimited, error) {
	var best, rival *delimited
	var bestScore []int
	for _, delimiter := range cmp.Or(opts.Delimiter, delimiters) {
		d := &delimited{Options: opts, text: text, delimiter: delimiter, unquoted: opts.Quotes == QuotesAsText}
		score := d.findHeader()
		if order := slices.Compare(score, bestScore); order > 0 {
			best, bestScore, rival = d, score, nil
		} else if order == 0 && best.delimiter != '\t' { // text has commas and the like, but no tabs
			rival = d
		}
	}
	switch {
	case best.header.cells == nil:
		return nil, cmp.Or(best.records(func(record) error { return nil }), errors.New("it is empty"))
	case rival != nil && len(best.header.cells) > 1:
		return nil, setting.Errorf("its cells may be separated by %s or by %s (pass {delimiter})", delimiterNames[best.delimiter], delimiterNames[rival.delimiter])
	}
	return best, nil
}

// checkQuotes settles whether quotes enclose cells. Files with tabs or bars are written both ways, and a stray quote in
// one row and another further on would make one cell of all the rows between.
func (d *delimited) checkQuotes(isTSV bool) error {
	if d.Quotes != "" || (d.delimiter != '\t' && d.delimiter != '|') || !strings.Contains(d.text, `"`) {
		return nil
	}
	mayBeRows := func(cell string) bool {
		return strings.Contains(cell, "\n") && (strings.ContainsRune(cell, d.delimiter) || (isTSV && len(d.header.cells) == 1))
	}
	var doubt error
	err := d.records(func(r record) error {
		if doubt == nil && slices.ContainsFunc(r.cells, mayBeRows) {
			doubt = setting.Errorf("line %d opens a quote that closes on a later line (pass {quotes text} if those lines are rows, or {quotes csv} if they are one cell)", r.line)
		}
		return nil
	})
	d.unquoted = errors.Is(err, csv.ErrQuote)
	if d.unquoted {
		d.Guess("quotes are part of the text, as some of them enclose no cell")
		return nil
	}
	return cmp.Or(err, doubt)
}

func (d *delimited) records(visit func(record) error) error {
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
		filled := 0
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
			if cells[i] != "" {
				filled = i + 1
			}
		}
		if filled > 0 {
			if err := visit(record{line, cells[:filled], len(cells)}); err != nil {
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
		return 0, nil, setting.Errorf("line %d: %w (write a quote inside quotes twice, or pass {quotes text} if no cell is quoted)", fault.StartLine, fault.Err)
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
		return line, strings.Split(text, string(d.delimiter)), nil
	}
}

// body visits the rows under the header. Files that were joined repeat it.
func (d *delimited) body(visit func(record) error) error {
	return d.records(func(r record) error {
		switch {
		case r.line <= d.header.line || slices.Equal(r.cells, d.header.cells):
			return nil
		case len(r.cells) > len(d.header.cells):
			return setting.Errorf("line %d has %d cells, and the header has %d (put quotes round a cell that holds %q, or name the columns with {header a,b})", r.line, len(r.cells), len(d.header.cells), d.delimiter)
		}
		return visit(r)
	})
}

// stray says why a row looks like a note or a sum, and is empty for a row of data.
func (d *delimited) stray(r record) string {
	first := slices.IndexFunc(r.cells, func(cell string) bool { return cell != "" })
	switch cell, columns := r.cells[first], len(d.columns); {
	case r.width == 1 && columns > 1:
		return fmt.Sprintf("it has 1 cell of %d, %.40q", columns, cell)
	case columns > 1 && len(cell) <= len("grand totals:") && totalLabel.MatchString(cell) &&
		(r.line == d.lastLine || len(r.cells) < columns || slices.Contains(r.cells, "")):
		return fmt.Sprintf("it begins with %q, like a row of sums", cell)
	case columns > 1 && r.line == d.header.line+1 && !slices.ContainsFunc(r.cells, func(cell string) bool { return !unitOrNothing.MatchString(cell) }):
		return fmt.Sprintf("it has only cells such as %.40q, like a row of units", cell)
	}
	return ""
}

// findColumns names the columns, in lower case so that a header's case makes no difference, and finds their types.
func (d *delimited) findColumns() error {
	d.columns = make([]column, len(d.header.cells))
	taken := map[string]bool{}
	for i, name := range d.header.cells {
		c := &d.columns[i]
		c.name, c.isText = norm.NFC.String(name), hasName(d.TextColumns, name)
		if lower := strings.ToLower(c.name); !taken[lower] {
			c.name = lower
		}
		if taken[c.name] {
			return setting.Errorf("line %d: two columns are named %q (if the file has no header, name its columns with {header a,b})", d.header.line, name)
		}
		taken[c.name] = name != ""
	}
	var last record // is held back, as it is judged differently if it ends the table
	var short []int
	observe := func(r record) {
		if r.cells == nil || d.stray(r) != "" {
			return
		}
		if isLone := len(r.cells) == 1 && len(d.columns) > 2; isLone || r.width < len(d.columns) {
			short = append(short, r.line)
		}
		for i, cell := range r.cells {
			d.columns[i].observe(r.line, cell)
		}
	}
	if err := d.body(func(r record) error {
		if len(r.cells) > 1 || len(d.columns) == 1 {
			r, last = last, r
		}
		observe(r)
		return nil
	}); err != nil {
		return err
	}
	d.lastLine = last.line
	observe(last)
	if short != nil {
		d.Warn(fmt.Sprintf("cells are missing from %s, such as line %d, and are read as empty", english.Plural(len(short), "row", ""), slices.Min(short)))
	}
	settleTypes(d.columns, d.delimiter == ';', d.Warn)
	return nil
}

func (d *delimited) rows(visit func(Row) error) error {
	var row Row
	return d.body(func(r record) error {
		row = Row{Place: Place{"line", r.line}, Cells: row.Cells[:0], Stray: d.stray(r)}
		for i := range d.columns {
			c, text := &d.columns[i], ""
			if i < len(r.cells) {
				text = r.cells[i]
			}
			cell := Cell{Column: c.name, JSON: c.toJSON(text), typed: text}
			if row.Stray != "" { // the column's type takes no account of it
				cell.JSON = quote(text)
			}
			if c.name == "" && c.values > 0 {
				cell.Column = fmt.Sprint("column ", i+1)
			}
			if cell.Column != "" {
				row.Cells = append(row.Cells, cell)
			}
		}
		return visit(row)
	})
}
