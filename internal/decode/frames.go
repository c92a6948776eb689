package decode

import (
	"fmt"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// BeginClip draws the operations of the decoder's one view, once for all the frames of a clip. It reads the row's Shape
// and LeavesFlip, and sets what DecodeViews would but for the pixels.
func (d *Decoder) BeginClip(origin Origin, row *Row, random *seeded.Rand) error {
	if shape, err := d.views.steps[0].ShapeFor(origin); err == nil && shape != row.Shape && !d.views.steps[0].hasBucket {
		return fmt.Errorf("the frames come out as %v and others in their batch as %v; end the video steps with a crop, such as center-crop=224", shape, row.Shape)
	}
	d.drawings[0].Rand = *random
	if err := d.draw(0, origin, row); err != nil {
		return err
	}
	d.jobs = d.jobs[:0]
	d.addWholeView(0, row, origin)
	return nil
}

// RenderFrame runs those operations on a whole frame in RGB, which it may overwrite.
func (d *Decoder) RenderFrame(dst []byte, frame picture.Pixels) {
	j, channels := &d.jobs[0], d.views.steps[0].Channels()
	j.dst = dst
	j.setFilters(1)
	for y := j.y.from; channels == 1 && y < j.y.to; y++ {
		row := frame.Data[y*frame.Stride:]
		for x := j.x.from; x < j.x.to; x++ {
			row[x] = picture.Luma(row[3*x], row[3*x+1], row[3*x+2])
		}
	}
	d.renderer.run(j, frame, channels)
}
