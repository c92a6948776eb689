package planned

import (
	"context"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/plan/batching"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/supply/indexed"
)

// hintedBlocks is how far ahead a prefetch service is told of blocks: about 1 GiB.
const hintedBlocks = 256

// walker goes through a rank's batches, round after round.
type walker struct {
	*Supply
	ctx context.Context
	at  supply.Place

	*round
	batches  []batching.Batch // that are left of it
	allRanks func() [][]batching.Batch
	shares   map[order.ChunkID][]int32 // the rank's samples, where those are the same in every pass
	dropped  supply.Usage
	isBegun  []bool        // by block
	byNeed   []order.Block // those that have not been begun

	visits map[order.ChunkID]*chunkUse // of the current group
	refs   []order.Ref
}

type chunkUse struct {
	order.ChunkVisit
	block int32
	left  int // the items yet to come
}

// Walk implements indexed.Plan.
func (s *Supply) Walk(ctx context.Context, from supply.Place) func() indexed.Step {
	return (&walker{Supply: s, ctx: ctx, at: from}).next
}

func (w *walker) next() (step indexed.Step) {
	for len(w.batches) == 0 {
		step.Err = w.beginRound()
		if step.Err != nil {
			return step
		}
		if len(w.batches) > 0 {
			break
		}
		if p, _ := parseProgress(w.at.Round.Earlier); p.Legs == nil && p.Format2 == nil && (w.isMix() || w.streams[0].Sections() == 1) {
			step.Err = w.noBatch()
			return step
		}
		w.at = w.round.next // all that is left of the round is dropped
	}
	step.Revisits = len(w.visits) == 0
	if step.Revisits {
		w.beginGroup()
	}
	r, allRanks, number, batch := w.round, w.allRanks, w.at.Round.Steps, &w.batches[0]
	step.Start.Place = w.at
	step.OfAllRanks = func() map[supply.SampleID]bool { return w.ofAllRanks(r, allRanks(), number) }
	w.describe(&step.Step, batch)
	w.refer(&step, batch)
	w.batches, w.at.Round.Steps, w.at.Round.Columns = w.batches[1:], number+1, r.hash
	if len(w.batches) == 0 {
		w.at = r.next
		step.Usage.Add(w.dropped)
	}
	step.End.Place = w.at
	return step
}

func (s *Supply) ofAllRanks(r *round, ranks [][]batching.Batch, step int) map[supply.SampleID]bool {
	samples := map[supply.SampleID]bool{}
	for _, batches := range ranks {
		for _, id := range batches[step].Items {
			item := &r.Items[id]
			samples[supply.SampleID{Shard: s.table.shardOf(&r.blocks[item.Block]), Place: int64(item.Place)}] = true
		}
	}
	return samples
}

func (w *walker) beginRound() (err error) {
	if w.at.Round.Err != nil {
		return w.at.Round.Err
	}
	r, err := w.roundAt(w.ctx, w.at)
	if err != nil {
		return err
	}
	if err := w.checkUnknown(r); err != nil { // not on opening, which comes before a state is restored
		return err
	}
	all, rank := r.Batches(w.Supply.Layout.Rank, r.seed), w.Supply.Layout.Rank
	w.round, w.batches, w.allRanks = r, all[w.at.Round.Steps:], sync.OnceValue(func() [][]batching.Batch { return r.All(r.seed) })
	w.shares, w.dropped, w.isBegun, w.byNeed = map[order.ChunkID][]int32{}, supply.Usage{}, make([]bool, len(r.blocks)), nil
	isDelivered := make([]bool, len(r.Items))
	for number, batch := range all {
		for _, id := range batch.Items {
			isDelivered[id] = true
			if block := r.Items[id].Block; number >= w.at.Round.Steps && !w.isBegun[block] {
				w.isBegun[block], w.byNeed = true, append(w.byNeed, r.blocks[block])
			}
		}
	}
	clear(w.isBegun)
	for _, id := range r.Owned(rank, 1) {
		item, chunk := &r.Items[id], r.chunkOf(id)
		if w.KeepsToLanes() {
			w.shares[chunk] = append(w.shares[chunk], item.Place%r.blocks[item.Block].ChunkSamples)
		}
		if !isDelivered[id] {
			w.dropped.Add(w.lossOf(item, 0))
		}
	}
	w.announce()
	return nil
}

