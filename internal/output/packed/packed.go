// Package packed is the output that copies documents' tokens into rows of a fixed length, at the places that the plan
// gave them.
package packed

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

const indexBytes = 8 // positions and segments are int64, which embeddings take as they are

// Output implements output.Output, for one field.
type Output struct {
	Field string
	// First is the field whose lengths the rows were planned from. Only its output adds positions and segments.
	First     string
	RowTokens int
	PadValue  float64

	dtype atomic.Pointer[string] // that of the first sound document
}

// Cost implements output.Output. It counts tokens of two bytes, with their positions and segments.
func (o *Output) Cost(sampleBytes int64) output.Cost {
	if o.Field != o.First {
		return output.Cost{Bytes: sampleBytes}
	}
	return output.Cost{Bytes: sampleBytes * (1 + indexBytes)}
}

// tokensOf takes the value that a decoder or a stage has made, or else views the field where it lies.
func (o *Output) tokensOf(b *output.Batch, item int) (array output.Array, err error) {
	if value, isMade := b.Samples[item].Values[o.Field]; isMade {
		b.Unset(item, o.Field)
		if array, isMade = output.AsArray(value); isMade {
			err = output.CheckArray(array)
		}
	} else if data, has := b.Samples[item].Field(o.Field); has {
		value, err = fields.Reserve(func(int64) error { return nil }).Decode(o.Field, data)
		parsed, _ := value.(fields.Array)
		array = output.Array(parsed)
	} else {
		return array, output.Missing(o.Field)
	}
	if err == nil && len(array.Shape) != 1 {
		err = output.Mismatchf("{pack} needs an array with one axis")
	}
	return array, output.InField(o.Field, err)
}

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (output.Filler, error) {
	f := &filler{Output: o, batch: b, arrays: make([]output.Array, len(b.Items))}
	return output.Filler{Row: f.take, Check: f.checkTypes, Finish: f.finish}, nil
}

type filler struct {
	*Output
	batch  *output.Batch
	arrays []output.Array
}

func (f *filler) take(_ *output.Worker, item int) (err error) {
	if f.arrays[item], err = f.tokensOf(f.batch, item); err != nil || f.batch.IsFiller {
		return err
	}
	if length, total := f.arrays[item].Shape[0], f.batch.Packed.Tokens[item].Total; length != total {
		return output.InField(f.Field, fmt.Errorf("it has %d tokens, and the column %s.length says %d", length, f.First, total))
	}
	return nil
}

func (f *filler) checkTypes() error {
	if f.dtype.Load() == nil {
		f.batch.AwaitEarlier() // or the type would depend on which batch is faster
	}
	for item, array := range f.arrays {
		if f.batch.Faults[item] != nil || len(array.Data) == 0 {
			continue
		}
		if f.dtype.Load() == nil {
			f.dtype.Store(new(array.DType))
		}
		if usual := *f.dtype.Load(); array.DType != usual {
			f.batch.Fail(item, output.InField(f.Field, output.Mismatchf("its tokens are %s, and the others' are %s", array.DType, usual)))
		}
	}
	return nil
}

func (f *filler) finish() (err error) {
	b, dtype := f.batch, *cmp.Or(f.dtype.Load(), new("int64"))
	padding, canPad := fields.EncodeNumber(dtype, f.PadValue)
	if !canPad {
		return setting.Errorf("%s is %s, which cannot be padded with %v (see {pad-value})", f.Field, dtype, f.PadValue)
	}
	if err := b.CheckTensorFits(int64(b.Packed.Rows)*int64(f.RowTokens)*int64(len(padding)+2*indexBytes), "packed rows"); err != nil {
		return err
	}
	size := len(padding)
	err = f.addRows(f.Field, dtype, padding, func(to []byte, item, _ int) {
		copy(to, f.arrays[item].Data[b.Packed.Tokens[item].Start*size:])
	})
	if err != nil || f.Field != f.First {
		return err
	}
	zero := make([]byte, indexBytes)
	return errors.Join(
		f.addRows(f.Field+".positions", "int64", zero, func(to []byte, _, _ int) {
			for position := range len(to) / indexBytes {
				binary.NativeEndian.PutUint64(to[position*indexBytes:], uint64(position))
			}
		}),
		f.addRows(f.Field+".segments", "int64", zero, func(to []byte, _, segment int) {
			output.Repeat(to, binary.NativeEndian.AppendUint64(nil, uint64(segment)))
		}),
	)
}

// addRows makes a tensor, of which write fills each document's span. A bad document leaves no gap: those after it move up.
func (f *filler) addRows(name, dtype string, padding []byte, write func(to []byte, item, segment int)) error {
	b, planned := f.batch, f.batch.Packed.Tokens
	t := &output.Tensor{Name: name, DType: dtype, RowShape: []int{f.RowTokens}, IsFixed: true, OwnRows: b.Packed.Rows}
	if err := b.Add(t); err != nil {
		return err
	}
	for row, item := 0, 0; row < b.Packed.Rows; row++ {
		rest := t.Row(row)
		for segment := 1; item < len(planned) && planned[item].Row == row; item++ {
			if size := planned[item].Count * len(padding); b.Faults[item] == nil && size > 0 {
				write(rest[:size], item, segment)
				rest, segment = rest[size:], segment+1
			}
		}
		output.Repeat(rest, padding)
	}
	return nil
}
