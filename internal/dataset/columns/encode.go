package columns

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

const (
	format = 1
	// footerKey is where Parquet's metadata holds the footer, and sumKey where it holds the footer's checksum.
	footerKey, sumKey = "shardctl", "shardctl.crc32c"
	valuesAtOnce      = 4096
)

// footer describes a file, so that listing its columns reads no value.
type footer struct {
	Format      int               `json:"format"`
	Digest      string            `json:"digest"`
	IsTruncated bool              `json:"truncated,omitempty"`
	Unmeasured  map[string]string `json:"unmeasured,omitempty"`
	Columns     []storedColumn    `json:"columns"`
}

type storedColumn struct {
	Stats
	// Path is its name in Parquet, which has the kind appended if another column has the same name.
	Path string `json:"path"`
}

func checksum(text string) string { return fmt.Sprintf("%08x", catalog.Checksum(0, []byte(text))) }

// Encode returns the file of the shard that has the digest.
func (t *Table) Encode(digest string) ([]byte, error) {
	described, nodes, byPath := footer{Format: format, Digest: digest, IsTruncated: t.IsTruncated, Unmeasured: t.Unmeasured}, parquet.Group{}, map[string]*Column{}
	for _, c := range slices.SortedFunc(slices.Values(t.Columns), func(a, b *Column) int { return compareIDs(a.ID, b.ID) }) {
		path := c.Name
		for byPath[path] != nil {
			path += ":" + string(c.Kind)
		}
		byPath[path], nodes[path] = c, parquet.Optional(c.node())
		described.Columns = append(described.Columns, storedColumn{c.Stats(), path})
	}
	text, err := json.Marshal(described)
	if err != nil {
		return nil, err
	}
	var file bytes.Buffer
	w := parquet.NewWriter(&file, parquet.NewSchema("columns", nodes), parquet.Compression(&parquet.Zstd), parquet.CreatedBy("shardctl", "1", "columns"),
		parquet.KeyValueMetadata(footerKey, string(text)), parquet.KeyValueMetadata(sumKey, checksum(string(text))))
	values := make([]parquet.Value, 0, min(t.Samples, valuesAtOnce))
	for number, path := range w.Schema().Columns() {
		c := byPath[path[0]]
		for place := range t.Samples {
			if values = append(values, c.value(place, number)); len(values) < cap(values) && place < t.Samples-1 {
				continue
			}
			if _, err := w.ColumnWriters()[number].WriteRowValues(values); err != nil {
				return nil, err
			}
			values = values[:0]
		}
	}
	err = w.Close()
	return file.Bytes(), err
}

// compareIDs orders by name, and gives numbers the first claim to one.
func compareIDs(a, b ID) int {
	kinds := []Kind{Number, Flag, Text}
	return cmp.Or(cmp.Compare(a.Name, b.Name), slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind))
}

func (c *Column) node() parquet.Node {
	switch {
	case c.Kind == Text:
		return parquet.String()
	case c.Kind == Flag:
		return parquet.Leaf(parquet.BooleanType)
	case c.IsWhole:
		return parquet.Encoded(parquet.Int(64), &parquet.DeltaBinaryPacked)
	}
	return parquet.Leaf(parquet.DoubleType)
}

func (c *Column) value(place, column int) (v parquet.Value) {
	switch {
	case !c.Has(place):
		return v.Level(0, 0, column)
	case c.Kind == Text:
		v = parquet.ByteArrayValue([]byte(c.Texts[place]))
	case c.Kind == Flag:
		v = parquet.BooleanValue(c.Numbers[place] != 0)
	case c.IsWhole:
		v = parquet.Int64Value(int64(c.Numbers[place]))
	default:
		v = parquet.DoubleValue(c.Numbers[place])
	}
	return v.Level(0, 1, column)
}
