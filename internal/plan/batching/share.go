package batching

import (
	"cmp"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

const (
	// unitsPerRank is the fewest runs of samples that a rank's share is made of, where there are that many chunks.
	unitsPerRank = 32
	// A rank tries so many groupings, or else those of about so many items, before it falls back on its first.
	mostTries, leastTries, itemsTried = 16, 3, 1 << 20
)

// Plan is the batches of all ranks for a round. It is safe for concurrent use.
type Plan struct {
	*cutter
	Steps  int
	first  [][]Batch // each rank's first grouping
	owners []int32   // the rank that each item belongs to, even if it is dropped
}

// Share plans a round.
func Share(round Round, layout Layout, seed uint64) *Plan {
	p := &Plan{cutter: newCutter(round, layout), first: make([][]Batch, layout.World)}
	shares, rests := p.shares(seeded.New(seed)), make([][]int32, layout.World)
	p.owners = make([]int32, len(p.Items))
	p.eachRank(func(rank int) {
		p.give(shares[rank], rank)
		p.first[rank], rests[rank] = p.group(shares[rank], seeded.New(seed, uint64(rank)))
	})
	p.even(rests, seeded.New(seed, 0, 0))
	for rank, batches := range p.first {
		for _, batch := range batches {
			p.give(batch.Items, rank)
		}
	}
	return p
}

func (p *Plan) give(ids []int32, rank int) {
	for _, id := range ids {
		p.owners[id] = int32(rank)
	}
}

func (c *cutter) eachRank(do func(rank int)) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for rank := range c.World {
		group.Go(func() error { do(rank); return nil })
	}
	_ = group.Wait() // none fails
}

// runs cuts items where the next lies in another block, or where isApart says so.
func (c *cutter) runs(ids []int32, isApart func(run []int32, next *Item) bool) (runs [][]int32) {
	for start, end := 0, 1; start < len(ids); end++ {
		if end == len(ids) || c.Items[ids[end]].Block != c.Items[ids[start]].Block || isApart(ids[start:end], &c.Items[ids[end]]) {
			runs, start = append(runs, ids[start:end]), end
		}
	}
	return runs
}

func (c *cutter) blockOf(run []int32) *order.Block { return &c.Blocks[c.Items[run[0]].Block] }

// divide cuts items into parts of equal cost.
func (c *cutter) divide(ids []int32, count int) [][]int32 {
	parts, total := make([][]int32, count), c.costOf(ids)
	least := cmp.Or(total/float64(len(ids))/1024, 1) // so that items without a cost are shared out too
	if !c.IsBudget && c.RowTokens == 0 {
		least = 0
	}
	total += float64(least * float64(len(ids))) // the conversions keep arm64 from fusing steps, which would round differently
	sum, start, end := 0.0, 0, 0
	for part := range parts {
		due := float64(total*float64(part+1)) / float64(count)
		for ; end < len(ids) && (part == count-1 || sum+float64((c.cost(ids[end])+least)/2) <= due); end++ {
			sum += c.cost(ids[end]) + least
		}
		parts[part], start = ids[start:end:end], end
	}
	return parts
}

// shares gives each rank the same cost, from all over the data, since some parts may pack better than others.
func (c *cutter) shares(rng *seeded.Rand) [][]int32 {
	ids := order.Numbers[int32](len(c.Items))
	if c.NoShuffle {
		return c.divide(ids, c.World)
	}
	if c.Sources > 1 {
		return c.mixedShares(ids, rng)
	}
	units := c.runs(ids, func(run []int32, next *Item) bool {
		last, size := &c.Items[run[len(run)-1]], c.Blocks[next.Block].ChunkSamples
		return len(run)*unitsPerRank*c.World >= len(ids) && last.Place/size != next.Place/size
	})
	order.Spread(units, rng.Uint64())
	return c.divide(slices.Concat(units...), c.World)
}

// mixedShares divides each pass of each source by itself. A rank then has about the same lanes in every round.
func (c *cutter) mixedShares(ids []int32, rng *seeded.Rand) [][]int32 {
	units, shares := c.runs(ids, func([]int32, *Item) bool { return false }), make([][]int32, c.World)
	byPass := func(a, b []int32) int {
		return cmp.Or(c.blockOf(a).Source-c.blockOf(b).Source, cmp.Compare(c.blockOf(a).Pass, c.blockOf(b).Pass))
	}
	slices.SortStableFunc(units, func(a, b []int32) int { return cmp.Or(byPass(a, b), c.blockOf(a).Lane-c.blockOf(b).Lane) })
	for len(units) > 0 {
		count := 1
		for count < len(units) && byPass(units[0], units[count]) == 0 {
			count++
		}
		pass, turn := slices.Concat(units[:count]...), 0
		if len(pass) < unitsPerRank*c.World { // so that the same ranks do not always get a little more
			turn = int(rng.Below(int64(c.World)))
		}
		for part, own := range c.divide(pass, c.World) {
			rank := (part + turn) % c.World
			shares[rank] = append(shares[rank], own...)
		}
		units = units[count:]
	}
	return shares
}

