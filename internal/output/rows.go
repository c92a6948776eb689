package output

import (
	"maps"
	"slices"

	"github.com/shardctl/shardctl/internal/supply"
)

// CloseGaps moves the good samples to the front, in their order, and leaves all other rows vacant. It returns the number
// of good samples.
func (b *Batch) CloseGaps(moved func(to, from int)) (good int) {
	items := slices.Repeat(b.Items[:1], len(b.Samples)) // every row has one
	copy(items, b.Items)                                // an earlier batch may be borrowing from the step's own
	good = b.moveGoodToFront(func(to, from int) {
		moved(to, from)
		items[to] = items[from]
		if b.Arrays != nil {
			b.Arrays[to] = b.Arrays[from]
		}
	})
	b.Items, b.Faults = items, append(make([]error, good), slices.Repeat([]error{ErrVacant}, len(items)-good)...)
	return good
}

func (b *Batch) moveGoodToFront(moved func(to, from int)) (good int) {
	for row := range b.Faults {
		if b.IsDelivered(row) {
			b.copyRow(good, row, moved)
			good++
		}
	}
	return good
}

// Borrow gives a row a sample of another step, whose bytes have come. The row must then be loaded and filled.
func (b *Batch) Borrow(row int, item supply.Item) {
	item.Retain()
	b.held, b.preread, b.Items[row] = append(b.held, item), 0, item
	b.reset(row, Sample{})
}

// IsDelivered reports whether a row's item is a good sample of this batch.
func (b *Batch) IsDelivered(row int) bool { return b.Faults[row] == nil && !b.Items[row].IsContinued }

// Arrange moves the good samples to the front, in their order. The first so many are valid, and the others padding. It
// fills the batch up with copies of them, or else drops all the padding. With no good sample, the rows are blank.
func (b *Batch) Arrange(valid int, dropsPadding bool, moved func(to, from int)) (good int) {
	good = b.moveGoodToFront(moved)
	valid, rows := min(valid, good), len(b.Samples)
	if dropsPadding {
		rows = max(valid, 1) // a device takes no empty upload
	}
	for row := good; row < rows; row++ {
		if good > 0 {
			b.copyRow(row, row%good, moved)
		} else {
			b.clearRow(row)
		}
	}
	for row := valid; row < rows; row++ {
		b.Samples[row].Padding = true
	}
	if dropsPadding {
		b.Samples = b.Samples[:valid]
	}
	return good
}

func (b *Batch) copyRow(to, from int, moved func(to, from int)) {
	if to == from {
		return
	}
	moved(to, from)
	samples := b.Samples
	samples[to] = samples[from]
	samples[to].Fields, samples[to].Values = slices.Clone(samples[from].Fields), maps.Clone(samples[from].Values)
	for _, t := range b.Tensors {
		t.copyRow(to, from)
	}
}

func (b *Batch) clearRow(row int) {
	b.Samples[row] = Sample{}
	for _, t := range b.Tensors {
		t.clearRow(row)
	}
}
