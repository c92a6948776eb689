package steps

import (
	"errors"
	"slices"
	"strings"
)

// The steps in this file draw a picture's size, as torchvision's presets for detection do.

// drawnResize is a step that scales the whole picture to shapeAt a place from 0 to 1 in its range of sizes.
func drawnResize(name string, value argument, shapeAt func(s *step, from Shape, place float64) Shape, options ...argument) definition {
	return definition{
		name: name, value: value, options: append(options, resizeFilter), followsPicture: true, drawsShape: true, isRandom: true,
		resultShape: func(s *step, from Shape) (Shape, error) { return shapeAt(s, from, 1), nil },
		draw:        func(s *step, d *Drawing) { d.Resize(shapeAt(s, d.Shape, d.Rand.Between(0, 1)), d.filter(s)) },
	}
}

func (s Shape) times(factor float64) Shape {
	return Shape{max(1, int(float64(s.Width)*factor)), max(1, int(float64(s.Height)*factor))}
}

// nth picks one of so many things by a place from 0 to 1.
func nth(count int, place float64) int { return min(int(place*float64(count)), count-1) }

func jitteredShape(s *step, from Shape, place float64) Shape {
	fit := min(float64(s.size.Width)/float64(from.Width), float64(s.size.Height)/float64(from.Height))
	return from.times(fit * (s.scale.low + float64(place*(s.scale.high-s.scale.low))))
}

func randomlyResizedShape(s *step, from Shape, place float64) Shape {
	side := int(s.count.low) + nth(int(s.count.high-s.count.low)+1, place)
	return s.fit(from, Shape{side, side}, true)
}

func parseSides(s *step, text string) error {
	sides, err := wholeNumbers(1, maxSide).list(text, strings.Count(text, "/")+1)
	if err != nil {
		return errors.New("needs whole numbers with / between them")
	}
	slices.Sort(sides)
	s.sides = sides
	return nil
}

func shortestSizeShape(s *step, from Shape, place float64) Shape {
	factor := float64(s.sides[nth(len(s.sides), place)]) / float64(min(from.Width, from.Height))
	if s.longest > 0 {
		factor = min(factor, float64(s.longest)/float64(max(from.Width, from.Height)))
	}
	return from.times(factor)
}

func largestZoom(s *step, from Shape) (Shape, error) { return from.times(s.strength.high), nil }

func drawZoomOut(s *step, d *Drawing) {
	canvas := d.Shape.times(d.uniform(s.strength))
	start := func(slack int) int { return -int(d.Rand.Between(0, float64(slack))) }
	d.cropTo(s, Box{start(canvas.Width - d.Shape.Width), start(canvas.Height - d.Shape.Height), canvas})
}
