package indexed

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"strings"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// weightsOf reports whether a state is of this run but for its weights, or for datasets that were added at the end.
func (s *Supply) weightsOf(saved supply.State) (weights []float64, ok bool) {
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
	current.Dataset, current.Selection = saved.Dataset, selectionID(sources)
	return weights, saved.CheckAgainst(current) == nil
}

// Adopt checks a state, and sets up the order that goes on from it: with the samples that it was saved with, even where
// the same settings now choose others.
func (s *Supply) Adopt(saved supply.State) (supply.Position, error) {
	before := *s
	lanes := s.Order.Lanes
	at, err := s.positionOf(saved), cmp.Or(s.followLanes(saved.Lanes), s.selectAs(saved))
	if err != nil {
		*s, s.Order.Lanes = before, lanes
	}
	if err == nil && (at.Data.Epoch > 1<<60/s.Len() || at.Data.Offset >= s.Len()) {
		err = saved.Damaged()
	}
	return at, err
}

func (s *Supply) followLanes(saved int) error {
	if !s.followsSavedLanes || saved == s.Order.Lanes || saved < 1 {
		return nil
	}
	sources := make([]order.Source, len(s.Datasets))
	for i := range sources {
		sources[i].Shards = s.order.Shards(i)
		if len(s.subset.Weights) > 0 {
			sources[i].Weight = s.subset.Weights[i]
		}
	}
	s.Order.Lanes, s.state = saved, supply.State{}
	err := s.setOrder(sources)
	if err == nil && saved%s.Layout.World != 0 {
		s.Log.Warn(setting.Sprintf("the state has %d lanes, so some of the %d ranks fetch the same row groups unless they share a cache (a run that may grow should begin with more {lanes})", saved, s.Layout.World))
	}
	return err
}

func (s *Supply) selectAs(saved supply.State) error {
	refusal := s.follow(saved)
	if refusal == nil {
		return nil
	}
	for _, form := range s.asked.savedForms() {
		if form.firstRules == s.subset.firstRules && reflect.DeepEqual(form.Split, s.subset.Split) {
			continue
		}
		sources, err := form.sources(context.Background(), s.Config)
		if err != nil {
			return err
		}
		trial := *s
		trial.subset = form
		if trial.setOrder(sources) != nil || trial.follow(saved) != nil {
			continue
		}
		*s = trial
		if form.firstRules {
			s.Log.Warn("the state was saved by a release that chose other samples for these settings, and the run goes on with those: it split joined datasets as one, and matched only exact keys")
		}
		if s.asked.FollowsSavedSplit && s.IsSplitByPosition() {
			s.Log.Warn(setting.Spell("the state is split by position, and the run goes on so; whatever reads the other side needs {split-by position} too"))
		}
		return nil
	}
	return refusal
}

// follow is Adopt for the samples that are selected now.
func (s *Supply) follow(saved supply.State) (err error) {
	var weights []float64
	mixes, isChanged := saved.Mixes, false
	if refusal := saved.CheckAgainst(s.Save(supply.Position{})); refusal != nil {
		if weights, isChanged = s.weightsOf(saved); !isChanged {
			return refusal
		}
		if mixes, err = s.Plan.EndMix(s.order, saved.Mixes, weights, s.positionOf(saved).Place); err != nil {
			return err
		}
	}
	after, err := s.order.After(mixes)
	if err != nil {
		return err
	}
	s.order, s.mixes = after, mixes
	if isChanged {
		s.Log.Warn(fmt.Sprintf("the state was saved with the weights %v, and the run goes on with %v: each dataset goes on from where it was", weights, s.subset.Weights))
	}
	return nil
}
