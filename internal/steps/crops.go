package steps

import (
	"errors"
	"fmt"
	"math"
)

// The values of resize's options side and round.
const (
	shortSide, longSide = 1, 2
	roundDown           = 0
	cropRoundsDown      = 2 // of center-crop's option
)

func ownSize(s *step, _ Shape) (Shape, error) { return s.size, nil }

func (s *step) keepsRatio() bool { return s.name == "resize" && (s.isOneNumber || s.side != 0) }

func resizedShape(s *step, from Shape) (Shape, error) {
	if !s.keepsRatio() {
		return s.size, nil
	}
	to := s.fit(from, s.size, s.side != longSide)
	if s.longest > 0 && max(to.Width, to.Height) > s.longest {
		to = s.fit(to, Shape{s.longest, s.longest}, false)
	}
	return to, nil
}

// fit scales a shape until it just covers the frame, or else until it just fits inside.
func (s *step) fit(from, frame Shape, covers bool) Shape {
	target, length := frame.Width, from.Width
	if isWider := from.Width*frame.Height > from.Height*frame.Width; isWider == covers {
		target, length = frame.Height, from.Height
	}
	scaled := func(side int) int {
		if s.rounding == roundDown {
			return max(1, side*target/length)
		}
		return max(1, round(float64(side)/(float64(length)/float64(target))))
	}
	return Shape{scaled(from.Width), scaled(from.Height)}
}

var longestSide = argument{"max", "", func(s *step, text string) error {
	if !s.keepsRatio() {
		return errors.New("needs a resize that keeps the picture's proportions, such as resize=800:max=1333")
	}
	longest, err := wholeNumbers(1, maxSide).number(text)
	s.longest = int(longest)
	return err
}}

func drawResize(s *step, d *Drawing) {
	to, _ := s.resultShape(s, d.Shape) // Draw has checked it
	d.Resize(to, d.filter(s))
}

// Resize scales the whole picture.
func (d *Drawing) Resize(to Shape, filter Filter) {
	d.add(Op{Kind: Resize, Box: Box{Shape: d.Shape}, To: to, Filter: filter})
}

func (d *Drawing) crop(s *step, x, y int) { d.cropTo(s, Box{x, y, s.size}) }

// cropTo cuts before it pads with a colour, so that what is cut off need not be decoded.
func (d *Drawing) cropTo(s *step, box Box) {
	inner := Box{X: max(box.X, 0), Y: max(box.Y, 0)}
	inner.Shape = Shape{min(box.X+box.Width, d.Shape.Width) - inner.X, min(box.Y+box.Height, d.Shape.Height) - inner.Y}
	if s.padding == Constant && s.fill != (Color{}) && inner != box && inner.Shape != d.Shape && min(inner.Width, inner.Height) > 0 {
		d.add(Op{Kind: Crop, Box: inner, To: inner.Shape})
		box.X, box.Y = box.X-inner.X, box.Y-inner.Y
	}
	d.add(Op{Kind: Crop, Box: box, To: box.Shape, Padding: s.padding, Fill: s.fill})
}

func borderedShape(s *step, from Shape) (Shape, error) {
	return Shape{from.Width + s.margins[0] + s.margins[2], from.Height + s.margins[1] + s.margins[3]}, nil
}

func drawBorder(s *step, d *Drawing) {
	to, _ := borderedShape(s, d.Shape) // it cannot fail
	d.cropTo(s, Box{-s.margins[0], -s.margins[1], to})
}

func drawCenterCrop(s *step, d *Drawing) {
	d.crop(s, s.centered(d.Shape.Width, s.size.Width), s.centered(d.Shape.Height, s.size.Height))
}

// centered rounds as torchvision's CenterCrop does, also where it has to pad, or else down as Hugging Face's processors do.
func (s *step) centered(length, size int) int {
	if size > length || s.rounding == cropRoundsDown {
		return (length - size) / 2
	}
	return round(float64(length-size) / 2)
}

var margins = argument{"pad", "0", func(s *step, text string) error {
	values, err := wholeNumbers(0, maxSide).list(text, 1, 2, 4)
	for i := 0; err == nil && i < len(s.margins); i++ {
		s.margins[i] = int(values[i%len(values)])
	}
	return err
}}

var padIfNeeded = argument{"pad-if-needed", "false", func(s *step, text string) error {
	s.padsIfNeeded = text == "true"
	if text != "true" && text != "false" {
		return errors.New("needs true or false")
	}
	return nil
}}

// slack is how much wider and higher the padded picture is than the crop.
func (s *step) slack(from Shape) (x, y int) {
	return from.Width + s.margins[0] + s.margins[2] - s.size.Width, from.Height + s.margins[1] + s.margins[3] - s.size.Height
}

func randomCropShape(s *step, from Shape) (Shape, error) {
	if x, y := s.slack(from); min(x, y) < 0 && !s.padsIfNeeded {
		return Shape{}, fmt.Errorf("a picture of %v is too small for %s; put a resize before it, or add :pad-if-needed=true", from, s.text)
	}
	return s.size, nil
}

// drawRandomCrop pads both sides of a picture that is too small by all that it lacks, as torchvision does.
func drawRandomCrop(s *step, d *Drawing) {
	start := func(slack, margin int) int { return d.below(max(slack, -slack)+1) + min(slack, 0) - margin }
	x, y := s.slack(d.Shape)
	d.crop(s, start(x, s.margins[0]), start(y, s.margins[1]))
}

func drawRandomResizedCrop(s *step, d *Drawing) {
	box := d.resizedCropBox(s)
	d.add(Op{Kind: Resize, Box: box, To: s.size, Filter: d.filter(s)})
}

// resizedCropBox tries ten times for a box that fits, and then takes the largest in the middle that the ratio allows.
func (d *Drawing) resizedCropBox(s *step) Box {
	width, height := d.Shape.Width, d.Shape.Height
	for range 10 {
		area := float64(width*height) * d.Rand.Between(s.scale.low, s.scale.high)
		ratio := d.logUniform(s.ratio)
		if w, h := round(math.Sqrt(area*ratio)), round(math.Sqrt(area/ratio)); 0 < w && w <= width && 0 < h && h <= height {
			return Box{d.below(width - w + 1), d.below(height - h + 1), Shape{w, h}}
		}
	}
	w, h := max(1, min(width, round(float64(height)*s.ratio.high))), max(1, min(height, round(float64(width)/s.ratio.low)))
	return Box{(width - w) / 2, (height - h) / 2, Shape{w, h}}
}
