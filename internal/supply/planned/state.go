package planned

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardctl/shardctl/internal/plan/batching"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
)

var errColumnsChanged = errors.New("the state's batches were planned from a column that has changed since")

// progress is how far a round has come. docs/order.md describes its JSON.
type progress struct {
	// From has the samples that each source of a mix has given before the round.
	From []int64 `json:"from,omitempty"`
	Legs []leg   `json:"legs,omitempty"`
	// WholeUntil has the end of each source's pass that a state of format 2 had begun, and Format2 its round.
	WholeUntil []int64       `json:"whole_until,omitempty"`
	Format2    *format2Round `json:"format2,omitempty"`
}

// leg is the steps that were taken of a round with one layout and one mix.
type leg struct {
	batching.Taken
	Weights []float64 `json:"weights,omitempty"`
	Columns string    `json:"columns"` // a hash of those that it was planned from
}

func parseProgress(text string) (p progress, err error) {
	if text != "" {
		err = json.Unmarshal([]byte(text), &p)
	}
	return p, err
}

func (p progress) String() string {
	text, _ := json.Marshal(p) // its numbers are all finite
	if string(text) == "{}" {
		return ""
	}
	return string(text)
}

func (p progress) wholeUntil(source int) int64 {
	if source < len(p.WholeUntil) {
		return p.WholeUntil[source]
	}
	return 0
}

func (p progress) sum() (sum uint64) {
	for _, drawn := range p.From {
		sum += uint64(drawn)
	}
	return sum
}

// drawnAt returns how many samples each source has given before a place's round.
func (s *Supply) drawnAt(at supply.Place, p progress) []int64 {
	drawn := make([]int64, len(s.streams))
	if copy(drawn, p.From) == 0 {
		drawn[0] = at.Data.Epoch*s.streams[0].Len() + at.Data.Offset
	}
	return drawn
}

// placeOf is the start of the round that follows so many samples of each source.
func (s *Supply) placeOf(drawn, wholeUntil []int64) supply.Place {
	var p progress
	total, length := int64(0), int64(0)
	for source, count := range drawn {
		total, length = total+count, length+s.streams[source].Len()
		if source < len(wholeUntil) && count < wholeUntil[source] {
			p.WholeUntil = wholeUntil
		}
	}
	if s.isMix() {
		p.From = drawn
	}
	return supply.Place{Data: order.Position{Epoch: total / length, Offset: total % length}, Round: supply.Round{Earlier: p.String()}}
}

// Save implements supply.Supply.
func (s *Supply) Save(at supply.Position) supply.State {
	state := s.Supply.Save(at)
	state.Plan, state.Step, state.Round = s.ids[len(s.ids)-1], at.Step, at.Round.Earlier
	if at.Round.Steps > 0 {
		p, _ := parseProgress(at.Round.Earlier)
		own := s.ownLeg()
		own.Steps, own.Columns = at.Round.Steps, fmt.Sprintf("%016x", at.Round.Columns)
		p.Legs = append(p.Legs, own)
		state.Round = p.String()
	}
	return state
}

