// Package apart is the output that runs other outputs on each sample by itself, and turns their tensors into the sample's
// values. Its pictures therefore need not have one size, and can be handed to a function.
package apart

import (
	"bytes"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Output implements output.Output and output.DeviceUser.
type Output struct {
	// Outputs must do all their work in Row and Seal, and on the host.
	Outputs []output.Output
	// Finish, unless nil, makes the values out of the one tensor. It and the steps then draw from Stream, and so
	// independently of the sample's other pictures.
	Finish func(pixels output.Array, seed uint64) (map[string]any, error)
	Stream uint64
	// IsKept says that the values last as long as their batch, so that they count towards its memory.
	IsKept bool

	pool     output.Pool
	hasViews sync.Map // by the name of each value that has been made
}

// Open implements output.DeviceUser.
func (o *Output) Open(gpuupload.Device) (err error) {
	o.pool.Device, err = gpuupload.Open("cpu")
	return err
}

// Close implements output.DeviceUser.
func (o *Output) Close() error {
	if o.pool.Device == nil {
		return nil
	}
	return o.pool.Close()
}

// Cost implements output.Output. It counts the values, and the tensors that they are stacked in.
func (o *Output) Cost(sampleBytes int64) (sum output.Cost) {
	for _, each := range o.Outputs {
		cost := each.Cost(sampleBytes)
		sum.Bytes, sum.WorkerBytes = sum.Bytes+2*cost.Bytes, sum.WorkerBytes+cost.WorkerBytes
		sum.Varies, sum.IsSlow = sum.Varies || cost.Varies, sum.IsSlow || cost.IsSlow
	}
	return sum
}

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (output.Filler, error) {
	return output.Filler{Row: func(w *output.Worker, row int) error { return o.make(w, b, row) }}, nil
}

func (o *Output) make(w *output.Worker, b *output.Batch, row int) error {
	single, draws := b.Single(row, &o.pool), seeded.New(b.Items[row].Seed, o.Stream)
	defer single.ReleaseTensors()
	if o.Finish != nil {
		single.Items[0].Seed = draws.Uint64()
	}
	fillers, err := output.Begin(o.Outputs, single)
	if err == nil {
		err = fillers.Fill(w, 0)
	}
	if err == nil {
		err = fillers.Arranged()
	}
	for _, t := range single.Tensors {
		if err == nil {
			err = t.Upload(1)
		}
		if err == nil && o.Finish != nil {
			err = o.finish(b, row, t, draws.Uint64())
		} else if err == nil {
			err = o.keep(w, b, row, t)
		}
	}
	return err
}

func (o *Output) finish(b *output.Batch, row int, t *output.Tensor, seed uint64) error {
	values, err := o.Finish(t.HostRowOf(0), seed)
	for name, value := range values {
		if laidOut, _ := value.(output.LaidOut); laidOut.Layout&output.Joined == 0 {
			o.hasViews.LoadOrStore(name, false)
		}
	}
	b.SetAll(row, values)
	return err
}

func (o *Output) keep(w *output.Worker, b *output.Batch, row int, t *output.Tensor) error {
	if o.IsKept {
		if err := b.Reserve(w, row, int64(len(t.Data))); err != nil {
			return err
		}
	}
	array := output.Array{DType: t.DType, Shape: t.RowShape, Data: bytes.Clone(t.Data)}
	if t.Views > 0 {
		array.Shape = append([]int{t.Views}, t.RowShape...)
	}
	if t.ReplacesField {
		output.ReplaceDecoded(&b.Samples[row], array.Data[:len(array.Data)/max(1, t.Views)])
	}
	if !t.IsWhole {
		o.hasViews.LoadOrStore(t.Name, t.Views > 0)
	}
	b.Set(row, t.Name, output.Public.Array(array), false)
	return nil
}

// StackAlike adds to a batch's tensors each of this output's values that has one shape in all its samples. It leaves the
// names that are taken.
func (o *Output) StackAlike(samples []output.Sample, tensors map[string]output.Array) {
	o.hasViews.Range(func(name, hasViews any) bool {
		if _, isTaken := tensors[name.(string)]; !isTaken {
			if stacked, areAlike := stack(samples, name.(string), hasViews.(bool)); areAlike {
				tensors[name.(string)] = stacked
			}
		}
		return true
	})
}

func stack(samples []output.Sample, name string, hasViews bool) (stacked output.Array, areAlike bool) {
	arrays := make([]output.Array, len(samples))
	for row := range samples {
		array, isArray := output.AsArray(samples[row].Values[name])
		arrays[row] = array
		if !isArray || array.DType != arrays[0].DType || !slices.Equal(array.Shape, arrays[0].Shape) {
			return stacked, false
		}
	}
	if len(arrays) == 0 {
		return stacked, false
	}
	first, views, axis := arrays[0], 1, 0
	if hasViews {
		views, axis = first.Shape[0], 1
	}
	size := len(first.Data) / views
	stacked = output.Array{DType: first.DType, Shape: slices.Insert(slices.Clone(first.Shape), axis, len(arrays)), Data: make([]byte, 0, len(arrays)*len(first.Data))}
	for view := range views {
		for _, array := range arrays {
			stacked.Data = append(stacked.Data, array.Data[view*size:][:size]...)
		}
	}
	return stacked, true
}
