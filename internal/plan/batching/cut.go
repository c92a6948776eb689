package batching

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// maxBudgetRows bounds a batch of samples that have no length.
const maxBudgetRows = 1 << 16

// cutter forms batches of a round's items, which it knows by their numbers. Its methods may reorder those.
type cutter struct {
	Round
	Layout
	hasKinds bool
}

func newCutter(round Round, layout Layout) *cutter {
	round.Items = round.spans(layout.RowTokens)
	return &cutter{round, layout, slices.ContainsFunc(round.Items, func(item Item) bool { return item.Kind != round.Items[0].Kind })}
}

func (c *cutter) cost(id int32) float64 { return c.Cost(&c.Items[id], c.Layout) }

func (c *cutter) costOf(ids []int32) (sum float64) {
	for _, id := range ids {
		sum += c.cost(id)
	}
	return sum
}

func (c *cutter) isShort(b Batch) bool { return !c.IsBudget && float64(b.Rows()) < c.Size }

// byKind keeps the order within each kind.
func (c *cutter) byKind(ids []int32) (kinds [][]int32) {
	if !c.hasKinds && len(ids) > 0 {
		return [][]int32{ids}
	}
	found := map[int32][]int32{}
	for _, id := range ids {
		found[c.Items[id].Kind] = append(found[c.Items[id].Kind], id)
	}
	for _, kind := range slices.Sorted(maps.Keys(found)) {
		kinds = append(kinds, found[kind])
	}
	return kinds
}

// cut forms the full batches, and with isLast the others too. shifts moves the borders between batches of a budget.
func (c *cutter) cut(ids []int32, isLast, shifts bool, rng *seeded.Rand) (batches []Batch, rest []int32) {
	if isLast && c.MovesPictures && c.hasKinds && !c.IsBudget && c.RowTokens == 0 {
		batches, rest = c.cut(ids, false, false, rng)
		return append(batches, c.mergeNeighbours(rest)...), nil
	}
	var short []Batch
	for _, own := range c.byKind(ids) {
		var made []Batch
		var last Batch
		switch {
		case c.RowTokens > 0:
			made, last = c.pack(own, isLast, rng)
		case c.IsBudget:
			for _, layer := range c.layers(own) {
				var full []Batch
				full, last = c.fillBudget(slices.Concat(last.Items, layer), shifts && !c.hasKinds, rng)
				made = append(made, full...)
			}
		default:
			full := len(own) / int(c.Size) * int(c.Size)
			for items := range slices.Chunk(own[:full], int(c.Size)) {
				made = append(made, Batch{Items: items})
			}
			last.Items = own[full:]
		}
		for _, batch := range made {
			batch.Kind = c.Items[own[0]].Kind
			batches = append(batches, batch)
		}
		last.Kind = c.Items[own[0]].Kind
		if !isLast {
			rest = append(rest, last.Items...)
		} else if len(last.Items) > 0 {
			short = append(short, last)
		}
	}
	if c.hasKinds || c.IsBudget {
		arrange(c, batches, func(b Batch) []int32 { return b.Items }, rng)
	}
	return append(batches, short...), rest
}

// mergeNeighbours fills batches with what is left of each bucket. No picture goes further than the next bucket.
func (c *cutter) mergeNeighbours(ids []int32) (batches []Batch) {
	count := int32(len(c.Buckets))
	byRatio, placeOf := order.Numbers[int32](len(c.Buckets)), make([]int32, count)
	slices.SortStableFunc(byRatio, func(a, b int32) int { return cmp.Compare(c.Buckets[a], c.Buckets[b]) })
	for place, bucket := range byRatio {
		placeOf[bucket] = int32(place)
	}
	const reach = 2 // from a batch's first bucket to its last
	place := func(id int32) int64 {
		kind := c.Items[id].Kind
		return int64(kind/count)*int64(count+reach) + int64(placeOf[kind%count]) // so other values of a column are out of reach
	}
	slices.SortStableFunc(ids, func(a, b int32) int { return cmp.Compare(place(a), place(b)) })
	for len(ids) > 0 {
		first := place(ids[0])
		rows := sort.Search(min(len(ids), int(c.Size)), func(i int) bool { return place(ids[i]) > first+reach })
		chosen := min(max(place(ids[rows/2]), place(ids[rows-1])-1), first+1)
		kind := c.Items[ids[0]].Kind/count*count + byRatio[chosen%int64(count+reach)]
		batches, ids = append(batches, Batch{Items: ids[:rows], Kind: kind}), ids[rows:]
	}
	return batches
}

