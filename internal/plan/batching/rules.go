package batching

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// sortByValue keeps the shuffled order of equal values.
func sortByValue(items []Item) {
	type key struct {
		value float32
		index int32
	}
	keys, unsorted := make([]key, len(items)), slices.Clone(items)
	for i, item := range items {
		keys[i] = key{item.Value, int32(i)}
	}
	slices.SortFunc(keys, func(a, b key) int { return cmp.Or(cmp.Compare(a.value, b.value), int(a.index-b.index)) })
	for i, key := range keys {
		items[i] = unsorted[key.index]
	}
}

// length takes a missing or senseless value for 0. The sample is then found to be bad, or not, as it is decoded.
func length(value float32) float32 {
	if value > 0 && !math.IsInf(float64(value), 0) {
		return value
	}
	return 0
}

// Buckets forms full batches of pictures with like aspect ratios. It holds each bucket's ratio of width to height.
type Buckets []float32

func (Buckets) groupSamples() int { return 1024 }
func (Buckets) cost(Item) float64 { return 1 }

func (Buckets) appendItems(items []Item, sample Item) []Item {
	sample.Value = cmp.Or(length(sample.Value), 1)
	return append(items, sample)
}

func (b Buckets) cut(items []Item, size float64, isLast bool, rng *seeded.Rand) (batches []Batch, rest []Item) {
	rows := int(size)
	items, rest = items[:len(items)/rows*rows], items[len(items)/rows*rows:]
	sortByValue(items)
	for batch := range slices.Chunk(items, rows) {
		batches = append(batches, b.nearest(batch))
	}
	if seeded.Shuffle(rng, batches); isLast && len(rest) > 0 {
		sortByValue(rest)
		return append(batches, b.nearest(rest)), nil
	}
	return batches, rest
}

// nearest puts sorted pictures in the bucket of the one in the middle.
func (b Buckets) nearest(items []Item) Batch {
	return Batch{Items: items, Bucket: b.For(items[len(items)/2].Value)}
}

// For returns the bucket that crops the least from a picture with that ratio.
func (b Buckets) For(ratio float32) (best int) {
	ratio = cmp.Or(length(ratio), 1)
	kept := func(bucket int) float32 { return min(ratio/b[bucket], b[bucket]/ratio) }
	for bucket := range b {
		if kept(bucket) > kept(best) {
			best = bucket
		}
	}
	return best
}

// maxBudgetRows bounds a batch of samples that have no length.
const maxBudgetRows = 1 << 16

// Budget forms batches of like lengths, whose rows times their longest length is at most the batch's size.
type Budget struct {
	// IsolatesUnknown makes a batch of each sample whose length is missing or negative. Otherwise that counts as 0.
	IsolatesUnknown bool
}

func (Budget) groupSamples() int      { return 2048 }
func (Budget) cost(item Item) float64 { return float64(length(item.Value)) }

func (b Budget) appendItems(items []Item, sample Item) []Item {
	if b.IsolatesUnknown && sample.Value != length(sample.Value) {
		sample.Value = float32(math.Inf(1))
	} else {
		sample.Value = length(sample.Value)
	}
	return append(items, sample)
}

func (Budget) cut(items []Item, size float64, _ bool, rng *seeded.Rand) (batches []Batch, rest []Item) {
	sortByValue(items)
	for len(items) > 0 { // from the longest down, so that the one batch which is not full is a small one
		rows := min(len(items), maxBudgetRows)
		if longest := float64(items[len(items)-1].Value); longest*float64(rows) > size {
			rows = max(1, int(size/longest))
		}
		batches, items = append(batches, Batch{Items: items[len(items)-rows:]}), items[:len(items)-rows]
	}
	seeded.Shuffle(rng, batches)
	return batches, nil
}

// Packing fills rows of so many tokens with whole documents. Only a document that is longer than a row is split.
type Packing int

func (Packing) groupSamples() int      { return 8192 }
func (Packing) cost(item Item) float64 { return float64(item.Value) }

func (p Packing) appendItems(items []Item, sample Item) []Item {
	for tokens := int32(length(sample.Value)); ; sample.Start += int32(p) {
		sample.Value = float32(min(tokens-sample.Start, int32(p)))
		if items = append(items, sample); tokens-sample.Start <= int32(p) {
			return items
		}
	}
}

// Truncating is Packing that keeps only the start of a document which is longer than a row.
type Truncating struct{ Packing }

func (t Truncating) appendItems(items []Item, sample Item) []Item {
	sample.Value = min(sample.Value, float32(t.Packing))
	return t.Packing.appendItems(items, sample)
}

func (p Packing) cut(items []Item, size float64, isLast bool, rng *seeded.Rand) (batches []Batch, rest []Item) {
	rows := p.fillRows(items)
	if len(rows) > 0 { // the last row is the one that is not full, and stays last
		seeded.Shuffle(rng, rows[:len(rows)-1])
	}
	for rows := range slices.Chunk(rows, int(size)) {
		batch := Batch{Items: slices.Concat(rows...)}
		if len(rows) < int(size) && !isLast {
			return batches, batch.Items
		}
		end := 0
		for _, row := range rows {
			end += len(row)
			batch.RowEnds = append(batch.RowEnds, end)
		}
		batches = append(batches, batch)
	}
	return batches, nil
}

// fillRows fills one row after another, each time with the longest item that still fits.
func (p Packing) fillRows(items []Item) (rows [][]Item) {
	sortByValue(items)
	// unplaced[n] leads to the highest count, up to n, whose last item is in no row yet.
	unplaced := make([]int32, len(items)+1)
	for n := range unplaced {
		unplaced[n] = int32(n)
	}
	longestWithin := func(room float32) int32 {
		n := int32(sort.Search(len(items), func(i int) bool { return items[i].Value > room }))
		for unplaced[n] != n {
			unplaced[n] = unplaced[unplaced[n]]
			n = unplaced[n]
		}
		return n
	}
	placed := make([]Item, 0, len(items))
	for len(placed) < len(items) {
		start, room := len(placed), float32(p)
		for n := longestWithin(room); n > 0; n = longestWithin(room) {
			placed, room, unplaced[n] = append(placed, items[n-1]), room-items[n-1].Value, n-1
		}
		rows = append(rows, placed[start:])
	}
	return rows
}