// Restore implements supply.Supply.
func (s *Supply) Restore(saved supply.State) (supply.Position, error) {
	ctx, before := context.Background(), s.Supply.Save(supply.Position{})
	if saved.Plan == "" {
		return supply.Position{}, saved.CheckAgainst(s.Save(supply.Position{}))
	}
	at, err := s.Adopt(s.asPlain(saved))
	if err == nil && s.Supply.Save(at).Selection != before.Selection {
		err = s.survey(ctx, false)
	}
	if err != nil {
		return at, err
	}
	sources := strings.Count(saved.Dataset, "+") + 1 // more may have been added to a mix
	p, err := parseProgress(saved.Round)
	switch {
	case saved.Format < supply.PlannedFormat:
		if at.Place, p, err = s.fromFormat2(ctx, saved, at.Data, sources); err != nil {
			return at, err
		}
	case saved.Plan != s.ids[sources-1]:
		return at, otherPlan(saved.Plan, s.ids[sources-1])
	case err != nil:
		return at, saved.Damaged()
	}
	if at.Data.Epoch > 1<<52/s.Len() || !s.isSound(at.Place, p, sources) {
		return at, saved.Damaged()
	}
	if own, last := s.ownLeg(), len(p.Legs)-1; last >= 0 && p.Legs[last].Layout == own.Layout && slices.Equal(p.Legs[last].Weights, own.Weights) {
		at.Round.Steps = p.Legs[last].Steps // so that the run goes on with the very same batches
		at.Round.Columns, _ = strconv.ParseUint(p.Legs[last].Columns, 16, 64)
		p.Legs = p.Legs[:last]
	}
	at.Round.Earlier = p.String()
	if at.Round.Steps > 0 || p.Legs != nil {
		switch r, err := s.roundAt(ctx, at.Place); {
		case err != nil:
			return at, err
		case at.Round.Steps > 0 && r.hash != at.Round.Columns:
			return at, errColumnsChanged
		case at.Round.Steps > 0 && at.Round.Steps >= r.Steps:
			return at, saved.Damaged()
		}
	}
	s.isRestored = true
	s.Anchor(at)
	return at, nil
}

func otherPlan(saved, current string) error {
	return fmt.Errorf("the state's batches were planned in another way, or from a column that has changed since (%q, and this run has %q)", saved, current)
}

// asPlain leaves of a state what the supply under this one knows. A mix's epoch goes on at the same share of its length.
func (s *Supply) asPlain(saved supply.State) supply.State {
	saved.Plan, saved.Mixes = "", nil
	switch {
	case !s.setsEpochs:
	case saved.EpochSteps == 0:
		saved.EpochSteps, saved.Pass, saved.Step = s.EpochSteps, saved.Epoch, min(saved.Step, int64(s.EpochSteps)-1)
	case saved.Step < int64(saved.EpochSteps):
		saved.Step = saved.Step * int64(s.EpochSteps) / int64(saved.EpochSteps)
	}
	return saved
}

func (s *Supply) isSound(at supply.Place, p progress, sources int) bool {
	isBadCount := func(count int64) bool { return count < 0 || count > 1<<52 }
	if len(p.From) > sources || slices.ContainsFunc(slices.Concat(p.From, p.WholeUntil), isBadCount) {
		return false
	}
	from, mixed := s.drawnAt(at, p), 0
	isFirstOfOne := (p.Legs == nil && !s.isMix()) || (p.Legs != nil && p.Legs[0].Weights == nil)
	if isFirstOfOne && from[0] >= p.wholeUntil(0) && s.streams[0].SectionAt(from[0]).Start != from[0] {
		return false
	}
	if old := p.Format2; old != nil {
		mixed = len(old.Until)
		if !old.isSound(s, from) {
			return false
		}
	}
	for _, l := range p.Legs {
		isBadWeight := slices.ContainsFunc(l.Weights, func(weight float64) bool { return weight <= 0 })
		if !s.isSoundTaken(l.Taken) || (l.RowTokens > 0) != (s.plan.RowTokens > 0) || isBadWeight || len(l.Weights) > sources || max(1, len(l.Weights)) < mixed {
			return false
		}
		mixed = len(l.Weights)
	}
	return true
}

func (s *Supply) isSoundTaken(t batching.Taken) bool {
	return t.World >= 1 && t.World <= 1<<20 && t.Size > 0 && t.Size < 1<<60 && (t.Size >= 1 || s.rules.IsBudget) && t.Steps >= 1 && t.RowTokens >= 0 && t.RowTokens <= maxTokens
}

// EndMix implements indexed.Plan. A state says how far each source has come, so earlier weights do not matter.
func (s *Supply) EndMix(o *order.Order, _ []order.Mix, weights []float64, _ supply.Place) ([]order.Mix, error) {
	_, err := o.WithWeights(weights) // the lanes must stay the same
	return nil, err
}
