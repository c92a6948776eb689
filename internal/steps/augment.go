package steps

import (
	"errors"
	"fmt"
	"math"
	"strings"
)

// parsePolicy reads timm's string, with timm's defaults.
func parsePolicy(s *step, text string) error {
	p := timmPolicy{magnitude: 10, highest: 10, chance: 0.5, layers: 2}
	for part := range strings.SplitSeq(strings.TrimPrefix(text, "rand-"), "-") {
		key := strings.TrimRight(part, "0123456789.")
		digits, value, err := part[len(key):], 0.0, error(nil)
		switch key {
		case "m":
			p.magnitude, err = limits{high: 100}.number(digits)
		case "mstd":
			p.deviation, err = limits{high: 1e6}.number(digits)
		case "mmax":
			p.highest, err = limits{low: 1, high: 100}.number(digits)
		case "p":
			p.chance, err = shares.number(digits)
		case "n":
			value, err = wholeNumbers(0, float64(len(timmWeights))).number(digits)
			p.layers = int(value)
		case "inc":
			value, err = wholeNumbers(0, 1).number(digits)
			p.isIncreasing = value == 1
		case "tweights":
			p.isWeighted = true
		case "":
			return errors.New("needs timm's settings")
		default:
			keys := []string{"m", "mstd", "mmax", "p", "n", "inc", "tweights"}
			return fmt.Errorf("needs settings among %s, and has %q (did you mean %s%s?)", strings.Join(keys, ", "), part, nearest(key, keys), digits)
		}
		if err != nil {
			return fmt.Errorf("%w after %s", err, key)
		}
	}
	p.isIncreasing = p.isIncreasing || p.isWeighted
	s.policy = p
	return nil
}

// The operations that the policies choose among.
const (
	augmentAutoContrast = iota
	augmentEqualize
	augmentRotate
	augmentPosterize
	augmentSolarize
	augmentSaturation
	augmentContrast
	augmentBrightness
	augmentSharpness
	augmentShearX
	augmentShearY
	augmentTranslateX
	augmentTranslateY
	augmentInvert // in timm; torchvision has doing nothing in its place
	augmentSolarizeAdd
)

var enhancements = [...]Kind{augmentSaturation: Saturation, augmentContrast: Contrast, augmentBrightness: Brightness, augmentSharpness: Sharpness}

// timmWeights are those of tweights, in twentieths.
var timmWeights = [...]int{
	augmentRotate: 60, augmentShearX: 40, augmentShearY: 40, augmentTranslateX: 20, augmentTranslateY: 20,
	augmentSaturation: 5, augmentSharpness: 5, augmentAutoContrast: 5, augmentSolarize: 1, augmentSolarizeAdd: 1,
	augmentContrast: 1, augmentBrightness: 1, augmentEqualize: 1, augmentPosterize: 1, augmentInvert: 1,
}

// takeWeighted draws a place by its weight, which it clears so that none comes twice.
func (d *Drawing) takeWeighted(weights []int) int {
	total := 0
	for _, weight := range weights {
		total += weight
	}
	chosen, left := 0, d.below(total)
	for ; left >= weights[chosen]; chosen++ {
		left -= weights[chosen]
	}
	weights[chosen] = 0
	return chosen
}

func drawTimmRandAugment(s *step, d *Drawing) {
	p, weights := &s.policy, timmWeights
	for range p.layers {
		which := d.below(len(weights))
		if p.isWeighted {
			which = d.takeWeighted(weights[:])
		}
		if !d.happens(p.chance) {
			continue
		}
		magnitude := p.magnitude + float64(p.deviation*d.normal())
		if p.deviation > 100 { // timm's way to ask for a uniform magnitude
			magnitude = d.Rand.Between(0, p.magnitude)
		}
		d.timmOperation(s, which, min(max(magnitude, 0), p.highest)/10)
	}
}