// sortByValue keeps the shuffled order of equal values, and returns the values.
func (c *cutter) sortByValue(ids []int32) []float32 {
	keys, unsorted, values := make([]uint64, len(ids)), slices.Clone(ids), make([]float32, len(ids))
	for i, id := range ids {
		keys[i] = uint64(math.Float32bits(c.Items[id].Value))<<32 | uint64(i) // none is negative, so their bits sort alike
	}
	slices.Sort(keys)
	for i, key := range keys {
		ids[i], values[i] = unsorted[uint32(key)], math.Float32frombits(uint32(key>>32))
	}
	return values
}

// budgetRows is how many of the samples fit in a batch with the longest.
func (c *cutter) budgetRows(sorted []float32) int {
	rows := min(len(sorted), maxBudgetRows)
	if longest := float64(sorted[len(sorted)-1]); longest*float64(rows) > c.Size {
		return max(1, int(c.Size/longest))
	}
	return rows
}

// fillBudget goes from the longest samples down, so that the batch which is not full is a small one.
func (c *cutter) fillBudget(ids []int32, shifts bool, rng *seeded.Rand) (full []Batch, last Batch) {
	values := c.sortByValue(ids)
	shifts = shifts && 2*len(slices.Compact(slices.Clone(values))) > len(values) // or the shuffling of ties is enough
	for left := len(ids); left > 0; {
		rows := c.budgetRows(values[:left])
		if rows == left && float64(values[left-1])*float64(rows+1) <= c.Size {
			last.Items = ids[:left]
			break
		}
		if shifts && rows > 3 && rows < left {
			rows, shifts = 1+int(rng.Below(int64(rows))), false
		}
		full, left = append(full, Batch{Items: ids[left-rows : left]}), left-rows
	}
	for i := int(rng.Below(2)); i+1 < len(full) && !c.NoShuffle; i += 2 {
		c.exchange(full[i].Items, full[i+1].Items, rng)
	}
	return full, last
}

// exchange shuffles those samples of two batches that fit in either.
func (c *cutter) exchange(a, b []int32, rng *seeded.Rand) {
	var free []*int32
	for _, items := range [][]int32{a, b} {
		for i, id := range items {
			if float64(c.Items[id].Value)*float64(max(len(a), len(b))) <= c.Size {
				free = append(free, &items[i])
			}
		}
	}
	for i := len(free) - 1; i > 0; i-- {
		j := rng.Below(int64(i + 1))
		*free[i], *free[j] = *free[j], *free[i]
	}
}

// pack leaves the emptiest row over, unless it is full or nothing will follow.
func (c *cutter) pack(ids []int32, isLast bool, rng *seeded.Rand) (full []Batch, last Batch) {
	var rows [][]int32
	for _, layer := range c.layers(ids) {
		if emptiest := len(rows) - 1; emptiest >= 0 {
			layer, rows = slices.Concat(rows[emptiest], layer), rows[:emptiest]
		}
		rows = append(rows, c.fillRows(layer)...)
	}
	usable := len(rows)
	if c.costOf(rows[usable-1]) < float64(c.RowTokens) {
		usable--
	}
	arrange(c, rows[:usable], func(row []int32) []int32 { return row }, rng)
	if isLast {
		usable = len(rows)
	}
	usable -= usable % int(c.Size)
	for own := range slices.Chunk(rows[:usable], int(c.Size)) {
		full = append(full, Batch{}.withRows(own))
	}
	return full, Batch{}.withRows(rows[usable:])
}

// fillRows fills one row after another, each time with the longest item that still fits.
func (c *cutter) fillRows(ids []int32) (rows [][]int32) {
	values := c.sortByValue(ids)
	// unplaced[n] leads to the highest count, up to n, whose last item is in no row yet.
	unplaced := order.Numbers[int32](len(ids) + 1)
	longestWithin := func(room float32) int32 {
		n := int32(sort.Search(len(values), func(i int) bool { return values[i] > room }))
		for unplaced[n] != n {
			unplaced[n] = unplaced[unplaced[n]]
			n = unplaced[n]
		}
		return n
	}
	placed := make([]int32, 0, len(ids))
	for len(placed) < len(ids) {
		start, room := len(placed), float32(c.RowTokens)
		for n := longestWithin(room); n > 0; n = longestWithin(room) {
			placed, room, unplaced[n] = append(placed, ids[n-1]), room-values[n-1], n-1
		}
		rows = append(rows, placed[start:])
	}
	return rows
}
