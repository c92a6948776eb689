package tarshard

import (
	"io"
	"maps"
	"slices"

	"github.com/shardctl/shardctl/internal/sys/crc32c"
)

// markReach is how far behind the last byte read a mark may lie. It exceeds what the readers above buffer.
const markReach = 256 << 10

// rangeSummer gives the checksums of ranges of a stream without keeping their bytes, as a chunk may be huge. It notes the
// checksum of all that comes before each marked offset, and any two of those give that of the bytes between.
type rangeSummer struct {
	source io.Reader
	size   int64  // of all that was read
	recent []byte // the last bytes read, which sum does not cover yet
	buffer []byte // which recent lies in
	sum    uint32
	marks  []int64          // ascending, and not yet in sums
	sums   map[int64]uint32 // by marked offset
}

func (r *rangeSummer) Read(p []byte) (int, error) {
	if len(r.recent) > 4*markReach {
		r.sumUpTo(r.size - markReach)
		r.buffer = append(slices.Grow(r.buffer[:0], 5*markReach), r.recent...)
		r.recent = r.buffer
	}
	n, err := r.source.Read(p)
	r.size, r.recent = r.size+int64(n), append(r.recent, p[:n]...)
	return n, err
}

// mark announces that a range may begin or end at an offset.
func (r *rangeSummer) mark(offset int64) {
	if offset < r.size-int64(len(r.recent)) {
		return // an empty last deflate block can end within the lookahead of the one before, and no chunk begins there
	}
	i, _ := slices.BinarySearch(r.marks, offset)
	r.marks = slices.Insert(r.marks, i, offset)
}

// sumUpTo returns the checksum of all before an offset that is marked, or that no earlier call has passed.
func (r *rangeSummer) sumUpTo(offset int64) uint32 {
	if sum, ok := r.sums[offset]; ok {
		return sum
	}
	for ; len(r.marks) > 0 && r.marks[0] <= offset; r.marks = r.marks[1:] {
		r.sums[r.marks[0]] = r.advance(r.marks[0])
	}
	return r.advance(offset)
}

func (r *rangeSummer) advance(offset int64) uint32 {
	n := int64(len(r.recent)) - (r.size - offset)
	r.sum, r.recent = crc32c.Update(r.sum, r.recent[:n]), r.recent[n:]
	return r.sum
}

// sumOf returns the checksum of a range, and forgets the marks before it.
func (r *rangeSummer) sumOf(start, end int64) uint32 {
	before, through := r.sumUpTo(start), r.sumUpTo(end)
	maps.DeleteFunc(r.sums, func(offset int64, _ uint32) bool { return offset < start })
	return crc32c.RemovePrefix(through, before, end-start)
}
