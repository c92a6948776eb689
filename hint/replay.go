package hint

import (
	"cmp"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/plan/order"
)

// maxGlobalBatch bounds the time that one step of a replay takes.
const maxGlobalBatch = 1 << 24

var tails = map[string]order.Tail{"": order.Keep, "keep": order.Keep, "drop": order.Drop, "pad": order.Pad}

func (p *Plan) complete() error {
	p.BatchSize, p.WorldSize = cmp.Or(p.BatchSize, 64), cmp.Or(p.WorldSize, 1)
	_, knownTail := tails[p.Tail]
	switch {
	case min(p.BatchSize, p.WorldSize) < 1 || p.BatchSize > maxGlobalBatch/p.WorldSize:
		return malformed("batch_size times world_size must be from 1 to %d", maxGlobalBatch)
	case p.Rank < 0 || p.Rank >= p.WorldSize:
		return malformed("there is no rank %d in a world_size of %d", p.Rank, p.WorldSize)
	case !knownTail:
		return malformed("unknown tail %.40q (use keep, drop or pad)", p.Tail)
	case min(p.Epoch, p.Offset, int64(p.Epochs), int64(p.Lanes), int64(p.Window), int64(p.Repeats)) < 0 || p.Window > 1<<20 || p.Repeats > order.MaxRepeats:
		return malformed("epoch, offset, epochs, lanes, window or repeats is out of range")
	}
	return nil
}

// replay is the schedule of a reader: it works out the same order, and yields its blocks.
type replay struct {
	order  *order.Order
	layout order.Layout
	shards [][]*dataset.Shard
	epochs int64 // 0 for no end

	walker *order.Walker
	at     order.Position
}

func (t *task) replay(plan *Plan, shards [][]*dataset.Shard) (err error) {
	const shardBytes, windowSampleBytes, laneBytes = 128, 64, 512 // of memory, roughly
	sources := make([]order.Source, len(shards))
	var samples, bytes int64
	for i := range sources {
		var described Dataset
		if len(plan.Datasets) > 0 {
			described = plan.Datasets[i]
		}
		sources[i].Weight = described.Weight
		for n, shard := range shards[i] {
			shape := order.Shard{Samples: int(shard.Samples), ChunkSamples: int(shard.ChunkSamples), Bytes: shard.TarSize}
			if len(described.Keep) > 0 {
				if err := shape.SetKeepBits(described.Keep[n]); err != nil {
					return malformed("keep of %s: %w", shard.Name, err)
				}
			}
			sources[i].Shards = append(sources[i].Shards, shape)
			samples, bytes, t.cost = samples+shard.Samples, bytes+shard.TarSize, t.cost+shardBytes+4*int64(len(shape.Keep))
		}
	}
	r := &replay{layout: order.Layout{Batch: plan.BatchSize, Rank: plan.Rank, World: plan.WorldSize, Tail: tails[plan.Tail]}, shards: shards, epochs: int64(plan.Epochs)}
	if r.order, err = order.New(order.Config{Seed: plan.Seed, NoShuffle: plan.NoShuffle, Lanes: plan.Lanes, Window: plan.Window, Redeal: plan.Redeal, Repeats: plan.Repeats}, sources); err != nil {
		return malformed("plan: %w", err)
	}
	if r.order.Steps(0, r.layout) == 0 {
		return malformed("tail drop leaves no batch of %d samples", r.order.Len())
	}
	if !r.covers(t.reached) {
		return malformed("there is no offset %d in epoch %d: an epoch has %d samples", plan.Offset, plan.Epoch, r.order.Len())
	}
	window := r.order.Footprint(plan.WorldSize).Window / max(1, bytes/samples)
	t.schedule, t.cost = r, t.cost+(window+min(int64(plan.BatchSize), samples))*windowSampleBytes+int64(r.order.Lanes()*len(sources))*laneBytes
	return nil
}

func (r *replay) covers(at order.Position) bool {
	return at.Offset < r.order.Len() && at.Epoch <= 1<<60/r.order.Len()
}

// next goes no further than the epoch after the reader's, or it would circle a small dataset for ever.
func (r *replay) next(reached order.Position) (requests []storeRequest, more bool) {
	const maxCatchUp, samplesAtOnce = 1 << 26, 1 << 14
	// Catch up where that is quick. A new walker would fetch the whole shuffle window, which the reader already has.
	if r.walker == nil || (reached.Epoch-r.at.Epoch)*r.order.Len()+reached.Offset-r.at.Offset > maxCatchUp {
		r.walker, r.at = r.order.Walk(reached, r.layout), reached
	}
	for walked := 0; len(requests) == 0 && walked < samplesAtOnce; walked += r.layout.Batch * r.layout.World {
		if r.at.Epoch > reached.Epoch+1 || (r.epochs > 0 && r.at.Epoch >= r.epochs) {
			return nil, false
		}
		step := r.walker.Next()
		r.at = step.End
		for _, ref := range step.Refs {
			if ref.Visit.Held == nil {
				if block := r.blockOf(ref.Visit, step.Start); !step.Start.IsBefore(reached) {
					requests = append(requests, block)
				}
			}
		}
	}
	return requests, true
}

func (r *replay) blockOf(visit *order.ChunkVisit, at order.Position) storeRequest {
	for visit.Previous != nil {
		visit = visit.Previous
	}
	block := storeRequest{shard: r.shards[visit.Source][visit.Shard], at: at}
	for ; visit != nil; visit = visit.Next {
		visit.Held, block.chunks = true, append(block.chunks, visit.Chunk)
	}
	return block
}
