package table

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// maxDepth bounds lists and objects within one another.
const maxDepth = 200

// parse reads one value. NaN and Infinity, which Python writes and JSON lacks, become null.
func parse(value string) (gjson.Result, *json.SyntaxError) {
	if !json.Valid(unsafe.Slice(unsafe.StringData(value), len(value))) { // a copy would double the memory
		value = text.ReplaceNonFinite(value, func(string) string { return "null" })
		if fault, failed := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(value), new(json.RawMessage))); failed {
			fault.Offset = int64(strings.Count(value[:max(0, fault.Offset-1)], "\n")) // lines before the fault
			return gjson.Result{}, fault
		}
	}
	return gjson.Parse(value), nil
}

// addObject adds a cell for each of an object's members.
func (r *Row) addObject(object gjson.Result) (err error) {
	if !object.IsObject() {
		return fmt.Errorf(`%v is not an object such as {"name": value}, but %.40s`, r.Place, object.Raw)
	}
	for name, value := range object.ForEach {
		cell := Cell{Column: name.Str}
		if cell.JSON, err = compact(value); err != nil {
			return fmt.Errorf("%v: %w", r.Place, err)
		}
		r.Cells = append(r.Cells, cell)
	}
	return nil
}

// openJSON takes a list of rows, alone or inside an object; an object of columns, as pandas writes; an object of rows
// or values by name; or JSON Lines.
func openJSON(all string, file *textFile, opts *Options) (*Table, error) {
	whole, fault := parse(all)
	if fault != nil {
		firstLine, _, _ := strings.Cut(strings.TrimSpace(all), "\n")
		if _, lineFault := parse(firstLine); lineFault != nil {
			return nil, fmt.Errorf("line %d is not JSON: %w", fault.Offset+1, fault)
		}
		return &Table{Rows: file.jsonLines}, nil
	}
	if !whole.IsObject() {
		return listOfRows(whole), nil
	}
	var lists []string
	var members, containers, numbered int
	var known, list, last gjson.Result
	for name, value := range whole.ForEach {
		members, last = members+1, value
		if value.IsArray() || value.IsObject() {
			containers++
		}
		if value.IsObject() && hasNumbersForNames(value) {
			numbered++
		}
		if opts.isKnownColumn(name.Str) {
			known = value
		}
		if value.IsArray() && value.Get("0").IsObject() && !strings.Contains(name.Str, ".") {
			lists, list = append(lists, name.Str), value
		}
	}
	switch {
	case members == 0:
		return nil, errors.New("it has no rows")
	case known.Exists() && containers == members && len(lists) == 0:
		return objectOfColumns(whole, known)
	case numbered == members && opts.NeedsNoKey:
		opts.Guess("each member of the JSON object is a column")
		return objectOfColumns(whole, last)
	case known.Type == gjson.String && len(lists) == 0:
		return listOfRows(gjson.Parse("[" + whole.Raw + "]")), nil
	case whole.Get("images.0.id").Exists() && (whole.Get("annotations").IsArray() || whole.Get("categories").IsArray() /* a test set */):
		return openCOCO(whole, opts)
	case len(lists) == 1:
		opts.Guess(fmt.Sprintf("the rows are the list %q", lists[0]))
		return listOfRows(list), nil
	case slices.Contains(lists, "annotations"):
		return nil, fmt.Errorf("it holds several tables (%.100s), and no images with ids as COCO's files do; join them into one row for each file", strings.Join(lists, ", "))
	case containers == members && last.IsArray() && opts.NeedsNoKey:
		return nil, setting.Errorf("its lists may be columns or rows (name a column with {caption-column} or {class-column}; for rows, pass {key-column key})")
	}
	opts.Guess("each member of the JSON object is a row")
	return objectOfRows(whole, opts.KeyColumns[0]), nil
}

// hasNumbersForNames recognizes a column as pandas writes it: {"0": …, "1": …}.
func hasNumbersForNames(object gjson.Result) (has bool) {
	for name := range object.ForEach {
		has = name.Str != "" && strings.Trim(name.Str, "0123456789") == ""
		if !has {
			break
		}
	}
	return has
}

