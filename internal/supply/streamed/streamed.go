// Package streamed supplies the samples of shards that have no index. It reads each shard from start to end, and
// shuffles through a buffer. The order can be repeated, but the only way to a place in it is to read up to there.
package streamed

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// mostMemory is where more memory stops changing the order. A quarter of it is the shuffle buffer.
const mostMemory = 1 << 30

// Supply implements supply.Supply.
type Supply struct {
	*supply.Config
	budget *tuning.Budget
	memory int64 // that the order is made for
	// passLength is the number of samples in this rank's shards, once a pass has counted them.
	passLength int64
	hasWarned  bool         // of repeats
	state      supply.State // but for the position; made when it is first needed
}

// New refuses several ranks unless epochs have a fixed length.
func New(config *supply.Config) (*Supply, error) {
	if config.Layout.World > 1 && config.EpochSteps == 0 {
		return nil, setting.Errorf("%d ranks would take unequal numbers of steps, and hang: %w, or give the steps of an epoch with {epoch-steps}", config.Layout.World, supply.ErrNoIndex)
	}
	return &Supply{Config: config}, nil
}

// Len implements supply.Supply.
func (s *Supply) Len() int64 { return -1 }

// Steps implements supply.Supply.
func (s *Supply) Steps(_ context.Context, at supply.Position, _ int) (int, error) {
	return s.steps(at), nil
}

func (s *Supply) steps(at supply.Position) int {
	if s.EpochSteps == 0 {
		return -1
	}
	return s.EpochSteps - int(at.Step)
}

// StartOf implements supply.Supply.
func (s *Supply) StartOf(epoch int64) supply.Position { return supply.Position{Epoch: epoch} }

// SeeksSlowly implements supply.Supply.
func (s *Supply) SeeksSlowly() bool { return s.EpochSteps > 0 }

// Share implements supply.Supply.
func (s *Supply) Share(context.Context, int) (map[order.ChunkID]bool, error) { return nil, nil }

// Fit implements supply.Supply.
func (s *Supply) Fit(budget *tuning.Budget) error {
	s.budget, s.memory = budget, min(budget.Chunks, mostMemory)
	return nil
}

// Run implements supply.Supply.
func (s *Supply) Run(flow supply.Flow, at supply.Position) {
	if s.EpochSteps > 0 {
		s.runFixedEpochs(flow, at)
		return
	}
	for s.runEpoch(flow, at) {
		at = supply.Position{Epoch: at.Epoch + 1}
	}
}

// runEpoch makes an epoch of one pass. It holds each full batch back until it knows whether that is the last.
func (s *Supply) runEpoch(flow supply.Flow, at supply.Position) bool {
	ctx, ok := flow.AwaitEpoch(at.Epoch)
	if !ok {
		return false
	}
	batch, needed := s.Layout.Batch, s.Layout.Batch+1
	if s.Layout.Tail == order.Drop {
		needed = 2 * batch
	}
	var items []supply.Item
	defer func() { supply.Release(items) }()
	send := func(end supply.Position, completesPass bool) bool {
		count := min(batch, len(items))
		step := newStep(at, end, items[:count:count])
		step.CompletesPass = completesPass
		if s.Layout.Tail == order.Pad {
			step.Padding = batch - count
		}
		at, items = end, append(make([]supply.Item, 0, min(needed, 2*count)), items[count:]...)
		return flow.Send(step)
	}
	isWhole := at.Step == 0
	for item, err := range s.items(ctx, flow, at.Epoch, at.Step*int64(batch)) {
		if err != nil {
			return flow.Send(supply.Step{Start: at, Err: err})
		}
		items = append(items, item)
		if len(items) == needed && !send(supply.Position{Epoch: at.Epoch, Step: at.Step + 1}, false) {
			return false
		}
	}
	switch {
	case len(items) == 0:
		return flow.Send(supply.Step{Start: at, Err: fmt.Errorf("the state is damaged: there is no step %d in epoch %d", at.Step, at.Epoch)})
	case s.Layout.Tail == order.Drop && len(items) < batch:
		return flow.Send(supply.Step{Start: at, Err: setting.Errorf("{tail drop} leaves no batch: there are %d samples, and a step takes %d", len(items), batch)})
	}
	return send(supply.Position{Epoch: at.Epoch + 1}, isWhole)
}

