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

// loader walks the plan ahead of the consumer, and starts each fetch as it meets the first sample that needs it.
type loader struct {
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
	l := &loader{Supply: s, flow: flow, open: map[*order.ChunkVisit]bool{}, whole: map[order.ChunkID]*holding{}}
	defer func() {
		for visit := range l.open {
			l.close(visit)
		}
	}()
	// A lane is in up to two spans, and shares one more with its neighbour.
	s.Fetcher.KeepSpans(len(s.Datasets) * (2 + s.Order.Window) * (s.order.Lanes()/s.Layout.World + 2))
	next, sawPassBegin := s.Plan.Walk(flow.Context(), at.Place), false
	for ok := true; ok; {
		if l.fetching == nil || at.Step == 0 {
			if l.fetching, ok = flow.AwaitEpoch(at.Epoch); !ok {
				return
			}
		}
		planned := next()
		step := planned.Step
		if step.Err != nil {
			flow.Send(step)
			return
		}
		if planned.Revisits {
			l.awaitCache()
		}
		if pass := step.Start.Data.Epoch; s.EpochSteps == 0 && pass > at.Epoch { // the rest of a restored pass is dropped
			at = s.StartOf(pass)
		}
		sawPassBegin = sawPassBegin || (step.Start.Data.Offset == 0 && step.Start.Round.Steps == 0)
		step.CompletesPass = sawPassBegin && step.End.Data.Epoch > step.Start.Data.Epoch
		step.Start, step.End = at, s.after(at, step.End.Place)
		if at.Step == 0 && s.Layout.Rank == 0 {
			step.Usage.Add(s.subset.tooLong)
		}
		if step.Items, ok = l.items(planned.Refs); !ok {
			supply.Release(step.Items)
			return
		}
		for i := 0; step.Packed != nil && i < len(step.Packed.Tokens); i++ {
			step.Items[i].IsContinued = step.Packed.Tokens[i].Start > 0
		}
		for _, visit := range planned.Closed {
			l.close(visit)
		}
		step.Bytes = int64(len(step.Items)) * s.budget.Batch.SampleBytes
		at, ok = step.End, flow.Send(step)
	}
}

// awaitCache keeps a new load from overtaking an earlier one, and fetching what was about to be cached.
func (l *loader) awaitCache() {
	for _, part := range l.loading {
		if l.Fetcher.CacheFor(part.Shard) != nil {
			_ = part.Wait(l.flow.Context()) // the batch that needs it reports a failure
		}
	}
}

func (l *loader) items(refs []order.Ref) ([]supply.Item, bool) {
	items := make([]supply.Item, 0, len(refs))
	for _, ref := range refs {
		visit := ref.Visit
		if visit.Held == nil && !l.fetchAround(visit) {
			return items, false
		}
		part := visit.Held.(*holding).part
		if l.BySample {
			want := fetch.Want{Shard: l.shardOf(visit), Chunk: visit.Chunk, Purpose: fetch.ForOneSample, Samples: []int32{ref.Sample}, Exact: true, Needs: l.Needs, After: part}
			if !l.flow.AwaitRoom(want.EstimatedBytes()) {
				return items, false
			}
			part = l.Fetcher.Start(l.fetching, want)[0]
		} else {
			part.Retain()
		}
		item := supply.Item{Part: part, Sample: ref.Sample}
		if l.NeedsSeeds {
			item.Seed = seeded.New(l.Order.Seed, uint64(ref.Pass), uint64(visit.Source), uint64(visit.Shard), uint64(item.ID().Place)).Uint64()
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
func (l *loader) want(visit *order.ChunkVisit) fetch.Want {
	want := fetch.Want{Shard: l.shardOf(visit), Chunk: visit.Chunk, Needs: l.Needs}
	if want.Shard.Parquet != nil && len(visit.Samples) < want.Shard.SamplesIn(visit.Chunk) {
		want.Samples = visit.Samples // the others may lie in another span
	}
	if l.BySample {
		want.Purpose = fetch.ForCache
		return want
	}
	samples, willCache := visit.Samples, l.Fetcher.WillCache(want.Shard)
	if visit.Share != nil && willCache { // so that later passes find it there, however they group the samples
		samples = visit.Share
	}
	if want.Shard.Compression != catalog.None || want.Shard.Parquet != nil || len(samples) == want.Shard.SamplesIn(visit.Chunk) {
		return want
	}
	// The rest of the chunk is another lane's. A rank with a cache takes it now, if it is going to need that too.
	want.Exact = (l.Layout.World > 1 && l.Plan.KeepsToLanes()) || !willCache
	if want.Exact || l.selection != "" {
		want.Samples, want.SkipsGaps = samples, visit.Share != nil
	}
	return want
}

// fetchAround starts one load: for a visit, and for its neighbours in its block.
func (l *loader) fetchAround(needed *order.ChunkVisit) bool {
	first, limit := needed, l.requestChunks
	// The first batch must not wait behind what later ones need. A disk gains nothing from larger reads, which take memory.
	if !l.flow.HasBegun() || !l.Fetcher.IsRemote() {
		limit = 1
	}
	for count := 1; count < limit && first.Previous != nil && first.Previous.Held == nil; count++ {
		first = first.Previous
	}
	var visits []*order.ChunkVisit
	var wants []fetch.Want
	var bytes int64
	for visit := first; visit != nil && visit.Held == nil && limit > 0; visit, limit = visit.Next, limit-1 {
		want := l.want(visit)
		if held := l.whole[chunkOf(visit)]; held != nil {
			l.hold(visit, held)
			continue
		}
		visits, wants, bytes = append(visits, visit), append(wants, want), bytes+want.EstimatedBytes()
	}
	if len(wants) == 0 {
		return true
	}
	if !l.flow.AwaitRoom(bytes) {
		return false
	}
	for len(l.loading) > 0 && l.loading[0].IsDone() {
		l.loading = l.loading[1:]
	}
	for i, part := range l.Fetcher.Start(l.fetching, wants...) {
		l.loading = append(l.loading, part)
		held := &holding{part: part}
		l.hold(visits[i], held)
		if part.Samples == nil {
			l.whole[chunkOf(visits[i])] = held
		}
	}
	return true
}

func (l *loader) hold(visit *order.ChunkVisit, held *holding) {
	visit.Held, l.open[visit] = held, true
	held.visits++
}

func (l *loader) close(visit *order.ChunkVisit) {
	if !l.open[visit] {
		visit.Held = &holding{} // all its samples were other ranks', so no neighbour may fetch it
		return
	}
	delete(l.open, visit)
	held := visit.Held.(*holding)
	held.visits--
	if held.visits == 0 {
		held.part.Release()
		if l.whole[chunkOf(visit)] == held {
			delete(l.whole, chunkOf(visit))
		}
	}
}

func (s *Supply) shardOf(visit *order.ChunkVisit) *dataset.Shard {
	return s.Datasets[visit.Source].Shards[visit.Shard]
}
