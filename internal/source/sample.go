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

	"github.com/shardctl/shardctl/internal/sys/setting"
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

// LocalTree is a Tree whose files other programs can open.
type LocalTree interface{ LocalPath(f File) string }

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
	// Segments are the samples that a recording is to be cut into, with only their own fields. Each has a Span.
	Segments []Sample
	Span     *Span
}

// Span is the part of a recording that a row is about, in seconds.
type Span struct {
	// To is negative for the recording's end.
	From, To float64
	// Row names it in messages, and Recording is the key that it is cut from.
	Row, Recording string
	// MayBeWhole says that the row is its recording's only one, and has a duration that may only have been rounded.
	MayBeWhole bool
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
		return fmt.Errorf("%s: sample %q has a field %s already", setting.Spell(flag), s.Key, f.Name)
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

// Clone copies all that the sample holds.
func (s *Sample) Clone() *Sample {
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

// KeyOfPiece names one of the samples that a recording is cut into.
func KeyOfPiece(recording string, number int) string {
	return fmt.Sprintf("%s_%06d", recording, number)
}
