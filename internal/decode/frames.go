package decode

import (
	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// BeginClip draws the operations of the decoder's one view, once for all the frames of a clip. It reads the row's Shape
// and LeavesFlip, and sets what DecodeViews would but for the pixels.
func (d *Decoder) BeginClip(origin Origin, row *Row, random *seeded.Rand) error {
	d.drawings[0].Rand = *random
	defer func() { *random = d.drawings[0].Rand }()
	return d.draw(0, origin, Shape(origin.Upright()), row)
}

// RenderFrame runs those operations on a whole frame in RGB.
func (d *Decoder) RenderFrame(dst []byte, frame picture.Pixels) {
	d.forgetSample()
	d.runOnFrame(d.addWholeView(0, dst), frame)
}

// KeepFrame is RenderFrame for only the steps that Steps.Split returns.
func (d *Decoder) KeepFrame(dst []byte, frame picture.Pixels) {
	d.forgetSample()
	d.runOnFrame(d.addKeptPart(0, dst), frame)
}

// FinishFrame goes on from a result of KeepFrame to that of RenderFrame.
func (d *Decoder) FinishFrame(dst, kept []byte) { d.finish(0, dst, kept) }

// KeptBytes is the length of a result of KeepFrame.
func (d *Decoder) KeptBytes() int { return d.views.steps[0].Bytes(d.drawings[0].keptShape()) }

func (d *Decoder) runOnFrame(j *job, frame picture.Pixels) {
	channels := d.views.steps[0].Channels()
	j.setFilters(1)
	if channels == 1 { // in a copy, since other clips may have the frame too
		d.greyFrame = grow(d.greyFrame, len(frame.Data))
		for y := j.y.from; y < j.y.to; y++ {
			row, grey := frame.Data[y*frame.Stride:], d.greyFrame[y*frame.Stride:]
			for x := j.x.from; x < j.x.to; x++ {
				grey[x] = picture.Luma(row[3*x], row[3*x+1], row[3*x+2])
			}
		}
		frame.Data = d.greyFrame
	}
	d.renderer.run(j, frame, channels)
}
