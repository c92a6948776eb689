package columns

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/tarshard"
)

// A Parquet file has the columns key, cls and json.NAME as it is. The others need its files to be measured.

// readOwn returns nil unless the file itself has values of the column.
func (s *Shard) readOwn(id ID) (*Column, error) {
	footer, err := s.Parquet.Reader.Footer(s.ctx, s.Shard)
	if err != nil {
		return nil, err
	}
	fields := []string{id.Name}
	name, isMember := strings.CutPrefix(id.Name, rows.JSONField+".")
	switch {
	case id == ID{Key, Text}:
		fields = []string{}
	case (id != classID || s.ClassList == 0) && (!isMember || footer.Holds(name) == ""):
		return nil, nil
	}
	c, place := &Column{ID: id}, -1
	if err := s.Parquet.Reader.EachRow(s.ctx, s.Shard, fields, func(sample tarshard.Sample, fault error) error {
		place++
		if id.Name == Key {
			c.Set(place, 0, sample.Key)
		}
		for _, field := range sample.Fields {
			content := gjson.Parse(text.Borrow(field.Data))
			if !isMember {
				c.SetJSON(place, content)
				continue
			}
			for member, value := range content.ForEach {
				if member.Str == name {
					c.SetJSON(place, value)
				}
			}
		}
		return fault
	}); err != nil || (len(c.Numbers) == 0 && c.TooLong == 0) {
		return nil, err
	}
	c.pad(int(s.Samples))
	return c, nil
}

// footerStats come from the footer as far as it tells.
func (s *Shard) footerStats() ([]Stats, error) {
	footer, err := s.Parquet.Reader.Footer(s.ctx, s.Shard)
	if err != nil {
		return nil, err
	}
	all, unknown := []Stats{{ID: ID{Key, Text}, Samples: s.Samples}}, []ID{classID}
	for _, name := range footer.Columns() {
		id := ID{rows.JSONField + "." + name, map[string]Kind{table.Numbers: Number, table.Flags: Flag, table.Texts: Text}[footer.Holds(name)]}
		values, count := footer.Extremes(name)
		extremes := Column{ID: id}
		for place, value := range values {
			extremes.SetJSON(place, gjson.Parse(value))
		}
		switch stats := extremes.Stats(); {
		case id.Kind == "" || count == 0:
		case id.Kind == Text:
			all = append(all, Stats{ID: id, Samples: count})
		case values != nil && stats.Samples == int64(len(values)):
			stats.Samples = count
			all = append(all, stats)
		default:
			unknown = append(unknown, id)
		}
	}
	for _, id := range unknown {
		if c, err := s.readOwn(id); err != nil {
			return nil, err
		} else if c != nil {
			all = append(all, c.Stats())
		}
	}
	return all, nil
}

// openMeasured leaves Measured empty where shardctl index has not measured a Parquet file.
func (s *Shard) openMeasured() (err error) {
	if s.Measured != nil {
		return nil
	}
	if s.Measured, err = Open(s.ctx, s.Shard, s.ColumnsName()); s.Measured != nil || err != nil {
		return err
	}
	if s.Parquet == nil {
		return fmt.Errorf("%s has %w (shardctl columns SRC measures them, without repacking)", s.URL(), ErrMissing)
	}
	s.Measured = &File{}
	return nil
}

func (s *Shard) isMeasured() bool { return s.Measured.content != nil }

// checkMeasurable refuses to say that a file lacks a column which nobody has looked for.
func checkMeasurable(shard *dataset.Shard, name string) error {
	if jsonFieldOf(name) == "" && slices.Contains([]string{".width", ".height", ".seconds", ".length", ".bytes", ShapeEnding}, path.Ext("."+name)) {
		return fmt.Errorf("%s has %w such as %s until its files are measured (shardctl index SRC does that)", shard.URL(), ErrMissing, name)
	}
	return nil
}
