package reader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/fields"
)

const lengthsSuffix = ".lengths"

// namedArray is a value that goes in a tensor.
type namedArray struct {
	name string
	Array
}

func findArray(arrays []namedArray, name string) *namedArray {
	if i := slices.IndexFunc(arrays, func(a namedArray) bool { return a.name == name }); i >= 0 {
		return &arrays[i]
	}
	return nil
}

// stacksWith allows two arrays to differ in their first axis alone. nil is a sample's lack of one.
func (a *namedArray) stacksWith(b *namedArray) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.DType == b.DType && len(a.Shape) == len(b.Shape) && (len(a.Shape) == 0 || slices.Equal(a.Shape[1:], b.Shape[1:]))
}

// rejectOddRows makes bad samples of those whose arrays cannot be stacked with most of the others'.
func (b *builder) rejectOddRows() {
	var names []string
	for row, arrays := range b.arrays {
		for _, array := range arrays {
			if err := array.check(); err != nil && b.faults[row] == nil {
				b.fail(row, array.name, err)
			} else if b.faults[row] == nil && !slices.Contains(names, array.name) {
				names = append(names, array.name)
			}
		}
	}
	for _, name := range names {
		usual := b.usualArray(name)
		for row, arrays := range b.arrays {
			switch array := findArray(arrays, name); {
			case b.faults[row] != nil || array.stacksWith(usual):
			case array == nil:
				b.fail(row, name, errMissing)
			case usual == nil:
				b.fail(row, name, errors.New("most samples in its batch do not have it"))
			default:
				b.fail(row, name, fmt.Errorf("%v cannot be batched with the others' %v (only the first axis is padded)", array.Array, usual.Array))
			}
		}
	}
}

func (b *builder) usualArray(name string) (usual *namedArray) {
	var kinds []*namedArray
	var counts []int
	most := 0
	for row, arrays := range b.arrays {
		if b.faults[row] != nil {
			continue
		}
		array := findArray(arrays, name)
		kind := slices.IndexFunc(kinds, array.stacksWith)
		if kind < 0 {
			kind, kinds, counts = len(kinds), append(kinds, array), append(counts, 0)
		}
		if counts[kind]++; counts[kind] > most || (counts[kind] == most && usual == nil) {
			usual, most = kinds[kind], counts[kind]
		}
	}
	return usual
}

// stackArrays makes a tensor of each array that the samples have. rows are those of the plan that fill the batch in
// turn; with none, the tensors are zeros like the last batch's, since a training loop expects the same ones each step.
func (b *builder) stackArrays(rows []int) error {
	if len(rows) > 0 {
		b.lastArrays = b.arrays[rows[0]]
	} else if b.lastArrays == nil && b.withClasses {
		b.lastArrays = []namedArray{{classField, Array{DType: "int64"}}}
	}
	for _, model := range b.lastArrays {
		arrays := make([]Array, len(b.batch.Samples))
		for row := range arrays {
			if arrays[row] = (Array{DType: model.DType, Shape: model.Shape}); len(rows) > 0 {
				arrays[row] = findArray(b.arrays[rows[row%len(rows)]], model.name).Array
			}
		}
		if err := b.stack(model.name, arrays); err != nil {
			return err
		}
	}
	return nil
}

// stack pads arrays with zeros to the longest. It always gives the lengths, so that batches have the same tensors.
func (b *builder) stack(name string, arrays []Array) error {
	c := &column{name: name, dtype: arrays[0].DType, rowShape: slices.Clone(arrays[0].Shape), rowBytes: fields.ItemSize(arrays[0].DType)}
	var lengths []byte
	for i := 0; i < len(arrays) && len(c.rowShape) > 0; i++ {
		c.rowShape[0], lengths = max(c.rowShape[0], arrays[i].Shape[0]), binary.NativeEndian.AppendUint64(lengths, uint64(arrays[i].Shape[0]))
	}
	size := float64(c.rowBytes * len(arrays))
	for _, length := range c.rowShape {
		c.rowBytes, size = c.rowBytes*length, size*float64(length)
	}
	if memory := b.reader.opts.Memory; size > float64(memory) {
		return tooSmall(memory, int64(min(2*size, 1<<60)), fmt.Sprintf("two batches of %s, padded to %v", name, c.rowShape), "lower --batch")
	}
	if err := b.add(c); err != nil {
		return err
	}
	for row, array := range arrays {
		clear(c.row(row)[copy(c.row(row), array.Data):])
	}
	if lengths == nil {
		return nil
	}
	c = &column{name: name + lengthsSuffix, dtype: "int64", rowBytes: len(lengths) / len(arrays)}
	err := b.add(c)
	if err == nil {
		copy(c.buffer.Host(), lengths)
	}
	return err
}

// collate makes the tensors that Options.Collate returns.
func (b *builder) collate() error {
	made, err := callUser(func() (any, error) { return b.reader.opts.Collate(b.batch.Samples) })
	arrays, _ := made.(map[string]Array)
	for _, name := range slices.Sorted(maps.Keys(arrays)) {
		if err == nil {
			err = b.uploadArray(name, arrays[name])
		}
	}
	if err != nil {
		return fmt.Errorf("collating step %d of epoch %d: %w", b.batch.Step, b.batch.Epoch, err)
	}
	return nil
}

func (b *builder) uploadArray(name string, array Array) error {
	if err := array.check(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	buffer, err := b.batch.pool.get(len(array.Data), true)
	if err != nil {
		return err
	}
	b.batch.buffers = append(b.batch.buffers, buffer)
	return b.upload(name, array.DType, array.Shape, buffer, copy(buffer.Host(), array.Data))
}
