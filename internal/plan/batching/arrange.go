package batching

import (
	"cmp"
	"slices"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// arrange puts rows or batches in the order in which they are delivered.
func arrange[T any](c *cutter, parts []T, idsOf func(T) []int32, rng *seeded.Rand) {
	if c.NoShuffle {
		slices.SortFunc(parts, func(a, b T) int { return cmp.Compare(idsOf(a)[0], idsOf(b)[0]) })
		return
	}
	seeded.Shuffle(rng, parts)
	if c.Sources > 1 {
		interleave(c, parts, idsOf, rng)
	}
}

// interleave keeps every run of parts to the proportions of them all. It takes the next from the source that is furthest
// behind, since after a shuffle the share of a hundred steps is still off by several percent.
func interleave[T any](c *cutter, parts []T, idsOf func(T) []int32, rng *seeded.Rand) {
	type measured struct {
		part  T
		costs []float64 // by source
		sum   float64
	}
	queues, totals, total := make([][]measured, c.Sources), make([]float64, c.Sources), 0.0
	for _, part := range parts {
		m := measured{part: part, costs: make([]float64, c.Sources)}
		for _, id := range idsOf(part) {
			source, cost := c.Blocks[c.Items[id].Block].Source, c.cost(id)
			m.costs[source], m.sum, totals[source], total = m.costs[source]+cost, m.sum+cost, totals[source]+cost, total+cost
		}
		main := slices.Index(m.costs, slices.Max(m.costs))
		queues[main] = append(queues[main], m)
	}
	for source, queue := range queues { // so that all run out together
		slices.SortStableFunc(queue, func(a, b measured) int { return cmp.Compare(a.costs[source], b.costs[source]) })
		order.Spread(queue, rng.Uint64())
	}
	behind := make([]float64, c.Sources)
	for i := range parts {
		next := -1
		for source, queue := range queues {
			if len(queue) > 0 && (next < 0 || behind[source] > behind[next]) {
				next = source
			}
		}
		m := queues[next][0]
		parts[i], queues[next] = m.part, queues[next][1:]
		for source := range behind {
			behind[source] += float64(m.sum*totals[source])/max(total, 1e-30) - m.costs[source]
		}
	}
}