// group forms a rank's full batches, from a few blocks at a time, so that memory need hold only those.
func (c *cutter) group(ids []int32, rng *seeded.Rand) (batches []Batch, rest []int32) {
	// The copies that balancing adds go to any group. Those of Repeats stay together, as in plain batches.
	units := c.runs(ids, func(run []int32, next *Item) bool {
		return max(next.Copy, c.Items[run[len(run)-1]].Copy) >= int32(c.Repeats)
	})
	if !c.NoShuffle {
		seeded.Shuffle(rng, units)
	}
	bySource := make([][]int32, c.Sources)
	if c.Sources > 1 {
		slices.SortStableFunc(units, func(a, b []int32) int { return cmp.Compare(c.blockOf(a).Pass, c.blockOf(b).Pass) })
	}
	for _, unit := range units {
		source := c.blockOf(unit).Source
		bySource[source] = append(bySource[source], unit...)
	}
	groups := make([][]int32, max(1, len(ids)/c.GroupSamples))
	for _, own := range bySource {
		for i, part := range c.divide(own, len(groups)) {
			groups[i] = append(groups[i], part...)
		}
	}
	for number, group := range groups {
		group = append(rest, group...)
		if !c.NoShuffle {
			seeded.Shuffle(rng, group)
		}
		var made []Batch
		// What a budget leaves over is always the shortest samples, which in a mix must not wait pass after pass.
		flushes := c.IsBudget && c.Sources > 1 && !c.hasKinds && number%2 == 1
		made, rest = c.cut(group, flushes, len(groups) == 1 && c.Sources == 1 && !c.NoShuffle, rng)
		for _, batch := range made {
			batch.Group = number
			batches = append(batches, batch)
		}
	}
	return batches, rest
}

// finish forms batches of what was left over. They count to the last group, whose chunks hold most of it.
func (c *cutter) finish(full []Batch, rest []int32, rng *seeded.Rand) []Batch {
	made, _ := c.cut(slices.Clone(rest), true, false, rng)
	for i := 0; i < len(made) && len(full) > 0; i++ {
		made[i].Group = full[len(full)-1].Group
	}
	return slices.Concat(full, made)
}

func (c *cutter) withoutDropped(batches []Batch) []Batch {
	if c.Tail == order.Drop {
		return slices.DeleteFunc(batches, c.isShort)
	}
	return batches
}

// even gives all ranks the same number of steps. It pools what they have left over, unless that gains no step.
func (p *Plan) even(rests [][]int32, rng *seeded.Rand) {
	alone, counts, total := make([][]Batch, p.World), make([]int, p.World), 0
	for rank, full := range p.first {
		alone[rank] = p.withoutDropped(p.finish(full, rests[rank], rng))
		counts[rank], total = len(alone[rank]), total+len(full)
	}
	pool := p.withoutDropped(p.finish(nil, slices.Concat(rests...), rng))
	total += len(pool)
	pooledSteps, drops := (total+p.World-1)/p.World, p.Tail == order.Drop
	p.Steps = slices.Max(counts)
	if drops {
		p.Steps, pooledSteps = slices.Min(counts), total/p.World
	}
	// The ranks of a mix have like shares, and one step in a round is not worth fetching other ranks' chunks for.
	if gain := p.Steps - pooledSteps; (drops && gain >= 0) || (!drops && gain <= 0) || (p.Sources > 1 && !p.hasKinds && gain == 1) {
		for rank := range alone {
			p.first[rank] = p.fit(alone[rank], p.Steps)
		}
		return
	}
	p.Steps = pooledSteps
	var surplus []Batch
	for rank, full := range p.first {
		kept := min(len(full), p.Steps)
		p.first[rank], surplus = full[:kept:kept], append(surplus, full[kept:]...)
	}
	pool = append(surplus, pool...)
	// First the steps that more than one is missing of, so that no rank ends with less than the others need to.
	for _, steps := range []int{p.Steps - 1, p.Steps} {
		for rank := range p.first {
			for ; len(p.first[rank]) < steps && len(pool) > 0; pool = pool[1:] {
				pool[0].Group = -1
				p.first[rank] = append(p.first[rank], pool[0])
			}
		}
	}
	for rank := range p.first {
		p.first[rank] = p.fit(p.first[rank], p.Steps)
	}
	for rank, dropped := range pool { // another pass may then drop others in their place
		p.give(dropped.Items, rank)
	}
}

