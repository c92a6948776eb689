package fetch

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// minSkip is the least that is worth leaving out, at the price of another request.
const minSkip = 64 << 10

// segment is a stretch of a chunk.
type segment struct{ offset, size int64 }

func (s segment) end() int64 { return s.offset + s.size }

// narrow drops the members that are not wanted from a table, and returns the stretches that hold the rest.
func narrow(table *catalog.Table, samples []int32, fields []string) (segments []segment) {
	table.Keep(func(sample int, field string) bool {
		_, isListed := slices.BinarySearch(samples, int32(sample))
		return (isListed || samples == nil) && (fields == nil || slices.Contains(fields, field))
	})
	for _, member := range table.Places() {
		if last := len(segments) - 1; last >= 0 && member.Offset-segments[last].end() < minSkip {
			segments[last].size = member.Offset + member.Size - segments[last].offset
		} else if member.Size > 0 {
			segments = append(segments, segment{member.Offset, member.Size})
		}
	}
	return segments
}

func totalSize(segments []segment) (size int64) {
	for _, s := range segments {
		size += s.size
	}
	return size
}

// isWorthSelecting reports whether to take only these stretches of the chunk.
func (w Want) isWorthSelecting(segments []segment, chunk catalog.Chunk) bool {
	isRun := len(w.Samples) > 0 && int(w.Samples[len(w.Samples)-1]-w.Samples[0]) == len(w.Samples)-1
	return (w.Exact && isRun && len(w.Samples) < w.Shard.SamplesIn(w.Chunk)) || totalSize(segments) <= min(chunk.TarSize/2, chunk.TarSize-minSkip)
}

// rebase points the members at where they lie once the segments are joined.
func rebase(table *catalog.Table, segments []segment) {
	joined, members := int64(0), table.Places()
	for i := range members {
		member := &members[i]
		if member.Size == 0 {
			member.Offset = 0
			continue
		}
		for member.Offset >= segments[0].end() {
			joined, segments = joined+segments[0].size, segments[1:]
		}
		member.Offset += joined - segments[0].offset
	}
}

// selectionName tells apart the cache entries of one chunk. It covers the members and not only the stretches, since
// the bytes between the members of a stretch are not verified.
func selectionName(table *catalog.Table) string {
	hash := sha256.New()
	for i := range table.Len() {
		_, members := table.At(i)
		for _, member := range members {
			fmt.Fprintln(hash, i, table.Field(&member))
		}
	}
	return fmt.Sprintf("-%x", hash.Sum(nil)[:12])
}
