package decode

import (
	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/steps"
)

// renderer runs the stages of jobs.
type renderer struct {
	vectors  vectors
	resizer  resizer
	buffers  [2][]byte // a stage reads one and writes the other
	bordered []byte    // the source of a warp
}

// run makes a job's picture. Its filters have been set, and src, which it leaves unchanged, holds what they read.
func (r *renderer) run(j *job, src picture.Pixels, channels int) {
	last := len(j.stages) - 1 // that needs somewhere to write
	for j.stages[last].WorksInPlace() {
		last--
	}
	r.resizer.channels, r.resizer.vectors, r.resizer.x, r.resizer.y = channels, r.vectors, &j.x, &j.y
	for i := range j.stages {
		s, transposes := &j.stages[i], i == 0 && j.isTransposed
		if s.WorksInPlace() {
			adjustColors(src.Data, channels, s.Op, r.vectors)
			continue
		}
		size := s.X.Out * s.Y.Out * channels
		out := r.output(j.dst, size, i == last && !transposes)
		switch {
		case s.OnlyCopies() && !transposes:
			copyRows(out, src, s, channels)
		case i == 0:
			r.resizer.run(src, out)
		case s.Op == nil:
			j.x.set(s.X, s.Filter, 1)
			j.y.set(s.Y, s.Filter, 1)
			r.resizer.run(src, out)
		case s.Op.Kind == steps.Blur:
			j.x.setBlur(s.X.Out, s.Op.Amount, s.Op.Kernel.Width)
			j.y.setBlur(s.Y.Out, s.Op.Amount, s.Op.Kernel.Height)
			r.resizer.run(src, out)
		case s.Op.Kind == steps.Sharpness:
			sharpen(out, src.Data, src.Stride, channels, float32(s.Op.Amount), r.vectors)
		case s.Op.Kind == steps.Crop:
			pad(out, src.Data, s.Op, channels)
		default:
			r.warp(out, src.Data, s.Op, channels)
		}
		if transposes {
			stored := out
			out = r.output(j.dst, size, i == last)
			transpose(out, stored, s.shape(), channels)
		}
		src = picture.Pixels{Data: out, Stride: s.X.Out * channels}
	}
}

func copyRows(dst []byte, src picture.Pixels, s *Stage, channels int) {
	first := (s.Y.Start+s.Y.Offset-src.Y)*src.Stride + (s.X.Start+s.X.Offset-src.X)*channels
	for y := range s.Y.Out {
		copy(dst[y*s.X.Out*channels:][:s.X.Out*channels], src.Data[first+y*src.Stride:])
	}
}

// output is where a stage writes: dst if it is the last, or else the buffer that it does not read.
func (r *renderer) output(dst []byte, size int, isLast bool) []byte {
	if isLast {
		return dst[:size]
	}
	r.buffers[0], r.buffers[1] = grow(r.buffers[1], size), r.buffers[0]
	return r.buffers[0]
}

func (r *renderer) warp(dst, src []byte, op *steps.Op, channels int) {
	fill := FillOf(op, channels)
	if op.Filter == steps.Nearest {
		warpNearest(dst, src, op, fill[:channels])
		return
	}
	// With the edges repeated around the picture, no tap needs a check.
	bordered := Shape{Width: op.From.Width + 2*warpBorder, Height: op.From.Height + 2*warpBorder}
	r.bordered = grow(r.bordered, bordered.Width*bordered.Height*channels+widestVector)
	pad(r.bordered, src, &steps.Op{From: op.From, Box: steps.Box{X: -warpBorder, Y: -warpBorder, Shape: bordered}, Padding: steps.Edge}, channels)
	warpSmoothly(dst, r.bordered, op, fill[:channels], r.vectors)
}

// FillOf is what an operation fills with, in its first byte for a grey picture.
func FillOf(op *steps.Op, channels int) steps.Color {
	if channels == 1 {
		return steps.Color{picture.Luma(op.Fill[0], op.Fill[1], op.Fill[2])}
	}
	return op.Fill
}

// pad is a crop that reaches outside the picture.
func pad(dst, src []byte, op *steps.Op, channels int) {
	box, fill := op.Box, FillOf(op, channels)
	paint := func(pixels []byte) (count int) {
		for done := copy(pixels, fill[:channels]); done < len(pixels); done *= 2 {
			copy(pixels[done:], pixels[:done])
		}
		return len(pixels) / channels
	}
	for y := range box.Height {
		out, row := dst[y*box.Width*channels:][:box.Width*channels], op.Padding.Source(box.Y+y, op.From.Height)
		in := src[max(row, 0)*op.From.Width*channels:][:op.From.Width*channels]
		for x := 0; x < box.Width; {
			switch column := op.Padding.Source(box.X+x, op.From.Width); {
			case row < 0 || (column < 0 && box.X+x > 0):
				x += paint(out[x*channels:])
			case column < 0:
				x += paint(out[:min(-box.X, box.Width)*channels])
			case column == box.X+x:
				x += copy(out[x*channels:], in[column*channels:]) / channels
			default:
				copy(out[x*channels:], in[column*channels:][:channels])
				x++
			}
		}
	}
}
