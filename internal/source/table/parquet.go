package table

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/tidwall/gjson"
)

// rowsAtOnce is small because a row may hold a picture.
const rowsAtOnce = 32

func openParquet(content *io.SectionReader) (*Table, error) {
	var file *parquet.File
	err := asParquet(func() (err error) {
		file, err = parquet.OpenFile(content, content.Size(), parquet.SkipBloomFilters(true), parquet.SkipPageIndex(true), parquet.ReadBufferSize(64<<10))
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, group := range file.Metadata().RowGroups {
		if group.NumRows > 0 && group.TotalByteSize/group.NumRows > int64(maxTextBytes) {
			return nil, fmt.Errorf("it has rows larger than the limit of %s", humanize.IBytes(uint64(maxTextBytes)))
		}
	}
	t := &Table{ClassNames: map[string][]string{}, Rows: func(visit func(Row) error) error { return readParquet(file, visit) }}
	described, _ := file.Lookup("huggingface")
	for name, feature := range gjson.Get(described, "info.features").ForEach {
		if feature.Get("_type").Str == "ClassLabel" {
			for _, class := range feature.Get("names").Array() {
				t.ClassNames[name.Str] = append(t.ClassNames[name.Str], class.String())
			}
		}
	}
	return t, nil
}

// asParquet blames the file for a failure. The library panics on some damage.
func asParquet(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			err = fmt.Errorf("not a Parquet file, or a damaged one: %w", err)
		}
	}()
	return read()
}

func readParquet(file *parquet.File, visit func(Row) error) error {
	root := newNode(file.Root(), 0, 0)
	row := Row{Place: Place{Unit: "row"}}
	for _, group := range file.RowGroups() {
		if err := readGroup(group, func(values parquet.Row) error {
			row.Place.Number++
			if err := asParquet(func() error { row.Cells = root.cells(row.Cells[:0], values); return nil }); err != nil {
				return err
			}
			return visit(row)
		}); err != nil {
			return err
		}
	}
	if int64(row.Place.Number) != file.NumRows() {
		return fmt.Errorf("a damaged Parquet file: it has %d of its %d rows", row.Place.Number, file.NumRows())
	}
	return nil
}

func readGroup(group parquet.RowGroup, visit func(parquet.Row) error) error {
	rows, batch := group.Rows(), make([]parquet.Row, rowsAtOnce)
	defer rows.Close()
	for count, ended := 0, false; !ended; {
		if err := asParquet(func() (err error) {
			if count, err = rows.ReadRows(batch); errors.Is(err, io.EOF) {
				ended, err = true, nil
			}
			return err
		}); err != nil {
			return err
		}
		for _, values := range batch[:count] {
			if err := visit(values); err != nil {
				return err
			}
		}
	}
	return nil
}

// node is a column of the schema. Parquet stores only the leaves' values, each with two levels: how many of the nodes
// above it are present, and at which of them it begins a new element.
type node struct {
	*parquet.Column
	children         []*node
	leaves           int
	defined, repeats int // the levels at this node
	logical          any
}

// leaves holds, for each leaf under a node, the values of one instance of it.
type leaves [][]parquet.Value

func newNode(column *parquet.Column, defined, repeats int) *node {
	n := &node{Column: column, defined: defined, repeats: repeats}
	if logical := column.Type().LogicalType(); logical != nil {
		n.logical = logical.Value
	}
	if column.Leaf() {
		n.leaves = 1
	}
	for _, column := range column.Columns() {
		defined, repeats := defined, repeats
		if column.Repeated() {
			repeats++
		}
		if !column.Required() {
			defined++
		}
		child := newNode(column, defined, repeats)
		n.children, n.leaves = append(n.children, child), n.leaves+child.leaves
	}
	return n
}

func (n *node) isAbsent(values leaves) bool {
	return len(values) == 0 || values[0][0].DefinitionLevel() < n.defined
}

func (n *node) eachChild(values leaves, visit func(*node, leaves)) {
	for _, child := range n.children {
		visit(child, values[:child.leaves])
		values = values[child.leaves:]
	}
}

