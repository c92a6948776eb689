package fetch

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/tarshard"
)

// minSkip is the least that is worth leaving out at the price of another request, and minDiskSkip at that of another read.
const minSkip, minDiskSkip = 64 << 10, 8 << 10

// byteRange is a range of a chunk.
type byteRange struct{ offset, size int64 }

func (s byteRange) end() int64 { return s.offset + s.size }

// narrow drops the members that are not wanted from a table.
func narrow(table *catalog.Table, samples []int32, fields []string) {
	table.Keep(func(sample int, field string) bool {
		_, isListed := slices.BinarySearch(samples, int32(sample))
		return (isListed || samples == nil) && (fields == nil || slices.Contains(fields, field))
	})
}

// Needs returns those of a sample's fields whose bytes are needed, and may change the list. The fields have only their
// names. It is called on many goroutines at once.
type Needs func(shard *dataset.Shard, chunk int, sample int32, fields []tarshard.Field) []tarshard.Field

// narrowToNeeds empties the members that are not needed, but only of a plain chunk on a disk. Over the network, each
// sample's other fields would cost a request.
func (l *load) narrowToNeeds(j *job) {
	if j.Needs == nil || l.shard.Compression != catalog.None || l.shard.IsTable() {
		return
	}
	if isLocal := l.fetcher.CacheFor(l.shard) == nil && !l.shard.Place.IsRemote(); !isLocal && !l.fetcher.HasStoredChunk(l.shard, j.Chunk) {
		return
	}
	var sample tarshard.Sample
	isPartial := make([]bool, j.table.Len())
	for n := range isPartial {
		_, members := j.table.At(n)
		sample.Fields = sample.Fields[:0]
		for i := range members {
			sample.Fields = append(sample.Fields, tarshard.Field{Name: j.table.Field(&members[i])})
		}
		sample.Fields = j.Needs(l.shard, j.Chunk, int32(n), sample.Fields)
		for i := range members {
			if _, isNeeded := sample.Field(j.table.Field(&members[i])); !isNeeded {
				members[i].Size, members[i].CRC, isPartial[n], j.isPartial = 0, catalog.Checksum(0, nil), true, isPartial
			}
		}
	}
}

// IsPartial reports whether a sample of a loaded part has empty fields in the place of those that were not needed.
func (p *Part) IsPartial(n int32) bool { return p.isPartial != nil && p.isPartial[n] }

// rangesOf returns the ranges that hold a table's members, with no gap between them below leastGap.
func rangesOf(table *catalog.Table, leastGap int64) (ranges []byteRange) {
	for _, member := range table.Places() {
		if last := len(ranges) - 1; last >= 0 && member.Offset-ranges[last].end() < leastGap {
			ranges[last].size = member.Offset + member.Size - ranges[last].offset
		} else if member.Size > 0 {
			ranges = append(ranges, byteRange{member.Offset, member.Size})
		}
	}
	return ranges
}

func totalSize(ranges []byteRange) (size int64) {
	for _, s := range ranges {
		size += s.size
	}
	return size
}

// isWorthSelecting reports whether to take only these ranges of the chunk.
func (w Want) isWorthSelecting(ranges []byteRange, chunk catalog.Chunk) bool {
	areAdjacent := len(w.Samples) > 0 && int(w.Samples[len(w.Samples)-1]-w.Samples[0]) == len(w.Samples)-1
	if w.SkipsGaps && totalSize(ranges) <= chunk.TarSize-minSkip {
		return true
	}
	return (w.Exact && areAdjacent && len(w.Samples) < w.Shard.SamplesIn(w.Chunk)) || totalSize(ranges) <= min(chunk.TarSize/2, chunk.TarSize-minSkip)
}

// rebase points the members at where they lie once the ranges are joined.
func rebase(table *catalog.Table, ranges []byteRange) {
	joined, members := int64(0), table.Places()
	for i := range members {
		member := &members[i]
		if member.Size == 0 {
			member.Offset = 0
			continue
		}
		for member.Offset >= ranges[0].end() {
			joined, ranges = joined+ranges[0].size, ranges[1:]
		}
		member.Offset += joined - ranges[0].offset
	}
}

// selectionName tells apart the cache entries of one chunk. It covers the members and not only the ranges, since
// the bytes between the members of a range are not verified.
func selectionName(table *catalog.Table, isPartial bool) string {
	hash := sha256.New()
	for i := range table.Len() {
		_, members := table.At(i)
		for _, member := range members {
			fmt.Fprintln(hash, i, table.Field(&member))
			if isPartial {
				fmt.Fprintln(hash, member.Size)
			}
		}
	}
	return fmt.Sprintf("-%x", hash.Sum(nil)[:12])
}
