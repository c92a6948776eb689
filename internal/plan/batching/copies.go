package batching

import (
	"cmp"
	"slices"

	"github.com/shardctl/shardctl/internal/plan/order"
)

// layers deals the copies that a mix or a balance has made of each sample into different parts, as far as each part still
// fills enough batches. None is empty.
func (c *cutter) layers(ids []int32) [][]int32 {
	const leastBatches = 8
	if !c.PartsCopies || !c.mayHaveCopies(ids) {
		return [][]int32{ids}
	}
	type sample struct{ source, shard, place, start, repeat int32 }
	type copies struct{ count, next int32 }
	found, owners, most := make(map[sample]*copies, len(ids)), make([]*copies, len(ids)), 1
	for i, id := range ids {
		item, block := &c.Items[id], &c.Blocks[c.Items[id].Block]
		key := sample{int32(block.Source), int32(block.Shard), item.Place, item.Start, item.Copy % int32(c.Repeats)}
		if found[key] == nil {
			found[key] = &copies{next: int32(len(found))} // the items are shuffled
		}
		owners[i] = found[key]
		owners[i].count++
		most = max(most, int(owners[i].count))
	}
	room := cmp.Or(float64(c.RowTokens), c.Size)
	layers := make([][]int32, max(1, min(most, int(c.costOf(ids)/room/leastBatches))))
	for i, id := range ids {
		layer := int(owners[i].next) % len(layers)
		layers[layer], owners[i].next = append(layers[layer], id), owners[i].next+1
	}
	return slices.DeleteFunc(layers, func(layer []int32) bool { return layer == nil })
}

func (c *cutter) mayHaveCopies(ids []int32) bool {
	first := make([]*order.Block, c.Sources)
	return slices.ContainsFunc(ids, func(id int32) bool {
		block := &c.Blocks[c.Items[id].Block]
		first[block.Source] = cmp.Or(first[block.Source], block)
		return block.Pass != first[block.Source].Pass || int(c.Items[id].Copy) >= c.Repeats
	})
}
