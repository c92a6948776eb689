package stack

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// stack pads the good samples' arrays to the largest. It always gives their sizes too, so that all batches have the same
// tensors.
func (f *filler) stack(model *output.NamedArray) error {
	b, arrays := f.batch, make([]*output.NamedArray, len(f.batch.Faults))
	for row := range arrays {
		if b.Faults[row] == nil {
			arrays[row] = find(b.Arrays[row], model.Name)
		}
	}
	shape := largestShape(model, arrays)
	if err := f.awaitRoom(model, shape, arrays); err != nil {
		return err
	}
	t := &output.Tensor{Name: model.Name, DType: model.DType, RowShape: shape}
	if model.Layout&output.ViewsFirst != 0 && !isEmpty(model) {
		t.Views, t.RowShape = shape[0], shape[1:]
	}
	err := b.Add(t)
	for row, array := range arrays {
		if array != nil && err == nil {
			err = f.write(t, row, array)
		}
	}
	rank, hasLengths := len(shape), model.Layout&output.NoLengths == 0
	if err == nil && rank > 0 && hasLengths {
		err = f.addSizes(model.Name+".lengths", nil, arrays)
	}
	if err == nil && model.Layout&output.PadsAll != 0 && (rank > 1 || (rank == 1 && !hasLengths)) {
		err = f.addSizes(model.Name+".shapes", []int{rank}, arrays)
	}
	return err
}

func largestShape(model *output.NamedArray, arrays []*output.NamedArray) []int {
	shape, axes := slices.Clone(model.Shape), min(1, len(model.Shape))
	clear(shape[:axes])
	for _, array := range arrays {
		for axis := 0; array != nil && len(array.Shape) == len(shape) && axis < len(shape); axis++ {
			if axis < axes || model.Layout&output.PadsAll != 0 {
				shape[axis] = max(shape[axis], array.Shape[axis])
			}
		}
	}
	return shape
}

func (f *filler) awaitRoom(model *output.NamedArray, shape []int, arrays []*output.NamedArray) error {
	b := f.batch
	size := float64(fields.ItemSize(model.DType) * len(b.Samples))
	for _, length := range shape {
		size *= float64(length)
	}
	padding := size
	for _, array := range arrays {
		if array != nil {
			padding -= float64(len(array.Data))
		}
	}
	if size > float64(b.Budget.Ceiling) || padding > float64(b.MostValueBytes()) {
		return b.Budget.TooSmall(int64(min(max(2*size, 4*padding), 1<<60)), fmt.Sprintf("two batches of %s, padded to %v", model.Name, shape), "lower {batch}")
	}
	b.AwaitRoomForPadding(int64(padding))
	return nil
}

// write puts one sample's array in its row, or in that of each view.
func (f *filler) write(t *output.Tensor, row int, array *output.NamedArray) error {
	data, shape := array.Data[:len(array.Data)-array.Stuffing*fields.ItemSize(t.DType)], array.Shape
	var padding []byte
	if len(data) < max(1, t.Views)*t.RowBytes {
		var canPad bool
		value := f.PadValues.Of(t.Name)
		if padding, canPad = fields.EncodeNumber(t.DType, value); !canPad {
			return setting.Errorf("%s is %s, which cannot be padded with %v ({pad-value} takes a value for each tensor, as in %[1]s=0)", t.Name, t.DType, value)
		}
	}
	if t.Views == 0 {
		copyPadded(t.Row(row), t.RowShape, data, shape, padding)
	}
	for view := range t.Views {
		var own []byte
		if size := len(data) / max(1, shape[0]); view < shape[0] {
			own = data[view*size:][:size]
		}
		copyPadded(t.Row(t.Place(view, row)), t.RowShape, own, shape[1:], padding)
	}
	return nil
}

// copyPadded copies an array to the start of each axis of a larger one, and fills the rest with the element padding.
func copyPadded(to []byte, toShape []int, from []byte, fromShape []int, padding []byte) {
	if len(from) == 0 || len(toShape) <= 1 || slices.Equal(toShape[1:], fromShape[1:]) {
		to = to[copy(to, from):]
	} else {
		size := len(to) / toShape[0]
		for part := range slices.Chunk(from, len(from)/fromShape[0]) {
			copyPadded(to[:size], toShape[1:], part, fromShape[1:], padding)
			to = to[size:]
		}
	}
	output.Repeat(to, padding)
}

// addSizes adds a tensor of each array's length or, with a rowShape, of its whole shape. One of that name that the user has
// made goes first.
func (f *filler) addSizes(name string, rowShape []int, arrays []*output.NamedArray) error {
	if slices.ContainsFunc(f.models, func(model *output.NamedArray) bool { return model.Name == name }) {
		return nil
	}
	t := &output.Tensor{Name: name, DType: "int64", RowShape: rowShape}
	if err := f.batch.Add(t); err != nil {
		return err
	}
	for row, array := range arrays {
		if array == nil {
			continue
		}
		clear(t.Row(row))
		for axis := range min(len(array.Shape), t.RowBytes/8) {
			binary.NativeEndian.PutUint64(t.Row(row)[8*axis:], uint64(array.Shape[axis]-array.Stuffing)) // only one axis is ever stuffed
		}
	}
	return nil
}
