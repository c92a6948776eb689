package table

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/shardctl/shardctl/internal/source/textfile"
)

// maxDepth bounds lists and objects within one another.
const maxDepth = 200

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?\bInfinity\b|\bNaN\b`)

// parse reads one value. NaN and Infinity, which Python writes and JSON lacks, become null.
func parse(text string) (gjson.Result, *json.SyntaxError) {
	if !json.Valid([]byte(text)) {
		text = stringOrNonFinite.ReplaceAllStringFunc(text, func(word string) string {
			if word[0] == '"' {
				return word
			}
			return "null"
		})
		if fault, failed := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); failed {
			fault.Offset = int64(strings.Count(text[:max(0, fault.Offset-1)], "\n")) // lines before the fault
			return gjson.Result{}, fault
		}
	}
	return gjson.Parse(text), nil
}

func readLines(file *io.SectionReader, visit func(Row) error) error {
	content, err := inflate(file)
	if err != nil {
		return err
	}
	defer content.Close()
	lines := bufio.NewScanner(textfile.Narrow(content))
	lines.Buffer(make([]byte, 64<<10), maxTextBytes)
	row := Row{Place: Place{Unit: "line"}}
	for lines.Scan() {
		row.Place.Number++
		line, err := textfile.ToUTF8(lines.Bytes())
		if err != nil {
			return fmt.Errorf("%v: %w", row.Place, err)
		}
		for text := range strings.SplitSeq(string(line), "\r") { // an old Mac's lines; JSON has no bare one in a string
			if text = strings.TrimSpace(text); text == "" {
				continue
			}
			value, fault := parse(text)
			if fault != nil {
				return errors.Join(lines.Err(), fmt.Errorf("%v is not JSON: %w", row.Place, fault))
			}
			if err := visitObject(&row, nil, value, visit); err != nil {
				return err
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than the limit of %d GiB", row.Place.Number+1, maxTextBytes>>30)
	}
	return lines.Err()
}

// visitObject visits the row that has the first cells and then an object's members.
func visitObject(row *Row, first []Cell, object gjson.Result, visit func(Row) error) (err error) {
	if !object.IsObject() {
		return fmt.Errorf(`%v is not an object such as {"name": value}, but %.40s`, row.Place, object.Raw)
	}
	row.Cells = append(row.Cells[:0], first...)
	for name, value := range object.ForEach {
		cell := Cell{Column: name.Str}
		if cell.JSON, err = compact(value); err != nil {
			return fmt.Errorf("%v: %w", row.Place, err)
		}
		row.Cells = append(row.Cells, cell)
	}
	return visit(*row)
}

// openJSON takes a list of rows, alone or inside an object; an object of columns, as pandas writes; an object of rows
// or values by name; or JSON Lines.
func openJSON(text string, file *io.SectionReader, keyColumns []string) (*Table, error) {
	whole, fault := parse(text)
	if fault != nil {
		firstLine, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
		if _, lineFault := parse(firstLine); lineFault != nil {
			return nil, fmt.Errorf("line %d is not JSON: %w", fault.Offset+1, fault)
		}
		return &Table{Rows: func(visit func(Row) error) error { return readLines(file, visit) }}, nil
	}
	if !whole.IsObject() {
		return listOfRows(whole), nil
	}
	var lists []string
	var members, columns int
	var key, list gjson.Result
	for name, value := range whole.ForEach {
		if members++; value.IsArray() || value.IsObject() {
			columns++
		}
		if slices.ContainsFunc(keyColumns, func(column string) bool { return SameName(column, name.Str) }) {
			key = value
		}
		if value.IsArray() && value.Get("0").IsObject() && !strings.Contains(name.Str, ".") {
			lists, list = append(lists, name.Str), value
		}
	}
	switch {
	case key.Exists() && columns == members && len(lists) == 0:
		return objectOfColumns(whole, key)
	case key.Type == gjson.String && len(lists) == 0:
		return listOfRows(gjson.Parse("[" + whole.Raw + "]")), nil
	case len(lists) == 1:
		return listOfRows(list), nil
	case slices.Contains(lists, "annotations"):
		return nil, fmt.Errorf("it holds several tables (%.100s), as COCO's files do; join them into one row for each file", strings.Join(lists, ", "))
	}
	return objectOfRows(whole, keyColumns[0]), nil
}

func listOfRows(list gjson.Result) *Table {
	return &Table{Rows: func(visit func(Row) error) error {
		row := Row{Place: Place{Unit: "row"}}
		for _, object := range list.ForEach {
			row.Place.Number++
			if err := visitObject(&row, nil, object, visit); err != nil {
				return err
			}
		}
		return nil
	}}
}

func objectOfRows(object gjson.Result, keyColumn string) *Table {
	return &Table{Rows: func(visit func(Row) error) error {
		row := Row{Place: Place{Unit: "row"}}
		for name, value := range object.ForEach {
			if row.Place.Number++; !value.IsObject() {
				value = gjson.Parse(`{"label":` + value.Raw + "}")
			}
			if err := visitObject(&row, []Cell{{Column: keyColumn, JSON: quote(name.Str)}}, value, visit); err != nil {
				return err
			}
		}
		return nil
	}}
}

func objectOfColumns(object, key gjson.Result) (*Table, error) {
	var rows []Row
	places := map[string]int{}
	for label := range key.ForEach {
		places[label.String()], rows = len(rows), append(rows, Row{Place: Place{"row", len(rows) + 1}})
	}
	for name, column := range object.ForEach {
		count := 0
		for label, value := range column.ForEach {
			text, err := compact(value)
			place, known := places[label.String()]
			if count++; err != nil || !known {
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
	text, err := appendCompact(nil, value, 0)
	return string(text), err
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
		return appendString(out, value.Str), nil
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
			out = append(appendString(out, name.Str), ':')
		}
		if out, err = appendCompact(out, member, depth+1); err != nil {
			return nil, err
		}
	}
	return append(out, opening+']'-'['), nil // braces lie as far apart
}

func quote(text string) string { return string(appendString(make([]byte, 0, len(text)+2), text)) }

// appendString escapes no more than JSON demands, unlike encoding/json.
func appendString(out []byte, text string) []byte {
	out = append(out, '"')
	for _, b := range []byte(text) {
		if b >= ' ' && b != '"' && b != '\\' {
			out = append(out, b)
		} else if short := strings.IndexByte("\"\\\b\f\n\r\t", b); short >= 0 {
			out = append(out, '\\', `"\bfnrt`[short])
		} else {
			out = fmt.Appendf(out, `\u%04x`, b)
		}
	}
	return append(out, '"')
}
