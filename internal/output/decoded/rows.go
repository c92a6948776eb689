package decoded

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/localcache"
)

// Rows is the layout of an entry that is read in part. Each row ends with a checksum of its own.
type Rows struct{ Count, Bytes int }

// Stride is the distance from one stored row to the next.
func (r Rows) Stride() int { return r.Bytes + TrailerBytes }

// Size is that of the entry.
func (r Rows) Size() int { return r.Count * r.Stride() }

// rowChecksum covers the entry's name and the row's number too, so that no row can pass for another.
func rowChecksum(ofName uint32, number int, row []byte) uint32 {
	return catalog.Checksum(ofName+uint32(number), row)
}

// GetRows returns the rows from one number up to another, or nil. They may lie in scratch, and must not be changed.
func (s *Store) GetRows(key localcache.Key, rows Rows, from, to int, scratch *[]byte) []byte {
	stride := rows.Stride()
	if s.memory != nil {
		if entry := s.memory.get(key); len(entry) == rows.Size() {
			return entry[from*stride : to*stride]
		}
		return nil
	}
	file, size := s.disk.Get(key)
	if file == nil {
		return nil
	}
	defer file.Close()
	err := errors.New("wrong size")
	*scratch = slices.Grow((*scratch)[:0], (to-from)*stride)[:(to-from)*stride]
	if size == int64(rows.Size()) {
		_, err = file.ReadAt(*scratch, int64(from*stride))
	}
	for number, ofName := from, checksum(key, nil); number < to && err == nil; number++ {
		if row := (*scratch)[(number-from)*stride:]; binary.LittleEndian.Uint32(row[rows.Bytes:]) != rowChecksum(ofName, number, row[:rows.Bytes]) {
			err = fmt.Errorf("row %d: %w", number, catalog.ErrChecksum)
		}
	}
	if err != nil {
		s.discard(key, file.Name(), err)
		return nil
	}
	return *scratch
}

// PutRows keeps rows that lie stride apart in data, and reports whether there was room.
func (s *Store) PutRows(key localcache.Key, rows Rows, data []byte, stride int, scratch *[]byte) bool {
	if rows.Size() > maxEntryBytes {
		return false
	}
	*scratch = slices.Grow((*scratch)[:0], rows.Size())
	for number, ofName := 0, checksum(key, nil); number < rows.Count; number++ {
		row := data[number*stride:][:rows.Bytes]
		*scratch = binary.LittleEndian.AppendUint32(append(*scratch, row...), rowChecksum(ofName, number, row))
	}
	if s.memory != nil {
		return s.memory.put(key, *scratch)
	}
	return s.write(key, *scratch)
}
