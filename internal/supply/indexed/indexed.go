// Package indexed supplies the samples of shards that have an index, in the exact order of package order.
package indexed

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/hint"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// Supply implements supply.Supply.
type Supply struct {
	*supply.Config
	asked, subset Subset // the second is in use, and may be another form of the first that a state was saved with
	order         *order.Order
	selection     string      // identifies the subset and the weights
	mixes         []order.Mix // that the run had before
	budget        *tuning.Budget
	requestChunks int          // the most that one request fetches
	state         supply.State // but for the position; made when it is first needed
	// anchor is the latest restored position. Epochs of a fixed length are counted from it, since the steps before it
	// may have had another size.
	anchor supply.Position
}

// New selects the samples and sets up their order.
func New(ctx context.Context, config *supply.Config, subset Subset) (*Supply, error) {
	for _, d := range config.Datasets {
		known := slices.Sorted(maps.Keys(d.Fields))
		for _, other := range config.Joined {
			known = slices.AppendSeq(known, maps.Keys(other.Fields))
		}
		for _, field := range config.Fields {
			if len(known) > 0 && !slices.Contains(known, field) {
				return nil, fmt.Errorf("%s: no sample has the field %q (the fields are %s)", d.Source.Name, field, strings.Join(known, ", "))
			}
		}
	}
	s := &Supply{Config: config, asked: subset, subset: subset}
	sources, err := subset.sources(ctx, config)
	if err == nil {
		err = s.setOrder(sources)
	}
	if err != nil {
		return nil, err
	}
	s.warnOfOrder()
	return s, nil
}

func (s *Supply) setOrder(sources []order.Source) error {
	made, err := order.New(s.Order, sources)
	if err != nil {
		return fmt.Errorf("%s: %w", s.Datasets[0].Source.Name, err)
	}
	if made.Steps(0, s.Layout) == 0 {
		return fmt.Errorf("--tail drop leaves no batch: there are %d samples, and a step takes %d", made.Len(), s.globalBatch())
	}
	s.order, s.selection = made, selectionID(sources)
	return nil
}

// warnOfOrder speaks on every rank, since any may be the only one whose output is seen.
func (s *Supply) warnOfOrder() {
	if s.Order.NoShuffle {
		return
	}
	if traffic, world := s.order.Traffic(s.Layout), s.Layout.World; traffic > 1.1 {
		better := (s.Order.Lanes + world - 1) / world * world
		if better != s.Order.Lanes && order.LanesFor(better, s.order.Len())%world == 0 {
			s.Log.Warn(fmt.Sprintf("%d ranks share %d lanes unevenly, and fetch about %.1fx the dataset unless they share a cache; --lanes %d avoids that", world, s.order.Lanes(), traffic, better))
		}
	}
	for _, d := range s.Datasets {
		if d.ClassOrdered && s.Order.Window == 1 {
			s.Log.Warn(fmt.Sprintf("%s is stored in class order, so a batch holds few classes; reshard it (shardctl pack shuffles), or widen --window", d.Source.Name))
		}
	}
}

func (s *Supply) globalBatch() int64 { return int64(s.Layout.Batch) * int64(s.Layout.World) }

// Ordered is the order of the selected samples.
func (s *Supply) Ordered() *order.Order { return s.order }

// IsSubset reports whether some samples may be left out.
func (s *Supply) IsSubset() bool { return s.selection != "" }

// IsSplitByPosition reports whether there is such a split.
func (s *Supply) IsSplitByPosition() bool { return s.subset.Split != nil && !s.subset.Split.ByKey }

// SampleBytes is the mean size of a stored sample, once Fit has run.
func (s *Supply) SampleBytes() int64 { return s.budget.Batch.SampleBytes }

// Len implements supply.Supply.
func (s *Supply) Len() int64 { return s.order.Len() }

// SeeksSlowly implements supply.Supply.
func (s *Supply) SeeksSlowly() bool { return false }

// Share implements supply.Supply.
func (s *Supply) Share(ranks int) map[order.ChunkID]bool { return s.order.Share(s.Layout, ranks) }

