package decode

import (
	"slices"

	"github.com/shardctl/shardctl/internal/steps"
)

func wholeAxis(length int) axis { return axis{length: length, scaled: length, out: length} }

func (a *axis) crop(from, size int) {
	if a.mirrored {
		from = a.out - from - size
	}
	a.offset, a.out = a.offset+from, size
}

func (a *axis) isPlainCrop() bool {
	return a.scaled == a.length && a.offset >= 0 && a.offset+a.out <= a.length
}

func (a *axis) scale(size int) {
	*a = axis{start: a.start + a.offset, length: a.out, scaled: size, out: size, mirrored: a.mirrored}
}

// narrowTo leaves out what the next resampling does not read.
func (a *axis) narrowTo(next *axis) {
	a.crop(next.start, next.length)
	next.start = 0
}

// absorb takes over the work of a plain crop that follows.
func (a *axis) absorb(next axis) {
	a.crop(next.start+next.offset, next.out)
	a.mirrored = a.mirrored != next.mirrored
}

// isUncut reports whether all that was scaled is still there.
func (a *axis) isUncut() bool { return a.offset <= 0 && a.offset+a.out >= a.scaled }

// stage is one sweep over the pixels. Most are a resampling, which crops and flips fold into so that only the pixels
// which are kept get decoded. Any other operation is a stage to itself.
type stage struct {
	x, y   axis
	filter steps.Filter
	op     *steps.Op // nil for a resampling
}

func wholeStage(shape Shape) stage {
	return stage{x: wholeAxis(shape.Width), y: wholeAxis(shape.Height)}
}

func (s *stage) shape() Shape { return Shape{Width: s.x.out, Height: s.y.out} }

func (s *stage) isPlainCrop() bool { return s.x.isPlainCrop() && s.y.isPlainCrop() }

func isResampling(op *steps.Op) bool {
	if op.Kind == steps.Crop { // a resampling pads only with black
		return op.Box.IsInside(op.From) || (op.Padding == steps.Constant && op.Fill == steps.Color{})
	}
	return op.Kind == steps.Resize || op.Kind == steps.Flip || op.Kind == steps.VerticalFlip
}

// canTake reports whether an operation that isResampling folds into the stage.
func (s *stage) canTake(op *steps.Op) bool {
	switch {
	case s.op != nil:
		return false
	case op.Kind == steps.Resize: // on a tie, the nearest pixel of a mirrored picture is another one
		return s.isPlainCrop() && (op.Filter != steps.Nearest || (!s.x.mirrored && !s.y.mirrored))
	case op.Kind == steps.Crop: // a border must be black, and not what an earlier crop cut off
		return op.Box.IsInside(op.From) || (s.x.isUncut() && s.y.isUncut())
	}
	return true
}

func (s *stage) take(op *steps.Op) {
	switch op.Kind {
	case steps.Flip:
		s.x.mirrored = !s.x.mirrored
	case steps.VerticalFlip:
		s.y.mirrored = !s.y.mirrored
	default:
		s.x.crop(op.Box.X, op.Box.Width)
		s.y.crop(op.Box.Y, op.Box.Height)
	}
	if op.Kind == steps.Resize {
		s.x.scale(op.To.Width)
		s.y.scale(op.To.Height)
		s.filter = op.Filter
	}
}

// job makes one picture from the stored one. Its first stage is a resampling, which also turns the picture upright.
type job struct {
	dst          []byte
	stages       []stage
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
	j.stages[0].x.mirrored, j.stages[0].y.mirrored = origin.Mirrors()
	for i := range ops {
		op := &ops[i]
		if !isResampling(op) {
			j.stages = append(j.stages, wholeStage(op.To))
			j.stages[len(j.stages)-1].op = op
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
		case before.op != nil || s.op != nil:
		case s.isPlainCrop():
			before.x.absorb(s.x)
			before.y.absorb(s.y)
			j.stages = slices.Delete(j.stages, i, i+1)
		default:
			before.x.narrowTo(&s.x)
			before.y.narrowTo(&s.y)
		}
	}
}

// bestReduction is how far JPEG may shrink the picture by dropping its finest detail unread. With twice the output's
// pixels left, the filter would drop that detail anyway.
func (j *job) bestReduction(limit int) int {
	s, reduction := &j.stages[0], 1
	for s.filter != steps.Nearest && reduction < limit && s.x.length >= 4*reduction*s.x.scaled && s.y.length >= 4*reduction*s.y.scaled {
		reduction *= 2
	}
	return reduction
}

// setFilters sets those of the first stage, which then show what it reads of the stored picture.
func (j *job) setFilters(reduction int) {
	s := j.stages[0]
	if j.isTransposed {
		s.x, s.y = s.y, s.x
	}
	j.reduction = reduction
	j.x.set(s.x, s.filter, reduction)
	j.y.set(s.y, s.filter, reduction)
}
