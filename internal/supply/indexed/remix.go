package indexed

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
)

// mixesAfter reports whether a state is of this run but for its weights, or for datasets that were added at the end. It
// returns the state's earlier mixes, followed by the one that ends with it.
func (s *Supply) mixesAfter(saved supply.State) (mixes []order.Mix, ok bool) {
	current, weights := s.Save(supply.Position{}), saved.Weights
	if !strings.Contains(saved.Dataset, "+") {
		weights = []float64{1}
	}
	if len(s.Datasets) < 2 || !strings.HasPrefix(current.Dataset+"+", saved.Dataset+"+") || len(weights) != strings.Count(saved.Dataset, "+")+1 {
		return nil, false
	}
	sources := make([]order.Source, len(weights))
	for i, weight := range weights {
		sources[i] = order.Source{Shards: s.order.Shards(i), Weight: weight}
	}
	if current.Dataset, current.Selection = saved.Dataset, selectionID(sources); saved.CheckAgainst(current) != nil {
		return nil, false
	}
	until := order.Position{Epoch: saved.Epoch, Offset: saved.Offset}
	if s.EpochSteps > 0 {
		until.Epoch = saved.Pass
	}
	// A run that was moved back to before its latest change has read there as if it had had no other mixes.
	if last := len(saved.Mixes) - 1; last >= 0 && !until.IsBefore(order.Position{Epoch: saved.Mixes[last].Epoch, Offset: saved.Mixes[last].Offset}) {
		mixes = slices.Clone(saved.Mixes)
	}
	return append(mixes, order.Mix{Weights: weights, Epoch: until.Epoch, Offset: until.Offset}), true
}

// adopt checks a state, and sets up the order that goes on from it.
func (s *Supply) adopt(saved supply.State) (err error) {
	mixes, isChanged := saved.Mixes, false
	if refusal := s.adoptSelection(saved); refusal != nil {
		if mixes, isChanged = s.mixesAfter(saved); !isChanged {
			return refusal
		}
	}
	after, err := s.order.After(mixes)
	if err != nil {
		return err
	}
	if s.order, s.mixes = after, mixes; isChanged {
		s.Log.Warn(fmt.Sprintf("the state was saved with the weights %v, and the run goes on with %v: each dataset goes on from where it was", mixes[len(mixes)-1].Weights, s.subset.Weights))
	}
	return nil
}
