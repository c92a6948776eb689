// Package batching plans batches from a few numbers about each sample, such as its length or its shape. It does no I/O.
//
// The ranks share a round's samples out by their cost, and each cuts its share into batches. What that leaves over is
// pooled, so that all take the same, least number of steps. Every rank works this out for itself, and none has to ask
// another. Later passes keep each rank's samples and its number of steps, and only group them anew. docs/batches.md
// describes it.
//
// Saved states resume into these plans, so they must never change for the same input: golden files pin them.
package batching

import (
	"math"
	"slices"

	"github.com/shardctl/shardctl/internal/plan/order"
)

// Item is a sample or, where documents are packed, some of its tokens.
type Item struct {
	Block int32 // in the round's Blocks
	Place int32 // in the block's shard
	// Start is the item's first token, Value its length, and Whole that of its sample. A length that is unknown is infinite.
	Start        int32
	Value, Whole float32
	// Copy counts the times that the sample comes in a pass.
	Copy int32
	// Kind is the same throughout a batch. It counts through the buckets, and then through the values of a column.
	Kind int32
}

// Rules are what stays the same throughout a run.
type Rules struct {
	// IsBudget makes a layout's size a bound on rows times the longest length.
	IsBudget bool
	// Truncates keeps only the start of a document that is longer than a row.
	Truncates bool
	// Buckets has each bucket's ratio of width to height. With MovesPictures, one may go to the next to fill a batch.
	Buckets       Buckets
	MovesPictures bool
	NoShuffle     bool
	Repeats       int
}

// Layout is how a round is shared out.
type Layout struct {
	World int `json:"ranks"`
	// Size is the rows in a batch, or else its budget. RowTokens, unless 0, is the length of the rows that are packed.
	Size      float64    `json:"size"`
	RowTokens int        `json:"row,omitempty"`
	Tail      order.Tail `json:"tail,omitempty"`
	// PartsCopies keeps the copies of a sample apart, which sorting by length would bring together.
	PartsCopies bool `json:"apart,omitempty"`
}

// Round is the samples whose batches are planned at once.
type Round struct {
	*Rules
	Blocks []order.Block
	Items  []Item
	// Sources is more than 1 in a mix. Each rank then gets all in the round's proportions, and keeps to them throughout.
	Sources int
	// GroupSamples is about how many samples a rank holds at once, to form batches of.
	GroupSamples int
}

// Batch is one rank's step. It has no items where the rank has run out.
type Batch struct {
	Items []int32 // in the round's Items
	// RowEnds, where documents are packed, says how many of the items lie in the rows up to each.
	RowEnds []int
	Kind    int32
	// Group is the same for the batches that are formed of the same blocks.
	Group int
}

// Rows is the length of the batch's tensors.
func (b *Batch) Rows() int {
	if b.RowEnds != nil {
		return len(b.RowEnds)
	}
	return len(b.Items)
}

func (b *Batch) packedRows() (rows [][]int32) {
	start := 0
	for _, end := range b.RowEnds {
		rows, start = append(rows, b.Items[start:end]), end
	}
	return rows
}

func (b Batch) withRows(rows [][]int32) Batch {
	b.Items, b.RowEnds = slices.Concat(rows...), make([]int, len(rows))
	end := 0
	for i, row := range rows {
		end += len(row)
		b.RowEnds[i] = end
	}
	return b
}

// halves splits a batch of several rows.
func (b *Batch) halves() (first, second Batch) {
	if rows := b.packedRows(); rows != nil {
		return b.withRows(rows[:len(rows)/2]), b.withRows(rows[len(rows)/2:])
	}
	first, second = *b, *b
	first.Items, second.Items = b.Items[:len(b.Items)/2], b.Items[len(b.Items)/2:]
	return first, second
}

// splitUntil gives a rank so many steps. It splits its largest batches, and adds empty ones once it cannot.
func splitUntil(batches []Batch, steps int) []Batch {
	for len(batches) < steps {
		largest := -1
		for i := range batches {
			if rows := batches[i].Rows(); rows > 1 && (largest < 0 || rows >= batches[largest].Rows()) {
				largest = i
			}
		}
		if largest < 0 {
			return append(batches, make([]Batch, steps-len(batches))...)
		}
		first, second := batches[largest].halves()
		batches = slices.Replace(batches, largest, largest+1, first, second)
	}
	return batches
}

// Cost is what an item counts for in a rank's work and in a mix: its length, where batches are limited by that.
func (r *Rules) Cost(item *Item, layout Layout) float64 {
	switch {
	case layout.RowTokens > 0 && r.Truncates:
		return min(float64(item.Value), float64(layout.RowTokens))
	case layout.RowTokens == 0 && !r.IsBudget:
		return 1
	case math.IsInf(float64(item.Value), 0):
		return layout.Size
	}
	return float64(item.Value)
}

// Room is the cost that a full batch has.
func (l Layout) Room() float64 { return l.Size * float64(max(1, l.RowTokens)) }

// spans cuts documents into items that fit a row. What another row length has left of a document is joined first.
func (r *Round) spans(rowTokens int) []Item {
	if rowTokens == 0 {
		return r.Items
	}
	spans, row := make([]Item, 0, len(r.Items)+len(r.Items)/16), float32(rowTokens)
	for rest := r.Items; len(rest) > 0; {
		span := rest[0]
		for rest = rest[1:]; len(rest) > 0 && rest[0].follows(&span); rest = rest[1:] {
			span.Value += rest[0].Value
		}
		if r.Truncates {
			span.Value = min(span.Whole, row)
		}
		for left := span.Value; ; left, span.Start = left-row, span.Start+int32(rowTokens) {
			span.Value = min(left, row)
			spans = append(spans, span)
			if left <= row {
				break
			}
		}
	}
	return spans
}

func (i *Item) follows(other *Item) bool {
	return i.Start > 0 && i.Start == other.Start+int32(other.Value) && i.Block == other.Block && i.Place == other.Place && i.Copy == other.Copy
}

// Buckets has each bucket's ratio of width to height.
type Buckets []float32

// For returns the bucket that crops the least from a picture with that ratio.
func (b Buckets) For(ratio float32) (best int) {
	kept := func(bucket int) float32 { return min(ratio/b[bucket], b[bucket]/ratio) }
	for bucket := range b {
		if kept(bucket) > kept(best) {
			best = bucket
		}
	}
	return best
}
