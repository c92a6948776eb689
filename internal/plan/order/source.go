package order

import (
	"slices"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

const (
	// A block is the neighbouring chunks that share a request.
	blockBytes     = 4 << 20
	maxBlockChunks = 64
	// maxGroups bounds the time and memory that dealing takes. Past it, neighbouring blocks are dealt together.
	maxGroups = 1 << 18
)

// What a random number is for. The values are part of the order.
const (
	forDeal = iota + 1
	forGroups
	forBlocks
	forTurn
	forChunk
	forWindow
	forSplit
	forSplitByKey
	forSections
)

// sampleRange is samples from..to of a shard, counted among those that take part.
type sampleRange struct{ shard, from, to int32 }

func (s sampleRange) len() int64 { return int64(s.to - s.from) }

type source struct {
	id             int
	shards         []Shard
	samples, bytes int64
	blocks         int64
	chunkBytes     float64 // the mean
	hasSpans       bool
	// groups are what is dealt to the lanes. Each is one block or, in a very large dataset, several neighbouring ones.
	groups []sampleRange
}

func newSource(id int, described Source) *source {
	s := &source{id: id, shards: described.Shards}
	chunks := 0
	for i := range s.shards {
		if shard := &s.shards[i]; shard.count() > 0 {
			s.samples += int64(shard.count())
			s.bytes += shard.Bytes
			s.blocks += int64(ceilDiv(shard.chunks(), shard.blockChunks()))
			chunks += shard.chunks()
		}
	}
	s.chunkBytes = float64(s.bytes) / float64(max(1, chunks))
	groupBlocks := max(1, ceilDiv(int(s.blocks), maxGroups))
	for i := range s.shards {
		shard := &s.shards[i]
		if shard.Spans != nil {
			s.addSpans(i, (groupBlocks-1)*shard.blockChunks()*shard.ChunkSamples)
			continue
		}
		for chunk, step := 0, groupBlocks*shard.blockChunks(); chunk < shard.chunks(); chunk += step {
			if group := (sampleRange{int32(i), shard.firstIn(chunk), shard.firstIn(chunk + step)}); group.len() > 0 {
				s.groups = append(s.groups, group)
			}
		}
	}
	return s
}

// addSpans makes groups of whole spans, so that one lane reads each. A group has more than so many samples, if it can.
func (s *source) addSpans(number, least int) {
	shard, from := &s.shards[number], 0
	for _, to := range append(slices.Clip(shard.Spans[1:]), int32(shard.Samples)) {
		if int(to)-from <= least && int(to) < shard.Samples {
			continue
		}
		if group := (sampleRange{int32(number), shard.before(from), shard.before(int(to))}); group.len() > 0 {
			s.groups = append(s.groups, group)
		}
		from, s.hasSpans = int(to), true
	}
}

// window is how many places a sample may move forward, plus one. Large spans get few lanes, and a wider window for that.
func (s *source) window(config Config) int64 {
	blocks := int64(config.Window)
	if s.hasSpans {
		blocks *= int64(max(1, DefaultLanes/config.Lanes))
	}
	return min(s.samples, blocks*((s.samples+s.blocks-1)/s.blocks))
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func (s *Shard) chunks() int { return ceilDiv(s.Samples, s.ChunkSamples) }

func (s *Shard) blockChunks() int {
	chunkBytes := max(1, s.Bytes/int64(max(1, s.Samples))*int64(s.ChunkSamples))
	return min(maxBlockChunks, ceilDiv(blockBytes, int(chunkBytes)))
}

func (s *Shard) count() int {
	if s.Keep != nil {
		return len(s.Keep)
	}
	return s.Samples
}

// firstIn counts the samples before a chunk that take part.
func (s *Shard) firstIn(chunk int) int32 { return s.before(chunk * s.ChunkSamples) }

// before counts the samples before a place that take part.
func (s *Shard) before(place int) int32 {
	first := int32(min(place, s.Samples))
	if s.Keep == nil {
		return first
	}
	n, _ := slices.BinarySearch(s.Keep, first)
	return int32(n)
}

// stored is the place in the shard of the nth sample that takes part.
func (s *Shard) stored(n int32) int {
	if s.Keep != nil {
		return int(s.Keep[n])
	}
	return int(n)
}

// firstCut returns the start of a range, up to the next multiple of so many chunks.
func (s *source) firstCut(whole sampleRange, chunks int) sampleRange {
	shard := &s.shards[whole.shard]
	multiple := shard.stored(whole.from) / shard.ChunkSamples / chunks
	whole.to = min(whole.to, shard.firstIn((multiple+1)*chunks))
	return whole
}

// cut splits a range at every multiple of so many chunks.
func (s *source) cut(whole sampleRange, chunks int) (cuts []sampleRange) {
	for whole.len() > 0 {
		first := s.firstCut(whole, chunks)
		cuts, whole.from = append(cuts, first), first.to
	}
	return cuts
}

// line is groups laid end to end. Each lane gets one part of a shuffled line.
type line struct {
	groups []sampleRange
	ends   []int64
}

func newLine(groups []sampleRange) *line {
	l := &line{groups: groups, ends: make([]int64, len(groups))}
	end := int64(0)
	for i, group := range groups {
		end += group.len()
		l.ends[i] = end
	}
	return l
}

func (s *source) deal(seed uint64, pass int64) *line {
	groups := slices.Clone(s.groups)
	seeded.Shuffle(seeded.New(seed, forDeal, uint64(s.id), uint64(pass)), groups)
	return newLine(groups)
}

// groupFrom returns what is left, from a place on the line, of the group that lies there.
func (l *line) groupFrom(place int64) sampleRange {
	i, _ := slices.BinarySearch(l.ends, place+1)
	group := l.groups[i]
	group.from = group.to - int32(l.ends[i]-place)
	return group
}

// slice returns the ranges that cover from..to of the line.
func (l *line) slice(from, to int64) (ranges []sampleRange) {
	for from < to {
		group := l.groupFrom(from)
		group.to = group.from + int32(min(group.len(), to-from))
		ranges, from = append(ranges, group), from+group.len()
	}
	return ranges
}
