// Package batching plans batches from one number about each sample: its aspect ratio or its length. It does no I/O.
//
// An epoch is cut into rounds, which do not depend on the number of ranks. The ranks share a round's samples out by
// their cost, each cuts its share into batches, and all then take as many steps as the one that needs the most. Every
// rank works all of that out for itself, so none has to ask another. docs/batches.md describes it.
//
// Saved states resume into these plans, so they must never change for the same input: a golden file pins them.
package batching

import (
	"maps"
	"slices"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// groupBlocks is the fewest blocks whose samples are mixed, where a rank has that many in a round.
const groupBlocks = 32

// Item is a sample or, where documents are packed, some of its tokens.
type Item struct {
	Block int32 // in the round's Blocks
	Place int32 // in the block's shard
	// Start is the item's first token, and Value its length or its ratio of width to height.
	Start int32
	Value float32
	// Copy counts a sample's repeats.
	Copy int16
	kind int16 // see Planner.Kinds
	id   int32 // its number in the round
}

// Batch is one rank's step. It has no items where the rank has run out.
type Batch struct {
	Items []Item
	// RowEnds, where documents are packed, says how many of the items lie in the rows up to each.
	RowEnds []int
	// Bucket is the number of the pictures' shape.
	Bucket int
}

// Rows is the length of the batch's tensors.
func (b *Batch) Rows() int {
	if b.RowEnds != nil {
		return len(b.RowEnds)
	}
	return len(b.Items)
}

// halves splits a batch of several rows.
func (b *Batch) halves() (first, second Batch) {
	first, second = *b, *b
	cut := len(b.Items) / 2
	if rows := len(b.RowEnds) / 2; b.RowEnds != nil {
		cut = b.RowEnds[rows-1]
		first.RowEnds, second.RowEnds = b.RowEnds[:rows], slices.Clone(b.RowEnds[rows:])
		for i := range second.RowEnds {
			second.RowEnds[i] -= cut
		}
	}
	first.Items, second.Items = b.Items[:cut], b.Items[cut:]
	return first, second
}

// Rule is one way to form batches.
type Rule interface {
	// groupSamples is the number of samples that it takes to form good batches. A round has that many for each lane.
	groupSamples() int
	// appendItems turns a sample into items. Its Value is the column's, and NaN where that has none.
	appendItems(items []Item, sample Item) []Item
	// cost is the work that an item is for its rank.
	cost(item Item) float64
	// cut forms batches of a size, and may reorder the items. rest is left for the next group, unless this is the last.
	cut(items []Item, size float64, isLast bool, rng *seeded.Rand) (batches []Batch, rest []Item)
}

// Layout is how a round is shared out.
type Layout struct {
	World int
	// Size is the rows in a batch, or else its budget.
	Size float64
	// DropsShort leaves out the batches that have fewer rows.
	DropsShort bool
}

// Taken is steps that all ranks have taken of a round.
type Taken struct {
	Layout
	Steps int
}

// Planner plans rounds. It is for one goroutine.
type Planner struct {
	Order  *order.Order
	Config order.Config
	Rule   Rule
	// Values holds the column: by source, shard and place.
	Values [][][]float32
	// Kinds, unless nil, has a number for each sample likewise. The samples of a batch share it, as the batch's Bucket.
	Kinds [][][]int16

	rounds *order.Rounds
}

// Rounds is the order that the rounds are cut from.
func (p *Planner) Rounds() *order.Rounds {
	if p.rounds == nil {
		p.rounds = p.Order.Rounds()
	}
	return p.rounds
}

// WithRule returns a planner for the same goroutine that cuts batches by another rule.
func (p *Planner) WithRule(rule Rule) *Planner {
	other := *p
	other.Rule, other.rounds = rule, p.Rounds()
	return &other
}

// For returns a planner of another order, which may serve another goroutine.
func (p *Planner) For(o *order.Order) *Planner {
	return &Planner{Order: o, Config: p.Config, Rule: p.Rule, Values: p.Values, Kinds: p.Kinds}
}

// GroupSamples is about how many samples a rank holds at once, to form batches of.
func (p *Planner) GroupSamples() int { return p.Rule.groupSamples() * max(1, p.Config.Window) }

// RoundSamples is the length of a round. An epoch's last takes the remainder too.
func (p *Planner) RoundSamples() int64 { return int64(p.GroupSamples()) * int64(p.Order.Lanes()) }

// RoundEnd is the offset at which the round that begins at a position ends.
func (p *Planner) RoundEnd(at order.Position) int64 {
	if length := p.Rounds().Len(at); at.Offset+2*p.RoundSamples() > length {
		return length
	}
	return at.Offset + p.RoundSamples()
}

// NextRound is where the round after that one begins.
func (p *Planner) NextRound(at order.Position) order.Position {
	if end := p.RoundEnd(at); end < p.Rounds().Len(at) {
		return order.Position{Epoch: at.Epoch, Offset: end}
	}
	return order.Position{Epoch: at.Epoch + 1}
}

// PreviousRound is where the round before that one begins.
func (p *Planner) PreviousRound(at order.Position) order.Position {
	if at.Offset > 0 {
		return order.Position{Epoch: at.Epoch, Offset: at.Offset - p.RoundSamples()}
	}
	previous := order.Position{Epoch: at.Epoch - 1}
	for p.NextRound(previous) != at {
		previous = p.NextRound(previous)
	}
	return previous
}

// LanesOf bounds the lanes that some ranks take samples from, in a round of which nothing was taken before.
func (p *Planner) LanesOf(fromRank, toRank, world int) (from, to int) {
	lanes := p.Rounds().Lanes()
	return max(0, fromRank*lanes/world-1), min(lanes, (toRank*lanes+world-1)/world+1)
}

// Round is the plan of one round, or of what is left of it.
type Round struct {
	Blocks []order.Block
	// Batches has the same number of steps for each rank.
	Batches [][]Batch
}

// Plan plans the round that begins at a position, without the items that earlier layouts have taken of it.
func (p *Planner) Plan(at order.Position, earlier []Taken, layout Layout) Round {
	var round Round
	var items []Item
	laneStarts := []int{0}
	for _, lane := range p.Rounds().Blocks(at.Epoch, at.Offset, p.RoundEnd(at)) {
		for _, block := range lane {
			values := p.Values[block.Source][block.Shard]
			for _, place := range block.Samples {
				sample := Item{Block: int32(len(round.Blocks)), Place: place, Value: values[place]}
				if p.Kinds != nil {
					sample.kind = p.Kinds[block.Source][block.Shard][place]
				}
				for sample.Copy = range int16(max(1, p.Config.Repeats)) {
					items = p.Rule.appendItems(items, sample)
				}
			}
			round.Blocks = append(round.Blocks, block)
		}
		laneStarts = append(laneStarts, len(items))
	}
	isTaken := make([]bool, len(items))
	for i := range items {
		items[i].id = int32(i)
	}
	for _, taken := range earlier {
		for _, batches := range p.share(at, items, laneStarts, taken.Layout) {
			for _, batch := range batches[:min(taken.Steps, len(batches))] {
				for _, item := range batch.Items {
					isTaken[item.id] = true
				}
			}
		}
		// The rest may lie anywhere among the lanes, so a rank can no longer keep to its own.
		items, laneStarts = slices.DeleteFunc(items, func(item Item) bool { return isTaken[item.id] }), nil
	}
	round.Batches = p.share(at, items, laneStarts, layout)
	return round
}

// share gives each rank the same cost, as one range of the items. They lie lane after lane, so that range is about the
// same lanes in every round.
func (p *Planner) share(at order.Position, items []Item, laneStarts []int, layout Layout) [][]Batch {
	var total, sum float64
	for _, item := range items {
		total += p.Rule.cost(item)
	}
	batches, start, end := make([][]Batch, layout.World), 0, 0
	for rank := range batches {
		least, most := 0, len(items)
		if rank == layout.World-1 {
			least = most
		} else if laneStarts != nil {
			from, _ := p.LanesOf(rank+1, rank+2, layout.World)
			_, to := p.LanesOf(rank, rank+1, layout.World)
			least, most = laneStarts[from], laneStarts[to]
		}
		// The conversions keep arm64 from fusing steps, which would round differently.
		due := float64(total*float64(rank+1)) / float64(layout.World)
		for ; end < least || (end < most && sum+float64(p.Rule.cost(items[end])/2) <= due); end++ {
			sum += p.Rule.cost(items[end])
		}
		batches[rank] = p.batch(items[start:end], layout, seeded.New(p.Config.Seed, uint64(at.Epoch), uint64(at.Offset), uint64(rank)))
		start = end
	}
	equalize(batches, layout)
	return batches
}

// batch cuts a rank's items into batches, a group of whole blocks at a time, so that memory need hold only one group.
func (p *Planner) batch(items []Item, layout Layout, rng *seeded.Rand) (batches []Batch) {
	var blocks [][]Item
	for start, end := 0, 1; start < len(items); end++ {
		if end == len(items) || items[end].Block != items[start].Block {
			blocks, start = append(blocks, items[start:end]), end
		}
	}
	if !p.Config.NoShuffle {
		seeded.Shuffle(rng, blocks)
	}
	groups := max(1, min(len(items)/p.GroupSamples(), len(blocks)/groupBlocks))
	var rest []Item
	for n := range groups {
		group := slices.Concat(slices.Concat(blocks[n*len(blocks)/groups:(n+1)*len(blocks)/groups]...), rest)
		if !p.Config.NoShuffle {
			seeded.Shuffle(rng, group)
		}
		var made []Batch
		made, rest = p.cut(group, layout.Size, n == groups-1, rng)
		batches = append(batches, made...)
	}
	return batches
}

// cut is the rule's, for each kind of sample by itself.
func (p *Planner) cut(items []Item, size float64, isLast bool, rng *seeded.Rand) (batches []Batch, rest []Item) {
	if p.Kinds == nil {
		return p.Rule.cut(items, size, isLast, rng)
	}
	byKind := map[int16][]Item{}
	for _, item := range items {
		byKind[item.kind] = append(byKind[item.kind], item)
	}
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		made, left := p.Rule.cut(byKind[kind], size, isLast, rng)
		for i := range made {
			made[i].Bucket = int(kind)
		}
		batches, rest = append(batches, made...), append(rest, left...)
	}
	seeded.Shuffle(rng, batches)
	return batches, rest
}

// equalize gives all ranks the same number of steps. One that has too few splits its largest batches, or else gets empty ones.
func equalize(ranks [][]Batch, layout Layout) {
	count := func(a, b []Batch) int { return len(a) - len(b) }
	if layout.DropsShort {
		for rank, batches := range ranks {
			ranks[rank] = slices.DeleteFunc(batches, func(b Batch) bool { return float64(b.Rows()) < layout.Size })
		}
		steps := len(slices.MinFunc(ranks, count))
		for rank := range ranks {
			ranks[rank] = ranks[rank][:steps]
		}
		return
	}
	steps := len(slices.MaxFunc(ranks, count))
	for rank, batches := range ranks {
		for len(batches) < steps {
			largest := -1
			for i := range batches {
				if rows := batches[i].Rows(); rows > 1 && (largest < 0 || rows >= batches[largest].Rows()) {
					largest = i
				}
			}
			if largest < 0 {
				batches = append(batches, make([]Batch, steps-len(batches))...)
				break
			}
			first, second := batches[largest].halves()
			batches = slices.Replace(batches, largest, largest+1, first, second)
		}
		ranks[rank] = batches
	}
}
