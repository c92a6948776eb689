package stack

import (
	"slices"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/output"
)

// join concatenates the arrays whose layout is Joined, and pads their other axes with zeros.
func (f *filler) join() error {
	for _, model := range f.models {
		if model.Layout&output.Joined == 0 {
			continue
		}
		model = f.typed(f.batch, model)
		var arrays []*output.NamedArray
		length := 0
		for _, sample := range f.batch.Samples {
			if array, has := output.AsArray(sample.Values[model.Name]); has && len(array.Shape) > 0 && array.Shape[0] > 0 {
				arrays, length = append(arrays, &output.NamedArray{LaidOut: output.LaidOut{Array: array}}), length+array.Shape[0]
			}
		}
		inner := largestShape(model, arrays)[min(1, len(model.Shape)):]
		t, err := f.batch.AddShaped(model.Name, model.DType, slices.Concat([]int{length}, inner)...)
		if err != nil {
			return err
		}
		rest, zero := t.Row(0), make([]byte, fields.ItemSize(t.DType))
		for _, array := range arrays {
			size := t.RowBytes / length * array.Shape[0]
			copyPadded(rest[:size], slices.Concat(array.Shape[:1], inner), array.Data, array.Shape, zero)
			rest = rest[size:]
		}
	}
	return nil
}
