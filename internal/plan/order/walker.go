package order

import "slices"

// Step is one rank's batch.
type Step struct {
	Start, End Position // of the global batch; after an epoch's last step, End is the start of the next
	Refs       []Ref    // valid until the next step
	// Padding is the number of places after Refs that hold no sample of this epoch.
	Padding int
	// Filler is something to pad with, where Refs is empty.
	Filler Ref
	// Closed are the visits that no later step uses.
	Closed []*ChunkVisit
}

// Walker goes through one rank's steps, from epoch to epoch without end.
type Walker struct {
	order     *Order
	layout    Layout
	at        Position
	passes    []*pass     // of each source
	stored    *line       // without shuffling
	open      *ChunkVisit // likewise
	positions []int64
	refs      []Ref
	closed    []*ChunkVisit
	repeated  repeated
	remixed   []remixedSource
}

// pass is one way through a source.
type pass struct {
	number     int64
	start, end int64 // the positions that it covers
	line       *line
	bounds     []int64 // where each slot of the line begins
	lanes      []*lane // nil until they are drawn from
}

// Walk starts at a position, where the layout must leave at least one step in a whole epoch.
func (o *Order) Walk(at Position, layout Layout) *Walker {
	w := &Walker{order: o, layout: layout, at: at, passes: make([]*pass, len(o.sources))}
	if o.Steps(at.Offset, layout) == 0 {
		w.at = Position{Epoch: at.Epoch + 1}
	}
	if o.config.NoShuffle {
		w.stored = newLine(o.sources[0].groups)
	}
	return w
}

// Next returns the next step.
func (w *Walker) Next() Step {
	o, layout := w.order, w.layout
	step := Step{Start: w.at}
	end := min(w.at.Offset+int64(layout.Batch)*int64(layout.World), o.Len())
	base := int64(0)
	if o.mix != nil { // the sources run on across epochs
		base = w.at.Epoch * o.length
	}
	w.positions = o.share(w.positions[:0], base+w.at.Offset, base+end, layout)
	step.Refs = slices.Grow(w.refs[:0], len(w.positions))
	w.refs = step.Refs
	switch {
	case o.config.Repeats > 1:
		step.Refs = w.takeRepeated(step.Refs, base)
	case o.config.NoShuffle:
		step.Refs = w.takeStored(step.Refs, w.positions)
	default:
		for _, position := range w.positions {
			step.Refs = append(step.Refs, w.take(position))
		}
	}

	if layout.Tail == Pad {
		step.Padding = layout.Batch - len(step.Refs)
	}
	if len(step.Refs) == 0 {
		step.Padding, step.Filler = max(1, step.Padding), o.Filler()
		step.Filler.Pass = w.at.Epoch
		w.close(step.Filler.Visit)
	}

	w.at.Offset = end
	if o.Steps(end, layout) == 0 {
		w.at = Position{Epoch: w.at.Epoch + 1}
		w.endEpoch()
	}
	step.End, step.Closed, w.closed = w.at, w.closed, nil
	return step
}

// Filler is the first sample that takes part, in a visit of its own. A rank that has no sample in a step pads with it.
func (o *Order) Filler() Ref {
	first := o.sources[0].groups[0]
	visit := o.sources[0].newVisit(sampleRange{first.shard, first.from, first.from + 1})
	return Ref{Visit: visit, Sample: visit.Samples[0]}
}

func (w *Walker) close(visit *ChunkVisit) { w.closed = append(w.closed, visit) }

func (w *Walker) endEpoch() {
	w.closed, w.repeated = append(w.closed, w.repeated.closed...), repeated{}
	if w.order.mix == nil && w.passes[0] != nil {
		w.passes[0].abandon()
	}
	for ; w.open != nil; w.open = w.open.Next {
		w.close(w.open)
	}
}

func (p *pass) abandon() {
	for _, l := range p.lanes {
		if l != nil {
			l.abandon()
		}
	}
	clear(p.lanes)
}

// draws counts a lane's samples from a source before a position: of this epoch or, in a mix, of the whole run.
func (o *Order) draws(source int, lane, position int64) int64 {
	if o.mix != nil {
		return o.mix.draws(source, lane, position)
	}
	return (position + o.lanes - 1 - lane) / o.lanes
}

func (w *Walker) take(position int64) Ref {
	o, source := w.order, 0
	if o.remix != nil && position >= o.remix.start {
		return w.takeRemixed(position)
	}
	if o.mix != nil {
		source = o.mix.sourceAt(position)
	}
	p := w.passes[source]
	if p == nil || (o.mix == nil && p.number != w.at.Epoch) || position >= p.end {
		p = w.beginPass(o.sources[source], position)
	}
	id := position % o.lanes
	l := p.lanes[id]
	if l == nil {
		l = w.newLane(o.sources[source], p, id)
		p.lanes[id] = l
	}
	return l.take(o.draws(source, id, position) - o.draws(source, id, p.start))
}

func (w *Walker) newLane(s *source, p *pass, id int64) *lane {
	slot := w.order.slot[id]
	return newLane(s, w.order.config, p.number, id, p.line.slice(p.bounds[slot], p.bounds[slot+1]), w.close)
}

// beginPass moves a source on to the pass that a position lies in.
func (w *Walker) beginPass(s *source, position int64) *pass {
	number := w.at.Epoch
	if w.order.mix != nil {
		number = w.order.mix.allDraws(s.id, position) / s.samples
	}
	var known *line
	if previous := w.passes[s.id]; previous != nil {
		previous.abandon()
		known = previous.line
	}
	w.passes[s.id] = w.order.cutPass(s, number, known)
	return w.passes[s.id]
}

// cutPass cuts the source's line so that each lane has as many samples as it will draw in this pass. So all lanes
// finish a pass before any begins the next. known, unless nil, is the line of another pass.
func (o *Order) cutPass(s *source, number int64, known *line) *pass {
	p := &pass{number: number, end: s.samples, line: known, bounds: make([]int64, o.lanes+1), lanes: make([]*lane, o.lanes)}
	if o.mix != nil {
		p.start, p.end = o.mix.positionAfter(s.id, p.number*s.samples), o.mix.positionAfter(s.id, (p.number+1)*s.samples)
	}
	for id, slot := range o.slot {
		p.bounds[slot+1] = o.draws(s.id, int64(id), p.end) - o.draws(s.id, int64(id), p.start)
	}
	for i := range o.lanes {
		p.bounds[i+1] += p.bounds[i]
	}
	if o.config.Redeal {
		p.line = s.deal(o.config.Seed, p.number)
	} else if p.line == nil {
		p.line = s.deal(o.config.Seed, 0)
	}
	return p
}

// takeStored gives a step its range of the stored order. A lone rank opens a block at a time; one of several opens only
// what this step uses, as the samples after those are another rank's.
func (w *Walker) takeStored(refs []Ref, positions []int64) []Ref {
	s := w.order.sources[0]
	for _, position := range positions {
		if w.open == nil {
			group := w.stored.groupFrom(position)
			if w.layout.World > 1 {
				group.to = group.from + int32(min(group.len(), positions[len(positions)-1]+1-position))
			}
			w.open = s.linkVisits(s.cut(s.firstCut(group, s.shards[group.shard].blockChunks()), 1))
		}
		visit := w.open
		refs = append(refs, Ref{Visit: visit, Sample: visit.Samples[len(visit.Samples)-visit.left], Pass: w.at.Epoch})
		visit.left--
		if visit.left == 0 {
			w.close(visit)
			w.open = visit.Next
		}
	}
	return refs
}
