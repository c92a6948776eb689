package steps

import (
	"errors"
	"math"
)

// What a box is erased with.
const (
	withValues = iota
	withNoise
	withRandomColor
)

var eraseValue = argument{"value", "noise", func(s *step, text string) (err error) {
	switch text {
	case "noise":
		s.eraseWith = withNoise
	case "random-color":
		s.eraseWith = withRandomColor
	default:
		if s.values, err = anyNumber.list(text, 1, 3); err != nil {
			return errors.New("needs noise, random-color, a number, or three as R/G/B")
		}
	}
	return nil
}}

// drawErase shares the area among its boxes, and tries ten times for each to fit.
func drawErase(s *step, d *Drawing) {
	width, height, count := d.Shape.Width, d.Shape.Height, d.whole(s.count)
	for range count {
		for range 10 {
			area, ratio := d.uniform(s.scale)*float64(width*height)/float64(count), d.logUniform(s.ratio)
			if w, h := round(math.Sqrt(area/ratio)), round(math.Sqrt(area*ratio)); w < width && h < height {
				d.erase(s, Erasure{X: int32(d.below(width - w + 1)), Y: int32(d.below(height - h + 1)), Width: int32(w), Height: int32(h)})
				break
			}
		}
	}
}

func (d *Drawing) erase(s *step, box Erasure) {
	if s.eraseWith == withValues {
		for channel := range box.Value {
			box.Value[channel] = s.values[channel%len(s.values)]
		}
	} else {
		box.NoiseSeed, box.IsOneColor = uint32(1+d.Rand.Below(math.MaxUint32)), s.eraseWith == withRandomColor
	}
	d.Erasures = append(d.Erasures, box)
}
