package fetch

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/scratch"
	"github.com/shardctl/shardctl/tarshard"
)

// span holds the samples of some Parquet rows in a temporary file without a name, from which chunks are read as from a tar.
// A row group can only be decoded from its start, and may be larger than the memory. It can be read while it is written.
type span struct {
	spanKey
	to     int64
	cancel context.CancelFunc

	// These belong to the spanStore.
	users    int
	isServed []bool
	unserved int

	writer *bufio.Writer
	size   int64
	header []byte

	mu      routine.Watched
	file    *os.File
	names   []string // of fields, by their number in the file
	ends    []int64  // of each row's record
	faults  map[int64]error
	flushed int // rows that can be read
	err     error
	isEnded bool
}

// add appends a record: the key, and each field's number, size and content.
func (s *span) add(sample tarshard.Sample, fault error) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		if s.file, err = scratch.Create(""); err != nil {
			return errNoRoom(err)
		}
		s.writer = bufio.NewWriterSize(s.file, 64<<10)
	}
	if fault != nil {
		s.faults[s.from+int64(len(s.ends))] = fault
	}
	s.header = append(binary.AppendUvarint(s.header[:0], uint64(len(sample.Key))), sample.Key...)
	s.write(binary.AppendUvarint(s.header, uint64(len(sample.Fields))))
	for _, field := range sample.Fields {
		number := slices.Index(s.names, field.Name)
		if number < 0 {
			number, s.names = len(s.names), append(s.names, field.Name)
		}
		s.write(binary.AppendUvarint(binary.AppendUvarint(s.header[:0], uint64(number)), uint64(len(field.Data))))
		s.write(field.Data)
	}
	s.ends = append(s.ends, s.size)
	if s.size-s.startOf(s.flushed) < catalog.ChunkBytes {
		return nil
	}
	return s.flush()
}

func errNoRoom(err error) error {
	return fmt.Errorf("its decoded rows need room in %s (set TMPDIR to another disk): %w", os.TempDir(), err)
}

func (s *span) write(data []byte) {
	s.size += int64(len(data))
	_, _ = s.writer.Write(data) // Flush reports a failure
}

func (s *span) startOf(n int) int64 {
	if n == 0 {
		return 0
	}
	return s.ends[n-1]
}

func (s *span) flush() error {
	s.mu.Changed()
	if s.writer == nil {
		return nil
	}
	if err := s.writer.Flush(); err != nil {
		return errNoRoom(err)
	}
	s.flushed = len(s.ends)
	return nil
}

// end says why the rows that are missing never come.
func (s *span) end(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = s.flush()
	if s.err == nil {
		s.err = err
	}
	s.isEnded, s.writer = true, nil
}

// records is neighbouring rows of a span.
type records struct {
	file         *os.File
	offset, size int64
	count        int64
	names        []string
}

// await returns the rows between two. With an error they may be fewer.
func (s *span) await(ctx context.Context, from, to int64) (records, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	isThere := func() bool { return int64(s.flushed) >= to-s.from }
	if err := s.mu.Await(ctx, func() bool { return isThere() || s.isEnded }); err != nil {
		return records{}, err
	}
	first, last := min(int(from-s.from), s.flushed), min(int(to-s.from), s.flushed)
	found := records{s.file, s.startOf(first), s.startOf(last) - s.startOf(first), int64(last - first), s.names}
	if isThere() {
		return found, nil
	}
	return found, s.err
}

// readInto reads the records to an offset of data, and lists them in the table.
func (r records) readInto(data []byte, offset int64, table *catalog.Table) error {
	if r.size == 0 {
		return nil
	}
	if _, err := r.file.ReadAt(data[offset:][:r.size], r.offset); err != nil {
		return err
	}
	number := func() int64 {
		n, width := binary.Uvarint(data[offset:])
		offset += int64(width)
		return int64(n)
	}
	var sample catalog.Sample
	for range r.count {
		size := number()
		sample.Key, sample.Members = text.Borrow(data[offset:][:size]), sample.Members[:0]
		offset += size
		for range number() {
			name, size := r.names[number()], number()
			sample.Members = append(sample.Members, catalog.Member{Field: name, Ending: name, Offset: offset, Size: size})
			offset += size
		}
		table.Add(sample)
	}
	return nil
}
