// Package packed is the output that copies documents' tokens into rows of a fixed length, at the places that the plan
// gave them.
package packed

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/output"
)

const indexBytes = 8 // positions and segments are int64, which embeddings take as they are

// Output implements output.Output.
type Output struct {
	Field     string
	RowTokens int
	PadValue  float64

	dtype atomic.Pointer[string] // that of the first sound document
}

// Cost implements output.Output. It counts tokens of two bytes, with their positions and segments.
func (o *Output) Cost(sampleBytes int64) output.Cost {
	return output.Cost{Bytes: sampleBytes * (1 + indexBytes)}
}

func (o *Output) tokensOf(sample *output.Sample) (fields.Array, error) {
	data, has := sample.Field(o.Field)
	if !has {
		return fields.Array{}, output.Missing(o.Field)
	}
	value, err := fields.Reserve(func(int64) error { return nil }).Decode(o.Field, data)
	array, isArray := value.(fields.Array)
	if err == nil && (!isArray || len(array.Shape) != 1) {
		err = output.Mismatchf("--pack needs an array with one axis")
	}
	return array, output.InField(o.Field, err)
}

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (output.Filler, error) {
	if o.dtype.Load() == nil {
		for sample := range b.Peek() {
			if array, err := o.tokensOf(sample); err == nil && len(array.Data) > 0 {
				o.dtype.Store(&array.DType)
				break
			}
		}
	}
	f := &filler{Output: o, batch: b, dtype: "int64"}
	if known := o.dtype.Load(); known != nil {
		f.dtype = *known
	}
	var ok bool
	if f.padding, ok = fields.EncodeNumber(f.dtype, o.PadValue); !ok {
		return output.Filler{}, fmt.Errorf("%s is %s, which cannot be padded with %v (see --pad-value)", o.Field, f.dtype, o.PadValue)
	}
	if size := int64(b.Packed.Rows) * int64(o.RowTokens) * int64(len(f.padding)+2*indexBytes); size > b.Budget.Ceiling {
		return output.Filler{}, b.Budget.TooSmall(2*size, "two batches of packed rows", "lower --batch")
	}
	var err error
	add := func(name, dtype string) *output.Tensor {
		t := &output.Tensor{Name: name, DType: dtype, RowShape: []int{o.RowTokens}, RowBytes: o.RowTokens * fields.ItemSize(dtype), IsFixed: true, OwnRows: b.Packed.Rows}
		if err == nil {
			err = b.Add(t)
		}
		return t
	}
	f.tokens, f.positions, f.segments = add(o.Field, f.dtype), add(o.Field+".positions", "int64"), add(o.Field+".segments", "int64")
	f.arrays = make([]fields.Array, len(b.Items))
	return output.Filler{Row: f.parse, Finish: f.finish}, err
}

type filler struct {
	*Output
	batch                       *output.Batch
	dtype                       string
	padding                     []byte // one token
	arrays                      []fields.Array
	tokens, positions, segments *output.Tensor
}

func (f *filler) parse(_ *output.Worker, item int) (err error) {
	if f.batch.IsFiller {
		return nil
	}
	if f.arrays[item], err = f.tokensOf(&f.batch.Samples[item]); err != nil {
		return err
	}
	switch array, total := f.arrays[item], f.batch.Packed.Tokens[item].Total; {
	case array.Shape[0] != total:
		return output.InField(f.Field, fmt.Errorf("it has %d tokens, and the column %s.length says %d", array.Shape[0], f.Field, total))
	case array.DType != f.dtype && total > 0:
		return output.InField(f.Field, output.Mismatchf("its tokens are %s, and the others' are %s", array.DType, f.dtype))
	}
	return nil
}

// finish writes the rows. A bad document leaves no gap: those after it move up.
func (f *filler) finish() error {
	planned := f.batch.Packed.Tokens
	for row, item := 0, 0; row < f.batch.Packed.Rows; row++ {
		tokens, positions, segments := f.tokens.Row(row), f.positions.Row(row), f.segments.Row(row)
		for segment := uint64(1); item < len(planned) && planned[item].Row == row; item++ {
			own := planned[item]
			if f.batch.Faults[item] != nil || own.Count == 0 {
				continue
			}
			tokens = tokens[copy(tokens, f.arrays[item].Data[own.Start*len(f.padding):][:own.Count*len(f.padding)]):]
			for position := range own.Count {
				binary.NativeEndian.PutUint64(positions[position*indexBytes:], uint64(position))
				binary.NativeEndian.PutUint64(segments[position*indexBytes:], segment)
			}
			positions, segments, segment = positions[own.Count*indexBytes:], segments[own.Count*indexBytes:], segment+1
		}
		copy(tokens, slices.Repeat(f.padding, len(tokens)/len(f.padding)))
		clear(positions)
		clear(segments)
	}
	// A document that was split is a sample of the batch that has its start, and only of that.
	for item, own := range planned {
		if own.Start > 0 && f.batch.Faults[item] == nil {
			f.batch.Faults[item] = output.ErrContinued
		}
	}
	return nil
}
