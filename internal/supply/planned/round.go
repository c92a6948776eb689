package planned

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/shardctl/shardctl/internal/plan/batching"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// mixSteps is the least length of a mix's round, whose last step is not full.
const mixSteps = 256

// round is the plan of a section, of a stretch of a mix, or of what a resume has left of either.
type round struct {
	*batching.Plan
	blocks []order.Block // the plan's own may be those of another pass
	seed   uint64        // groups its items
	hash   uint64        // of the columns that it was planned from
	next   supply.Place
}

func (r *round) chunkOf(id int32) order.ChunkID {
	item := &r.Items[id]
	block := &r.blocks[item.Block]
	return order.ChunkID{Source: block.Source, Shard: block.Shard, Chunk: int(item.Place / block.ChunkSamples)}
}

// draw is the samples of a round, before they are shared out.
type draw struct {
	blocks  []order.Block
	items   []batching.Item
	classes []uint64 // of each sample, where they are balanced
	kinds   map[uint64]int32
	hash    uint64
}

// draw adds some blocks, which are of one source.
func (s *Supply) draw(ctx context.Context, d *draw, blocks []order.Block) error {
	if err := s.table.load(ctx, blocks); err != nil {
		return err
	}
	if d.kinds == nil {
		d.kinds = map[uint64]int32{}
	}
	samples := 0
	for _, block := range blocks {
		samples += len(block.Samples)
	}
	d.items = slices.Grow(d.items, samples*s.rules.Repeats)
	for _, block := range blocks {
		values := s.table.loaded[block.Source][block.Shard]
		for _, place := range block.Samples {
			item := s.itemOf(d, values, place)
			for item.Copy = range int32(s.rules.Repeats) {
				d.items = append(d.items, item)
			}
			if values.classes != nil {
				d.classes = append(d.classes, values.classes[place])
			}
		}
		d.blocks, d.hash = append(d.blocks, block), seeded.New(d.hash, values.hash).Uint64()
	}
	return nil
}

func (s *Supply) itemOf(d *draw, values *shardValues, place int32) batching.Item {
	item := batching.Item{Block: int32(len(d.blocks)), Place: place}
	if values.kinds != nil {
		kind, isKnown := d.kinds[values.kinds[place]]
		if !isKnown {
			kind = int32(len(d.kinds))
			d.kinds[values.kinds[place]] = kind
		}
		item.Kind = kind * int32(max(1, len(s.rules.Buckets)))
	}
	if values.ratios != nil {
		item.Value = values.ratios[place]
		item.Kind += int32(s.rules.Buckets.For(item.Value))
	}
	if values.lengths != nil {
		item.Value, item.Whole = values.lengths[place], values.lengths[place]
	}
	return item
}

func (s *Supply) toShare(d *draw, l leg) batching.Round {
	sources := max(1, len(l.Weights))
	return batching.Round{Rules: &s.rules, Blocks: d.blocks, Items: d.items, Sources: sources, GroupSamples: s.groupSamples(l.Layout, sources)}
}

// ownLeg is how this run takes a round.
func (s *Supply) ownLeg() (l leg) {
	l.Layout = s.layout
	if s.isMix() {
		l.Weights = s.Weights()
	}
	return l
}

// padsRows has a packed round end with empty rows, and not lose its tail. Only one section of a pass may lose that.
func padsRows(l leg) leg {
	if l.Tail == order.Drop && l.RowTokens > 0 {
		l.Tail = order.Pad
	}
	return l
}

// sectionAt returns the section of a place where nothing has been taken with other settings, if there is one.
func (s *Supply) sectionAt(at supply.Place) (_ order.Section, isPlain bool) {
	if s.isMix() || at.Round.Earlier != "" {
		return order.Section{}, false
	}
	return s.streams[0].SectionAt(at.Data.Epoch*s.streams[0].Len() + at.Data.Offset), true
}

// roundAt plans the round of a place. It goes through the earlier legs, to find what they have left.
func (s *Supply) roundAt(ctx context.Context, at supply.Place) (r *round, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, _ := parseProgress(at.Round.Earlier) // Restore has checked it
	from := s.drawnAt(at, p)
	until, d := slices.Clone(from), &draw{}
	if p.Format2 != nil {
		if err := s.drawFormat2(ctx, d, from, p); err != nil {
			return nil, err
		}
		copy(until, p.Format2.Until)
	}
	for number, l := range append(p.Legs, s.ownLeg()) {
		seed := seeded.New(s.Order.Seed, uint64(number), uint64(at.Data.Epoch), uint64(at.Data.Offset)).Uint64()
		switch isFirst := number == 0; {
		case l.Weights != nil:
			l, err = padsRows(l), s.drawMix(ctx, d, until, p, l)
		case isFirst && from[0] < p.wholeUntil(0):
			end := min(p.wholeUntil(0), until[0]+RoundSamples)
			err, until[0] = s.draw(ctx, d, s.streams[0].Blocks(until[0], end, end)), end
		case isFirst:
			section := s.streams[0].SectionAt(from[0])
			r, d, err = s.planSection(ctx, section, l)
			until[0] = section.End
		}
		if err == nil && r == nil {
			err = s.checkLong(d.items)
			r = &round{Plan: batching.Share(s.toShare(d, l), l.Layout, seed), blocks: d.blocks, hash: d.hash}
		}
		if err != nil || number == len(p.Legs) {
			break
		}
		if l.Columns != fmt.Sprintf("%016x", r.hash) {
			return nil, errColumnsChanged
		}
		d.items, r = r.Left(r.seed, l.Steps), nil
	}
	if err != nil {
		return nil, err
	}
	r.next = s.placeOf(until, p.WholeUntil)
	s.remember(at, r)
	return r, nil
}

