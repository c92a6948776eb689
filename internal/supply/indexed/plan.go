package indexed

import (
	"context"
	"slices"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
)

// Plan cuts the passes through the data into one rank's steps. It knows nothing of epochs.
type Plan interface {
	// Walk returns a function that gives the steps from a place on, without end. It may run beside the other methods.
	Walk(ctx context.Context, from supply.Place) func() Step
	// Count is the number of steps from a place to the end of its pass. It may stop counting at most.
	Count(ctx context.Context, from supply.Place, most int) (int, error)
	// Advance returns the place so many steps after another or, for a negative number, before it. A plan that cannot
	// go back goes sinceStart steps from the start of the run.
	Advance(from supply.Place, steps, sinceStart int64) supply.Place
	// KeepsToLanes reports whether a rank reads the same samples in every pass, and not only about the same.
	KeepsToLanes() bool
	// EndMix returns the mixes of a saved run whose weights are about to change.
	EndMix(o *order.Order, earlier []order.Mix, weights []float64, at supply.Place) ([]order.Mix, error)
}

// Step is a supply.Step that has yet to be fetched, and to be given its place in an epoch.
type Step struct {
	supply.Step
	// Refs are valid until the next step. Closed are the visits that no later step uses.
	Refs   []order.Ref
	Closed []*order.ChunkVisit
	// Revisits says that chunks which were loaded before may be needed again from here on.
	Revisits bool
}

// plain is the Plan of batches that take the samples as they come.
type plain struct{ *Supply }

func (p plain) Walk(_ context.Context, from supply.Place) func() Step {
	walker := p.order.Walk(from.Data, p.Layout)
	return func() Step {
		walked := walker.Next()
		step := Step{Refs: walked.Refs, Closed: walked.Closed, Revisits: walked.Start.Offset == 0}
		step.Start.Data, step.End.Data, step.Padding = walked.Start, walked.End, walked.Padding
		if start := walked.Start; p.Layout.World > 1 {
			step.OfAllRanks = func() map[supply.SampleID]bool { return p.ofAllRanks(start) }
		}
		if len(p.Datasets) > 1 {
			step.Usage.BySource = make([]float64, len(p.Datasets))
			for _, ref := range step.Refs {
				step.Usage.BySource[ref.Visit.Source]++
			}
		}
		if len(step.Refs) == 0 {
			step.Refs, step.IsFiller = []order.Ref{walked.Filler}, true
		}
		return step
	}
}

// ofAllRanks walks one step as a lone rank, whose batch has the same samples as those of all the ranks.
func (p plain) ofAllRanks(start order.Position) map[supply.SampleID]bool {
	samples := map[supply.SampleID]bool{}
	for _, ref := range p.order.Walk(start, order.Layout{Batch: int(p.globalBatch()), World: 1}).Next().Refs {
		shard := p.shardOf(ref.Visit)
		samples[supply.SampleID{Shard: shard, Place: shard.SampleNumber(ref.Visit.Chunk, ref.Sample)}] = true
	}
	return samples
}

func (plain) KeepsToLanes() bool { return true }

func (p plain) Count(_ context.Context, from supply.Place, _ int) (int, error) {
	return int(p.order.Steps(from.Data.Offset, p.Layout)), nil
}

func (p plain) Advance(from supply.Place, steps, _ int64) supply.Place {
	return supply.Place{Data: p.order.Advance(from.Data, steps, p.Layout)}
}

func (plain) EndMix(_ *order.Order, earlier []order.Mix, weights []float64, at supply.Place) ([]order.Mix, error) {
	// A run that was moved back to before its latest change has read there as if it had had no other mixes.
	if len(earlier) > 0 && at.Data.IsBefore(earlier[len(earlier)-1].Until()) {
		earlier = nil
	}
	return append(slices.Clone(earlier), order.Mix{Weights: weights, Epoch: at.Data.Epoch, Offset: at.Data.Offset}), nil
}
