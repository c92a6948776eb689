package streamed

import (
	"container/heap"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

const (
	// The buffer starts small so that the first batch comes at once, and grows to its full size.
	firstBufferBytes = 8 << 20
	// sampleOverhead stands for a sample's bookkeeping, which outweighs a tiny sample.
	sampleOverhead = 512
)

// shuffleBuffer delays each sample by a random number of bytes. Unlike drawing at random from a pool, that bounds how
// long any sample, and so its part, is held.
type shuffleBuffer struct {
	rng        *seeded.Rand
	limit, fed int64
	waiting    delayedItems
}

func (b *shuffleBuffer) push(part *fetch.Part, n int32) {
	part.Retain()
	b.fed += part.Size()/int64(part.Len()) + sampleOverhead
	heap.Push(&b.waiting, delayedItem{supply.Item{Part: part, Sample: n, Seed: b.rng.Uint64()}, b.fed + b.rng.Below(min(b.limit, firstBufferBytes+b.fed))})
}

func (b *shuffleBuffer) hasDue(all bool) bool {
	return len(b.waiting) > 0 && (all || b.waiting[0].due <= b.fed)
}

func (b *shuffleBuffer) pop() supply.Item { return heap.Pop(&b.waiting).(delayedItem).Item }

func (b *shuffleBuffer) release() {
	for _, delayed := range b.waiting {
		delayed.Part.Release()
	}
}

type delayedItem struct {
	supply.Item
	due int64
}

type delayedItems []delayedItem

func (d delayedItems) Len() int           { return len(d) }
func (d delayedItems) Less(i, j int) bool { return d[i].due < d[j].due }
func (d delayedItems) Swap(i, j int)      { d[i], d[j] = d[j], d[i] }
func (d *delayedItems) Push(x any)        { *d = append(*d, x.(delayedItem)) }

func (d *delayedItems) Pop() any {
	last := (*d)[len(*d)-1]
	*d = (*d)[:len(*d)-1]
	return last
}
