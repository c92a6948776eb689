package steps

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

func (d *Drawing) adjust(kind Kind, amount float64) { d.add(Op{Kind: kind, Amount: amount}) }

// drawOp draws an operation that has the step's strength, or 0 where the step has none.
func drawOp(kind Kind) func(*step, *Drawing) {
	return func(s *step, d *Drawing) { d.adjust(kind, d.uniform(s.strength)) }
}

func drawWholeOp(kind Kind) func(*step, *Drawing) {
	return func(s *step, d *Drawing) { d.adjust(kind, float64(d.whole(s.strength))) }
}

// jitters are the parts of color-jitter, with the amount at which each changes nothing.
var jitters = [...]struct {
	name    string
	kind    Kind
	neutral float64
	limits
}{{"brightness", Brightness, 1, factors}, {"contrast", Contrast, 1, factors}, {"saturation", Saturation, 1, factors}, {"hue", Hue, 0, turns}}

var jitterAmounts = argument{"", "0.4/0.4/0.2/0.1", func(s *step, text string) (err error) {
	items := strings.Split(text, "/")
	if len(items) == 1 {
		items = slices.Repeat(items, 3)
	}
	if len(items) != 3 && len(items) != 4 {
		return errors.New("needs BRIGHTNESS/CONTRAST/SATURATION/HUE, or the first three, or one amount for those three")
	}
	for i, item := range append(items, "0")[:len(jitters)] {
		if s.jitter[i], err = jitters[i].around(jitters[i].neutral, item); err != nil {
			return fmt.Errorf("%w for its %s", err, jitters[i].name)
		}
	}
	return nil
}}

func drawJitter(s *step, d *Drawing) {
	order := [...]int{0, 1, 2, 3}
	seeded.Shuffle(&d.Rand, order[:])
	for _, i := range order {
		if neutral := jitters[i].neutral; s.jitter[i] != (interval{neutral, neutral}) {
			d.adjust(jitters[i].kind, d.uniform(s.jitter[i]))
		}
	}
}

// drawDistortion is torchvision's RandomPhotometricDistort, in which contrast comes second or last.
func drawDistortion(s *step, d *Drawing) {
	order := [...]int{0, 1, 2, 3}
	if d.happens(0.5) {
		order = [...]int{0, 2, 3, 1}
	}
	for _, i := range order {
		if d.happens(s.chanceOfEach) {
			d.adjust(jitters[i].kind, d.uniform(s.jitter[i]))
		}
	}
	if d.happens(s.chanceOfEach) {
		channels := [...]int{0, 1, 2}
		seeded.Shuffle(&d.Rand, channels[:])
		d.adjust(Permute, float64(channels[0]|channels[1]<<2|channels[2]<<4))
	}
}

var blurKernel = argument{"kernel", "9", func(s *step, text string) error {
	if parseSize(s, text) != nil || s.size.Width%2 == 0 || s.size.Height%2 == 0 || max(s.size.Width, s.size.Height) > 255 {
		return errors.New("needs an odd size from 1 to 255, as one number or WIDTHxHEIGHT")
	}
	return nil
}}

func drawBlur(s *step, d *Drawing) {
	d.add(Op{Kind: Blur, Amount: d.uniform(s.strength), Kernel: s.size})
}
