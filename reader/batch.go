package reader

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/order"
	"github.com/shardctl/shardctl/tarshard"
)

// Batch is one rank's samples for one step. The bytes of its fields and tensors belong to the reader, and must not be
// changed. They may not even be read once the loop has moved on, unless the batch was retained.
type Batch struct {
	Epoch int
	Step  int // within the epoch
	// Samples has one entry for each row of the tensors. Padding comes last.
	Samples []Sample
	// Tensors holds "image" and, where the samples have that field, "cls". It is empty without Options.Image.
	Tensors map[string]Tensor

	end    order.Position
	faults []error
	damage error // of a chunk, even where every sample that this batch takes of it is sound

	holders atomic.Int32
	detach  sync.Once
	parts   []*fetch.Part
	buffers []gpuupload.Buffer
	pool    *tensorPool
	freed   func()
}

// Sample is a sample and where it came from.
type Sample struct {
	tarshard.Sample
	Shard string
	// Decoded names the field that was decoded, if any. That field holds the sample's row of the tensor "image".
	Decoded string
	// Padding marks a place that holds no sample of the epoch: one past its end, or that of a skipped sample. It is a
	// copy of another sample, or empty if there was none. Leave it out of losses and metrics.
	Padding bool
}

// Tensor is a dense array, in row-major order.
type Tensor struct {
	// DType is "uint8", "float32" or "int64".
	DType string
	// Shape is [N] for "cls", and [N, height, width, 3] for "image".
	Shape []int
	// Data is the values in host memory, and Pointer their address on the device.
	Data    []byte
	Pointer uintptr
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
		for _, buffer := range b.buffers {
			b.pool.put(buffer)
		}
		// Keys stay readable, and a late look at the bytes finds none instead of another batch's.
		for row := range b.Samples {
			b.Samples[row].Fields = nil
		}
		b.Tensors, b.buffers = nil, nil
	}
}

func (b *Batch) releaseParts() {
	for _, part := range b.parts {
		part.Release()
	}
	b.parts = nil
	b.freed()
}

// tensorPool reuses device buffers. It grows when batches are retained, and shrinks again.
type tensorPool struct {
	device gpuupload.Device

	mu     sync.Mutex
	idle   []gpuupload.Buffer
	closed bool
	err    error // of a buffer that came back
}

func (p *tensorPool) get(size int) (gpuupload.Buffer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return nil, p.err
	}
	for i, buffer := range p.idle {
		if room := len(buffer.Host()); room >= size && room <= 2*size+4096 {
			p.idle = slices.Delete(p.idle, i, i+1)
			return buffer, nil
		}
	}
	return p.device.Alloc(size)
}

func (p *tensorPool) put(buffer gpuupload.Buffer) {
	const maxIdle = 2 * (maxPrefetch + 1) // two tensors a batch
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err, p.idle = errors.Join(p.err, buffer.Recycle()), append(p.idle, buffer)
	if p.closed || len(p.idle) > maxIdle {
		p.err, p.idle = errors.Join(p.err, p.idle[0].Free()), slices.Delete(p.idle, 0, 1)
	}
}

func (p *tensorPool) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, buffer := range p.idle {
		p.err = errors.Join(p.err, buffer.Free())
	}
	p.idle, p.closed = nil, true
	return errors.Join(p.err, p.device.Close())
}
