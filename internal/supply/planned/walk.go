package planned

import (
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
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
	planner *batching.Planner // its own
	at      supply.Place

	round   batching.Round
	batches []batching.Batch // that are left of it
	blocks  []blockUse
	byNeed  []order.Block // those that have not been begun
	refs    []order.Ref
}

// blockUse has a block's chunks, from its first on.
type blockUse struct {
	chunks  []chunkUse
	isBegun bool
}

type chunkUse struct {
	order.ChunkVisit
	left int // the items yet to come
}

// Walk implements indexed.Plan.
func (s *Supply) Walk(from supply.Place) func() indexed.Step {
	return (&walker{Supply: s, planner: s.planner.For(s.Ordered()), at: from}).next
}

func (w *walker) next() (step indexed.Step) {
	if step.Err = w.unknown.refusal; step.Err != nil { // not on opening, which comes before a state is restored
		return step
	}
	for step.Revisits = len(w.batches) == 0; len(w.batches) == 0; {
		if w.beginRound(); len(w.batches) > 0 {
			break
		}
		if w.at.Round.Earlier == "" {
			step.Err = w.noBatch()
			return step
		}
		w.at = nextRound(w.planner, w.at) // all that a resume left of the round is dropped
	}
	round, number, batch := w.round, w.at.Round.Steps, &w.batches[0]
	step.Start.Place = w.at
	step.OfAllRanks = func() map[supply.SampleID]bool { return w.ofAllRanks(round, number) }
	w.describe(&step.Step, batch)
	w.refer(&step, batch)
	if w.batches, w.at.Round.Steps = w.batches[1:], number+1; len(w.batches) == 0 {
		w.at = nextRound(w.planner, w.at)
	}
	step.End.Place = w.at
	return step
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

func (s *Supply) shardOf(block order.Block) *dataset.Shard {
	return s.Datasets[block.Source].Shards[block.Shard]
}

// locate returns an item's chunk, and its place there.
func (w *walker) locate(item batching.Item) (*chunkUse, int32) {
	block := w.round.Blocks[item.Block]
	size := int32(w.shardOf(block).ChunkSamples)
	return &w.blocks[item.Block].chunks[item.Place/size-block.Samples[0]/size], item.Place % size
}

// beginRound makes a visit of each chunk that the rank needs in the round.
func (w *walker) beginRound() {
	w.round = w.planRound(w.planner, w.at)
	w.batches, w.blocks, w.byNeed = w.round.Batches[w.Layout.Rank][w.at.Round.Steps:], make([]blockUse, len(w.round.Blocks)), nil
	for _, batch := range w.batches {
		for _, item := range batch.Items {
			if block := w.round.Blocks[item.Block]; w.blocks[item.Block].chunks == nil {
				w.blocks[item.Block].chunks, w.byNeed = w.chunksOf(block), append(w.byNeed, block)
			}
			use, sample := w.locate(item)
			use.Samples, use.left = append(use.Samples, sample), use.left+1
		}
	}
	for _, block := range w.blocks {
		var previous *order.ChunkVisit
		for i := range block.chunks {
			if visit := &block.chunks[i].ChunkVisit; len(visit.Samples) > 0 {
				slices.Sort(visit.Samples)
				if visit.Samples, visit.Previous = slices.Compact(visit.Samples), previous; previous != nil {
					previous.Next = visit
				}
				previous = visit
			}
		}
	}
	w.announce()
}

func (s *Supply) chunksOf(block order.Block) (chunks []chunkUse) {
	size := int32(s.shardOf(block).ChunkSamples)
	for chunk := block.Samples[0] / size; chunk <= block.Samples[len(block.Samples)-1]/size; chunk++ {
		chunks = append(chunks, chunkUse{ChunkVisit: order.ChunkVisit{Source: block.Source, Shard: block.Shard, Chunk: int(chunk)}})
	}
	return chunks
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
	for _, item := range batch.Items {
		use, sample := w.locate(item)
		w.refs = append(w.refs, order.Ref{Visit: &use.ChunkVisit, Sample: sample, Pass: w.round.Blocks[item.Block].Pass, Copy: int32(item.Copy)})
		if use.left--; use.left == 0 {
			step.Closed = append(step.Closed, &use.ChunkVisit)
		}
		if block := &w.blocks[item.Block]; !block.isBegun {
			block.isBegun, w.byNeed = true, w.byNeed[1:]
			w.announce()
		}
	}
	step.Refs = w.refs
}

// describe says how a step's rows are laid out.
func (w *walker) describe(step *supply.Step, batch *batching.Batch) {
	if w.plan.Buckets != nil {
		step.Bucket = w.plan.Buckets[batch.Bucket]
	}
	if w.plan.Budget > 0 {
		step.Gaps = supply.GapsClosed
	}
	rows := batch.Rows()
	if w.Layout.Tail == order.Pad {
		rows = w.Layout.Batch
	}
	if w.plan.RowTokens == 0 {
		step.Padding = rows - len(batch.Items)
		return
	}
	step.Packed, step.Gaps = &supply.Packed{Rows: max(1, rows)}, supply.GapsClosedToNone
	row := 0
	for i, item := range batch.Items {
		if i == batch.RowEnds[row] {
			row++
		}
		block := w.round.Blocks[item.Block]
		total := item.Value
		if whole := w.planner.Values[block.Source][block.Shard][item.Place]; whole > 0 {
			total = whole
		}
		step.Packed.Tokens = append(step.Packed.Tokens, supply.Tokens{Row: row, Start: int(item.Start), Count: int(item.Value), Total: int(total)})
	}
}

// nextRound is the start of the round after a place's.
func nextRound(planner *batching.Planner, at supply.Place) supply.Place {
	return supply.Place{Data: planner.NextRound(at.Data)}
}

func (s *Supply) planRound(planner *batching.Planner, at supply.Place) batching.Round {
	earlier, _ := parseTaken(at.Round.Earlier) // Restore has checked it
	return planner.WithRule(s.ruleAt(at)).Plan(at.Data, earlier, s.layout)
}

func (s *Supply) stepsOfRound(at supply.Place) int {
	const mostCounted = 1 << 16
	at.Round.Steps = 0
	if _, isKnown := s.counted[at]; !isKnown {
		if len(s.counted) == mostCounted {
			clear(s.counted)
		}
		s.counted[at] = len(s.planRound(s.planner, at).Batches[0])
	}
	return s.counted[at]
}

// KeepsToLanes implements indexed.Plan. The ranks share each round out anew.
func (*Supply) KeepsToLanes() bool { return false }

// Count implements indexed.Plan. It plans the rest of the pass, which takes about half a second for a million samples.
func (s *Supply) Count(at supply.Place) (steps int) {
	for pass := at.Data.Epoch; at.Data.Epoch == pass; at = nextRound(s.planner, at) {
		steps += s.stepsOfRound(at) - at.Round.Steps
	}
	return steps
}

// Advance implements indexed.Plan. It plans the rounds on the way.
func (s *Supply) Advance(at supply.Place, steps int64) supply.Place {
	steps += int64(at.Round.Steps)
	if steps < 0 { // to before a resume, so the steps that other layouts took count too
		earlier, _ := parseTaken(at.Round.Earlier)
		for _, taken := range earlier {
			steps += int64(taken.Steps)
		}
		at.Round.Earlier = ""
	}
	for steps < 0 && at.Data != (order.Position{}) {
		at = supply.Place{Data: s.planner.PreviousRound(at.Data)}
		steps += int64(s.stepsOfRound(at))
	}
	for steps > 0 && steps >= int64(s.stepsOfRound(at)) {
		if s.stepsOfRound(at) == 0 && at.Round.Earlier == "" {
			return at // for the walk to report
		}
		steps -= int64(s.stepsOfRound(at))
		at = nextRound(s.planner, at)
	}
	at.Round.Steps = int(max(0, steps))
	return at
}

// EndMix implements indexed.Plan. A round that was begun is finished with the weights that it was planned with.
func (s *Supply) EndMix(o *order.Order, earlier []order.Mix, weights []float64, at supply.Place) ([]order.Mix, error) {
	if current := slices.IndexFunc(earlier, func(mix order.Mix) bool { return at.Data.IsBefore(mix.Until()) }); current >= 0 {
		earlier, weights = earlier[:current], earlier[current].Weights
	}
	until := at.Data
	if at.Round.Earlier != "" {
		before, err := o.WithWeights(weights)
		if err != nil {
			return nil, err
		}
		until = s.planner.For(before).NextRound(until)
	}
	return append(slices.Clone(earlier), order.Mix{Weights: weights, Epoch: until.Epoch, Offset: until.Offset}), nil
}