func (c *cutter) fit(batches []Batch, steps int) []Batch {
	if len(batches) >= steps {
		return batches[:steps]
	}
	if c.Tail == order.Pad && !c.IsBudget && c.RowTokens == 0 && !c.hasKinds { // so that all padding comes last
		return append(batches, make([]Batch, steps-len(batches))...)
	}
	return splitUntil(batches, steps)
}

// Resized returns the plan with another number of steps. Fewer leave out each rank's last batches.
func (p *Plan) Resized(steps int) *Plan {
	resized := &Plan{p.cutter, steps, make([][]Batch, p.World), p.owners}
	for rank, batches := range p.first {
		resized.first[rank] = p.fit(slices.Clone(batches), steps)
	}
	return resized
}

// Owned returns the items of so many ranks from one on, with those that they may drop.
func (p *Plan) Owned(rank, ranks int) (ids []int32) {
	for id, owner := range p.owners {
		if int(owner) >= rank && int(owner) < rank+ranks {
			ids = append(ids, int32(id))
		}
	}
	return ids
}

// Batches returns a rank's steps. A seed other than 0 groups its items anew.
func (p *Plan) Batches(rank int, seed uint64) []Batch {
	if seed == 0 {
		return p.first[rank]
	}
	return p.regroup(rank, p.Owned(rank, 1), seed)
}

// All is Batches for every rank.
func (p *Plan) All(seed uint64) [][]Batch {
	if seed == 0 {
		return p.first
	}
	owned, all := make([][]int32, p.World), make([][]Batch, p.World)
	for id, owner := range p.owners {
		owned[owner] = append(owned[owner], int32(id))
	}
	p.eachRank(func(rank int) { all[rank] = p.regroup(rank, owned[rank], seed) })
	return all
}

// Left returns the items that have not come in the first steps.
func (p *Plan) Left(seed uint64, steps int) []Item { return p.left(p.All(seed), steps) }

func (c *cutter) left(ranks [][]Batch, steps int) (left []Item) {
	isTaken := make([]bool, len(c.Items))
	for _, batches := range ranks {
		for _, batch := range batches[:min(steps, len(batches))] {
			for _, id := range batch.Items {
				isTaken[id] = true
			}
		}
	}
	for id, item := range c.Items {
		if !isTaken[id] {
			left = append(left, item)
		}
	}
	return left
}

func (p *Plan) regroup(rank int, owned []int32, seed uint64) []Batch {
	rng := seeded.New(seed, uint64(rank))
	delivered := func(batches []Batch) (sum float64) {
		for _, batch := range batches {
			sum += p.costOf(batch.Items)
		}
		return sum
	}
	leastDelivered := min(delivered(p.first[rank]), p.costOf(owned)-p.Room()+1)
	for range min(max(itemsTried/(len(owned)+1), leastTries), mostTries) {
		full, rest := p.group(owned, rng)
		batches := p.withoutDropped(p.finish(full, rest, rng))
		if p.Tail != order.Drop && len(batches) <= p.Steps {
			return p.fit(batches, p.Steps)
		}
		if p.Tail == order.Drop && len(batches) >= p.Steps && delivered(batches[:p.Steps]) >= leastDelivered {
			return batches[:p.Steps]
		}
	}
	return p.reshuffle(p.first[rank], rng)
}

// reshuffle changes a grouping as far as that can cost no step: the order of its groups, batches and packed rows.
func (c *cutter) reshuffle(batches []Batch, rng *seeded.Rand) []Batch {
	var groups [][]Batch
	var last []Batch
	for _, batch := range batches {
		switch latest := len(groups) - 1; {
		case c.isShort(batch) || len(batch.Items) == 0:
			last = append(last, batch)
		case latest >= 0 && groups[latest][0].Group == batch.Group:
			groups[latest] = append(groups[latest], batch)
		default:
			groups = append(groups, []Batch{batch})
		}
	}
	for _, group := range groups {
		if c.RowTokens > 0 && !c.hasKinds {
			var rows [][]int32
			for _, batch := range group {
				rows = append(rows, batch.packedRows()...)
			}
			seeded.Shuffle(rng, rows)
			for i := range group {
				group[i] = group[i].withRows(rows[i*int(c.Size):][:int(c.Size)])
			}
		}
		seeded.Shuffle(rng, group)
	}
	seeded.Shuffle(rng, groups)
	return append(slices.Concat(groups...), last...)
}
