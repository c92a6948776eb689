package reader

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/tarshard"
)

// Batch is one rank's samples for one step. The bytes of its fields and tensors belong to the reader, and must not be
// changed. They may not even be read once the loop has moved on, unless the batch was retained.
type Batch struct {
	Epoch int
	Step  int // within the epoch
	// Samples has one entry for each row of the tensors. Padding comes last.
	Samples []Sample
	// Tensors holds "image" and "mask", and each of the samples' values that is numbers, with a row for each sample.
	// Arrays are padded with zeros along their first axis, and the tensor NAME.lengths gives its length in each.
	Tensors map[string]Tensor
	// Waited is how long the loop waited for this batch.
	Waited time.Duration

	end    order.Position
	tally  tally
	faults []error
	damage error // of a chunk, even where every sample that this batch takes of it is sound

	holders atomic.Int32
	detach  sync.Once
	items   []item
	buffers []gpuupload.Buffer
	pool    *tensorPool
	freed   func()
}

// Sample is a sample and where it came from.
type Sample struct {
	tarshard.Sample
	Shard string
	// Decoded names the field that was the picture, if any. It now holds the sample's row of the Data of "image".
	Decoded string
	// Values holds what was made of the fields: see Options.Decode, Decoders and Stages. They belong to the caller.
	Values map[string]any
	// Padding marks a place that holds no sample of the epoch: one past its end, or that of a skipped or filtered
	// sample. It is a copy of another sample, or empty if there was none. Leave it out of losses and metrics.
	Padding bool
}

// Valid returns the samples that are not padding.
func (b *Batch) Valid() []Sample {
	n := len(b.Samples)
	for n > 0 && b.Samples[n-1].Padding {
		n--
	}
	return b.Samples[:n]
}

// Retain keeps the batch valid until a matching Release, past the reader's Close too. It then lies outside the memory
// budget. Retain moves the fields' bytes, so take them from the batch afterwards.
func (b *Batch) Retain() {
	b.holders.Add(1)
	b.detach.Do(func() {
		// A few bytes would otherwise keep whole chunks, and starve the reading ahead.
		for row := range b.Samples {
			sample := &b.Samples[row]
			sample.Fields = slices.Clone(sample.Fields)
			for i, field := range sample.Fields {
				if field.Name != sample.Decoded {
					sample.Fields[i].Data = bytes.Clone(field.Data)
				}
			}
		}
		b.releaseParts()
	})
}

// Release undoes one Retain. It may be called from any goroutine.
func (b *Batch) Release() {
	switch holders := b.holders.Add(-1); {
	case holders < 0:
		panic("reader: a batch was released more often than it was retained")
	case holders == 0:
		b.releaseParts()
		if len(b.buffers) > 0 {
			b.pool.put(b.buffers)
		}
		// Keys stay readable, and a late look at the bytes finds none instead of another batch's.
		for row := range b.Samples {
			b.Samples[row].Fields = nil
		}
		b.Tensors, b.buffers = nil, nil
	}
}

func (b *Batch) releaseParts() {
	release(b.items)
	b.items = nil
	b.freed()
}

// HandOver says that the tensors will be used on a CUDA stream other than the default one, given as a CUstream. Their
// memory is then not reused before the work that is queued there, by the time of the last Release, is done.
func (b *Batch) HandOver(stream uintptr) (err error) {
	for _, buffer := range b.buffers {
		err = errors.Join(err, buffer.HandOver(stream))
	}
	return err
}
