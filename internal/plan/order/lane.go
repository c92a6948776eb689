package order

import (
	"slices"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// ChunkVisit is the samples of one chunk that one lane reads in one pass. They are used close together, so a reader
// keeps the chunk in memory from the visit's first sample until a Step closes it.
type ChunkVisit struct {
	Source, Shard, Chunk int
	// Samples are places within the chunk, in ascending order.
	Samples []int32
	// Share, unless nil, is all that the rank takes of the chunk in each pass, where it does that in several visits.
	Share []int32
	// Previous and Next link the visits of a block, which lie one after another in the shard and are begun at about
	// the same time.
	Previous, Next *ChunkVisit
	// Held is for the walker's caller.
	Held any

	taken sampleRange
	left  int // samples yet to come
}

// Ref names one sample.
type Ref struct {
	Visit  *ChunkVisit
	Sample int32 // its place within the chunk
	Pass   int64 // how often its source has been gone through before: the epoch, unless sources are mixed
	Copy   int32 // which of its repeats this is, from 0
}

func (s *source) newVisit(chunk sampleRange) *ChunkVisit {
	shard := &s.shards[chunk.shard]
	p := &ChunkVisit{Source: s.id, Shard: int(chunk.shard), Chunk: shard.stored(chunk.from) / shard.ChunkSamples, taken: chunk, left: int(chunk.len())}
	p.Samples = make([]int32, chunk.len())
	for i := range p.Samples {
		p.Samples[i] = int32(shard.stored(chunk.from+int32(i)) % shard.ChunkSamples)
	}
	return p
}

// linkVisits returns the first of the chunks' visits.
func (s *source) linkVisits(chunks []sampleRange) (first *ChunkVisit) {
	for _, chunk := range slices.Backward(chunks) {
		visit := s.newVisit(chunk)
		visit.Next, first = first, visit
		if visit.Next != nil {
			visit.Next.Previous = visit
		}
	}
	return first
}

// lane yields one lane's samples for one pass. It shuffles its groups, the blocks of each group, and the samples of each
// chunk. Then it delays each sample by a random distance within the window.
type lane struct {
	source *source
	pass   int64
	seed   uint64
	window int64
	length int64
	closed func(*ChunkVisit)

	groups  []sampleRange // not begun
	blocks  []sampleRange // of the current group
	visit   *ChunkVisit
	samples []int32 // of visit, not yet fed

	fed, taken int64
	waiting    calendar
}

func newLane(s *source, config Config, pass int64, id int64, groups []sampleRange, closed func(*ChunkVisit)) *lane {
	l := &lane{source: s, pass: pass, window: s.window(config), closed: closed, groups: groups}
	l.seed = seeded.New(config.Seed, uint64(s.id), uint64(pass), uint64(id)).Uint64()
	for _, group := range groups {
		l.length += group.len()
	}
	seeded.Shuffle(seeded.New(l.seed, forGroups), l.groups)
	// Starting at a random chunk keeps the lanes from all needing their next block in the same step.
	first := l.groups[0]
	if s.shards[first.shard].Spans != nil { // it would be fetched twice
		return l
	}
	chunks := s.cut(first, 1)
	if turn := chunks[seeded.New(l.seed, forTurn).Below(int64(len(chunks)))].from; turn > first.from {
		l.groups[0].from, first.to = turn, turn
		l.groups = append(l.groups, first)
	}
	return l
}

// dropBefore passes over whole ranges while they end at or before a place in the lane.
func (l *lane) dropBefore(ranges []sampleRange, place int64) []sampleRange {
	for len(ranges) > 0 && l.fed+ranges[0].len() <= place {
		l.fed += ranges[0].len()
		ranges = ranges[1:]
	}
	return ranges
}

// nextVisit moves on to the next chunk that holds a sample at or after place.
func (l *lane) nextVisit(place int64) {
	if l.visit != nil {
		l.visit = l.visit.Next
	}
	if l.visit == nil {
		if len(l.blocks) == 0 {
			l.groups = l.dropBefore(l.groups, place)
			group := l.groups[0]
			l.groups, l.blocks = l.groups[1:], l.source.cut(group, l.source.shards[group.shard].blockChunks())
			if l.source.shards[group.shard].Spans == nil { // or else they are decoded in stored order
				seeded.Shuffle(seeded.New(l.seed, forBlocks, uint64(group.shard), uint64(group.from)), l.blocks)
			}
			l.blocks = l.dropBefore(l.blocks, place)
		}
		chunks := l.dropBefore(l.source.cut(l.blocks[0], 1), place)
		l.blocks = l.blocks[1:]
		l.visit = l.source.linkVisits(chunks)
	}
	l.samples = slices.Clone(l.visit.Samples)
	seeded.Shuffle(seeded.New(l.seed, forChunk, uint64(l.visit.taken.shard), uint64(l.visit.taken.from)), l.samples)
}

// seek prepares a new lane to give its nth sample. No sample is delayed by a whole window, so those that lie more than a
// window earlier have all been given, and can be skipped.
func (l *lane) seek(n int64) {
	place := max(0, n-l.window)
	l.nextVisit(place)
	skipped := int(place - l.fed)
	l.samples, l.visit.left = l.samples[skipped:], l.visit.left-skipped
	l.fed, l.taken = place, place
	l.waiting = newCalendar(place, min(l.window, l.length))
}

// take returns the lane's nth sample. n only grows; the samples passed over went to other ranks.
func (l *lane) take(n int64) Ref {
	if l.fed == 0 && l.visit == nil {
		l.seek(n)
	}
	for {
		for l.waiting.isPageUsed() {
			// No sample is due before its place, so these are all that can be on the next page.
			for l.fed < min(l.length, l.waiting.nextPageEnd()) {
				l.feed()
			}
			l.waiting.turnPage()
		}
		next := l.waiting.pop()
		next.visit.left--
		if next.visit.left == 0 {
			l.closed(next.visit)
		}
		l.taken++
		if l.taken > n {
			return Ref{Visit: next.visit, Sample: next.sample, Pass: l.pass}
		}
	}
}

func (l *lane) feed() {
	if len(l.samples) == 0 {
		l.nextVisit(l.fed)
	}
	// The window grows from nothing, so that the first batch waits for one chunk a lane.
	due := l.fed + seeded.New(l.seed, forWindow, uint64(l.fed)).Below(min(l.window, l.fed+1))
	l.waiting.add(due, l.visit, l.samples[0])
	l.samples = l.samples[1:]
	l.fed++
}

// abandon closes every visit that is still open.
func (l *lane) abandon() {
	closeOnce := func(visit *ChunkVisit) {
		if visit.left > 0 {
			visit.left = 0
			l.closed(visit)
		}
	}
	for sample := range l.waiting.all {
		closeOnce(sample.visit)
	}
	for visit := l.visit; visit != nil; visit = visit.Next {
		closeOnce(visit)
	}
}
