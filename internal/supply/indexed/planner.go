package indexed

import (
	"context"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// planner walks the order ahead of the consumer, and starts each fetch as it meets the first sample that needs it.
type planner struct {
	*Supply
	flow     supply.Flow
	fetching context.Context // counts the traffic of the epoch being planned
	loading  []*fetch.Part
	open     map[*order.ChunkVisit]bool
	// whole holds the chunks that were loaded entire, since several lanes may lie in one and can share it.
	whole map[order.ChunkID]*holding
}

// holding is a loaded chunk, and the number of open visits that use it.
type holding struct {
	part   *fetch.Part
	visits int
}

// Run implements supply.Supply.
func (s *Supply) Run(flow supply.Flow, at supply.Position) {
	pl := &planner{Supply: s, flow: flow, open: map[*order.ChunkVisit]bool{}, whole: map[order.ChunkID]*holding{}}
	defer func() {
		for visit := range pl.open {
			pl.close(visit)
		}
	}()
	walker, sawPassBegin := s.order.Walk(at.Data, s.Layout), false
	for ok := true; ok; {
		if pl.fetching == nil || at.Step == 0 {
			if pl.fetching, ok = flow.AwaitEpoch(at.Epoch); !ok {
				return
			}
		}
		walked := walker.Next()
		if walked.Start.Offset == 0 {
			sawPassBegin = true
			// A load of this pass could overtake one of the last, and fetch what was about to be cached.
			for _, part := range pl.loading {
				if s.Fetcher.CacheFor(part.Shard) != nil {
					_ = part.Wait(flow.Context()) // the batch that needs it reports a failure
				}
			}
		}
		step := supply.Step{Start: at, End: s.after(at, walked.End), Padding: walked.Padding, CompletesPass: sawPassBegin && walked.End.Offset == 0}
		if s.Layout.World > 1 {
			start := walked.Start
			step.OfAllRanks = func() map[supply.SampleID]bool { return s.ofAllRanks(start) }
		}
		if len(walked.Refs) == 0 {
			walked.Refs, step.IsFiller = []order.Ref{walked.Filler}, true
		}
		if step.Items, ok = pl.items(walked.Refs); !ok {
			supply.Release(step.Items)
			return
		}
		for _, visit := range walked.Closed {
			pl.close(visit)
		}
		step.Bytes = int64(len(step.Items)) * s.budget.Batch.SampleBytes
		at, ok = step.End, flow.Send(step)
	}
}

// ofAllRanks walks one step as a lone rank, whose batch has the same samples as those of all the ranks.
func (s *Supply) ofAllRanks(start order.Position) map[supply.SampleID]bool {
	samples := map[supply.SampleID]bool{}
	for _, ref := range s.order.Walk(start, order.Layout{Batch: int(s.globalBatch()), World: 1}).Next().Refs {
		shard := s.shardOf(ref.Visit)
		samples[supply.SampleID{Shard: shard, Place: shard.SampleNumber(ref.Visit.Chunk, ref.Sample)}] = true
	}
	return samples
}

func (pl *planner) items(refs []order.Ref) ([]supply.Item, bool) {
	items := make([]supply.Item, 0, len(refs))
	for _, ref := range refs {
		visit := ref.Visit
		if visit.Held == nil && !pl.fetchAround(visit) {
			return items, false
		}
		part := visit.Held.(*holding).part
		if pl.BySample {
			want := fetch.Want{Shard: pl.shardOf(visit), Chunk: visit.Chunk, Purpose: fetch.ForOneSample, Samples: []int32{ref.Sample}, Exact: true, After: part}
			if !pl.flow.AwaitRoom(want.EstimatedBytes()) {
				return items, false
			}
			part = pl.Fetcher.Start(pl.fetching, want)[0]
		} else {
			part.Retain()
		}
		item := supply.Item{Part: part, Sample: ref.Sample}
		if pl.NeedsSeeds {
			item.Seed = seeded.New(pl.Order.Seed, uint64(ref.Pass), uint64(visit.Source), uint64(visit.Shard), uint64(item.ID().Place)).Uint64()
			item.Seed = supply.SeedOfCopy(item.Seed, int(ref.Copy))
		}
		items = append(items, item)
	}
	return items, true
}

func chunkOf(visit *order.ChunkVisit) order.ChunkID {
	return order.ChunkID{Source: visit.Source, Shard: visit.Shard, Chunk: visit.Chunk}
}

// want says what to fetch for a visit, which is less than its chunk where a lane ends or samples are left out.
func (pl *planner) want(visit *order.ChunkVisit) fetch.Want {
	want := fetch.Want{Shard: pl.shardOf(visit), Chunk: visit.Chunk}
	if pl.BySample {
		want.Purpose = fetch.ForCache
		return want
	}
	if want.Shard.Compression != catalog.None || len(visit.Samples) == want.Shard.SamplesIn(visit.Chunk) {
		return want
	}
	// The rest of the chunk is another lane's. A lone rank with a cache will need that too, and takes it now.
	want.Exact = pl.Layout.World > 1 || !pl.Fetcher.WillCache(want.Shard)
	if want.Exact || pl.selection != "" {
		want.Samples = visit.Samples
	}
	return want
}

// fetchAround starts one load: for a visit, and for its neighbours in its block.
func (pl *planner) fetchAround(needed *order.ChunkVisit) bool {
	first, limit := needed, pl.requestChunks
	// The first batch must not wait behind what later ones need. A disk gains nothing from larger reads, which take memory.
	if !pl.flow.HasBegun() || !pl.Fetcher.IsRemote() {
		limit = 1
	}
	for count := 1; count < limit && first.Previous != nil && first.Previous.Held == nil; count++ {
		first = first.Previous
	}
	var visits []*order.ChunkVisit
	var wants []fetch.Want
	var bytes int64
	for visit := first; visit != nil && visit.Held == nil && limit > 0; visit, limit = visit.Next, limit-1 {
		want := pl.want(visit)
		if held := pl.whole[chunkOf(visit)]; held != nil {
			pl.hold(visit, held)
			continue
		}
		visits, wants, bytes = append(visits, visit), append(wants, want), bytes+want.EstimatedBytes()
	}
	if len(wants) == 0 {
		return true
	}
	if !pl.flow.AwaitRoom(bytes) {
		return false
	}
	for len(pl.loading) > 0 && pl.loading[0].IsDone() {
		pl.loading = pl.loading[1:]
	}
	for i, part := range pl.Fetcher.Start(pl.fetching, wants...) {
		pl.loading = append(pl.loading, part)
		held := &holding{part: part}
		if pl.hold(visits[i], held); part.Samples == nil {
			pl.whole[chunkOf(visits[i])] = held
		}
	}
	return true
}

func (pl *planner) hold(visit *order.ChunkVisit, held *holding) {
	visit.Held, pl.open[visit] = held, true
	held.visits++
}

func (pl *planner) close(visit *order.ChunkVisit) {
	if !pl.open[visit] {
		visit.Held = &holding{} // all its samples were other ranks', so no neighbour may fetch it
		return
	}
	delete(pl.open, visit)
	held := visit.Held.(*holding)
	if held.visits--; held.visits == 0 {
		held.part.Release()
		if pl.whole[chunkOf(visit)] == held {
			delete(pl.whole, chunkOf(visit))
		}
	}
}

func (s *Supply) shardOf(visit *order.ChunkVisit) *dataset.Shard {
	return s.Datasets[visit.Source].Shards[visit.Shard]
}
