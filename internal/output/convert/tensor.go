package convert

import (
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
)

// Conversion is that of one tensor of pictures or clips.
type Conversion struct {
	// Result lacks the sizes.
	Result gpuupload.Pictures
	// Converts is false for pictures that go in a plain buffer as they are.
	Converts bool
}

// New takes a result of For, and the most erasures that a picture can have.
func New(result gpuupload.Pictures, erasures int) (Conversion, error) {
	result.Erasures = erasures
	return Conversion{result, result.DType != "uint8" || result.ChannelsFirst || erasures > 0}, result.Check()
}

// HostBytes is the host memory for one picture.
func (c Conversion) HostBytes(shape decode.Shape, onHost bool) int64 {
	c.Result.Height, c.Result.Width = shape.Height, shape.Width
	if c.Converts && onHost {
		return int64(c.Result.RowBytes() + c.Result.ResultRowBytes())
	}
	return int64(c.Result.RowBytes())
}

// AddTensor gives a batch the tensor. views and frames are as in output.Tensor.
func (c Conversion) AddTensor(b *output.Batch, name string, shape decode.Shape, views, frames int) (_ *output.Tensor, err error) {
	result, ofFrames := c.Result, []int{frames}[:min(1, frames)]
	result.Rows, result.Height, result.Width = len(b.Samples)*max(1, views)*max(1, frames), shape.Height, shape.Width
	if err := b.CheckTensorFits(c.HostBytes(shape, b.Pool.IsHost())*int64(result.Rows), fmt.Sprintf("%v pictures", shape)); err != nil {
		return nil, err
	}
	pixels := &output.Array{DType: "uint8", Shape: slices.Concat(ofFrames, []int{shape.Height, shape.Width, result.Channels})}
	t := &output.Tensor{Name: name, DType: result.DType, RowShape: pixels.Shape, RowBytes: max(1, frames) * result.RowBytes(), Views: views, Frames: frames, IsFixed: true, HostRow: pixels}
	if result.ChannelsFirst {
		t.RowShape = slices.Concat(ofFrames, []int{result.Channels, shape.Height, shape.Width})
	}
	if c.Converts {
		if t.Buffer, err = b.Pool.GetPictures(result); err != nil {
			return nil, err
		}
	}
	return t, b.Add(t)
}

// Filled hands one view of a sample to its tensor's conversion, with the flip and the erasures that were left to that.
func Filled(t *output.Tensor, view, row int, drawn *decode.Row) error {
	buffer, converts := t.Buffer.Buffer.(gpuupload.PictureBuffer)
	first := t.Place(view, row) * max(1, t.Frames)
	for picture := first; converts && picture < first+max(1, t.Frames); picture++ {
		buffer.Filled(picture, drawn.OwesFlip)
		for number, box := range drawn.Erasures {
			if err := gpuupload.Erase(buffer, picture, number, gpuupload.Erasure(box)); err != nil {
				return err
			}
		}
	}
	return nil
}

// ShapeIn is the shape that the steps give every picture of a batch, if there is one.
func ShapeIn(b *output.Batch, steps *decode.Steps) (shape decode.Shape, isFixed bool) {
	if steps.HasBucket() && b.Bucket != [2]int{} {
		return decode.Shape{Width: b.Bucket[0], Height: b.Bucket[1]}, true
	}
	return steps.FixedShape()
}

// ShapeOf is ShapeIn, or else the shape of the first sample that ofRow can tell.
func ShapeOf(b *output.Batch, steps *decode.Steps, ofRow func(row int) (decode.Shape, error)) decode.Shape {
	if shape, isFixed := ShapeIn(b, steps); isFixed {
		return shape
	}
	for row := range b.Peek() {
		if shape, err := ofRow(row); err == nil {
			return shape
		}
	}
	return decode.Shape{Width: 1, Height: 1}
}
