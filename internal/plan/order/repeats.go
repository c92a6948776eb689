package order

import "slices"

// original says which position of the order without repeats comes at a position of an epoch, and which copy it is.
//
// The order takes one sample from each lane in turn, and each such round is repeated before the next. So the copies lie
// close together and stay in their lane, whose rank has their bytes anyway. Only an epoch's last round, which may be short, changes lanes.
func (o *Order) original(position int64) (original int64, copyNumber int32) {
	lanes, repeats := o.lanes, int64(o.config.Repeats)
	if o.config.NoShuffle {
		lanes = 1
	}
	first := position / (lanes * repeats) * lanes
	width, within := min(lanes, o.length-first), position-first*repeats
	return first + within%width, int32(within / width)
}

// repeated holds the samples whose copies are being given out.
type repeated struct {
	first  int64 // the position of refs[0], without repeats
	refs   []Ref
	closed []*ChunkVisit // by taking refs. They stay open until the last copy has been given
}

// takeRepeated appends the samples at w.positions, which count from base.
func (w *Walker) takeRepeated(refs []Ref, base int64) []Ref {
	r := &w.repeated
	for _, position := range w.positions {
		original, copyNumber := w.order.original(position - base)
		if original >= r.first+int64(len(r.refs)) {
			closed := slices.Concat(w.closed, r.closed)
			w.closed = nil
			w.takeOriginals(original, base)
			w.closed, r.closed = closed, w.closed
		}
		ref := r.refs[original-r.first]
		ref.Copy = copyNumber
		refs = append(refs, ref)
	}
	return refs
}

// takeOriginals takes all that this rank may need of a position's round or, in stored order, of the rest of the step.
func (w *Walker) takeOriginals(position, base int64) {
	o, r, world := w.order, &w.repeated, int64(w.layout.World)
	if o.config.NoShuffle {
		var positions []int64
		for last, _ := o.original(w.positions[len(w.positions)-1]); position+int64(len(positions)) <= last; {
			positions = append(positions, position+int64(len(positions)))
		}
		r.first, r.refs = position, w.takeStored(r.refs[:0], positions)
		return
	}
	r.first, r.refs = position/o.lanes*o.lanes, r.refs[:0]
	for at := r.first; at < min(r.first+o.lanes, o.length); at++ {
		var ref Ref
		lane := (base + at) % o.lanes
		if isSpare, isLast := lane >= o.lanes-o.lanes%world, r.first+o.lanes > o.length; isSpare || isLast || lane%world == int64(w.layout.Rank) {
			ref = w.take(base + at)
		}
		r.refs = append(r.refs, ref)
	}
}
