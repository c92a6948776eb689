package order

import (
	"slices"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

const (
	// A block is the neighbouring chunks that share a request.
	blockBytes     = 4 << 20
	maxBlockChunks = 64
	// maxRuns bounds the time and memory that dealing takes. Past it, neighbouring blocks are dealt together.
	maxRuns = 1 << 18
)

// What a random number is for. The values are part of the order.
const (
	forDeal = iota + 1
	forRuns
	forBlocks
	forTurn
	forChunk
	forWindow
	forSplit
	forSplitByKey
)

// span is samples from..to of a shard, counted among those that take part.
type span struct{ shard, from, to int32 }

func (s span) len() int64 { return int64(s.to - s.from) }

type source struct {
	id             int
	shards         []Shard
	samples, bytes int64
	blocks         int64
	chunkBytes     float64 // the mean
	runs           []span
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
	runBlocks := max(1, ceilDiv(int(s.blocks), maxRuns))
	for i := range s.shards {
		shard := &s.shards[i]
		for chunk, step := 0, runBlocks*shard.blockChunks(); chunk < shard.chunks(); chunk += step {
			if run := (span{int32(i), shard.firstIn(chunk), shard.firstIn(chunk + step)}); run.len() > 0 {
				s.runs = append(s.runs, run)
			}
		}
	}
	return s
}

// window is how many places a sample may move forward, plus one.
func (s *source) window(config Config) int64 {
	return min(s.samples, int64(config.Window)*((s.samples+s.blocks-1)/s.blocks))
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
func (s *Shard) firstIn(chunk int) int32 {
	first := int32(min(chunk*s.ChunkSamples, s.Samples))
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

// firstGroup returns the start of a span, up to the next multiple of so many chunks.
func (s *source) firstGroup(whole span, chunks int) span {
	shard := &s.shards[whole.shard]
	group := shard.stored(whole.from) / shard.ChunkSamples / chunks
	whole.to = min(whole.to, shard.firstIn((group+1)*chunks))
	return whole
}

// cut splits a span at every multiple of so many chunks.
func (s *source) cut(whole span, chunks int) (parts []span) {
	for whole.len() > 0 {
		part := s.firstGroup(whole, chunks)
		parts, whole.from = append(parts, part), part.to
	}
	return parts
}

// line is runs laid end to end.
type line struct {
	runs []span
	ends []int64
}

func newLine(runs []span) *line {
	l := &line{runs: runs, ends: make([]int64, len(runs))}
	end := int64(0)
	for i, run := range runs {
		end += run.len()
		l.ends[i] = end
	}
	return l
}

func (s *source) deal(seed uint64, pass int64) *line {
	runs := slices.Clone(s.runs)
	seeded.Shuffle(seeded.New(seed, forDeal, uint64(s.id), uint64(pass)), runs)
	return newLine(runs)
}

// runFrom returns what is left, from a place on the line, of the run that lies there.
func (l *line) runFrom(place int64) span {
	i, _ := slices.BinarySearch(l.ends, place+1)
	run := l.runs[i]
	run.from = run.to - int32(l.ends[i]-place)
	return run
}

// slice returns the spans that cover from..to of the line.
func (l *line) slice(from, to int64) (spans []span) {
	for from < to {
		run := l.runFrom(from)
		run.to = run.from + int32(min(run.len(), to-from))
		spans, from = append(spans, run), from+run.len()
	}
	return spans
}
