package reader

import (
	"context"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// planner walks the order ahead of the consumer, and starts each fetch as it meets the first sample that needs it.
type planner struct {
	*pipeline
	fetching context.Context
	loading  []*fetch.Part
	open     map[*order.Piece]bool
	// whole holds the chunks that open pieces use entire, since several lanes may lie in one.
	whole map[order.ChunkID]*holding
}

// holding is a part, and the number of open pieces that use it.
type holding struct {
	part   *fetch.Part
	pieces int
}

func (p *pipeline) planIndexed(at order.Position) {
	r := p.reader
	pl := &planner{pipeline: p, open: map[*order.Piece]bool{}, whole: map[order.ChunkID]*holding{}}
	defer func() {
		for piece := range pl.open {
			pl.close(piece)
		}
	}()
	walker, global := r.order.Walk(at, r.opts.layout()), int64(r.opts.BatchSize)*int64(r.opts.WorldSize)
	for first := true; ; first = false {
		var ok bool
		step := walker.Next()
		if first || step.Start.Offset == 0 {
			if pl.fetching, ok = p.awaitEpoch(step.Start.Epoch); !ok {
				return
			}
			// A load of this epoch could overtake one of the last, and fetch what was about to be cached.
			for _, part := range pl.loading {
				_ = part.Wait(p.ctx) // the batch that needs it reports a failure
			}
		}
		plan := plan{epoch: int(step.Start.Epoch), step: int((step.Start.Offset + global - 1) / global), end: step.End, padding: step.Padding}
		if len(step.Refs) == 0 {
			step.Refs, plan.isFiller = []order.Ref{step.Filler}, true
		}
		if plan.items, ok = pl.items(step.Refs); !ok {
			release(plan.items)
			return
		}
		for _, piece := range step.Closed {
			pl.close(piece)
		}
		// Reading ahead must not compete with the first batch for the link.
		if !p.send(plan) || !p.await(p.hasGathered.Load) {
			return
		}
	}
}

func (pl *planner) items(refs []order.Ref) ([]item, bool) {
	r := pl.reader
	items, needsSeeds := make([]item, 0, len(refs)), r.hasWork()
	for _, ref := range refs {
		piece := ref.Piece
		if piece.Held == nil && !pl.fetchAround(piece) {
			return items, false
		}
		part := piece.Held.(*holding).part
		if r.budget.bySample {
			want := fetch.Want{Shard: r.shardOf(piece), Chunk: piece.Chunk, Purpose: fetch.ForOneSample, Samples: []int32{ref.Sample}, Exact: true, After: part}
			if !pl.awaitRoom(want.EstimatedBytes()) {
				return items, false
			}
			part = r.fetcher.Start(pl.fetching, want)[0]
		} else {
			part.Retain()
		}
		var seed uint64
		if needsSeeds {
			place := int64(piece.Chunk)*part.Shard.ChunkSamples + int64(ref.Sample)
			seed = seeded.New(r.opts.Seed, uint64(ref.Pass), uint64(piece.Source), uint64(piece.Shard), uint64(place)).Uint64()
		}
		items = append(items, item{part, ref.Sample, seed})
	}
	return items, true
}

func chunkOf(piece *order.Piece) order.ChunkID {
	return order.ChunkID{Source: piece.Source, Shard: piece.Shard, Chunk: piece.Chunk}
}

// want says what to fetch for a piece, which is less than its chunk where a lane ends or samples are left out.
func (pl *planner) want(piece *order.Piece) fetch.Want {
	r := pl.reader
	want := fetch.Want{Shard: r.shardOf(piece), Chunk: piece.Chunk}
	if r.budget.bySample {
		want.Purpose = fetch.ForCache
		return want
	}
	if want.Shard.Compression != catalog.None || len(piece.Samples) == want.Shard.SamplesIn(piece.Chunk) {
		return want
	}
	// The rest of the chunk is another lane's. A lone rank with a cache will need that too, and takes it now.
	want.Exact = r.opts.WorldSize > 1 || !r.fetcher.WillCache(want.Shard)
	if want.Exact || r.selection != "" {
		want.Samples = piece.Samples
	}
	return want
}

// fetchAround starts one load: for a piece, and for its neighbours in its block.
func (pl *planner) fetchAround(needed *order.Piece) bool {
	first, limit := needed, pl.reader.budget.requestChunks
	// The first batch must not wait behind what later ones need. A disk gains nothing from larger reads, which take memory.
	if !pl.hasGathered.Load() || !pl.reader.fetcher.IsRemote() {
		limit = 1
	}
	for count := 1; count < limit && first.Previous != nil && first.Previous.Held == nil; count++ {
		first = first.Previous
	}
	var pieces []*order.Piece
	var wants []fetch.Want
	var bytes int64
	for piece := first; piece != nil && piece.Held == nil && limit > 0; piece, limit = piece.Next, limit-1 {
		want := pl.want(piece)
		if held := pl.whole[chunkOf(piece)]; held != nil {
			pl.hold(piece, held)
			continue
		}
		pieces, wants, bytes = append(pieces, piece), append(wants, want), bytes+want.EstimatedBytes()
	}
	if len(wants) == 0 {
		return true
	}
	if !pl.awaitRoom(bytes) {
		return false
	}
	for len(pl.loading) > 0 && pl.loading[0].IsDone() {
		pl.loading = pl.loading[1:]
	}
	for i, part := range pl.reader.fetcher.Start(pl.fetching, wants...) {
		pl.loading = append(pl.loading, part)
		held := &holding{part: part}
		if pl.hold(pieces[i], held); part.Samples == nil {
			pl.whole[chunkOf(pieces[i])] = held
		}
	}
	return true
}

func (pl *planner) hold(piece *order.Piece, held *holding) {
	piece.Held, pl.open[piece] = held, true
	held.pieces++
}

func (pl *planner) close(piece *order.Piece) {
	if !pl.open[piece] {
		piece.Held = &holding{} // all its samples were other ranks', so no neighbour may fetch it
		return
	}
	delete(pl.open, piece)
	held := piece.Held.(*holding)
	if held.pieces--; held.pieces == 0 {
		held.part.Release()
		if pl.whole[chunkOf(piece)] == held {
			delete(pl.whole, chunkOf(piece))
		}
	}
}

func (r *Reader) shardOf(piece *order.Piece) *dataset.Shard {
	return r.datasets[piece.Source].Shards[piece.Shard]
}
