package video

import (
	"errors"
	"fmt"

	"github.com/shardctl/shardctl/gpuupload"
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
	f, length := &filler{Output: o, batch: b}, o.clip.Length
	f.shape = f.shapeOf(b)
	if size := o.clipBytes(f.shape) * int64(len(b.Samples)); size > b.Budget.Ceiling {
		return output.Filler{}, b.Budget.TooSmall(2*size, fmt.Sprintf("two batches of clips of %v", f.shape), "lower {batch}")
	}
	result := o.result
	result.Rows, result.Height, result.Width = len(b.Samples)*o.clip.Frames(), f.shape.Height, f.shape.Width
	clip := &output.Array{DType: "uint8", Shape: []int{length, result.Height, result.Width, result.Channels}}
	f.pixels = &output.Tensor{Name: Name, DType: result.DType, RowShape: clip.Shape, RowBytes: length * result.RowBytes(), Frames: length, Views: o.clip.Count, IsFixed: true, HostRow: clip}
	f.frames = &output.Tensor{Name: Name + ".frames", DType: "int64", RowShape: []int{length}, RowBytes: 8 * length, Views: o.clip.Count, IsFixed: true}
	if result.ChannelsFirst {
		f.pixels.RowShape = []int{length, result.Channels, result.Height, result.Width}
	}
	if o.converts {
		f.pixels.Buffer, err = b.Pool.GetPictures(result)
	}
	if err == nil {
		err = errors.Join(b.Add(f.pixels), b.Add(f.frames))
	}
	if o.Geometry && err == nil {
		f.geometry, err = convert.AddGeometry(b, Name, o.clip.Count)
	}
	return output.Filler{Row: f.decode, Seal: f.convert}, err
}

// shapeOf is the shape that the steps fix, or else that of the batch's first sound video.
func (f *filler) shapeOf(b *output.Batch) decode.Shape {
	if f.steps.HasBucket() && b.Bucket != [2]int{} {
		return decode.Shape{Width: b.Bucket[0], Height: b.Bucket[1]}
	}
	if shape, isFixed := f.steps.FixedShape(); isFixed {
		return shape
	}
	for row := range b.Peek() {
		origin, err := f.peekAt(row)
		if err != nil {
			continue
		}
		if shape, err := f.steps.ShapeFor(origin); err == nil {
			return shape
		}
	}
	return decode.Shape{Width: 1, Height: 1}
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

// convert hands a clip's frames to the conversion, with the flip and the erasures that were left to it.
func (f *filler) convert(shared *output.Worker, row int) error {
	buffer, converts := f.pixels.Buffer.Buffer.(gpuupload.PictureBuffer)
	for clip, drawn := range f.workerOf(shared).drawn {
		first := f.pixels.Place(clip, row) * f.clip.Length
		for frame := first; converts && frame < first+f.clip.Length; frame++ {
			buffer.Filled(frame, drawn.OwesFlip)
			for number, box := range drawn.Erasures {
				if err := gpuupload.Erase(buffer, frame, number, gpuupload.Erasure(box)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