// rowsOf has a row for each member of a list or an object, which fill gives its cells.
func rowsOf(members gjson.Result, unit string, fill func(row *Row, name string, value gjson.Result) error) *Table {
	return &Table{Rows: func(visit func(Row) error) error {
		var row Row
		for name, value := range members.ForEach {
			row = Row{Place: Place{unit, row.Place.Number + 1}, Cells: row.Cells[:0]}
			if err := fill(&row, name.Str, value); err != nil {
				return err
			}
			if err := visit(row); err != nil {
				return err
			}
		}
		return nil
	}}
}

func listOfRows(list gjson.Result) *Table {
	return rowsOf(list, "row", func(row *Row, _ string, object gjson.Result) error { return row.addObject(object) })
}

func objectOfRows(object gjson.Result, keyColumn string) *Table {
	return rowsOf(object, "row", func(row *Row, name string, value gjson.Result) error {
		if !value.IsObject() {
			value = gjson.Parse(`{"label":` + value.Raw + "}")
		}
		row.Cells = append(row.Cells, Cell{Column: keyColumn, JSON: quote(name)})
		return row.addObject(value)
	})
}

func objectOfColumns(object, column gjson.Result) (*Table, error) {
	var rows []Row
	places := map[string]int{}
	for label := range column.ForEach {
		places[label.String()], rows = len(rows), append(rows, Row{Place: Place{"row", len(rows) + 1}})
	}
	for name, column := range object.ForEach {
		count := 0
		for label, value := range column.ForEach {
			text, err := compact(value)
			place, known := places[label.String()]
			count++
			if err != nil || !known {
				return nil, errors.Join(err, fmt.Errorf("the column %q does not fit the others at %q", name.Str, label.String()))
			}
			rows[place].Cells = append(rows[place].Cells, Cell{Column: name.Str, JSON: text})
		}
		if count != len(rows) {
			return nil, fmt.Errorf("the column %q has %d values, and others %d", name.Str, count, len(rows))
		}
	}
	return &Table{Rows: func(visit func(Row) error) error {
		for _, row := range rows {
			if err := visit(row); err != nil {
				return err
			}
		}
		return nil
	}}, nil
}

// compact gives the same text however a value was spaced and escaped. Numbers stay as they were written.
func compact(value gjson.Result) (string, error) {
	if value.Type != gjson.JSON && !hasNeedlessEscape(value) {
		return value.Raw, nil
	}
	compacted, err := appendCompact(make([]byte, 0, len(value.Raw)), value, 0)
	return text.Borrow(compacted), err
}

// hasNeedlessEscape is false for half a surrogate pair, which UTF-8 cannot hold.
func hasNeedlessEscape(value gjson.Result) bool {
	return (strings.Contains(value.Raw, `\u`) || strings.Contains(value.Raw, `\/`)) && !strings.Contains(value.Str, "\ufffd")
}

func appendCompact(out []byte, value gjson.Result, depth int) (_ []byte, err error) {
	switch {
	case depth > maxDepth:
		return nil, fmt.Errorf("its values are nested deeper than the limit of %d", maxDepth)
	case value.Type == gjson.String && hasNeedlessEscape(value):
		return text.AppendQuoted(out, value.Str), nil
	case value.Type != gjson.JSON:
		return append(out, value.Raw...), nil
	}
	isObject, opening := value.IsObject(), value.Raw[0]
	out = append(out, opening)
	start := len(out)
	for name, member := range value.ForEach {
		if len(out) > start {
			out = append(out, ',')
		}
		if isObject {
			out = append(text.AppendQuoted(out, name.Str), ':')
		}
		if out, err = appendCompact(out, member, depth+1); err != nil {
			return nil, err
		}
	}
	return append(out, opening+']'-'['), nil // braces lie as far apart
}

func quote(content string) string { return string(text.AppendQuoted(nil, content)) }