// beginGroup makes a visit of each chunk that the next batches of one group need. A sample that waits for a later group
// is fetched again then, so that it does not keep its chunk in memory.
func (w *walker) beginGroup() {
	w.visits = map[order.ChunkID]*chunkUse{}
	for _, batch := range w.batches {
		if batch.Group != w.batches[0].Group {
			break
		}
		for _, id := range batch.Items {
			item, chunk := &w.Items[id], w.chunkOf(id)
			use := w.visits[chunk]
			if use == nil {
				use = &chunkUse{ChunkVisit: order.ChunkVisit{Source: chunk.Source, Shard: chunk.Shard, Chunk: chunk.Chunk}, block: item.Block}
				w.visits[chunk] = use
			}
			use.Samples, use.left = append(use.Samples, item.Place%w.blocks[item.Block].ChunkSamples), use.left+1
		}
	}
	for chunk, use := range w.visits {
		use.Samples = slices.Compact(slices.Sorted(slices.Values(use.Samples)))
		use.Share = slices.Compact(slices.Sorted(slices.Values(w.shares[chunk])))
		chunk.Chunk++
		if next := w.visits[chunk]; next != nil && next.block == use.block {
			use.Next, next.Previous = &next.ChunkVisit, &use.ChunkVisit
		}
	}
}

func (w *walker) announce() { w.upcoming.Store(new(w.byNeed[:min(hintedBlocks, len(w.byNeed))])) }

// refer gives a step its samples.
func (w *walker) refer(step *indexed.Step, batch *batching.Batch) {
	if len(batch.Items) == 0 {
		filler := w.Ordered().Filler()
		step.Refs, step.Closed = []order.Ref{filler}, []*order.ChunkVisit{filler.Visit}
		step.IsFiller, step.Padding = true, max(1, step.Padding)
		return
	}
	w.refs = w.refs[:0]
	for _, id := range batch.Items {
		item, chunk := &w.Items[id], w.chunkOf(id)
		use, block := w.visits[chunk], &w.blocks[item.Block]
		w.refs = append(w.refs, order.Ref{Visit: &use.ChunkVisit, Sample: item.Place % block.ChunkSamples, Pass: block.Pass, Copy: item.Copy})
		use.left--
		if use.left == 0 {
			step.Closed = append(step.Closed, &use.ChunkVisit)
			delete(w.visits, chunk)
		}
		if !w.isBegun[item.Block] {
			w.isBegun[item.Block], w.byNeed = true, w.byNeed[1:]
			w.announce()
		}
	}
	step.Refs = w.refs
}

// lossOf counts what is lost of an item of which so many tokens are delivered.
func (w *walker) lossOf(item *batching.Item, delivered float32) (loss supply.Usage) {
	if delivered == 0 && item.Start == 0 {
		loss.DroppedSamples = 1
	}
	if w.plan.Truncates {
		loss.DroppedTokens = int64(item.Whole - delivered)
	} else if w.plan.RowTokens > 0 {
		loss.DroppedTokens = int64(item.Value - delivered)
	}
	if delivered > 0 && loss.DroppedTokens > 0 {
		loss.Truncated = 1
	}
	return loss
}

// describe says how a step's rows are laid out, and what they hold.
func (w *walker) describe(step *supply.Step, batch *batching.Batch) {
	layout := w.Supply.Layout
	step.Usage.Room = w.layout.Room()
	for _, id := range batch.Items {
		item := &w.Items[id]
		block := &w.blocks[item.Block]
		part, parts := w.PartOf(block.Source, w.table.shardOf(block))
		if step.Usage.BySource == nil {
			step.Usage.BySource = make([]float64, parts)
		}
		step.Usage.BySource[part] += w.rules.Cost(item, w.layout)
		if w.plan.Truncates && item.Whole > item.Value {
			step.Usage.Add(w.lossOf(item, item.Value))
		}
	}
	if w.plan.Buckets != nil {
		step.Bucket = w.plan.Buckets[int(batch.Kind)%len(w.plan.Buckets)]
	}
	if w.plan.Budget > 0 {
		step.Gaps = supply.GapsClosed
	} else if w.plan.BatchBy != "" {
		step.Gaps = supply.GapsFilledFromWithin
	}
	rows := batch.Rows()
	if layout.Tail != order.Keep {
		rows = layout.Batch
	}
	if w.plan.RowTokens == 0 {
		step.Padding = rows - len(batch.Items)
		return
	}
	step.Packed, step.Gaps = &supply.Packed{Rows: max(1, rows)}, supply.GapsClosedToNone
	row := 0
	for i, id := range batch.Items {
		if i == batch.RowEnds[row] {
			row++
		}
		item := &w.Items[id]
		step.Packed.Tokens = append(step.Packed.Tokens, supply.Tokens{Row: row, Start: int(item.Start), Count: int(item.Value), Total: int(item.Whole)})
	}
}
