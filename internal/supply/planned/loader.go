package planned

import (
	"context"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/batching"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// hintedBlocks is how far ahead a prefetch service is told of blocks: about 1 GiB.
const hintedBlocks = 256

// Run implements supply.Supply.
func (s *Supply) Run(flow supply.Flow, at supply.Position) {
	if s.unknown.refusal != nil { // not on opening, which comes before a state is restored
		flow.Send(supply.Step{Err: s.unknown.refusal})
		return
	}
	planner := &batching.Planner{Order: s.planner.Order, Config: s.planner.Config, Rule: s.planner.Rule, Values: s.planner.Values}
	l := &loader{Supply: s, flow: flow, filler: planner.Rounds().First()}
	defer l.releaseAll()
	sawEpochBegin := false
	for ok := true; ok; {
		if l.fetching == nil || at.Step == 0 {
			if l.fetching, ok = flow.AwaitEpoch(at.Epoch); !ok {
				return
			}
		}
		sawEpochBegin = sawEpochBegin || at.Step == 0
		round := s.planRound(planner, at)
		batches := round.Batches[s.Layout.Rank][at.Round.Steps:]
		if len(batches) == 0 && at.Round.Earlier == "" {
			flow.Send(supply.Step{Err: s.noBatch()})
			return
		}
		if l.begin(round.Blocks, batches); len(batches) == 0 { // all that a resume left of the round is dropped
			at = s.nextRound(at)
		}
		for i := 0; i < len(batches) && ok; i++ {
			number := at.Round.Steps
			step := supply.Step{Start: at, End: at, IsBudgeted: s.plan.Budget > 0}
			step.OfAllRanks = func() map[supply.SampleID]bool { return s.ofAllRanks(round, number) }
			step.End.Step, step.End.Round.Steps = at.Step+1, at.Round.Steps+1
			if i == len(batches)-1 {
				step.End = s.nextRound(step.End)
				step.CompletesPass = sawEpochBegin && step.End.Step == 0
			}
			if ok = l.fill(&step, &batches[i]); !ok {
				supply.Release(step.Items)
				return
			}
			at, ok = step.End, flow.Send(step)
		}
	}
}

func (s *Supply) ofAllRanks(round batching.Round, step int) map[supply.SampleID]bool {
	samples := map[supply.SampleID]bool{}
	for _, batches := range round.Batches {
		for _, item := range batches[step].Items {
			samples[supply.SampleID{Shard: s.shardOf(round.Blocks[item.Block]), Place: int64(item.Place)}] = true
		}
	}
	return samples
}

// loader fetches each chunk when a batch first needs it, and lets it go after the last that does.
type loader struct {
	*Supply
	flow     supply.Flow
	fetching context.Context // counts the traffic of the epoch being planned
	filler   order.Block

	blocks  []order.Block
	chunks  [][]chunkUse // by block, from its first chunk on
	byNeed  []order.Block
	begun   int // of byNeed
	loading []*fetch.Part
}

type chunkUse struct {
	samples []int32 // places within the chunk
	left    int     // the items yet to come
	part    *fetch.Part
}

func (s *Supply) shardOf(block order.Block) *dataset.Shard {
	return s.Datasets[block.Source].Shards[block.Shard]
}

// locate returns an item's chunk, counted within its block, and its place there.
func (l *loader) locate(item batching.Item) (chunk int, sample int32) {
	block := l.blocks[item.Block]
	size := int32(l.shardOf(block).ChunkSamples)
	return int(item.Place/size - block.Samples[0]/size), item.Place % size
}

func (l *loader) begin(blocks []order.Block, batches []batching.Batch) {
	// A load of this round could overtake one of the last, and fetch what was about to be cached.
	for _, part := range l.loading {
		_ = part.Wait(l.flow.Context()) // the batch that needs it reports a failure
	}
	l.blocks, l.chunks, l.byNeed, l.begun, l.loading = blocks, make([][]chunkUse, len(blocks)), nil, 0, nil
	for _, batch := range batches {
		for _, item := range batch.Items {
			if block := blocks[item.Block]; l.chunks[item.Block] == nil {
				last, _ := l.locate(batching.Item{Block: item.Block, Place: block.Samples[len(block.Samples)-1]})
				l.chunks[item.Block], l.byNeed = make([]chunkUse, last+1), append(l.byNeed, block)
			}
			chunk, sample := l.locate(item)
			use := &l.chunks[item.Block][chunk]
			use.samples, use.left = append(use.samples, sample), use.left+1
		}
	}
	l.announce()
}

func (l *loader) announce() {
	l.upcoming.Store(new(l.byNeed[l.begun:min(l.begun+hintedBlocks, len(l.byNeed))]))
}

func (l *loader) releaseAll() {
	for _, uses := range l.chunks {
		for _, use := range uses {
			if use.part != nil && use.left > 0 {
				use.part.Release()
			}
		}
	}
}

// fill gives a step its items, and reports false once the flow is stopped.
func (l *loader) fill(step *supply.Step, batch *batching.Batch) bool {
	if l.plan.Buckets != nil {
		step.Bucket = l.plan.Buckets[batch.Bucket]
	}
	if l.plan.RowTokens > 0 {
		step.Packed = &supply.Packed{Rows: max(1, batch.Rows())}
	}
	if l.Layout.Tail == order.Pad && step.Packed != nil {
		step.Packed.Rows = l.Layout.Batch
	} else if l.Layout.Tail == order.Pad {
		step.Padding = l.Layout.Batch - len(batch.Items)
	}
	if len(batch.Items) == 0 {
		shard, place := l.shardOf(l.filler), int64(l.filler.Samples[0])
		want := fetch.Want{Shard: shard, Chunk: int(place / shard.ChunkSamples), Purpose: fetch.ForOneSample, Samples: []int32{int32(place % shard.ChunkSamples)}, Exact: true}
		step.Items = []supply.Item{{Part: l.Fetcher.Start(l.fetching, want)[0], Sample: want.Samples[0]}}
		step.IsFiller, step.Padding = true, max(1, step.Padding)
		return true
	}
	step.Items, step.Bytes = make([]supply.Item, 0, len(batch.Items)), int64(len(batch.Items))*l.SampleBytes()
	row := 0
	for i, planned := range batch.Items {
		item, ok := l.item(planned)
		if !ok {
			return false
		}
		if step.Items = append(step.Items, item); step.Packed == nil {
			continue
		}
		if i == batch.RowEnds[row] {
			row++
		}
		block := l.blocks[planned.Block]
		tokens := supply.Tokens{Row: row, Start: int(planned.Start), Count: int(planned.Value), Total: int(planned.Value)}
		if total := l.planner.Values[block.Source][block.Shard][planned.Place]; total > 0 {
			tokens.Total = int(total)
		}
		step.Packed.Tokens = append(step.Packed.Tokens, tokens)
	}
	return true
}

func (l *loader) item(planned batching.Item) (supply.Item, bool) {
	block := l.blocks[planned.Block]
	chunk, sample := l.locate(planned)
	use := &l.chunks[planned.Block][chunk]
	if use.part == nil && !l.load(planned.Block, chunk) {
		return supply.Item{}, false
	}
	item := supply.Item{Part: use.part, Sample: sample}
	if l.BySample {
		want := fetch.Want{Shard: use.part.Shard, Chunk: use.part.Chunk, Purpose: fetch.ForOneSample, Samples: []int32{sample}, Exact: true, After: use.part}
		if !l.flow.AwaitRoom(want.EstimatedBytes()) {
			return item, false
		}
		item.Part = l.Fetcher.Start(l.fetching, want)[0]
	} else {
		item.Part.Retain()
	}
	if use.left--; use.left == 0 {
		use.part.Release()
	}
	if l.NeedsSeeds {
		item.Seed = seeded.New(l.Order.Seed, uint64(block.Pass), uint64(block.Source), uint64(block.Shard), uint64(planned.Place)).Uint64()
	}
	return item, true
}

// load starts one request: for a chunk and, over a network, for the rest of its block.
func (l *loader) load(number int32, needed int) bool {
	block, uses := l.blocks[number], l.chunks[number]
	shard := l.shardOf(block)
	// The first batch must not wait behind what later ones need. A disk gains nothing from larger reads.
	takesBlock := l.flow.HasBegun() && l.Fetcher.IsRemote()
	if !slices.ContainsFunc(uses, func(use chunkUse) bool { return use.part != nil }) {
		l.begun++
		l.announce()
	}
	var wants []fetch.Want
	var bytes int64
	first := int(int64(block.Samples[0]) / shard.ChunkSamples)
	for chunk, use := range uses {
		if use.left == 0 || use.part != nil || (chunk != needed && !takesBlock) {
			continue
		}
		want := fetch.Want{Shard: shard, Chunk: first + chunk}
		slices.Sort(use.samples)
		if samples := slices.Compact(use.samples); l.BySample {
			want.Purpose = fetch.ForCache
		} else if shard.Compression == catalog.None && len(samples) < shard.SamplesIn(want.Chunk) {
			// The rest is another rank's, or is left out. A cache keeps the whole chunk, which later epochs cut elsewhere.
			if want.Exact = !l.Fetcher.WillCache(shard); want.Exact || l.IsSubset() {
				want.Samples = samples
			}
		}
		wants, bytes = append(wants, want), bytes+want.EstimatedBytes()
	}
	if !l.flow.AwaitRoom(bytes) {
		return false
	}
	for len(l.loading) > 0 && l.loading[0].IsDone() {
		l.loading = l.loading[1:]
	}
	for _, part := range l.Fetcher.Start(l.fetching, wants...) {
		uses[part.Chunk-first].part, l.loading = part, append(l.loading, part)
	}
	return true
}
