package columns

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

const (
	format = 2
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
		nodes[path], byPath[path] = parquet.Optional(c.chooseType()), c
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
			values = append(values, c.value(place, number))
			if len(values) < cap(values) && place < t.Samples-1 {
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
	return cmp.Or(cmp.Compare(a.Name, b.Name), slices.Index(Kinds, a.Kind)-slices.Index(Kinds, b.Kind))
}

// chooseType returns the column's type in Parquet, and sets IsWhole and IsRounded to match.
func (c *Column) chooseType() parquet.Node {
	switch {
	case c.Kind == Text:
		return parquet.String()
	case c.Kind == Flag:
		return parquet.Leaf(parquet.BooleanType)
	case c.rests == nil && c.IsWhole:
		return parquet.Encoded(parquet.Int(64), &parquet.DeltaBinaryPacked)
	case c.rests != nil && c.isWholeWithin(-1<<63, 1<<63):
		c.IsWhole = true
		return parquet.Int(64)
	case c.rests != nil && c.isWholeWithin(0, 1<<64):
		c.IsWhole = true
		return parquet.Uint(64)
	}
	c.IsWhole, c.IsRounded = false, c.IsRounded || slices.ContainsFunc(c.rests, func(rest float64) bool { return rest != 0 })
	return parquet.Leaf(parquet.DoubleType)
}

func (c *Column) isWholeWithin(least, limit float64) bool {
	for place, float := range c.Numbers {
		if number := c.Number(place); c.Has(place) && (float != math.Trunc(float) || number.isBelow(least) || !number.isBelow(limit)) {
			return false
		}
	}
	return true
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
		v = parquet.Int64Value(c.Number(place).bits())
	default:
		v = parquet.DoubleValue(c.Numbers[place])
	}
	return v.Level(0, 1, column)
}
