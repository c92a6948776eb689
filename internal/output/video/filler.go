package video

import (
	"cmp"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/convert"
)

// filler is the output's state for one batch.
type filler struct {
	*Output
	batch          *output.Batch
	shape          decode.Shape
	pixels, frames *output.Tensor
	geometry       *convert.Geometry
}

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (_ output.Filler, err error) {
	f := &filler{Output: o, batch: b}
	f.shape = convert.ShapeOf(b, o.steps, func(row int) (decode.Shape, error) {
		origin, err := f.peekAt(row)
		if err != nil {
			return decode.Shape{}, err
		}
		return o.steps.ShapeFor(origin)
	})
	f.frames = &output.Tensor{Name: Name + ".frames", DType: "int64", RowShape: []int{o.clip.Length}, Views: o.clip.Count, IsFixed: true}
	if f.pixels, err = o.AddTensor(b, Name, f.shape, o.clip.Count, o.clip.Length); err == nil {
		err = b.Add(f.frames)
	}
	if o.Geometry && err == nil {
		f.geometry, err = convert.AddGeometry(b, Name, o.clip.Count)
	}
	return output.Filler{Row: f.decode, Seal: f.convert}, err
}

// peekAt finds the size of a row's video, from the decoded cache if it can.
func (f *filler) peekAt(row int) (decode.Origin, error) {
	file, err := f.videoOf(&f.batch.Samples[row])
	if err != nil {
		return decode.Origin{}, err
	}
	if entry := f.entryOf(row, file.Data); entry != nil {
		var w output.Worker
		if c, kept := parseEntry(entry.Peek(&w, &w.Scratch), f.clip.Frames()); kept != nil {
			return c.origin, nil
		}
	}
	room := f.batch.NewRoom()
	defer room.Release()
	info, err := ffmpeg.Probe(file.Data, room.Resize)
	return f.originOf(&info), err
}

func (f *filler) convert(shared *output.Worker, row int) (err error) {
	drawn := f.workerOf(shared).drawn
	for clip := range drawn {
		err = cmp.Or(err, convert.Filled(f.pixels, clip, row, &drawn[clip]))
	}
	return err
}
