package order

import (
	"slices"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Piece is the samples of one chunk that a lane goes through in one pass. They are used close together, so a reader
// holds a piece from its first use until a Step closes it.
type Piece struct {
	Source, Shard, Chunk int
	// Samples are places within the chunk, in ascending order.
	Samples []int32
	// Previous and Next link the pieces of a block, which lie one after another in the shard and are begun at about
	// the same time.
	Previous, Next *Piece
	// Held is for the walker's caller.
	Held any

	span span
	left int // samples yet to come
}

// Ref names one sample.
type Ref struct {
	Piece  *Piece
	Sample int32 // its place within the chunk
	Pass   int64 // how often its source has been gone through before: the epoch, unless sources are mixed
	Copy   int32 // which of its repeats this is, from 0
}

func (s *source) newPiece(chunk span) *Piece {
	shard := &s.shards[chunk.shard]
	p := &Piece{Source: s.id, Shard: int(chunk.shard), Chunk: shard.stored(chunk.from) / shard.ChunkSamples, span: chunk, left: int(chunk.len())}
	p.Samples = make([]int32, chunk.len())
	for i := range p.Samples {
		p.Samples[i] = int32(shard.stored(chunk.from+int32(i)) % shard.ChunkSamples)
	}
	return p
}

// linkPieces returns the first of the chunks' pieces.
func (s *source) linkPieces(chunks []span) (first *Piece) {
	for _, chunk := range slices.Backward(chunks) {
		piece := s.newPiece(chunk)
		if piece.Next, first = first, piece; piece.Next != nil {
			piece.Next.Previous = piece
		}
	}
	return first
}

// lane yields one lane's samples for one pass. Its runs come in a random order, as do the blocks of a run and the
// samples of a chunk. Then each sample moves forward by a random distance.
type lane struct {
	source *source
	pass   int64
	seed   uint64
	window int64
	length int64
	closed func(*Piece)

	runs    []span // not begun
	blocks  []span // of the current run
	piece   *Piece
	samples []int32 // of piece, not yet fed

	fed, taken int64
	waiting    calendar
}

func newLane(s *source, config Config, pass int64, id int64, runs []span, closed func(*Piece)) *lane {
	l := &lane{source: s, pass: pass, window: s.window(config), closed: closed, runs: runs}
	l.seed = seeded.New(config.Seed, uint64(s.id), uint64(pass), uint64(id)).Uint64()
	for _, run := range runs {
		l.length += run.len()
	}
	seeded.Shuffle(seeded.New(l.seed, forRuns), l.runs)
	// Starting at a random chunk keeps the lanes from all needing their next block in the same step.
	first := l.runs[0]
	chunks := s.cut(first, 1)
	if turn := chunks[seeded.New(l.seed, forTurn).Below(int64(len(chunks)))].from; turn > first.from {
		l.runs[0].from, first.to = turn, turn
		l.runs = append(l.runs, first)
	}
	return l
}

// dropBefore passes over whole spans while they end at or before a place in the lane.
func (l *lane) dropBefore(spans []span, place int64) []span {
	for len(spans) > 0 && l.fed+spans[0].len() <= place {
		l.fed += spans[0].len()
		spans = spans[1:]
	}
	return spans
}

// nextPiece moves on to the next chunk that holds a sample at or after place.
func (l *lane) nextPiece(place int64) {
	if l.piece != nil {
		l.piece = l.piece.Next
	}
	if l.piece == nil {
		if len(l.blocks) == 0 {
			l.runs = l.dropBefore(l.runs, place)
			run := l.runs[0]
			l.runs, l.blocks = l.runs[1:], l.source.cut(run, l.source.shards[run.shard].blockChunks())
			seeded.Shuffle(seeded.New(l.seed, forBlocks, uint64(run.shard), uint64(run.from)), l.blocks)
			l.blocks = l.dropBefore(l.blocks, place)
		}
		chunks := l.dropBefore(l.source.cut(l.blocks[0], 1), place)
		l.blocks = l.blocks[1:]
		l.piece = l.source.linkPieces(chunks)
	}
	l.samples = slices.Clone(l.piece.Samples)
	seeded.Shuffle(seeded.New(l.seed, forChunk, uint64(l.piece.span.shard), uint64(l.piece.span.from)), l.samples)
}

// seek prepares a new lane to give its nth sample. No sample moves as far as the window, so all that lie a window
// before that one have been given, and nothing of them is needed.
func (l *lane) seek(n int64) {
	place := max(0, n-l.window)
	l.nextPiece(place)
	skipped := int(place - l.fed)
	l.samples, l.piece.left = l.samples[skipped:], l.piece.left-skipped
	l.fed, l.taken = place, place
	l.waiting = newCalendar(place, min(l.window, l.length))
}

// take returns the lane's nth sample. n only grows; the samples passed over went to other ranks.
func (l *lane) take(n int64) Ref {
	if l.fed == 0 && l.piece == nil {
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
		if next.piece.left--; next.piece.left == 0 {
			l.closed(next.piece)
		}
		if l.taken++; l.taken > n {
			return Ref{Piece: next.piece, Sample: next.sample, Pass: l.pass}
		}
	}
}

func (l *lane) feed() {
	if len(l.samples) == 0 {
		l.nextPiece(l.fed)
	}
	// The window grows from nothing, so that the first batch waits for one chunk a lane.
	due := l.fed + seeded.New(l.seed, forWindow, uint64(l.fed)).Below(min(l.window, l.fed+1))
	l.waiting.add(due, l.piece, l.samples[0])
	l.samples = l.samples[1:]
	l.fed++
}

// abandon closes every piece that is still open.
func (l *lane) abandon() {
	closeOnce := func(piece *Piece) {
		if piece.left > 0 {
			piece.left = 0
			l.closed(piece)
		}
	}
	for sample := range l.waiting.all {
		closeOnce(sample.piece)
	}
	for piece := l.piece; piece != nil; piece = piece.Next {
		closeOnce(piece)
	}
}
