package steps

import (
	"fmt"
	"math"
)

// The steps in this file prepare pictures of any size for a transformer.

const padToLargest = "pad=largest"

func multiple(name, preset string) argument {
	return single(name, preset, wholeNumbers(1, 1024), func(s *step) *int { return &s.multiple })
}

var patchOptions = []argument{
	single("merge", "1", wholeNumbers(1, 16), func(s *step) *int { return &s.patches.Merge }),
	single("frames", "0", wholeNumbers(0, 16), func(s *step) *int { return &s.patches.Frames }),
	single("count", "0", wholeNumbers(0, 1<<20), func(s *step) *int { return &s.patches.Count }),
}

func setPatches(s *step, to *Settings) {
	to.Patches = s.patches
	to.Patches.Side = int(s.strength.low)
}

// In counts the patches of a picture, and fails for one that cannot be cut so.
func (p Patches) In(shape Shape) (int, error) {
	count, block := shape.Width/p.Side*(shape.Height/p.Side), p.Side*p.Merge
	switch {
	case shape.Width%block != 0 || shape.Height%block != 0:
		return 0, fmt.Errorf("a picture of %v cannot be cut into patches, as its sides are no multiples of %d (put resize-area or resize-patches first)", shape, block)
	case p.Count > 0 && count > p.Count:
		return 0, fmt.Errorf("a picture of %v has %d patches, and the option count allows %d", shape, count, p.Count)
	}
	return count, nil
}

// shapeOfArea is Qwen2-VL's rule. Its roundings and the order of its divisions decide a sample's number of tokens.
func shapeOfArea(s *step, from Shape) (Shape, error) {
	const mostRatio = 200
	if max(from.Width, from.Height) > mostRatio*min(from.Width, from.Height) {
		return Shape{}, fmt.Errorf("a picture of %v is over %d times as long as it is wide, which %s does not take", from, mostRatio, s.name)
	}
	unit, area := float64(s.multiple), float64(from.Width*from.Height)
	sides := func(units func(side float64) float64) Shape {
		return Shape{s.multiple * int(units(float64(from.Width))), s.multiple * int(units(float64(from.Height)))}
	}
	to := sides(func(side float64) float64 { return math.RoundToEven(side / unit) })
	switch rounded := float64(to.Width * to.Height); {
	case rounded > s.strength.high:
		to = sides(func(side float64) float64 { return max(1, math.Floor(side/math.Sqrt(area/s.strength.high)/unit)) })
	case rounded < s.strength.low:
		to = sides(func(side float64) float64 { return math.Ceil(side * math.Sqrt(s.strength.low/area) / unit) })
	}
	return to, nil
}

// shapeOfPatches is NaFlex's rule. An exact solution would differ from its bisection at the edges.
func shapeOfPatches(s *step, from Shape) (Shape, error) {
	const precision = 1e-5
	grid := func(scale float64) Shape {
		patches := func(side int) int { return max(1, int(math.Ceil(float64(side)*scale/float64(s.multiple)))) }
		return Shape{patches(from.Width), patches(from.Height)}
	}
	low, high := precision/10, 100.0
	for high-low >= precision {
		middle := (low + high) / 2
		if tried := grid(middle); tried.Width*tried.Height <= int(s.strength.low) {
			low = middle
		} else {
			high = middle
		}
	}
	return Shape{grid(low).Width * s.multiple, grid(low).Height * s.multiple}, nil
}
