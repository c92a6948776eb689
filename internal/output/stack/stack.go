// Package stack is the output that makes a tensor of each value that is numbers. It pads arrays as their Layout says.
package stack

import (
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/output"
)

// Output implements output.Output.
type Output struct {
	// IsBulk says that the arrays may be most of each sample.
	IsBulk    bool
	PadValues output.PadValues

	// known holds, by name, the first array that was not empty, since an empty one need not tell its type.
	known sync.Map
}

// Cost implements output.Output. It counts the values, and the tensors that they are stacked in.
func (o *Output) Cost(sampleBytes int64) output.Cost {
	if !o.IsBulk {
		return output.Cost{}
	}
	return output.Cost{Bytes: 2 * sampleBytes}
}

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (output.Filler, error) {
	b.Arrays = make([][]output.NamedArray, max(len(b.Items), len(b.Samples)))
	f := &filler{Output: o, batch: b}
	return output.Filler{Check: f.check, Finish: f.finish, Arranged: f.join}, nil
}

type filler struct {
	*Output
	batch *output.Batch
	// models has an array of the usual kind under each name. isSettled says that a good sample has shown the names.
	models    []*output.NamedArray
	isSettled bool
}

// check leaves only samples whose arrays stack. Those that come after an earlier check must fit the ones that passed it.
func (f *filler) check() error {
	b := f.batch
	var names []string
	for _, model := range f.models {
		names = append(names, model.Name)
		rejectOthers(b, model.Name, model)
	}
	for row, arrays := range b.Arrays[:len(b.Faults)] {
		for _, array := range arrays {
			if b.Faults[row] != nil {
				break
			}
			switch err := output.CheckArray(array.Array); {
			case err != nil:
				b.Fail(row, output.InField(array.Name, err))
			case slices.Contains(names, array.Name):
			case f.isSettled:
				rejectOthers(b, array.Name, nil)
			default:
				names = append(names, array.Name)
			}
		}
	}
	f.models = nil
	for _, name := range names {
		if model := usualArray(b, name); rejectOthers(b, name, model) {
			f.models = append(f.models, model)
		}
	}
	f.isSettled = slices.Contains(b.Faults, nil)
	return nil
}

func (f *filler) finish() error {
	for _, model := range f.models {
		if model.Layout&output.Joined != 0 {
			continue
		}
		if err := f.stack(f.typed(f.batch, model)); err != nil {
			return err
		}
	}
	return nil
}

// typed returns the model or, in place of an empty one, the first of its name that was not empty.
func (o *Output) typed(b *output.Batch, model *output.NamedArray) *output.NamedArray {
	known, isKnown := o.known.Load(model.Name)
	if !isKnown {
		b.AwaitEarlier() // or the type would depend on which batch is faster
		known, isKnown = o.known.Load(model.Name)
	}
	if isKnown && isEmpty(model) {
		return known.(*output.NamedArray)
	}
	if !isKnown && !isEmpty(model) {
		o.known.Store(model.Name, &output.NamedArray{Name: model.Name, LaidOut: output.LaidOut{Array: output.Array{DType: model.DType, Shape: model.Shape}, Layout: model.Layout}})
	}
	return model
}

func find(arrays []output.NamedArray, name string) *output.NamedArray {
	if i := slices.IndexFunc(arrays, func(a output.NamedArray) bool { return a.Name == name }); i >= 0 {
		return &arrays[i]
	}
	return nil
}

func isEmpty(a *output.NamedArray) bool { return a != nil && len(a.Shape) > 0 && a.Shape[0] == 0 }

// stacks allows two arrays to differ as their layout does. An empty one, such as the boxes of a picture that has
// none, goes with any: NumPy makes floats of one axis of an empty list. nil is a sample's lack of an array.
func stacks(a, b *output.NamedArray) bool {
	switch {
	case a == nil || b == nil:
		return a == b
	case len(a.Shape) == 0 || len(b.Shape) == 0:
		return a.DType == b.DType && len(a.Shape) == len(b.Shape)
	case a.Layout&(output.PadsAll|output.NoLengths) == output.NoLengths:
		return a.DType == b.DType && slices.Equal(a.Shape, b.Shape)
	case isEmpty(a) || isEmpty(b):
		return true
	}
	return a.DType == b.DType && len(a.Shape) == len(b.Shape) && (a.Layout&output.PadsAll != 0 || slices.Equal(a.Shape[1:], b.Shape[1:]))
}

// usualArray returns an array of the kind that most good samples have under a name, or nil if most have none.
func usualArray(b *output.Batch, name string) *output.NamedArray {
	var kinds []*output.NamedArray
	var counts []int
	usual := 0
	for row, arrays := range b.Arrays[:len(b.Faults)] {
		if b.Faults[row] != nil {
			continue
		}
		array := find(arrays, name)
		kind := slices.IndexFunc(kinds, func(known *output.NamedArray) bool { return stacks(array, known) })
		if kind < 0 {
			kind, kinds, counts = len(kinds), append(kinds, array), append(counts, 0)
		} else if isEmpty(kinds[kind]) && (!isEmpty(array) || len(array.Shape) > len(kinds[kind].Shape)) {
			kinds[kind] = array
		}
		counts[kind]++
		if counts[kind] > counts[usual] || (counts[kind] == counts[usual] && kinds[usual] == nil) {
			usual = kind
		}
	}
	if kinds == nil {
		return nil
	}
	return kinds[usual]
}

// rejectOthers makes bad samples of those whose array does not stack with the model, and reports whether there is one.
func rejectOthers(b *output.Batch, name string, model *output.NamedArray) bool {
	for row, arrays := range b.Arrays[:len(b.Faults)] {
		switch array := find(arrays, name); {
		case b.Faults[row] != nil || stacks(array, model):
		case (array == nil || model == nil) && hasOtherThanNumbers(b, name):
			b.Fail(row, output.InField(name, output.Mismatchf("it is numbers in some samples of its batch and not in others (return one kind, or always put it in a list)")))
		case array == nil:
			b.Fail(row, output.Missing(name))
		case model == nil:
			b.Fail(row, output.InField(name, output.Mismatchf("most samples in its batch do not have it (leave it out with {fields}, or batch it with a collate function)")))
		case name == "audio":
			b.Fail(row, output.Mismatchf("its audio of %v cannot be batched with the others' %v (add the audio step mono)", array.Array, model.Array))
		case array.Layout&output.PadsAll != 0 || len(array.Shape) == 0:
			b.Fail(row, output.InField(name, output.Mismatchf("%v cannot be batched with the others' %v (give them one type and as many axes, or put each in a list)", array.Array, model.Array)))
		case array.Layout&output.NoLengths != 0:
			b.Fail(row, output.InField(name, output.Mismatchf("%v cannot be batched with the others' %v (end the transform with a crop or a resize to one size)", array.Array, model.Array)))
		default:
			b.Fail(row, output.InField(name, output.Mismatchf("%v cannot be batched with the others' %v, as only the first axis is padded (make them alike in a stage, or batch them with a collate function)", array.Array, model.Array)))
		}
	}
	return model != nil
}

func hasOtherThanNumbers(b *output.Batch, name string) bool {
	for row := range b.Faults {
		if _, has := b.Samples[row].Values[name]; has && find(b.Arrays[row], name) == nil {
			return true
		}
	}
	return false
}
