package planned

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/plan/batching"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
)

// format2Round is the round that a state of format 2 stood in. What it had not taken joins the first round after it.
type format2Round struct {
	Pass            int64            `json:"pass"`
	Offset          int64            `json:"offset"`
	Until           []int64          `json:"until"`
	Taken           []batching.Taken `json:"taken"`
	RowTokens       int              `json:"row,omitempty"`
	IsolatesUnknown bool             `json:"isolates,omitempty"`
}

func (f *format2Round) isSound(s *Supply, from []int64) bool {
	for source, until := range f.Until {
		if source >= len(from) || until < from[source] || until-from[source] > 1<<31 {
			return false
		}
	}
	return f.RowTokens >= 0 && (f.RowTokens > 0) == (s.plan.RowTokens > 0) && !slices.ContainsFunc(f.Taken, func(t batching.Taken) bool { return !s.isSoundTaken(t) })
}

// fromFormat2 turns such a state into a place of today's plans, with the same samples left.
func (s *Supply) fromFormat2(ctx context.Context, saved supply.State, at order.Position, sources int) (_ supply.Place, p progress, err error) {
	old := &format2Round{Pass: at.Epoch, Offset: at.Offset, RowTokens: s.plan.RowTokens}
	id, isolates := strings.CutSuffix(saved.Plan, ", unknown lengths alone")
	if length, isPacked := strings.CutPrefix(id, "pack "+s.plan.Field+"="); isPacked {
		_, _ = fmt.Sscan(length, &old.RowTokens) // it may change at a resume. The names are compared below
	}
	own, err := s.format2Name(ctx, old.RowTokens, sources)
	if err != nil {
		return supply.Place{}, p, err
	}
	// "truncated" was added only where a document was that long.
	if id != own && (!s.plan.Truncates || strings.Replace(id, " truncated", "", 1) != own) {
		return supply.Place{}, p, otherPlan(saved.Plan, own)
	}
	weights := saved.Weights
	if weights == nil {
		weights = s.weights()[:sources]
	}
	o, err := s.Ordered().WithWeights(weights)
	if err == nil {
		o, err = o.After(saved.Mixes)
	}
	if err != nil {
		return supply.Place{}, p, err
	}
	size, length := int64(s.rules.GroupSamples(old.RowTokens, s.Order.Window)*o.Lanes()), o.PassLen(at)
	taken, isValid := parseTaken(saved.Taken)
	if !isValid || at.Offset%size != 0 || (at.Offset > 0 && at.Offset+size > length) || at.Epoch > 1<<52/s.Len() {
		return supply.Place{}, p, saved.Damaged()
	}
	end := order.Position{Epoch: at.Epoch, Offset: at.Offset + size}
	if end.Offset+size > length {
		end.Offset = length
	}
	old.Taken, old.IsolatesUnknown = taken, isolates
	if taken == nil {
		end = at
	}
	from, wholeUntil := make([]int64, len(s.streams)), make([]int64, sources)
	for source := range sources {
		from[source], old.Until = o.Drawn(source, at), append(old.Until, o.Drawn(source, end))
		pass := s.streams[source].Len()
		wholeUntil[source] = (old.Until[source] + pass - 1) / pass * pass
	}
	place := s.placeOf(from, wholeUntil)
	p, _ = parseProgress(place.Round.Earlier)
	if taken != nil {
		p.Format2 = old
	}
	return place, p, nil
}

func (s *Supply) format2Name(ctx context.Context, rowTokens, sources int) (name string, _ error) {
	plan := &s.plan
	var err error
	addHashes := func(column string) {
		for _, d := range s.Datasets[:sources] {
			hash := ""
			if err == nil {
				hash, err = columns.Numbers(ctx, d.Dataset, column, func(int, []float64) {})
			}
			name += " " + hash
		}
	}
	switch longest := plan.Longest; {
	case plan.BatchBy+plan.Balance != "" || plan.KeepsToNearest:
		return plan.name(), nil
	case plan.RowTokens > 0:
		name = fmt.Sprintf("pack %s=%d", plan.Field, rowTokens)
		addHashes(plan.lengthColumn())
	case plan.Budget > 0:
		name = "budget " + plan.Column
		addHashes(plan.Column)
		if longest != nil && (longest(0) != 0 || longest(1) != 1 || longest(1e9) != 1e9) {
			name += fmt.Sprint(" lengthened ", longest(0), longest(1), longest(10), longest(1e9))
		}
	}
	if plan.Buckets == nil {
		return name, err
	}
	if name == "" {
		name = "bucket"
	} else {
		name += fmt.Sprintf(" in %d buckets around %v", len(plan.Buckets), plan.Buckets[len(plan.Buckets)/2])
	}
	addHashes(plan.pictureColumn("width"))
	addHashes(plan.pictureColumn("height"))
	return name, err
}

func parseTaken(text string) (all []batching.Taken, isValid bool) {
	const format = "%d ranks, size %g, drop %t, %d steps;"
	for text != "" {
		var t batching.Taken
		var drops bool
		_, err := fmt.Sscanf(text, format, &t.World, &t.Size, &drops, &t.Steps)
		rest, isCanonical := strings.CutPrefix(text, fmt.Sprintf(format, t.World, t.Size, drops, t.Steps))
		if err != nil || !isCanonical {
			return nil, false
		}
		if drops {
			t.Tail = order.Drop
		}
		all, text = append(all, t), rest
	}
	return all, true
}

// drawFormat2 draws what such a state has left of its round.
func (s *Supply) drawFormat2(ctx context.Context, d *draw, from []int64, p progress) error {
	old := p.Format2
	for source, until := range old.Until {
		if err := s.draw(ctx, d, s.streams[source].Blocks(from[source], until, until)); err != nil {
			return err
		}
	}
	slices.SortStableFunc(d.items, func(a, b batching.Item) int { return d.blocks[a.Block].Lane - d.blocks[b.Block].Lane })
	format := batching.Format2{
		Seed: s.Order.Seed, At: order.Position{Epoch: old.Pass, Offset: old.Offset}, Lanes: s.streams[0].Lanes(), Window: s.Order.Window,
		RowTokens: old.RowTokens, IsolatesUnknown: old.IsolatesUnknown,
	}
	d.items = format.Left(batching.Round{Rules: &s.rules, Blocks: d.blocks, Items: d.items}, old.Taken)
	return nil
}
