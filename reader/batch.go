package reader

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/pipeline"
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
	// Arrays are padded along their first axis, and the tensor NAME.lengths gives its length in each.
	Tensors map[string]Tensor
	// Waited is how long the loop waited for this batch.
	Waited time.Duration

	made    *pipeline.Batch
	holders atomic.Int32
	detach  sync.Once
}

// Sample is a sample and where it came from.
type Sample struct {
	tarshard.Sample
	Shard string
	// Decoded names the field that was the picture, if any. It now holds the sample's row of the Data of "image", or else
	// of the first view. Where there is no picture it names the field that was the sound, which keeps its bytes.
	Decoded string
	// Values holds what was made of the fields: see Options.Decode, Decoders and Stages. They belong to the caller.
	Values map[string]any
	// Padding marks a place that holds no sample of the epoch: one past its end, or that of a skipped or filtered
	// sample. It is a copy of another sample, or empty if there was none. Leave it out of losses and metrics.
	Padding bool
	// Stored is for the Python package, which asks for the fields as they were before any was decoded.
	Stored []tarshard.Field
}

// Array is one sample's numbers, in row-major order and the machine's byte order.
type Array struct {
	// DType is NumPy's name for the type, such as "int32".
	DType string
	// Shape is empty for a single number.
	Shape []int
	Data  []byte
}

func (a Array) String() string { return output.Array(a).String() }

func init() {
	output.Public = output.Twins{
		PreparedOf: func(batch any) any { return batch.(*Batch).made.Prepared },
		Sample:     func(sample output.Sample) any { return Sample(sample) },
		Array:      func(array output.Array) any { return Array(array) },
		AsArray:    func(value any) (output.Array, bool) { array, ok := value.(Array); return output.Array(array), ok },
	}
}

// publicSamples copies nothing. The conversion of the pointer compiles only while both types have the same fields.
func publicSamples(samples []output.Sample) []Sample {
	return unsafe.Slice((*Sample)(unsafe.SliceData(samples)), len(samples))
}

// Tensor is a dense array on the reader's device, in row-major order.
type Tensor struct {
	// DType is NumPy's name for the type, or "bfloat16".
	DType string
	Shape []int
	// Pointer is the address of the values on the device.
	Pointer uintptr
	// Data is the values in host memory. It is nil for pictures that a GPU has converted: see Download.
	Data []byte

	buffer *output.Buffer
}

// Download returns Data or, where that is nil, fetches the values from the GPU. They are valid as long as the tensor.
func (t Tensor) Download() ([]byte, error) {
	if t.Data != nil || t.buffer == nil {
		return t.Data, nil
	}
	return t.buffer.Result()
}

// Retain keeps one of a batch's tensors valid until a matching Release, without the rest of the batch.
func (t Tensor) Retain() { t.buffer.Retain() }

// Release undoes one Retain. It may be called from any goroutine.
func (t Tensor) Release() { t.buffer.Release() }

// HandOver is Batch.HandOver for one tensor.
func (t Tensor) HandOver(stream uintptr) error { return t.buffer.HandOver(stream) }

func newBatch(made *pipeline.Batch) *Batch {
	b := &Batch{Epoch: int(made.Start.Epoch), Step: int(made.Start.Step), Samples: publicSamples(made.Samples), made: made}
	b.holders.Store(1)
	if len(made.Tensors) > 0 {
		b.Tensors = make(map[string]Tensor, len(made.Tensors))
	}
	for _, t := range made.Tensors {
		if t.Name != "" { // or else Collate has replaced it
			b.Tensors[t.Name] = Tensor{t.DType, t.Shape, t.Buffer.Pointer(), t.Data, t.Buffer}
		}
	}
	return b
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
		b.made.ReleaseSamples()
	})
}

// Release undoes one Retain. It may be called from any goroutine.
func (b *Batch) Release() {
	switch holders := b.holders.Add(-1); {
	case holders < 0:
		panic("reader: a batch was released more often than it was retained")
	case holders == 0:
		b.made.Release()
		b.Tensors = nil
	}
}

// HandOver says that the tensors will be used on a CUDA stream other than the default one, given as a CUstream. Their
// memory is then not reused before the work that is queued there, by the time of the last Release, is done.
func (b *Batch) HandOver(stream uintptr) (err error) {
	for _, tensor := range b.Tensors {
		err = errors.Join(err, tensor.HandOver(stream))
	}
	return err
}
