package rows

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// The fields that are no files.
const (
	JSONField  = "json"
	classField = "cls"
)

// MemberOf returns the column that a field such as json.text asks for.
func MemberOf(field string) (column string, isMember bool) {
	column, isMember = strings.CutPrefix(field, JSONField+".")
	return column, isMember && compressed.TrimEnding(field) != JSONField
}

// IsMember reports whether a field is like json.text.
func IsMember(field string) bool {
	_, isMember := MemberOf(field)
	return isMember
}

// WithJSON returns the fields that are delivered when these are asked of a table.
func WithJSON(asked []string) (fields []string) {
	for _, field := range asked {
		if IsMember(field) {
			field = JSONField
		}
		if !slices.Contains(fields, field) {
			fields = append(fields, field)
		}
	}
	return fields
}

// ClassColumn returns a table's only ClassLabel column, or nothing.
func ClassColumn(classNames map[string][]string) (column string, names []string) {
	if len(classNames) == 1 {
		for column, names := range classNames {
			return column, names
		}
	}
	return "", nil
}

// Sampler makes the samples that pack does without any flag, one at a time.
type Sampler struct {
	stem            string
	wanted, members []string // the fields, nil for all; and the columns in json, nil for all
	classColumn     string
	classes         int

	row         table.Row
	json, class []byte
	fields      []tarshard.Field
}

// NewSampler takes the fields that are asked for, which may name members of json. nil asks for all.
func NewSampler(stem string, asked []string) *Sampler {
	s := &Sampler{stem: stem}
	if asked != nil {
		s.wanted = append([]string{}, WithJSON(asked)...)
	}
	for _, field := range asked {
		if column, isMember := MemberOf(field); isMember && !slices.Contains(asked, JSONField) {
			s.members = append(s.members, column)
		}
	}
	return s
}

func (s *Sampler) wants(field string) bool {
	return s.wanted == nil || slices.Contains(s.wanted, field)
}

func (s *Sampler) isInJSON(column string) bool {
	return s.members == nil || slices.ContainsFunc(s.members, func(member string) bool { return strings.EqualFold(member, column) })
}

// Select prepares for rows of a Parquet file, and selects only the columns that the fields need.
func (s *Sampler) Select(footer *table.Footer, from, to int64) table.Selection {
	column, names := ClassColumn(footer.ClassNames)
	s.classColumn, s.classes = column, len(names)
	fileColumns := slices.DeleteFunc(footer.Columns(), func(column string) bool { return footer.Holds(column) != table.Files })
	return footer.Select(from, to, func(column string) bool {
		return column == KeyColumn || (column == s.classColumn && s.wants(classField)) || (s.wants(JSONField) && s.isInJSON(column))
	}, func(column string) bool {
		return s.wanted == nil || slices.ContainsFunc(s.wanted, func(field string) bool {
			return field != JSONField && field != classField && (len(fileColumns) == 1 || strings.HasPrefix(field, fieldPrefix(column)))
		})
	})
}

// Sample returns the sample of a row, counted from 0. Its fields are in order of name, and valid until the next call and as
// long as the row. An error is this sample's alone.
func (s *Sampler) Sample(row table.Row, number int64) (sample tarshard.Sample, err error) {
	sample.Key = strings.Clone(OwnKey(row))
	if sample.Key == "" {
		sample.Key = NumberedKey(s.stem, number)
	}
	if err := s.fill(row); err != nil {
		return sample, fmt.Errorf("sample %q: %w", sample.Key, err)
	}
	sample.Fields = slices.DeleteFunc(s.fields, func(field tarshard.Field) bool { return !s.wants(field.Name) })
	slices.SortFunc(sample.Fields, func(a, b tarshard.Field) int { return strings.Compare(a.Name, b.Name) })
	return sample, nil
}

// SampleOfLine is Sample for a line of JSON Lines.
func (s *Sampler) SampleOfLine(line table.Line, number int64) (tarshard.Sample, error) {
	if err := s.row.ParseLine(line); err != nil {
		return tarshard.Sample{Key: NumberedKey(s.stem, number)}, err
	}
	return s.Sample(s.row, number)
}

func (s *Sampler) fill(row table.Row) error {
	for _, member := range s.members {
		if !slices.ContainsFunc(row.Cells, func(cell table.Cell) bool { return strings.EqualFold(cell.Column, member) }) {
			return setting.Errorf("it has no column %q, which {fields} names", member)
		}
	}
	if s.wants(JSONField) {
		s.json = row.AppendJSON(s.json[:0], func(cell int) bool { return s.isInJSON(row.Cells[cell].Column) })
	}
	s.fields = append(s.fields[:0], tarshard.Field{Name: JSONField, Data: s.json})
	if err := s.addClass(row); err != nil {
		return err
	}
	return EachFile(row, s.has, func(field string, content []byte, column string) error {
		if s.has(field) {
			return fmt.Errorf("the column %s gives a field %s, and so does another", column, field)
		}
		s.fields = append(s.fields, tarshard.Field{Name: field, Data: content})
		return nil
	})
}

func (s *Sampler) has(field string) bool {
	return slices.ContainsFunc(s.fields, func(other tarshard.Field) bool { return other.Name == field })
}

func (s *Sampler) addClass(row table.Row) error {
	if s.classColumn == "" || !s.wants(classField) {
		return nil
	}
	i := row.Index(s.classColumn)
	if i < 0 {
		return fmt.Errorf("it has no column %q, whose classes the file names", s.classColumn)
	}
	value, err := ClassOf(row.Cells[i])
	if err != nil {
		return err
	}
	place, err := PlaceOfClass(value, s.classes)
	if err == nil && place >= 0 {
		s.class = strconv.AppendInt(s.class[:0], int64(place), 10)
		s.fields = append(s.fields, tarshard.Field{Name: classField, Data: s.class})
	}
	return err
}