func (n *node) cells(cells []Cell, row parquet.Row) []Cell {
	values := make(leaves, n.leaves)
	row.Range(func(leaf int, own []parquet.Value) bool { values[leaf] = own; return true })
	n.eachChild(values, func(column *node, values leaves) { cells = append(cells, column.cell(values)) })
	return cells
}

func (n *node) isBinary() bool {
	return n.Leaf() && !n.Repeated() && n.logical == nil && n.Type().Kind() == parquet.ByteArray
}

// isFile takes a binary column for a file, and likewise Hugging Face's {bytes, path}.
func (n *node) isFile() bool {
	return n.isBinary() || (len(n.children) == 2 && !n.Repeated() && slices.ContainsFunc(n.children, func(c *node) bool { return c.Name() == "path" }) &&
		slices.ContainsFunc(n.children, func(c *node) bool { return c.Name() == "bytes" && c.isBinary() }))
}

// repeatedOfList is nil unless the node is a list of the usual three levels.
func (n *node) repeatedOfList() *node {
	if _, isList := n.logical.(*format.ListType); isList && len(n.children[0].children) == 1 && n.children[0].Name() != "array" {
		return n.children[0]
	}
	return nil
}

func (n *node) cell(values leaves) Cell {
	cell := Cell{Column: n.Name(), JSON: "null", MayHoldFile: n.isFile()}
	take := func(n *node, values leaves) {
		if !n.isBinary() {
			cell.JSON = string(n.appendField(nil, values))
		} else if !n.isAbsent(values) {
			cell.File = append([]byte{}, values[0][0].ByteArray()...)
		}
	}
	switch repeated := n.repeatedOfList(); {
	case repeated != nil && !n.Repeated() && repeated.children[0].isFile():
		paths := repeated.appendList(nil, values, func(out []byte, element leaves) []byte {
			file := repeated.children[0].cell(element)
			cell.Files = append(cell.Files, file)
			return append(out, file.JSON...)
		})
		cell.MayHoldFile = true
		if slices.ContainsFunc(cell.Files, func(file Cell) bool { return file.JSON != "null" }) {
			cell.JSON = string(paths)
		}
	case cell.MayHoldFile && !n.Leaf():
		n.eachChild(values, take)
	default:
		take(n, values)
	}
	return cell
}

func (n *node) appendField(out []byte, values leaves) []byte {
	if n.Repeated() {
		return n.appendList(out, values, n.appendValue)
	}
	if n.isAbsent(values) {
		return append(out, "null"...)
	}
	return n.appendValue(out, values)
}

// appendList cuts the values of a repeated node into its elements.
func (n *node) appendList(out []byte, values leaves, appendElement func([]byte, leaves) []byte) []byte {
	if n.isAbsent(values) {
		return append(out, "[]"...)
	}
	rest, element := slices.Clone(values), make(leaves, len(values))
	for separator := byte('['); len(rest[0]) > 0; separator = ',' {
		for i, own := range rest {
			count := 1
			for count < len(own) && own[count].RepetitionLevel() > n.repeats {
				count++
			}
			element[i], rest[i] = own[:count], own[count:]
		}
		out = appendElement(append(out, separator), element)
	}
	return append(out, ']')
}

// appendValue writes a map as a list of {key, value}, since its keys need not be strings.
func (n *node) appendValue(out []byte, values leaves) []byte {
	if n.Leaf() {
		return appendScalar(out, values[0][0], n.logical)
	}
	switch inner := n.children[0]; n.logical.(type) {
	case *format.ListType:
		if n.repeatedOfList() != nil {
			return inner.appendList(out, values, inner.children[0].appendField)
		}
		return inner.appendField(out, values)
	case *format.MapType:
		return inner.appendField(out, values)
	}
	separator := byte('{')
	n.eachChild(values, func(child *node, values leaves) {
		out = child.appendField(append(appendString(append(out, separator), child.Name()), ':'), values)
		separator = ','
	})
	return append(out, '}')
}