// timmOperation takes a level of 1 for the magnitude 10.
func (d *Drawing) timmOperation(s *step, which int, level float64) {
	isIncreasing := s.policy.isIncreasing
	// Without inc1, a higher level posterizes and solarizes less.
	outOf := func(most float64) float64 {
		if isIncreasing {
			return max(0, most-math.Trunc(level*most))
		}
		return math.Trunc(level * most)
	}
	switch which {
	case augmentAutoContrast:
		d.adjust(AutoContrast, 0)
	case augmentEqualize:
		d.adjust(Equalize, 0)
	case augmentInvert:
		d.adjust(Solarize, 0)
	case augmentPosterize:
		d.adjust(Posterize, min(8, outOf(4)))
	case augmentSolarize:
		d.adjust(Solarize, min(256, outOf(256)))
	case augmentSolarizeAdd:
		d.adjust(SolarizeAdd, min(128, math.Trunc(level*110)))
	case augmentRotate:
		d.warp(s, rotate(d.eitherSign(level*30), d.Shape))
	case augmentShearX:
		d.warp(s, shearX(d.eitherSign(level*0.3), d.Shape))
	case augmentShearY:
		d.warp(s, shearY(d.eitherSign(level*0.3), d.Shape))
	case augmentTranslateX:
		d.warp(s, translateX(d.eitherSign(level*0.45), d.Shape))
	case augmentTranslateY:
		d.warp(s, translateY(d.eitherSign(level*0.45), d.Shape))
	default:
		factor := float64(level*1.8) + 0.1
		if isIncreasing {
			factor = max(0.1, 1+d.eitherSign(level*0.9))
		}
		d.adjust(enhancements[which], factor)
	}
}

// reach is what torchvision's operations do in their highest bin.
type reach struct{ degrees, slope, x, y, factor, bits float64 }

var bins = argument{"bins", "31", func(s *step, text string) error {
	count, err := wholeNumbers(max(2, s.strength.high+1), 1000).number(text)
	s.bins = int(count)
	return err
}}

func drawTorchvisionRandAugment(s *step, d *Drawing) {
	const share = 150.0 / 331
	for range d.whole(s.count) {
		d.torchvisionOperation(s, d.whole(s.strength), reach{30, 0.3, share * float64(d.Shape.Width), share * float64(d.Shape.Height), 0.9, 4})
	}
}

func drawTrivialAugment(s *step, d *Drawing) {
	d.torchvisionOperation(s, d.below(s.bins), reach{135, 0.99, 32, 32, 0.99, 6})
}

func (d *Drawing) torchvisionOperation(s *step, bin int, most reach) {
	part := func(whole float64) float64 { return whole * float64(bin) / float64(s.bins-1) }
	switch which := d.below(augmentInvert + 1); which {
	case augmentInvert:
	case augmentAutoContrast:
		d.adjust(AutoContrast, 0)
	case augmentEqualize:
		d.adjust(Equalize, 0)
	case augmentPosterize:
		d.adjust(Posterize, 8-math.RoundToEven(part(most.bits)))
	case augmentSolarize:
		d.adjust(Solarize, 255-part(255))
	case augmentRotate:
		d.warp(s, rotate(d.eitherSign(part(most.degrees)), d.Shape))
	case augmentShearX:
		d.warp(s, shearX(d.eitherSign(part(most.slope)), d.Shape))
	case augmentShearY:
		d.warp(s, shearY(d.eitherSign(part(most.slope)), d.Shape))
	case augmentTranslateX:
		d.warp(s, translation(d.eitherSign(math.Trunc(part(most.x))), 0))
	case augmentTranslateY:
		d.warp(s, translation(0, d.eitherSign(math.Trunc(part(most.y)))))
	default:
		d.adjust(enhancements[which], 1+d.eitherSign(part(most.factor)))
	}
}

func drawAllMembers(s *step, d *Drawing) {
	for i := range s.members {
		d.run(&s.members[i])
	}
}

func drawOneMember(s *step, d *Drawing) { d.run(&s.members[d.below(len(s.members))]) }
