// Package packed is the output that copies documents' tokens into rows of a fixed length, at the places that the plan
// gave them.
package packed

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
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

	firstType atomic.Pointer[string] // for a batch without tokens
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
	dtype  string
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

// checkTypes gives the batch the type that most of its documents have. Whole numbers of several types become int64.
func (f *filler) checkTypes() error {
	hasTokens := func(item int) bool { return f.batch.Faults[item] == nil && len(f.arrays[item].Data) > 0 }
	usual, counts := "", map[string]int{}
	for item, array := range f.arrays {
		if hasTokens(item) {
			wide := widest(array.DType)
			counts[wide]++
			if counts[wide] > counts[usual] {
				usual = wide
			}
		}
	}
	for item, array := range f.arrays {
		switch {
		case !hasTokens(item):
		case widest(array.DType) != usual:
			f.batch.Fail(item, output.InField(f.Field, output.Mismatchf("its tokens are %s, unlike most of its batch", array.DType)))
		case f.dtype == "":
			f.dtype = array.DType
		case f.dtype != array.DType:
			f.dtype = usual
		}
	}
	if f.firstType.Load() == nil {
		f.batch.AwaitEarlier() // or it would depend on which batch is faster
		if f.dtype != "" {
			f.firstType.CompareAndSwap(nil, new(f.dtype))
		}
	}
	return nil
}

func widest(dtype string) string {
	if strings.Contains(dtype, "int") && dtype != "uint64" {
		return "int64"
	}
	return dtype
}

// widen copies whole numbers into int64.
func widen(to []byte, from []byte, dtype string) {
	size := fields.ItemSize(dtype)
	for i := range len(to) / 8 {
		number, _ := fields.Array{DType: dtype, Data: from[i*size:][:size]}.Number() // which is exact, as they have 32 bits at most
		binary.NativeEndian.PutUint64(to[8*i:], uint64(int64(number)))
	}
}

func (f *filler) finish() (err error) {
	b, dtype := f.batch, cmp.Or(f.dtype, *cmp.Or(f.firstType.Load(), new("int64")))
	padding, canPad := fields.EncodeNumber(dtype, f.PadValue)
	if !canPad {
		return setting.Errorf("%s is %s, which cannot be padded with %v (see {pad-value})", f.Field, dtype, f.PadValue)
	}
	if err := b.CheckTensorFits(int64(b.Packed.Rows)*int64(f.RowTokens)*int64(len(padding)+2*indexBytes), "packed rows"); err != nil {
		return err
	}
	err = f.addRows(f.Field, dtype, padding, func(to []byte, item, _ int) {
		array := &f.arrays[item]
		from := array.Data[b.Packed.Tokens[item].Start*fields.ItemSize(array.DType):]
		if array.DType == dtype {
			copy(to, from)
		} else {
			widen(to, from, array.DType)
		}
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
