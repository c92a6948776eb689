package decode

import (
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// These are the parts of DecodeViews one by one, for a decoder of one view.

// LeaveFlip sets Row.LeavesFlip for Decode and Finish.
func (d *Decoder) LeaveFlip() { d.single[0].LeavesFlip = true }

// OwesFlip is Row.OwesFlip after Decode or Finish.
func (d *Decoder) OwesFlip() bool { return d.single[0].OwesFlip }

// Keep is Decode for the steps that Split returns.
func (d *Decoder) Keep(dst []byte, _ Shape, data []byte) error {
	s, drawn := d.views.steps[0], &d.drawings[0]
	header, err := s.readHeader(data)
	if err != nil {
		return err
	}
	defer d.dropLargeBuffers()
	drawn.Reset(Shape(header.Upright()))
	s.fixed.Draw(&drawn.Drawing)
	d.jobs = d.jobs[:0]
	d.addJob(dst, header.Origin, drawn.Ops, len(drawn.Ops))
	return d.runJobs(data, header, s.colors())
}

// Finish runs the remaining steps on what Keep wrote.
func (d *Decoder) Finish(dst []byte, shape Shape, kept []byte, keptShape Shape, rng *seeded.Rand) error {
	s, drawn, row := d.views.steps[0], &d.drawings[0], &d.single[0]
	var origin Origin
	origin.Width, origin.Height = keptShape.Width, keptShape.Height
	if err := (&Steps{List: s.rest}).checkShape(origin, shape); err != nil {
		return err
	}
	drawn.Reset(keptShape)
	drawn.Rand, drawn.Ops = *rng, append(drawn.Ops, steps.Op{To: keptShape})
	s.rest.Draw(&drawn.Drawing)
	drawn.fixed, drawn.end = 1, len(drawn.Ops)
	if row.OwesFlip = row.LeavesFlip && drawn.Ops[drawn.end-1].Kind == steps.Flip; row.OwesFlip {
		drawn.end--
	}
	d.finish(0, dst, kept)
	return nil
}

// Mask writes a mask into dst, moved as Decode moves the picture of that origin with the same rng.
func (d *Decoder) Mask(dst []byte, shape Shape, data []byte, origin Origin, rng *seeded.Rand) error {
	rows := [1]Row{{Mask: File{Data: data}, Shape: shape, MaskPixels: dst}}
	d.drawings[0].Rand = *rng
	err := d.draw(0, origin, &rows[0])
	if err == nil {
		_, err = d.decodeMasks(d.views.groups[0], rows[:], origin)
	}
	return err
}