// runFixedEpochs cuts pass after pass into epochs, so that each epoch goes on where the last one stopped.
func (s *Supply) runFixedEpochs(flow supply.Flow, at supply.Position) {
	if _, ok := flow.AwaitEpoch(at.Epoch); !ok {
		return
	}
	var items []supply.Item
	defer func() { supply.Release(items) }()
	epochLength := int64(s.EpochSteps) * int64(s.Layout.Batch)
	for pass, skip := int64(0), at.Epoch*epochLength+at.Step*int64(s.Layout.Batch); ; pass++ {
		if s.passLength > 0 {
			pass, skip = pass+skip/s.passLength, skip%s.passLength
		}
		for item, err := range s.items(flow.Context(), flow, pass, skip) {
			if err != nil {
				flow.Send(supply.Step{Start: at, Err: err})
				return
			}
			items = append(items, item)
			if len(items) < s.Layout.Batch {
				continue
			}
			step := newStep(at, supply.Position{Epoch: at.Epoch, Step: at.Step + 1, Place: supply.Place{Data: order.Position{Epoch: pass}}}, items)
			if step.End.Step == int64(s.EpochSteps) {
				step.End.Epoch, step.End.Step = at.Epoch+1, 0
			}
			at, items = step.End, make([]supply.Item, 0, len(items))
			ok := flow.Send(step)
			if ok && at.Step == 0 {
				_, ok = flow.AwaitEpoch(at.Epoch)
			}
			if !ok {
				return
			}
		}
		skip = max(0, skip-s.passLength)
		if s.passLength < epochLength && !s.hasWarned {
			s.hasWarned = true
			s.Log.Warn(fmt.Sprintf("this rank's shards hold fewer than %d steps, so samples repeat within an epoch (shardctl index gives exact epochs)", s.EpochSteps))
		}
	}
}

// items yields a pass but for its first samples, which it reads and drops.
func (s *Supply) items(ctx context.Context, flow supply.Flow, pass, skip int64) iter.Seq2[supply.Item, error] {
	return func(yield func(supply.Item, error) bool) {
		if skip > 0 {
			s.Log.Info(fmt.Sprintf("reading past %d samples to find the place, since the shards have no index (with shardctl index, a run resumes at once)", skip))
		}
		count := int64(0)
		for item, err := range newPass(s.Config, s.budget, pass).items(ctx, flow, s.memory) {
			if err != nil {
				yield(item, err)
				return
			}
			more := true
			for number := 0; more && number < max(1, s.Order.Repeats); number++ {
				count++
				if count > skip {
					item.Part.Retain()
					more = yield(supply.Item{Part: item.Part, Sample: item.Sample, Seed: supply.SeedOfCopy(item.Seed, number)}, nil)
				}
			}
			item.Part.Release()
			if !more {
				return
			}
		}
		s.passLength = count
	}
}

func newStep(start, end supply.Position, items []supply.Item) supply.Step {
	step := supply.Step{Start: start, End: end, Items: items}
	for _, item := range items {
		step.Bytes += item.Part.Size() / int64(item.Part.Len())
	}
	return step
}

// Save implements supply.Supply.
func (s *Supply) Save(at supply.Position) supply.State {
	if s.state.Dataset == "" {
		s.state = s.NewState()
		s.state.BatchSize, s.state.WorldSize, s.state.Fields = s.Layout.Batch, s.Layout.World, strings.Join(slices.Sorted(slices.Values(s.Fields)), ",")
	}
	state := s.state
	state.Epoch, state.Step, state.Memory = at.Epoch, at.Step, s.memory
	return state
}

// Restore implements supply.Supply.
func (s *Supply) Restore(saved supply.State) (supply.Position, error) {
	at, current := supply.Position{Epoch: saved.Epoch, Step: saved.Step}, s.Save(supply.Position{})
	if err := saved.CheckAgainst(current); err != nil || (s.EpochSteps == 0 && at.Step == 0) { // a pass begins there
		return at, err
	}
	describe := func(state supply.State) string {
		return fmt.Sprintf("batch size %d, world size %d, epoch steps %d and fields %q", state.BatchSize, state.WorldSize, state.EpochSteps, state.Fields)
	}
	switch {
	case describe(saved) != describe(current):
		return at, fmt.Errorf("the state was saved with %s, and this run has %s; these cannot change, because %w", describe(saved), describe(current), supply.ErrNoIndex)
	case saved.Memory < 0 || saved.Memory > mostMemory || s.steps(at) == 0 || (s.EpochSteps > 0 && at.Step > int64(s.EpochSteps)):
		return at, saved.Damaged()
	case saved.Memory/2 > s.budget.Chunks:
		return at, s.budget.TooSmall(s.budget.Memory-s.budget.Chunks+saved.Memory/2, "the shuffle buffer that the state was saved with", "begin a new run")
	}
	s.memory = saved.Memory
	return at, nil
}

// Outlook implements supply.Supply.
func (s *Supply) Outlook(at supply.Position) *supply.Outlook {
	pass := at.Epoch
	if s.EpochSteps > 0 {
		pass = at.Data.Epoch
	} else if s.Epochs > 0 {
		pass = min(pass, int64(s.Epochs)-1)
	}
	return &supply.Outlook{From: order.Position{Epoch: pass}, Order: order.Config{Lanes: openShards}, Sources: []supply.Source{{Shards: newPass(s.Config, s.budget, pass).shards}}}
}
