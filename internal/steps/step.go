package steps

import (
	"fmt"
	"math"
	"slices"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// definition is a row of the table of steps.
type definition struct {
	name    string
	value   argument // what follows the name's "=", if anything may
	options []argument
	// resultShape is nil for a step that keeps the shape. Such a step also takes the option p.
	resultShape func(s *step, from Shape) (Shape, error)
	// followsPicture says that the result's shape depends on the picture's. With drawsShape it depends on the draws too, and
	// resultShape is the largest.
	followsPicture, drawsShape bool
	isRandom                   bool // whatever its arguments are
	draw                       func(s *step, d *Drawing)
	// set stands in for draw where the step is a setting of the whole list.
	set func(s *step, to *Settings)
}

// argument is a step's value, or one of its options.
type argument struct {
	name string
	// preset is an option's default, or an example of a value. An option with none is not parsed unless it is given.
	preset string
	// parse returns what the text should have been, as an error that begins with "needs".
	parse func(s *step, text string) error
}

// Settings is what a list says about decoding a picture, and about the tensor that it becomes.
type Settings struct {
	Field string // that holds the picture; empty for the usual choice
	// Paired lists the fields of from=a+b, of which Field is one. TakesAll stands for from=*.
	Paired       []string
	TakesAll     bool
	Channels     int
	Background   Color
	IgnoresAlpha bool
	IgnoresEXIF  bool
	MaskFill     byte
	Normalizes   bool
	Mean, Std    []float32 // normalize's own, one for all channels or one for each; nil where it was given none
	// PadMultiple, unless 0, pads a batch's pictures to the largest, rounded up to a multiple of that.
	PadMultiple int
	Patches     Patches
}

// Patches says how a picture is cut into squares, each of which is a row of numbers.
type Patches struct {
	// Side is 0 for a picture that stays whole. Blocks of Merge by Merge patches come one after another.
	Side, Merge int
	// Frames, unless 0, lays a patch out by channel, and repeats each channel so often. Otherwise it goes by pixel.
	Frames int
	// Count, unless 0, pads each picture's patches to so many. Otherwise those of all pictures are concatenated.
	Count int
}

// IsUneven reports whether the pictures of a batch may differ in size or number.
func (s *Settings) IsUneven() bool { return s.TakesAll || s.PadMultiple > 0 || s.Patches.Side > 0 }

// interval is a number, or a range to draw one from.
type interval struct{ low, high float64 }

func (i interval) varies() bool { return i.low != i.high }

// step is a definition with its arguments. It reads only those that it has.
type step struct {
	*definition
	text                 string // the usual spelling, which is part of the decoded cache's key
	word                 string // the value as it was given
	chance, chanceOfEach float64
	strength             interval
	members              []step // of a step that governs those after it

	size               Shape
	shapes             []Shape // of buckets
	isOneNumber        bool    // the size was 224, and not 224x224
	side, rounding     int
	longest            int
	scale, ratio       interval
	margins            [4]int // left, top, right, bottom
	padsIfNeeded       bool
	padding            Padding
	filter             Filter
	fill               Color
	shift, shear       [2]interval
	jitter             [4]interval
	policy             timmPolicy
	count              interval
	bins               int
	eraseWith          int
	values, std, sides []float32
	multiple           int
	patches            Patches
}

func (s *step) fixesShape() bool { return s.resultShape != nil && !s.followsPicture && !s.keepsRatio() }

// shapeAfter fails where the step cannot take the picture, or would leave it past the limit.
func (s *step) shapeAfter(shape Shape) (Shape, error) {
	if s.resultShape == nil {
		return shape, nil
	}
	shape, err := s.resultShape(s, shape)
	if err == nil && shape.Width > maxPixels/shape.Height {
		err = fmt.Errorf("a picture of %v is past the limit of %d pixels", shape, maxPixels)
	}
	return shape, err
}

func (s *step) draws() bool {
	return s.isRandom || (s.chance > 0 && s.chance < 1) || (s.strength.varies() && s.resultShape == nil) || s.filter == randomFilter ||
		slices.ContainsFunc(s.members, func(member step) bool { return member.draws() })
}

// Drawing collects the operations for one picture. It can be reused, and then allocates nothing.
type Drawing struct {
	Ops      []Op
	Erasures []Erasure
	Shape    Shape // after the operations so far
	Rand     seeded.Rand
	// Bucket is the shape that the step bucket gives. If it is zero, that is the square one.
	Bucket Shape
}

// Reset begins with a picture of that shape. Rand is left as it is.
func (d *Drawing) Reset(picture Shape) {
	d.Ops, d.Erasures, d.Shape = d.Ops[:0], d.Erasures[:0], picture
}

func (d *Drawing) run(s *step) {
	if d.happens(s.chance) {
		s.draw(s, d)
	}
}

func (d *Drawing) add(op Op) {
	op.From = d.Shape
	if op.To == (Shape{}) {
		op.To = d.Shape
	}
	d.Ops, d.Shape = append(d.Ops, op), op.To
}

// happens draws nothing for what is certain. Flips depend on its being the upper part of the range that counts.
func (d *Drawing) happens(chance float64) bool {
	return chance >= 1 || (chance > 0 && d.Rand.Between(0, 1) >= 1-chance)
}

func (d *Drawing) uniform(i interval) float64 {
	if !i.varies() {
		return i.low
	}
	return d.Rand.Between(i.low, i.high)
}

// whole draws a whole number, with both ends included.
func (d *Drawing) whole(i interval) int {
	if !i.varies() {
		return int(i.low)
	}
	return int(i.low) + d.below(int(i.high-i.low)+1)
}

func (d *Drawing) below(n int) int { return int(d.Rand.Below(int64(n))) }

// logUniform is as likely to give a ratio as its inverse.
func (d *Drawing) logUniform(i interval) float64 {
	return math.Exp(d.Rand.Between(-math.Log(1/i.low), math.Log(i.high)))
}

// normal is Box and Muller's method.
func (d *Drawing) normal() float64 {
	return math.Sqrt(-2*math.Log(1-d.Rand.Between(0, 1))) * math.Cos(d.Rand.Between(0, 2*math.Pi))
}

func (d *Drawing) eitherSign(value float64) float64 {
	if d.happens(0.5) {
		return -value
	}
	return value
}

func (d *Drawing) filter(s *step) Filter {
	if s.filter == randomFilter {
		return [...]Filter{Bilinear, Bicubic}[d.below(2)]
	}
	return s.filter
}

// round rounds as Python does.
func round(value float64) int { return int(math.RoundToEven(value)) }

// timmPolicy is what a string such as m9-mstd0.5-inc1 says.
type timmPolicy struct {
	magnitude, deviation, highest, chance float64
	layers                                int
	isIncreasing, isWeighted              bool
}
