// Package columns stores one number, flag or short text for each sample, as Parquet files beside the indexes.
// docs/columns.md describes them, and docs/format.md specifies the files.
package columns

import (
	"math"
	"slices"
)

// Key is the column of the samples' keys.
const Key = "key"

// ShapeEnding follows a field's name in that of the column of its shapes, such as "4x64x64".
const ShapeEnding = ".shape"

// Kind is the type of a column's values.
type Kind string

// The kinds.
const (
	Number Kind = "number"
	Flag   Kind = "flag"
	Text   Kind = "text"
)

// Kinds lists them, in the order of their claim to a name in Parquet.
var Kinds = []Kind{Number, Flag, Text}

// ID names a column. The values under one name may differ in kind, as in JSON, and each kind is a column of its own.
type ID struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
}

// Column holds the values of one shard's samples, in stored order.
type Column struct {
	ID
	// Numbers is NaN for a sample without a value. A flag is 0 or 1, and a text is 0 where there is one.
	Numbers []float64
	Texts   []string
	// rests, where it has an entry, is what rounding took off a large number.
	rests []float64

	// IsWhole stores the numbers as integers.
	IsWhole bool
	// TooLong counts the texts that were left out for their length.
	TooLong int
	// IsRounded says that some whole numbers have lost digits.
	IsRounded bool
}

// Set gives a sample its value.
func (c *Column) Set(place int, number float64, text string) {
	c.pad(place + 1)
	c.Numbers[place] = number
	if c.Kind == Text {
		c.Texts[place] = text
	}
}

// SetValue is Set for a value that may be a large number.
func (c *Column) SetValue(place int, value Value) {
	c.Set(place, value.Float, value.Text)
	c.IsRounded = c.IsRounded || value.IsRounded
	if value.IsLarge() || place < len(c.rests) {
		c.rests = append(c.rests, make([]float64, max(0, place+1-len(c.rests)))...)
		c.rests[place] = value.Rest
	}
}

// Number returns a sample's number with all its digits.
func (c *Column) Number(place int) Exact {
	if place < len(c.rests) {
		return Exact{c.Numbers[place], c.rests[place]}
	}
	return Exact{Float: c.Numbers[place]}
}

// Value returns the value of a sample that has one.
func (c *Column) Value(place int) Value {
	value := Value{Kind: c.Kind, Exact: c.Number(place), IsRounded: c.IsRounded}
	if c.Kind == Text {
		value.Text = c.Texts[place]
	}
	return value
}

// Has reports whether a sample has a value.
func (c *Column) Has(place int) bool { return place < len(c.Numbers) && !math.IsNaN(c.Numbers[place]) }

func (c *Column) pad(samples int) {
	for len(c.Numbers) < samples {
		c.Numbers = append(c.Numbers, math.NaN())
		if c.Kind == Text {
			c.Texts = append(c.Texts, "")
		}
	}
}

// Table is the columns of one shard. The zero value is empty.
type Table struct {
	Samples int
	Columns []*Column
	// IsTruncated says that there were more than MaxColumns.
	IsTruncated bool
	// Unmeasured has, by name, the columns that lack values because a library was missing, and what was said of it.
	Unmeasured map[string]string
}

// MaxTextBytes is the longest text in JSON that goes into a measured column.
const MaxTextBytes = 256

// MaxColumns bounds a table, as JSON may have other names in each sample.
const MaxColumns = 512

// Column finds a column, or adds it. Past MaxColumns it returns nil.
func (t *Table) Column(id ID) *Column {
	if i := slices.IndexFunc(t.Columns, func(c *Column) bool { return c.ID == id }); i >= 0 {
		return t.Columns[i]
	}
	if len(t.Columns) == MaxColumns {
		t.IsTruncated = true
		return nil
	}
	t.Columns = append(t.Columns, &Column{ID: id})
	return t.Columns[len(t.Columns)-1]
}

// Select returns some columns with an entry for each sample. One that the table lacks has no values.
func (t *Table) Select(ids []ID) []*Column {
	selected := make([]*Column, len(ids))
	for slot, id := range ids {
		selected[slot] = &Column{ID: id}
		if i := slices.IndexFunc(t.Columns, func(c *Column) bool { return c.ID == id }); i >= 0 {
			selected[slot] = t.Columns[i]
		}
		selected[slot].pad(t.Samples)
	}
	return selected
}

// Stats sums a column up.
type Stats struct {
	ID
	// Samples counts those that have a value. Min and Max are those of numbers and flags.
	Samples int64   `json:"samples"`
	Min     float64 `json:"min"`
	Max     float64 `json:"max"`
	TooLong int64   `json:"too_long,omitempty"`
	// IsRounded is Column's.
	IsRounded bool `json:"rounded,omitempty"`
}

// Merge takes in the same column's stats in other samples.
func (s *Stats) Merge(other Stats) {
	if s.Samples == 0 {
		s.Min, s.Max = other.Min, other.Max
	} else if other.Samples > 0 {
		s.Min, s.Max = min(s.Min, other.Min), max(s.Max, other.Max)
	}
	s.ID, s.Samples, s.TooLong = other.ID, s.Samples+other.Samples, s.TooLong+other.TooLong
	s.IsRounded = s.IsRounded || other.IsRounded
}

// Stats sums the column up.
func (c *Column) Stats() Stats {
	s := Stats{ID: c.ID, TooLong: int64(c.TooLong), IsRounded: c.IsRounded}
	for _, value := range c.Numbers {
		if math.IsNaN(value) {
			continue
		}
		s.Samples++
		if s.Samples == 1 {
			s.Min, s.Max = value, value
		}
		s.Min, s.Max = min(s.Min, value), max(s.Max, value)
	}
	return s
}