// Steps implements supply.Supply.
func (s *Supply) Steps(at supply.Position) int {
	if s.EpochSteps > 0 {
		return s.EpochSteps - int(at.Step)
	}
	return int(s.order.Steps(at.Data.Offset, s.Layout))
}

// StartOf implements supply.Supply.
func (s *Supply) StartOf(epoch int64) supply.Position {
	if s.EpochSteps == 0 {
		return supply.Position{Epoch: epoch, Data: order.Position{Epoch: epoch}}
	}
	steps := (epoch-s.anchor.Epoch)*int64(s.EpochSteps) - s.anchor.Step
	return supply.Position{Epoch: epoch, Data: s.order.Advance(s.anchor.Data, steps, s.Layout)}
}

// after is the position that follows the step which begins at start and ends at data.
func (s *Supply) after(start supply.Position, data order.Position) supply.Position {
	endsEpoch := data.Offset == 0
	if s.EpochSteps > 0 {
		endsEpoch = start.Step+1 == int64(s.EpochSteps)
	}
	if endsEpoch {
		return supply.Position{Epoch: start.Epoch + 1, Data: data}
	}
	return supply.Position{Epoch: start.Epoch, Step: start.Step + 1, Data: data}
}

// Save implements supply.Supply.
func (s *Supply) Save(at supply.Position) supply.State {
	if s.state.Dataset == "" {
		s.state = s.NewState()
		s.state.Lanes, s.state.Window, s.state.Redeal = s.Order.Lanes, s.Order.Window, s.Order.Redeal
	}
	state := s.state
	if state.Mixes = s.mixes; len(s.Datasets) > 1 {
		state.Weights = s.subset.Weights
	}
	if state.Selection, state.Epoch, state.Offset = s.selection, at.Epoch, at.Data.Offset; s.EpochSteps > 0 {
		state.Step, state.Pass = at.Step, at.Data.Epoch
	}
	return state
}

// Restore implements supply.Supply.
func (s *Supply) Restore(saved supply.State) (supply.Position, error) {
	if err := s.Adopt(saved, true); err != nil {
		return supply.Position{}, err
	}
	at := supply.Position{Epoch: saved.Epoch, Step: saved.Step, Data: order.Position{Epoch: saved.Pass, Offset: saved.Offset}}
	if s.EpochSteps == 0 {
		at.Step, at.Data.Epoch = (saved.Offset+s.globalBatch()-1)/s.globalBatch(), saved.Epoch
	} else if at.Step >= int64(s.EpochSteps) { // the epochs were made shorter
		at.Epoch, at.Step = at.Epoch+1, 0
	}
	if at.Data.Epoch > 1<<60/s.Len() || at.Data.Offset >= s.Len() {
		return at, saved.Damaged()
	}
	s.anchor = at
	return at, nil
}

// Hint implements supply.Supply.
func (s *Supply) Hint(at supply.Position) *hint.Plan {
	if len(s.mixes) > 0 {
		return nil // the service knows one mix only
	}
	o, l := s.Order, s.Layout
	plan := &hint.Plan{
		Seed: o.Seed, Epoch: at.Data.Epoch, Offset: at.Data.Offset, Rank: l.Rank, WorldSize: l.World, BatchSize: l.Batch,
		Tail: l.Tail.String(), NoShuffle: o.NoShuffle, Lanes: o.Lanes, Window: o.Window, Redeal: o.Redeal,
	}
	if o.Repeats > 1 { // a service of the first release refuses the member
		plan.Repeats = o.Repeats
	}
	if s.Epochs > 0 {
		end := s.StartOf(int64(s.Epochs)).Data
		plan.Epochs = int(end.Epoch + min(end.Offset, 1))
	}
	for i, d := range s.Datasets {
		described := hint.Dataset{Shards: supply.ServedNames(d.Shards)}
		if len(s.subset.Weights) > 0 {
			described.Weight = s.subset.Weights[i]
		}
		if s.selection != "" {
			for _, shard := range s.order.Shards(i) {
				described.Keep = append(described.Keep, shard.KeepBits())
			}
		}
		plan.Datasets = append(plan.Datasets, described)
	}
	return plan
}
