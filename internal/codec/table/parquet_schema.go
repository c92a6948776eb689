package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/tidwall/gjson"
)

// Schema describes a Parquet file's columns.
type Schema struct {
	// ClassNames holds the names behind each of Hugging Face's ClassLabel columns.
	ClassNames map[string][]string

	root    *node
	leaves  []*node
	encoded []byte
}

// node is a column of the schema. Parquet stores only the leaves' values, each with two levels: how many of the nodes
// above it are present, and at which of them it begins a new element.
type node struct {
	name, path       string
	children         []*node
	leaves           int
	defined, repeats int // the levels at this node
	logical          any
	stored           parquet.Type // nil unless it is a leaf
	number           int          // of a leaf, among all

	isRepeated, isBinary bool
	// isFile takes a binary column for a file, and likewise Hugging Face's {bytes, path}.
	isFile bool
	// isList says that it is a list of the usual three levels, and holdsFiles that its elements are files.
	isList, holdsFiles bool
}

// latestSchema spares the files of a dataset, which are alike, the time and the memory of one each.
var latestSchema atomic.Pointer[Schema]

// schemaOf has the library open a file without rows, since it knows the types of old writers too.
func schemaOf(metadata *format.FileMetaData) (*Schema, error) {
	bare := format.FileMetaData{Version: 1, Schema: metadata.Schema}
	for _, entry := range metadata.KeyValueMetadata {
		if entry.Key == "huggingface" {
			bare.KeyValueMetadata = append(bare.KeyValueMetadata, entry)
		}
	}
	encoded, err := thrift.Marshal(new(thrift.CompactProtocol), &bare)
	if err != nil {
		return nil, err
	}
	encoded = append(binary.LittleEndian.AppendUint32(encoded, uint32(len(encoded))), parquetMagic...)
	if latest := latestSchema.Load(); latest != nil && bytes.Equal(latest.encoded, encoded) {
		return latest, nil
	}
	file, err := parquet.OpenFile(bytes.NewReader(encoded), int64(len(encoded)), parquet.SkipMagicBytes(true))
	if err != nil {
		return nil, err
	}
	s := &Schema{ClassNames: map[string][]string{}, root: newNode(file.Root(), 0, 0), encoded: encoded}
	s.leaves = s.root.appendLeaves(nil)
	if len(s.root.children) == 0 {
		return nil, errors.New("it has no columns")
	}
	described, _ := file.Lookup("huggingface")
	for name, feature := range gjson.Get(described, "info.features").ForEach {
		if feature.Get("_type").Str == "ClassLabel" {
			for _, class := range feature.Get("names").Array() {
				s.ClassNames[name.Str] = append(s.ClassNames[name.Str], class.String())
			}
		}
	}
	latestSchema.Store(s)
	return s, nil
}