// sectionPlan is a section's first plan, which decides its steps in every pass.
type sectionPlan struct {
	number int
	layout batching.Layout
	draw   draw
	plan   *batching.Plan
}

func (s *Supply) planSection(ctx context.Context, section order.Section, l leg) (*round, *draw, error) {
	stream := s.streams[0]
	if section.Number > 0 {
		l = padsRows(l)
	}
	share := func(d draw, pass int64) *batching.Plan {
		if s.plan.Balance != "" {
			d.items = s.balance(&d, pass)
		}
		return batching.Share(s.toShare(&d, l), l.Layout, seeded.New(s.Order.Seed, uint64(section.Number), uint64(pass)).Uint64())
	}
	blocks := stream.Stored(section)
	if s.latest == nil || s.latest.number != section.Number || s.latest.layout != l.Layout {
		s.latest = nil
		var d draw
		if err := s.draw(ctx, &d, blocks); err != nil {
			return nil, nil, err
		}
		if err := s.checkLong(d.items); err != nil {
			return nil, nil, err
		}
		s.latest = &sectionPlan{section.Number, l.Layout, d, share(d, 0)}
		if !s.varies() {
			s.latest.draw.items = nil
		}
	}
	first, pass := s.latest, section.Start/stream.Len()
	r := &round{Plan: first.plan, blocks: blocks, hash: first.draw.hash}
	if pass > 0 && !s.Order.NoShuffle {
		r.seed = seeded.New(s.Order.Seed, uint64(section.Start)).Uint64() | 1
	}
	if pass > 0 && s.varies() {
		// A balanced pass is a random choice anyway, so it may lose a last batch to keep its length.
		other := share(first.draw, pass)
		if other.Steps == r.Steps || (other.Steps < r.Steps && l.Tail != order.Drop) || s.plan.Balance != "" {
			r.Plan, r.seed = other.Resized(r.Steps), 0
		}
	}
	return r, &draw{blocks: slices.Clip(blocks), kinds: maps.Clone(first.draw.kinds), hash: r.hash}, nil
}

// drawMix adds to what earlier legs have left, until the sources have their shares of a round's cost.
func (s *Supply) drawMix(ctx context.Context, d *draw, until []int64, p progress, l leg) error {
	left, total := make([]float64, len(l.Weights)), 0.0
	for i := range d.items {
		left[d.blocks[d.items[i].Block].Source] += s.rules.Cost(&d.items[i], l.Layout)
	}
	for _, weight := range l.Weights {
		total += weight
	}
	means, samplesPerCost, needed := make([]float64, len(l.Weights)), 0.0, 0.0
	for source, weight := range l.Weights {
		var err error
		if means[source], err = s.meanFrom(ctx, source, until[source], p, l); err != nil {
			return err
		}
		samplesPerCost += weight / total / means[source]
		needed = max(needed, left[source]*total/weight)
	}
	world := float64(l.World)
	usual := max(mixSteps*world*l.Room(), world*float64(s.rules.GroupSamples(l.RowTokens, s.Order.Window))/samplesPerCost)
	most := float64(RoundSamples) / samplesPerCost
	cost := max(min(usual, most), min(needed, 2*most), 2*world*l.Room())
	for source, weight := range l.Weights {
		due := cost*weight/total - left[source]
		count, err := s.samplesWorth(ctx, source, until[source], due, means[source], p, l)
		if err == nil {
			err = s.draw(ctx, d, s.streams[source].Blocks(until[source], until[source]+count, p.wholeUntil(source)))
		}
		until[source] += count
		if err != nil {
			return err
		}
	}
	return nil
}

// costBetween is that of a source's samples between two places of its stream.
func (s *Supply) costBetween(ctx context.Context, source int, from, to int64, p progress, l leg) (cost float64, err error) {
	blocks := s.streams[source].Blocks(from, to, p.wholeUntil(source))
	if err := s.table.load(ctx, blocks); err != nil {
		return 0, err
	}
	for _, block := range blocks {
		lengths := s.table.loaded[source][block.Shard].lengths
		for _, place := range block.Samples {
			var item batching.Item
			if lengths != nil {
				item.Value = lengths[place]
			}
			cost += s.rules.Cost(&item, l.Layout)
		}
	}
	return cost * float64(s.rules.Repeats), nil
}

// meanFrom estimates a sample's cost from those that come next. It is never so small that a round would have no end.
func (s *Supply) meanFrom(ctx context.Context, source int, from int64, p progress, l leg) (float64, error) {
	count := min(s.streams[source].Len(), 4096)
	cost, err := s.costBetween(ctx, source, from, from+count, p, l)
	return max(cost/float64(count), l.Room()/(1<<16)), err
}

// samplesWorth counts the samples from a place on whose cost is what is due. The last comes with the chance that
// makes that true on average, so that a source which is due less than one sample has its share too.
func (s *Supply) samplesWorth(ctx context.Context, source int, from int64, due, mean float64, p progress, l leg) (count int64, _ error) {
	for most := int64(math.MaxInt32); due > 0 && count < 4*RoundSamples; {
		more := min(max(1, int64(due/mean*0.9)), most)
		cost, err := s.costBetween(ctx, source, from+count, from+count+more, p, l)
		switch {
		case err != nil:
			return 0, err
		case cost <= due:
			count, due = count+more, due-cost
		case more > 1:
			most = more / 2
		case seeded.New(s.Order.Seed, uint64(source), uint64(from), p.sum()).Between(0, cost) < due:
			return count + 1, nil
		default:
			return count, nil
		}
	}
	return count, nil
}
