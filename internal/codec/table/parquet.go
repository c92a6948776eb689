package table

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/sys/bufpool"
)

func openParquet(content *io.SectionReader) (*Table, error) {
	footer, err := ReadFooter(content.Size(), func(r Range) ([]byte, error) {
		data := make([]byte, r.Size)
		_, err := io.ReadFull(io.NewSectionReader(content, r.Offset, r.Size), data)
		return data, err
	})
	if err != nil {
		return nil, err
	}
	return &Table{ClassNames: footer.ClassNames, Rows: func(visit func(Row) error) error {
		buffers := bufpool.New(16 << 20)
		defer buffers.Close()
		return footer.Select(0, footer.Rows, nil, nil).Read(content, buffers, func(row Row) error {
			for i := range row.Cells {
				row.Cells[i].JSON = strings.Clone(row.Cells[i].JSON)
			}
			return visit(row)
		})
	}}, nil
}

// Read visits the selected rows, whose texts too are valid only until visit returns. It reads each byte of Ranges once at most.
func (s Selection) Read(content io.ReaderAt, buffers Buffers, visit func(Row) error) error {
	const headerBytes = 4 << 10
	readers := make([]*leafReader, len(s.leaves))
	for i, leaf := range s.leaves {
		readers[i] = &leafReader{node: leaf, buffers: buffers, in: bufio.NewReaderSize(nil, headerBytes)}
		defer readers[i].close()
	}
	row, values, scratch := Row{Place: Place{Unit: "row"}}, make(leaves, len(readers)), []byte(nil)
	readRow := func() (err error) {
		for i, reader := range readers {
			if values[i], err = reader.readRow(); err != nil {
				return err
			}
		}
		row.Cells, scratch = row.Cells[:0], scratch[:0]
		s.root.eachChild(values, func(column *node, values leaves) { row.Cells = append(row.Cells, column.cell(values, &scratch)) })
		return nil
	}
	for part := range s.parts() {
		if err := asParquet(func() error { return seek(readers, content, part) }); err != nil {
			return err
		}
		for n := part.from; n < part.to; n++ {
			if err := asParquet(readRow); err != nil {
				return err
			}
			row.Place.Number = int(part.firstRow+n) + 1
			if err := visit(row); err != nil {
				return err
			}
		}
		if err := asParquet(func() error { return checkEnded(readers, part) }); err != nil {
			return err
		}
	}
	return nil
}

func seek(readers []*leafReader, content io.ReaderAt, part groupPart) error {
	for _, reader := range readers {
		for range reader.open(content, part) {
			if _, err := reader.readRow(); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkEnded(readers []*leafReader, part groupPart) error {
	for _, reader := range readers {
		if part.to == part.rows && reader.at < reader.count {
			return fmt.Errorf("the column %s has more rows than its row group", reader.path)
		}
	}
	return nil
}

// leaves holds, for each leaf under a node, the values of one instance of it.
type leaves [][]parquet.Value

func (n *node) isAbsent(values leaves) bool {
	return len(values) == 0 || values[0][0].DefinitionLevel() < n.defined
}

func (n *node) eachChild(values leaves, visit func(*node, leaves)) {
	for _, child := range n.children {
		visit(child, values[:child.leaves])
		values = values[child.leaves:]
	}
}

func (n *node) cell(values leaves, scratch *[]byte) Cell {
	cell := Cell{Column: n.name, JSON: "null", MayHoldFile: n.mayHoldFile()}
	take := func(n *node, values leaves) {
		if !n.isBinary {
			start := len(*scratch)
			*scratch = n.appendField(*scratch, values)
			cell.JSON = text.Borrow((*scratch)[start:])
		} else if !n.isAbsent(values) {
			cell.File = values[0][0].ByteArray()
			if cell.File == nil {
				cell.File = []byte{}
			}
		}
	}
	switch {
	case n.holdsFiles:
		repeated := n.children[0]
		paths := repeated.appendList(nil, values, func(out []byte, element leaves) []byte {
			file := repeated.children[0].cell(element, scratch)
			cell.Files = append(cell.Files, file)
			return append(out, file.JSON...)
		})
		if slices.ContainsFunc(cell.Files, func(file Cell) bool { return file.JSON != "null" }) {
			cell.JSON = string(paths)
		}
	case n.isFile && !n.isBinary:
		n.eachChild(values, take)
	default:
		take(n, values)
	}
	return cell
}

func (n *node) appendField(out []byte, values leaves) []byte {
	if n.isRepeated {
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
	if n.stored != nil {
		return appendScalar(out, values[0][0], n.logical)
	}
	switch inner := n.children[0]; n.logical.(type) {
	case *format.ListType:
		if n.isList {
			return inner.appendList(out, values, inner.children[0].appendField)
		}
		return inner.appendField(out, values)
	case *format.MapType:
		return inner.appendField(out, values)
	}
	separator := byte('{')
	n.eachChild(values, func(child *node, values leaves) {
		out = child.appendField(append(text.AppendQuoted(append(out, separator), child.name), ':'), values)
		separator = ','
	})
	return append(out, '}')
}