func newNode(column *parquet.Column, defined, repeats int) *node {
	n := &node{name: column.Name(), path: strings.Join(column.Path(), "."), defined: defined, repeats: repeats, isRepeated: column.Repeated()}
	if logical := column.Type().LogicalType(); logical != nil {
		n.logical = logical.Value
	}
	if column.Leaf() {
		n.leaves, n.number, n.stored = 1, column.Index(), storedType(column.Type())
		n.isBinary = !n.isRepeated && n.logical == nil && n.stored.Kind() == parquet.ByteArray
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
	n.isFile = n.isBinary || (len(n.children) == 2 && !n.isRepeated && slices.ContainsFunc(n.children, func(c *node) bool { return c.name == "path" }) &&
		slices.ContainsFunc(n.children, func(c *node) bool { return c.name == "bytes" && c.isBinary }))
	_, isList := n.logical.(*format.ListType)
	n.isList = isList && len(n.children[0].children) == 1 && n.children[0].name != "array"
	n.holdsFiles = n.isList && !n.isRepeated && n.children[0].children[0].isFile
	return n
}

// storedType takes a type's meaning off it. A column of nulls alone may have no kind.
func storedType(t parquet.Type) parquet.Type {
	for _, plain := range []parquet.Type{parquet.BooleanType, parquet.Int64Type, parquet.Int96Type, parquet.FloatType, parquet.DoubleType, parquet.ByteArrayType} {
		if plain.Kind() == t.Kind() {
			return plain
		}
	}
	if t.Kind() == parquet.FixedLenByteArray {
		return parquet.FixedLenByteArrayType(t.Length())
	}
	return parquet.Int32Type
}

func (n *node) mayHoldFile() bool { return n.isFile || n.holdsFiles }

func (n *node) appendLeaves(leaves []*node) []*node {
	if n.stored != nil && n.leaves > 0 {
		return append(leaves, n)
	}
	for _, child := range n.children {
		leaves = child.appendLeaves(leaves)
	}
	return leaves
}

// pruned returns a copy in which the leaves that are not kept are absent from every row.
func (n *node) pruned(keeps func(leaf *node) bool) *node {
	copied := *n
	copied.children, copied.leaves = nil, 0
	if n.stored != nil && keeps(n) {
		copied.leaves = 1
	}
	for _, child := range n.children {
		child = child.pruned(keeps)
		copied.children, copied.leaves = append(copied.children, child), copied.leaves+child.leaves
	}
	return &copied
}

// What a column holds, as far as samples tell it apart.
const (
	Numbers = "numbers"
	Flags   = "flags"
	Texts   = "texts"
	Files   = "files"
	nulls   = "nulls"
)

func (n *node) holds() string {
	switch n.logical.(type) {
	case *format.NullType:
		return nulls
	case *format.JsonType:
		return "JSON"
	case *format.DecimalType, *format.Float16Type:
		return Numbers
	case *format.DateType, *format.TimeType, *format.TimestampType:
		return Texts
	}
	switch {
	case n.mayHoldFile():
		return Files
	case n.isRepeated || (n.stored == nil && n.logical != nil):
		return "lists"
	case n.stored == nil:
		return "objects"
	case n.stored.Kind() == parquet.Boolean:
		return Flags
	case slices.Contains([]parquet.Kind{parquet.Int32, parquet.Int64, parquet.Float, parquet.Double}, n.stored.Kind()):
		return Numbers
	}
	return Texts
}

// Holds says what a column holds. It is empty where there is no such column.
func (s *Schema) Holds(column string) string {
	if i := slices.IndexFunc(s.root.children, func(n *node) bool { return n.name == column }); i >= 0 {
		return s.root.children[i].holds()
	}
	return ""
}

// Columns names the columns in stored order.
func (s *Schema) Columns() (names []string) {
	for _, column := range s.root.children {
		names = append(names, column.name)
	}
	return names
}

// CheckLike refuses a schema whose rows would give other fields or values than those of another. Order and width do not matter.
func (s *Schema) CheckLike(other *Schema) error {
	if s == other {
		return nil
	}
	for _, column := range slices.Concat(other.Columns(), s.Columns()) {
		switch own, theirs := s.Holds(column), other.Holds(column); {
		case own == "":
			return fmt.Errorf("it lacks the column %q", column)
		case theirs == "":
			return fmt.Errorf("it also has a column %q", column)
		case own != theirs && own != nulls && theirs != nulls:
			return fmt.Errorf("its column %q holds %s, and not %s", column, own, theirs)
		}
	}
	return nil
}

// Extremes returns the least and the greatest value of each row group as JSON, and how many rows have a value. The first is
// nil unless the column holds single values and the footer tells.
func (f *Footer) Extremes(column string) (values []string, count int64) {
	i := slices.IndexFunc(f.root.children, func(n *node) bool { return n.name == column && n.stored != nil })
	if i < 0 {
		return nil, 0
	}
	leaf, isKnown := f.root.children[i], true
	err := asParquet(func() error {
		for _, group := range f.groups {
			chunk := &group.chunks[leaf.number]
			count += group.rows - chunk.nulls
			if chunk.nulls == group.rows {
				continue
			}
			for _, stored := range [][]byte{chunk.least, chunk.greatest} {
				isKnown = isKnown && len(stored) > 0
				if isKnown {
					values = append(values, string(appendScalar(nil, leaf.stored.Kind().Value(stored), leaf.logical)))
				}
			}
		}
		return nil
	})
	if err != nil || !isKnown {
		return nil, count
	}
	return values, count
}
