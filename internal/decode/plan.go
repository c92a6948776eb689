package decode

import (
	"slices"

	"github.com/shardctl/shardctl/internal/steps"
)

func wholeAxis(length int) Axis { return Axis{Length: length, Scaled: length, Out: length} }

func (a *Axis) crop(from, size int) {
	if a.Mirrored {
		from = a.Out - from - size
	}
	a.Offset, a.Out = a.Offset+from, size
}

func (a *Axis) isPlainCrop() bool {
	return a.Scaled == a.Length && a.Offset >= 0 && a.Offset+a.Out <= a.Length
}

func (a *Axis) scale(size int) {
	*a = Axis{Start: a.Start + a.Offset, Length: a.Out, Scaled: size, Out: size, Mirrored: a.Mirrored}
}

// narrowTo leaves out what the next resampling does not read.
func (a *Axis) narrowTo(next *Axis) {
	a.crop(next.Start, next.Length)
	next.Start = 0
}

// absorb takes over the work of a plain crop that follows.
func (a *Axis) absorb(next Axis) {
	a.crop(next.Start+next.Offset, next.Out)
	a.Mirrored = a.Mirrored != next.Mirrored
}

// isUncut reports whether all that was scaled is still there.
func (a *Axis) isUncut() bool { return a.Offset <= 0 && a.Offset+a.Out >= a.Scaled }

// Stage is one sweep over the pixels. Most are a resampling, which crops and flips fold into so that only the pixels
// which are kept get decoded. Any other operation is a stage to itself.
type Stage struct {
	X, Y   Axis
	Filter steps.Filter
	Op     *steps.Op // nil for a resampling
}

func wholeStage(shape Shape) Stage {
	return Stage{X: wholeAxis(shape.Width), Y: wholeAxis(shape.Height)}
}

func (s *Stage) shape() Shape { return Shape{Width: s.X.Out, Height: s.Y.Out} }

// OnlyCopies reports whether the stage takes a rectangle of its source as it is.
func (s *Stage) OnlyCopies() bool {
	return s.Op == nil && s.isPlainCrop() && !s.X.Mirrored && !s.Y.Mirrored
}

// WorksInPlace reports whether the stage changes each pixel without looking at its neighbours.
func (s *Stage) WorksInPlace() bool {
	return s.Op != nil && s.Op.Kind != steps.Crop && s.Op.Kind != steps.Warp && s.Op.Kind != steps.Sharpness && s.Op.Kind != steps.Blur
}

func (s *Stage) isPlainCrop() bool { return s.X.isPlainCrop() && s.Y.isPlainCrop() }

func isResampling(op *steps.Op) bool {
	if op.Kind == steps.Crop { // a resampling pads only with black
		return op.Box.IsInside(op.From) || (op.Padding == steps.Constant && op.Fill == steps.Color{})
	}
	return op.Kind == steps.Resize || op.Kind == steps.Flip || op.Kind == steps.VerticalFlip
}

// canTake reports whether an operation that isResampling folds into the stage.
func (s *Stage) canTake(op *steps.Op) bool {
	switch {
	case s.Op != nil:
		return false
	case op.Kind == steps.Resize: // on a tie, the nearest pixel of a mirrored picture is another one
		return s.isPlainCrop() && (op.Filter != steps.Nearest || (!s.X.Mirrored && !s.Y.Mirrored))
	case op.Kind == steps.Crop: // a border must be black, and not what an earlier crop cut off
		return op.Box.IsInside(op.From) || (s.X.isUncut() && s.Y.isUncut())
	}
	return true
}

func (s *Stage) take(op *steps.Op) {
	switch op.Kind {
	case steps.Flip:
		s.X.Mirrored = !s.X.Mirrored
	case steps.VerticalFlip:
		s.Y.Mirrored = !s.Y.Mirrored
	default:
		s.X.crop(op.Box.X, op.Box.Width)
		s.Y.crop(op.Box.Y, op.Box.Height)
	}
	if op.Kind == steps.Resize {
		s.X.scale(op.To.Width)
		s.Y.scale(op.To.Height)
		s.Filter = op.Filter
	}
}

// job makes one picture from the stored one. Its first stage is a resampling, which also turns the picture upright.
type job struct {
	dst          []byte
	stages       []Stage
	isTransposed bool // the first stage reads a picture whose axes are swapped
	beginsFixed  bool // with steps that a cache may stand in for
	reduction    int  // that the stored picture is decoded at
	x, y         filter
}

// plan folds operations into stages. Those from fixed on are planned as if the pixels before them had been kept, so
// that a cache changes nothing.
func (j *job) plan(dst []byte, origin Origin, ops []steps.Op, fixed int) {
	j.dst, j.isTransposed, j.beginsFixed = dst, origin.Transposed(), fixed > 0
	j.stages = append(j.stages[:0], wholeStage(Shape(origin.Upright())))
	j.stages[0].X.Mirrored, j.stages[0].Y.Mirrored = origin.Mirrors()
	for i := range ops {
		op := &ops[i]
		if !isResampling(op) {
			j.stages = append(j.stages, wholeStage(op.To))
			j.stages[len(j.stages)-1].Op = op
			continue
		}
		if (i > 0 && i == fixed) || !j.stages[len(j.stages)-1].canTake(op) {
			j.stages = append(j.stages, wholeStage(op.From))
		}
		j.stages[len(j.stages)-1].take(op)
	}
	j.trim()
}

// trim saves work in ways that change no pixel.
func (j *job) trim() {
	for i := len(j.stages) - 1; i > 0; i-- {
		switch before, s := &j.stages[i-1], &j.stages[i]; {
		case before.Op != nil || s.Op != nil:
		case s.isPlainCrop():
			before.X.absorb(s.X)
			before.Y.absorb(s.Y)
			j.stages = slices.Delete(j.stages, i, i+1)
		default:
			before.X.narrowTo(&s.X)
			before.Y.narrowTo(&s.Y)
		}
	}
}

// bestReduction is how far JPEG may shrink the picture by dropping its finest detail unread. With twice the output's
// pixels left, the filter would drop that detail anyway.
func (j *job) bestReduction(limit int) int {
	s, reduction := &j.stages[0], 1
	for s.Filter != steps.Nearest && reduction < limit && s.X.Length >= 4*reduction*s.X.Scaled && s.Y.Length >= 4*reduction*s.Y.Scaled {
		reduction *= 2
	}
	return reduction
}

// setFilters sets those of the first stage, which then show what it reads of the stored picture.
func (j *job) setFilters(reduction int) {
	s := j.stages[0]
	if j.isTransposed {
		s.X, s.Y = s.Y, s.X
	}
	j.reduction = reduction
	j.x.set(s.X, s.Filter, reduction)
	j.y.set(s.Y, s.Filter, reduction)
}
