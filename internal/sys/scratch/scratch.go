// Package scratch holds temporary bytes, in memory while they are few and then in a file.
package scratch

import (
	"cmp"
	"io"
	"os"
	"slices"

	"github.com/shardctl/shardctl/internal/sys/setting"
)

// MemoryBytes is how much is held before a file is made. It fits the list of a million files.
var MemoryBytes = 64 << 20

// Create returns a file without a name, which not even a kill leaves behind. An empty dir stands for $TMPDIR.
func Create(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, ".shardctl-scratch")
	if err == nil {
		_ = os.Remove(file.Name()) // at worst it stays behind
	}
	return file, err
}

// File is bytes that are written once and then read at any offset, by many goroutines. The last are in memory, and
// the others on the disk.
type File struct {
	Dir    string
	file   *os.File
	stored int64
	tail   []byte
}

// Size is the number of bytes written.
func (s *File) Size() int64 { return s.stored + int64(len(s.tail)) }

// Write appends p.
func (s *File) Write(p []byte) (int, error) {
	const small = 1 << 20
	if len(s.tail)+len(p) > MemoryBytes || (s.file != nil && len(s.tail)+len(p) > small) {
		if err := s.store(s.tail, p); err != nil {
			return 0, setting.Errorf("keeping the source in %s ({temp-dir} names another place): %w", cmp.Or(s.Dir, os.TempDir()), err)
		}
		s.tail = s.tail[:0]
		if cap(s.tail) > 2*small {
			s.tail = nil
		}
		return len(p), nil
	}
	if len(s.tail)+len(p) > small { // at once, since growing by steps leaves several times as much behind
		s.tail = slices.Grow(s.tail, MemoryBytes-len(s.tail))
	}
	s.tail = append(s.tail, p...)
	return len(p), nil
}

func (s *File) store(pieces ...[]byte) (err error) {
	if s.file == nil {
		if s.file, err = Create(s.Dir); err != nil {
			return err
		}
	}
	for _, piece := range pieces {
		if _, err := s.file.Write(piece); err != nil {
			return err
		}
		s.stored += int64(len(piece))
	}
	return nil
}

// ReadAt implements io.ReaderAt.
func (s *File) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < s.stored {
		if n, err = s.file.ReadAt(p[:min(int64(len(p)), s.stored-offset)], offset); err != nil || n == len(p) {
			return n, err
		}
	}
	n += copy(p[n:], s.tail[min(offset+int64(n)-s.stored, int64(len(s.tail))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Close frees the memory and the file.
func (s *File) Close() error {
	s.tail = nil
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}
