// Package source has what all sources of pack share: samples, options, classes, and the state of one reading. The
// sources themselves are in package kinds. None of this knows how shards are written.
package source

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/shardctl/shardctl/tarshard"
)

// Source is one kind of input, or a stage over another source.
type Source interface {
	// Each calls visit for every sample, in an order that depends on the input alone, and stops at the first error. It
	// is called once. visit may change a sample, which is valid until it returns.
	Each(visit func(*Sample) error) error
}

// Origin is a Source that reads what the user named.
type Origin interface {
	Source
	// Identify writes what changes when its content does, without reading that.
	Identify(w io.Writer) error
}

// Tree is loose files: in a folder, a bucket or an archive.
type Tree interface {
	// ReadFile fills data with a file that was listed, or fails if it has changed. Calls may overlap.
	ReadFile(ctx context.Context, f File, data []byte) error
}

// File is a loose file that a Tree has listed.
type File struct {
	Path  string // from the tree's root
	Size  int64
	Stamp uint64 // by which the tree finds the file, or knows that it has changed
}

// Sample is a key and its fields, in order of name.
type Sample struct {
	Key      string
	Fields   []Field
	FieldSet int32 // numbers its set of fields
	// AddedRow is its place in the intake's AddedColumns, if there are any.
	AddedRow uint32
	// StatedSeconds, unless 0, is how much of its sound its label is about.
	StatedSeconds float64
}

// Field has its content in Data or, while Path is set, in a file of the intake's Tree.
type Field struct {
	Name string
	Data []byte
	File
	// IsClass says that Data is a value of the class column, which gets its number once all are known.
	IsClass bool
}

// Inline returns a field that holds its content.
func Inline(name string, data []byte) Field {
	return Field{Name: name, Data: data, File: File{Size: int64(len(data))}}
}

// ClassField returns the field cls.
func ClassField(number int) Field { return Inline("cls", strconv.AppendInt(nil, int64(number), 10)) }

// Index finds a field, and is -1 where there is none.
func (s *Sample) Index(name string) int {
	return slices.IndexFunc(s.Fields, func(f Field) bool { return f.Name == name })
}

// Add adds a field that a flag asks for, and keeps the fields in order of name.
func (s *Sample) Add(f Field, flag string) error {
	place, exists := slices.BinarySearchFunc(s.Fields, f.Name, func(f Field, name string) int { return cmp.Compare(f.Name, name) })
	if exists {
		return fmt.Errorf("%s: sample %q has a field %s already", flag, s.Key, f.Name)
	}
	s.Fields = slices.Insert(s.Fields, place, f)
	return nil
}

// Size is that of all its fields.
func (s *Sample) Size() (size int64) {
	for _, f := range s.Fields {
		size += f.Size
	}
	return size
}

// TarSize is its size in a shard, with headers.
func (s *Sample) TarSize() (size int64) {
	for _, f := range s.Fields {
		if f.IsClass {
			f.Size = 1 // any number takes one block
		}
		size += tarshard.FieldSize(s.Key, f.Name, f.Size)
	}
	return size
}

func (s *Sample) clone() *Sample {
	clone := *s
	clone.Fields = slices.Clone(s.Fields)
	for i := range clone.Fields {
		clone.Fields[i].Data = bytes.Clone(clone.Fields[i].Data)
	}
	return &clone
}

// ForShard appends the fields to those given, and returns the sample that has them.
func (s *Sample) ForShard(fields []tarshard.Field) tarshard.Sample {
	for _, f := range s.Fields {
		fields = append(fields, tarshard.Field{Name: f.Name, Data: f.Data})
	}
	return tarshard.Sample{Key: s.Key, Fields: fields}
}

// CheckSize refuses a sample that no shard can hold.
func (s *Sample) CheckSize() error {
	if s.Size() > tarshard.MaxSampleBytes {
		return fmt.Errorf("sample %q is larger than the limit of %d GiB", s.Key, tarshard.MaxSampleBytes>>30)
	}
	return nil
}
