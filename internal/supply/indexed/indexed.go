// Package indexed supplies the samples of shards that have an index, in the exact order of package order.
package indexed

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// Supply implements supply.Supply.
type Supply struct {
	*supply.Config
	// Plan gives plain batches, unless it is replaced before any other use.
	Plan Plan

	asked, subset     Subset // the second is in use, and may be another form of the first that a state was saved with
	order             *order.Order
	selection         string      // identifies the subset and the weights
	mixes             []order.Mix // that the run had before
	followsSavedLanes bool        // the default may depend on the world size, which a state must not
	budget            *tuning.Budget
	requestChunks     int          // the most that one request fetches
	state             supply.State // but for the position; made when it is first needed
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
			if len(known) > 0 && !config.HasParquet() /* whose files have the fields that their content gives them */ && !slices.Contains(known, field) {
				return nil, fmt.Errorf("%s: no sample has the field %q (the fields are %s)", d.Source.Name, field, strings.Join(known, ", "))
			}
		}
	}
	s := &Supply{Config: config, asked: subset, subset: subset}
	s.Plan = plain{s}
	s.chooseLanes()
	for _, d := range config.Datasets {
		if !s.Order.NoShuffle {
			config.Fetcher.LookAtClasses(ctx, d.Dataset)
		}
	}
	if err := s.Select(ctx); err != nil {
		return nil, err
	}
	s.warnOfOrder()
	return s, nil
}

// Select chooses the samples, from the columns as they are now.
func (s *Supply) Select(ctx context.Context) error {
	sources, err := s.subset.sources(ctx, s.Config)
	if err != nil {
		return err
	}
	return s.setOrder(sources)
}

// chooseLanes fills in the default, which is lower for large spans of Parquet.
func (s *Supply) chooseLanes() {
	if s.Order.Lanes != 0 {
		return
	}
	var spanBytes int64
	for _, d := range s.Datasets {
		var bytes, spans int64
		for _, shard := range d.Shards {
			if shard.Parquet != nil {
				bytes, spans = bytes+shard.Size, spans+int64(len(shard.Parquet.Spans))
			}
		}
		spanBytes = max(spanBytes, bytes/max(1, spans))
	}
	s.Order.Lanes, s.followsSavedLanes = order.DefaultLanesFor(spanBytes, s.Layout.World), spanBytes > 0
}

func (s *Supply) setOrder(sources []order.Source) error {
	made, err := order.New(s.Order, sources)
	if err != nil {
		return fmt.Errorf("%s: %w", s.Datasets[0].Source.Name, err)
	}
	if made.Steps(0, s.Layout) == 0 {
		return setting.Errorf("{tail drop} leaves no batch: there are %d samples, and a step takes %d", made.Len(), s.globalBatch())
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
			s.Log.Warn(setting.Sprintf("%d ranks share %d lanes unevenly, and fetch about %.1fx the dataset unless they share a cache; {lanes} %d avoids that", world, s.order.Lanes(), traffic, better))
		}
	}
	for _, d := range s.Datasets {
		if d.ClassOrdered && s.Order.Window == 1 {
			s.Log.Warn(setting.Sprintf("%s is stored in class order, so a batch holds few classes; reshard it (shardctl pack shuffles), or widen {window}", d.Source.Name))
		}
	}
}

func (s *Supply) globalBatch() int64 { return int64(s.Layout.Batch) * int64(s.Layout.World) }

// Ordered is the order of the selected samples.
func (s *Supply) Ordered() *order.Order { return s.order }

// Weights are those of a mix.
func (s *Supply) Weights() []float64 { return s.subset.Weights }

// IsSplitByPosition reports whether there is such a split.
func (s *Supply) IsSplitByPosition() bool { return s.subset.Split != nil && !s.subset.Split.ByKey }

// Len implements supply.Supply.
func (s *Supply) Len() int64 { return s.order.Len() }

// SeeksSlowly implements supply.Supply.
func (s *Supply) SeeksSlowly() bool { return false }

// Share implements supply.Supply.
func (s *Supply) Share(_ context.Context, ranks int) (map[order.ChunkID]bool, error) {
	return s.order.Share(s.Layout, ranks), nil
}

