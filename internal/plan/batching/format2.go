package batching

import (
	"math"
	"slices"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Format2 works out which samples a state of that format has seen, by forming the batches as they were formed then.
type Format2 struct {
	Seed          uint64
	At            order.Position // of the round
	Lanes, Window int
	RowTokens     int
	// IsolatesUnknown makes a batch of each sample without a length. Otherwise that counts as 0.
	IsolatesUnknown bool
}

// Taken is steps that all ranks have taken of a round.
type Taken struct {
	Layout
	Steps int `json:"steps"`
}

// GroupSamples is the number of samples that it takes to form good batches. A round of format 2 had that many for each lane.
func (r *Rules) GroupSamples(rowTokens, window int) int {
	switch {
	case rowTokens > 0:
		return 8192 * window
	case r.IsBudget:
		return 2048 * window
	}
	return 1024 * window
}

// Left returns the items that have not been taken. The round's must lie lane after lane. Where only buckets decide the
// batches, an item's value is its picture's ratio.
func (f Format2) Left(round Round, taken []Taken) []Item {
	round.GroupSamples = round.Rules.GroupSamples(f.RowTokens, f.Window)
	for i, t := range taken {
		t.RowTokens = f.RowTokens
		c := newCutter(round, t.Layout)
		old := &oldCutter{f, *c}
		old.Items = slices.Clone(c.Items)
		for id := range old.Items {
			if math.IsInf(float64(old.Items[id].Value), 0) && !f.IsolatesUnknown {
				old.Items[id].Value = 0
			}
		}
		round.Items = c.left(old.share(i == 0), t.Steps)
	}
	return round.Items
}

type oldCutter struct {
	format Format2
	cutter
}

func (o *oldCutter) oldCost(id int) float64 {
	if math.IsInf(float64(o.Items[id].Value), 0) {
		return 0
	}
	return o.cost(int32(id))
}

func (o *oldCutter) share(keepsToLanes bool) [][]Batch {
	laneStart := func(lane int) int {
		start, _ := slices.BinarySearchFunc(o.Items, lane, func(item Item, lane int) int { return o.Blocks[item.Block].Lane - lane })
		return start
	}
	var total, sum float64
	for id := range o.Items {
		total += o.oldCost(id)
	}
	f, ids, ranks, start, end := o.format, order.Numbers[int32](len(o.Items)), make([][]Batch, o.World), 0, 0
	for rank := range ranks {
		least, most := 0, len(ids)
		if border := (rank + 1) * f.Lanes; rank == o.World-1 {
			least = most
		} else if keepsToLanes {
			least, most = laneStart(border/o.World-1), laneStart((border+o.World-1)/o.World+1)
		}
		due := float64(total*float64(rank+1)) / float64(o.World)
		for ; end < least || (end < most && sum+float64(o.oldCost(end)/2) <= due); end++ {
			sum += o.oldCost(end)
		}
		ranks[rank] = o.withoutDropped(o.oldGroup(ids[start:end], seeded.New(f.Seed, uint64(f.At.Epoch), uint64(f.At.Offset), uint64(rank))))
		start = end
	}
	count := func(a, b []Batch) int { return len(a) - len(b) }
	steps := len(slices.MaxFunc(ranks, count))
	if o.Tail == order.Drop {
		steps = len(slices.MinFunc(ranks, count))
	}
	for rank, batches := range ranks {
		ranks[rank] = splitUntil(batches, steps)[:steps]
	}
	return ranks
}

func (o *oldCutter) oldGroup(ids []int32, rng *seeded.Rand) (batches []Batch) {
	const groupBlocks = 32
	blocks := o.runs(ids, func([]int32, *Item) bool { return false })
	if !o.NoShuffle {
		seeded.Shuffle(rng, blocks)
	}
	groups := max(1, min(len(ids)/o.GroupSamples, len(blocks)/groupBlocks))
	var rest []int32
	for n := range groups {
		group := slices.Concat(slices.Concat(blocks[n*len(blocks)/groups:(n+1)*len(blocks)/groups]...), rest)
		if !o.NoShuffle {
			seeded.Shuffle(rng, group)
		}
		kinds, first := [][]int32{group}, len(batches)
		hasKinds := o.Buckets != nil && (o.IsBudget || o.RowTokens > 0)
		rest = nil
		if hasKinds {
			kinds = o.byKind(group)
		}
		for _, own := range kinds {
			made, left := o.oldCut(own, n == groups-1, rng)
			batches, rest = append(batches, made...), append(rest, left...)
		}
		if hasKinds {
			seeded.Shuffle(rng, batches[first:])
		}
	}
	return batches
}

func (o *oldCutter) oldCut(ids []int32, isLast bool, rng *seeded.Rand) (batches []Batch, rest []int32) {
	size := int(o.Size)
	switch {
	case o.RowTokens > 0:
		rows := o.fillRows(ids)
		seeded.Shuffle(rng, rows[:max(0, len(rows)-1)])
		for own := range slices.Chunk(rows, size) {
			if len(own) < size && !isLast {
				return batches, slices.Concat(own...)
			}
			batches = append(batches, Batch{}.withRows(own))
		}
		return batches, nil
	case o.IsBudget:
		for values := o.sortByValue(ids); len(values) > 0; {
			start := len(values) - o.budgetRows(values)
			batches, values = append(batches, Batch{Items: ids[start:len(values)]}), values[:start]
		}
	default:
		ids, rest = ids[:len(ids)/size*size], ids[len(ids)/size*size:]
		o.sortByValue(ids)
		for own := range slices.Chunk(ids, size) {
			batches = append(batches, Batch{Items: own})
		}
	}
	seeded.Shuffle(rng, batches)
	if isLast && len(rest) > 0 {
		o.sortByValue(rest)
		return append(batches, Batch{Items: rest}), nil
	}
	return batches, rest
}
