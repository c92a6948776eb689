// Package spool holds a source's samples until they are written, so that they can be shuffled.
package spool

import (
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/sys/scratch"
	"github.com/shardctl/shardctl/tarshard"
)

// Spool holds all samples of a source, so that they can be read in any order. Each has a small entry in memory, and
// a record in a scratch file. The record has each field's content, or else the path of the file that holds it.
type Spool struct {
	*source.Intake
	Entries []Entry
	records *scratch.File
	Digest  *xxhash.Digest // of the records
	tarSize int64

	counts []map[string]int64 // by set of fields, the samples that have each field
	names  []string           // of fields, which records give by number
	number map[string]uint64

	record  []byte
	checked []tarshard.Field
	spare   []*batch
}

// Entry stands for one sample.
type Entry struct {
	offset, TarSize      int64
	KeyHash              uint64
	recordSize, fileSize uint32
	fieldSet             int32
	AddedRow             uint32
}

// Where a field's content is.
const (
	inRecord = iota
	inFile
	inClasses
	nowhere // in a dry run
)

// New returns an empty spool, which is closed with the intake.
func New(in *source.Intake) *Spool {
	l := &Spool{Intake: in, records: &scratch.File{Dir: in.Opts.TempDir}, Digest: xxhash.New(), number: map[string]uint64{}}
	in.Closers = append(in.Closers, l.records)
	return l
}

// Add refuses, before anything is written, a sample that a shard would.
func (l *Spool) Add(s *source.Sample) error {
	checked := s.ForShard(l.checked[:0])
	l.checked = checked.Fields
	if err := checked.Check(""); err != nil {
		return err
	}
	if err := s.CheckSize(); err != nil {
		return err
	}
	e := Entry{offset: l.records.Size(), TarSize: s.TarSize(), KeyHash: xxhash.Sum64String(s.Key), fieldSet: s.FieldSet, AddedRow: s.AddedRow}
	for int(s.FieldSet) >= len(l.counts) {
		l.counts = append(l.counts, map[string]int64{})
	}
	l.record = append(binary.AppendUvarint(l.record[:0], uint64(len(s.Key))), s.Key...)
	for _, f := range s.Fields {
		l.counts[s.FieldSet][f.Name]++
		if f.Path != "" {
			e.fileSize += uint32(f.Size)
		}
		l.appendField(f)
	}
	e.recordSize = uint32(len(l.record))
	l.Entries, l.tarSize = append(l.Entries, e), l.tarSize+e.TarSize
	l.Opts.Scanning(l.tarSize)
	_, _ = l.Digest.Write(l.record) // never fails
	_, err := l.records.Write(l.record)
	return err
}

func (l *Spool) appendField(f source.Field) {
	name, known := l.number[f.Name]
	if !known {
		name, l.names = uint64(len(l.names)), append(l.names, f.Name)
		l.number[f.Name] = name
		_, _ = l.Digest.WriteString(f.Name)
	}
	numbers := func(values ...uint64) {
		for _, value := range values {
			l.record = binary.AppendUvarint(l.record, value)
		}
	}
	numbers(name, uint64(f.Size))
	switch {
	case f.IsClass:
		numbers(inClasses)
		l.record = append(l.record, f.Data...)
	case f.Path != "":
		numbers(inFile, f.Stamp, uint64(len(f.Path)))
		l.record = append(l.record, f.Path...)
	case l.Opts.DryRun:
		numbers(nowhere)
	default:
		numbers(inRecord)
		l.record = append(l.record, f.Data...)
	}
}

// Read gives an entry's sample, without the content of its files.
func (l *Spool) Read(e Entry) (s source.Sample, err error) {
	record := make([]byte, e.recordSize)
	if _, err = l.records.ReadAt(record, e.offset); err == nil {
		l.parse(record, &s)
	}
	return s, err
}

// parse gives a record's sample, whose fields point into it. Calls may overlap.
func (l *Spool) parse(record []byte, s *source.Sample) {
	number := func() uint64 {
		n, width := binary.Uvarint(record)
		record = record[width:]
		return n
	}
	take := func(n uint64) (taken []byte) {
		taken, record = record[:n], record[n:]
		return taken
	}
	s.Key, s.Fields = string(take(number())), s.Fields[:0]
	for len(record) > 0 {
		f := source.Field{Name: l.names[number()]}
		f.Size = int64(number())
		switch number() {
		case inRecord:
			f.Data = take(uint64(f.Size))
		case inClasses:
			f = source.Inline(f.Name, l.Classes.Values[string(take(uint64(f.Size)))])
		case inFile:
			f.Stamp = number()
			f.Path = string(take(number()))
		}
		s.Fields = append(s.Fields, f)
	}
}

// Drop takes out the samples of some sets of fields, and counts them.
func (l *Spool) Drop(kinds map[int32]bool) int {
	before := len(l.Entries)
	for kind := range l.counts {
		if kinds[int32(kind)] {
			l.counts[kind] = nil
		}
	}
	l.Entries = slices.DeleteFunc(l.Entries, func(e Entry) bool { return l.counts[e.fieldSet] == nil })
	return before - len(l.Entries)
}

// FieldCounts counts the samples that have each field.
func (l *Spool) FieldCounts() map[string]int64 {
	total := map[string]int64{}
	for _, counts := range l.counts {
		for name, count := range counts {
			total[name] += count
		}
	}
	return total
}

// WarnOfRepeatedKeys warns if samples share a key.
func (l *Spool) WarnOfRepeatedKeys() {
	hashes := make([]uint64, len(l.Entries))
	for i, e := range l.Entries {
		hashes[i] = e.KeyHash
	}
	slices.Sort(hashes)
	repeats, example := 0, uint64(0)
	for i := 1; i < len(hashes); i++ {
		if hashes[i] == hashes[i-1] {
			repeats, example = repeats+1, hashes[i]
		}
	}
	if repeats > 0 {
		e := l.Entries[slices.IndexFunc(l.Entries, func(e Entry) bool { return e.KeyHash == example })]
		s, _ := l.Read(e) // a failure comes again when it is packed
		l.Warn("%s the key of another, such as %q; all are packed, each by itself", english.Plural(repeats, "sample has", "samples have"), s.Key)
	}
}
