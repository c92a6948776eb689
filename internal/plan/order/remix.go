package order

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Mix is weights that a run had until a position. They are those of its first sources, since sources can only be added.
type Mix struct {
	Weights []float64 `json:"weights"`
	Epoch   int64     `json:"until_epoch"`
	Offset  int64     `json:"until_offset"`
}

// Until is where the mix ends.
func (m Mix) Until() Position { return Position{m.Epoch, m.Offset} }

// remix lets each source go on from where earlier mixes left it.
//
// A source's lane is an endless list of samples, pass after pass, which the first mix that had the source lays out.
// Later mixes only change how fast it is drawn from.
type remix struct {
	start  int64     // the position, counted over all epochs, from which this order's own weights hold
	drawn  [][]int64 // by source and lane, before that
	origin []*Order  // for each source, the order that lays out its lanes
}

// era is the order that a run had until a position.
type era struct {
	*Order
	until Position
}

// After returns the order of a run that had other mixes before. With none, it is the order of a new run.
func (o *Order) After(mixes []Mix) (*Order, error) {
	after := *o
	after.remix, after.eras = nil, nil
	if len(mixes) == 0 {
		return &after, nil
	}
	if o.mix == nil || o.config.Repeats > 1 {
		return nil, setting.Errorf("the mix can change only to one of several datasets, and without {repeats}")
	}
	r := &remix{drawn: make([][]int64, len(o.sources))}
	for i := range r.drawn {
		r.drawn[i] = make([]int64, o.lanes)
	}
	var from Position
	for _, mix := range mixes {
		earlier, err := o.WithWeights(mix.Weights)
		if err != nil {
			return nil, err
		}
		until := mix.Until()
		if until.IsBefore(from) || until.Offset < 0 || until.Offset >= earlier.length || until.Epoch > 1<<60/o.length || len(mix.Weights) < len(r.origin) {
			return nil, errors.New("the state's earlier mixes are damaged")
		}
		for source := range earlier.sources {
			if source == len(r.origin) {
				r.origin = append(r.origin, earlier)
			}
			for lane := range o.lanes {
				r.drawn[source][lane] += earlier.drawnBefore(source, lane, until) - earlier.drawnBefore(source, lane, from)
			}
		}
		from, after.eras = until, append(after.eras, era{earlier, until})
	}
	r.origin = append(r.origin, slices.Repeat([]*Order{o}, len(o.sources)-len(r.origin))...)
	r.start, after.remix = from.Epoch*o.length+from.Offset, r
	return &after, nil
}

// IsBefore reports whether a position comes before another.
func (p Position) IsBefore(other Position) bool {
	return p.Epoch < other.Epoch || (p.Epoch == other.Epoch && p.Offset < other.Offset)
}

// WithWeights returns the order of the first sources.
func (o *Order) WithWeights(weights []float64) (*Order, error) {
	if len(weights) == 0 || len(weights) > len(o.sources) {
		return nil, errors.New("datasets can be added to a mix, but not taken out")
	}
	sources := make([]Source, len(weights))
	for i, weight := range weights {
		sources[i] = Source{o.sources[i].shards, weight}
	}
	earlier, err := New(o.config, sources)
	if err == nil && earlier.lanes != o.lanes {
		err = fmt.Errorf("the state's datasets were so small that they were read in %d lanes, and these are read in %d", earlier.lanes, o.lanes)
	}
	return earlier, err
}

// drawnBefore counts a lane's samples from a source since the start of the run.
func (o *Order) drawnBefore(source int, lane int64, at Position) int64 {
	if o.mix != nil {
		return o.draws(source, lane, at.Epoch*o.length+at.Offset)
	}
	return at.Epoch*o.draws(source, lane, o.length) + o.draws(source, lane, at.Offset)
}

// drawnBeforePass is drawnBefore at the start of one of the source's passes.
func (o *Order) drawnBeforePass(s *source, lane, number int64) int64 {
	if o.mix == nil {
		return o.drawnBefore(s.id, lane, Position{Epoch: number})
	}
	return o.draws(s.id, lane, o.mix.positionAfter(s.id, number*s.samples))
}

// remixedSource is a Walker's place in one source. Its lanes may be in different passes, though never far apart.
type remixedSource struct {
	passes map[int64]*pass
	lanes  []remixedLane
}

// remixedLane gives the lane's samples from first up to end, which are those of one pass.
type remixedLane struct {
	*lane
	first, end int64
}

func (w *Walker) takeRemixed(position int64) Ref {
	o, r := w.order, w.order.remix
	if w.remixed == nil {
		w.remixed = make([]remixedSource, len(o.sources))
		for i, p := range w.passes {
			w.remixed[i] = remixedSource{map[int64]*pass{}, make([]remixedLane, o.lanes)}
			if p != nil {
				p.abandon()
			}
		}
	}
	source, id := o.mix.sourceAt(position), position%o.lanes
	n := r.drawn[source][id] + o.draws(source, id, position) - o.draws(source, id, r.start)
	l := &w.remixed[source].lanes[id]
	if n >= l.end {
		w.beginRemixedLane(o.sources[source], id, n)
	}
	return l.take(n - l.first)
}

// beginRemixedLane moves a lane to the pass that holds its nth sample.
func (w *Walker) beginRemixedLane(s *source, id, n int64) {
	origin, own := w.order.remix.origin[s.id], &w.remixed[s.id]
	l, number := &own.lanes[id], int64(0)
	if l.lane != nil {
		l.abandon()
		number = l.pass + 1
	}
	isPast := func(number int64) bool { return origin.drawnBeforePass(s, id, number+1) > n }
	reach := int64(1)
	for !isPast(number + reach - 1) {
		reach *= 2
	}
	number += int64(sort.Search(int(reach-1), func(i int) bool { return isPast(number + int64(i)) }))
	p := own.passes[number]
	if p == nil {
		var known *line
		for _, other := range own.passes {
			known = other.line
		}
		p = origin.cutPass(s, number, known)
		maps.DeleteFunc(own.passes, func(other int64, _ *pass) bool { return other < number-2 })
		own.passes[number] = p
	}
	l.lane, l.first = w.newLane(s, p, id), origin.drawnBeforePass(s, id, number)
	l.end = l.first + l.length
}
