package steps

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

var bucketOptions = []argument{
	single("step", "64", wholeNumbers(1, maxSide), func(s *step) *int { return &s.bins }),
	choice("crop", "random", func(s *step) *int { return &s.side }, "random", "center"), resizeFilter,
	{name: "shapes", parse: parseShapes},
}

func parseShapes(s *step, text string) error {
	for word := range strings.SplitSeq(text, "/") {
		var listed step
		if err := size.parse(&listed, word); err != nil {
			return errors.New("needs sizes such as 1024x1024/1152x896")
		}
		shape := listed.size
		if slices.ContainsFunc(s.shapes, func(other Shape) bool { return other.Width*shape.Height == other.Height*shape.Width }) {
			return fmt.Errorf("needs shapes of different proportions, or else no picture would take %s", word)
		}
		s.shapes = append(s.shapes, shape)
	}
	return nil
}

// ListsBuckets reports whether the step bucket was given its shapes.
func (l *List) ListsBuckets() bool {
	return slices.ContainsFunc(l.steps, func(s step) bool { return s.shapes != nil })
}

func isBucket(s step) bool { return s.name == "bucket" }

// Buckets are the shapes that the step bucket chooses from, or nil without that step. Unless they are listed, their sides are multiples of its
// option step, from half of its side to twice that, and each has as many pixels as fit in the square of its side.
func (l *List) Buckets() (shapes []Shape) {
	at := slices.IndexFunc(l.steps, isBucket)
	if at < 0 {
		return nil
	}
	if l.ListsBuckets() {
		return l.steps[at].shapes
	}
	side, step := l.steps[at].size.Width, l.steps[at].bins
	for long := side / step * step; long <= 2*side; long += step {
		if short := min(long, side*side/long/step*step); short > 0 {
			shapes = append(shapes, Shape{long, short}, Shape{short, long})
		}
	}
	return slices.Compact(shapes)
}

func (l *List) checkBucket() error {
	at := slices.IndexFunc(l.steps, isBucket)
	if at < 0 {
		return nil
	}
	switch s := l.steps[at]; {
	case !s.isOneNumber:
		return errors.New("image step bucket takes one number, as in bucket=1024")
	case s.bins > s.size.Width && s.shapes == nil:
		return fmt.Errorf("image step %q has sides that are multiples of %d, which is too large (lower its option step)", s.text, s.bins)
	}
	for i, other := range l.steps {
		if other.resultShape != nil && i != at && (i > at || !other.keepsRatio()) {
			return fmt.Errorf("image step bucket decides the shape, so it does not go with %q there", other.text)
		}
	}
	return nil
}

// drawBucket scales the picture until it covers the batch's bucket, and crops what is left over.
func drawBucket(s *step, d *Drawing) {
	const centerCrop = 1
	frame := *s
	frame.size, frame.rounding = cmp.Or(d.Bucket, s.size), roundDown+1
	covering := frame.fit(d.Shape, frame.size, true)
	d.Resize(covering, d.filter(s))
	if s.side == centerCrop {
		drawCenterCrop(&frame, d)
	} else {
		drawRandomCrop(&frame, d)
	}
}