// Steps implements supply.Supply.
func (s *Supply) Steps(ctx context.Context, at supply.Position, most int) (int, error) {
	if s.EpochSteps > 0 {
		return s.EpochSteps - int(at.Step), nil
	}
	return s.Plan.Count(ctx, at.Place, most)
}

// StartOf implements supply.Supply.
func (s *Supply) StartOf(epoch int64) supply.Position {
	if s.EpochSteps == 0 {
		return supply.Position{Epoch: epoch, Place: supply.Place{Data: order.Position{Epoch: epoch}}}
	}
	steps := (epoch-s.anchor.Epoch)*int64(s.EpochSteps) - s.anchor.Step
	return supply.Position{Epoch: epoch, Place: s.Plan.Advance(s.anchor.Place, steps, epoch*int64(s.EpochSteps))}
}

// after is the position that follows the step which begins at start and ends at a place.
func (s *Supply) after(start supply.Position, end supply.Place) supply.Position {
	endsEpoch := end.Data.Epoch > start.Epoch
	if s.EpochSteps > 0 {
		endsEpoch = start.Step+1 == int64(s.EpochSteps)
	}
	if endsEpoch {
		return supply.Position{Epoch: start.Epoch + 1, Place: end}
	}
	return supply.Position{Epoch: start.Epoch, Step: start.Step + 1, Place: end}
}

// Save implements supply.Supply.
func (s *Supply) Save(at supply.Position) supply.State {
	if s.state.Dataset == "" {
		s.state = s.NewState()
		s.state.Lanes, s.state.Window, s.state.Redeal = s.Order.Lanes, s.Order.Window, s.Order.Redeal
	}
	state := s.state
	state.EpochSteps = s.EpochSteps
	state.Mixes = s.mixes
	if len(s.Datasets) > 1 {
		state.Weights = s.subset.Weights
	}
	state.Selection, state.Epoch, state.Offset = s.selection, at.Epoch, at.Data.Offset
	if s.EpochSteps > 0 {
		state.Step, state.Pass = at.Step, at.Data.Epoch
	}
	return state
}

// Restore implements supply.Supply.
func (s *Supply) Restore(saved supply.State) (supply.Position, error) {
	at, err := s.Adopt(saved)
	if err != nil {
		return at, err
	}
	if s.EpochSteps == 0 {
		at.Step = (saved.Offset + s.globalBatch() - 1) / s.globalBatch()
	}
	s.Anchor(at)
	return at, nil
}

// positionOf returns where a state stands, as far as that needs no plan.
func (s *Supply) positionOf(saved supply.State) supply.Position {
	at := supply.Position{Epoch: saved.Epoch, Step: saved.Step}
	at.Data = order.Position{Epoch: saved.Pass, Offset: saved.Offset}
	if s.EpochSteps == 0 {
		at.Data.Epoch = saved.Epoch
	} else if at.Step >= int64(s.EpochSteps) { // the epochs were made shorter
		at.Epoch, at.Step = at.Epoch+1, 0
	}
	return at
}

// Anchor has epochs of a fixed length counted from a restored position.
func (s *Supply) Anchor(at supply.Position) { s.anchor = at }

// Outlook implements supply.Supply.
func (s *Supply) Outlook(at supply.Position) *supply.Outlook {
	if len(s.mixes) > 0 || s.HasParquet() {
		return nil // it describes one mix only, and no spans
	}
	outlook := &supply.Outlook{From: at.Data, Order: s.Order, Layout: s.Layout}
	if s.Epochs > 0 {
		end := s.StartOf(int64(s.Epochs)).Data
		outlook.Passes = int(end.Epoch + min(end.Offset, 1))
	}
	for i, d := range s.Datasets {
		source := supply.Source{Shards: d.Shards}
		if len(s.subset.Weights) > 0 {
			source.Weight = s.subset.Weights[i]
		}
		if s.selection != "" {
			for _, shard := range s.order.Shards(i) {
				source.Keep = append(source.Keep, shard.KeepBits())
			}
		}
		outlook.Sources = append(outlook.Sources, source)
	}
	return outlook
}
