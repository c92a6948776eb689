package order

import "slices"

// Tail says what becomes of an epoch's last samples when they do not fill a global batch.
type Tail int

// The tails.
const (
	Keep Tail = iota // split evenly; a rank that would get none gets one of padding
	Drop
	Pad
)

func (t Tail) String() string { return [...]string{"keep", "drop", "pad"}[t] }

// Layout says how the order is shared out. It has no effect on the order itself.
type Layout struct {
	Batch, Rank, World int
	Tail               Tail
}

// Position is a place in a run: how many samples of an epoch all ranks together have consumed.
type Position struct{ Epoch, Offset int64 }

// Steps is the number of steps left in an epoch from an offset, which is the same on every rank.
func (o *Order) Steps(offset int64, layout Layout) int64 {
	global := int64(layout.Batch) * int64(layout.World)
	if layout.Tail == Drop {
		return (o.Len() - offset) / global
	}
	return (o.Len() - offset + global - 1) / global
}

// Advance returns the position so many steps after another or, for a negative number, before it.
func (o *Order) Advance(at Position, steps int64, layout Layout) Position {
	global, perEpoch := int64(layout.Batch)*int64(layout.World), o.Steps(0, layout)
	switch left, done := o.Steps(at.Offset, layout), at.Offset/global; {
	case steps >= left:
		steps += (at.Epoch+1)*perEpoch - left
	case steps < -done:
		steps = max(0, steps+at.Epoch*perEpoch+done)
	default:
		return Position{at.Epoch, at.Offset + steps*global}
	}
	return Position{steps / perEpoch, steps % perEpoch * global}
}

// share appends the positions, of a global batch from start to end, that go to the layout's rank.
//
// Position p is in lane p%lanes, and lane n belongs to rank n%world. If world does not divide the lanes, the last
// lanes%world are spare: they belong to no rank, and their samples go to whichever ranks have had the fewest.
func (o *Order) share(positions []int64, start, end int64, layout Layout) []int64 {
	world, rank := int64(layout.World), int64(layout.Rank)
	if o.config.NoShuffle {
		for p := start + (end-start)*rank/world; p < start+(end-start)*(rank+1)/world; p++ {
			positions = append(positions, p)
		}
		return positions
	}
	spare := o.lanes % world
	owned := o.lanes - spare
	var takers []int64
	for round := start / o.lanes; round*o.lanes < end; round++ {
		first := round * o.lanes
		from, to := max(start-first, 0), min(end-first, o.lanes)
		for lane := from + mod(rank-from, world); lane < min(to, owned); lane += world {
			positions = append(positions, first+lane)
		}
		// A batch that begins or ends within a round gives some ranks one more from their own lanes. Counting the spare
		// lanes' takers backwards evens that out, and sorting them keeps each spare lane to about two ranks.
		from, takers = max(from, owned), takers[:0]
		for lane := from; lane < to; lane++ {
			takers = append(takers, mod(-1-(round*spare+lane-owned), world))
		}
		slices.Sort(takers)
		for i, taker := range takers {
			if (taker+end)%world == rank {
				positions = append(positions, first+from+int64(i))
			}
		}
	}
	return positions
}

func mod(a, b int64) int64 { return (a%b + b) % b }

// Traffic estimates what all ranks fetch together, as a multiple of the dataset, if none shares a cache.
func (o *Order) Traffic(layout Layout) float64 {
	world := int64(layout.World)
	spare := o.lanes % world
	if spare == 0 || o.config.NoShuffle {
		return 1
	}
	// Ranks are alike but for their spare lanes, so a few stand for all.
	global, sampled := int64(layout.Batch)*world, min(world, 8)
	touched := 0
	var positions []int64
	for i := range sampled {
		layout.Rank = int(i * world / sampled)
		lanes := map[int64]bool{}
		for step := range min(o.Len()/global+1, 4*o.lanes/int64(layout.Batch)+4) {
			positions = o.share(positions[:0], step*global, (step+1)*global, layout)
			for _, p := range positions {
				lanes[p%o.lanes] = true
			}
		}
		touched += len(lanes)
	}
	return float64(touched) * float64(world) / float64(sampled) / float64(o.lanes)
}
