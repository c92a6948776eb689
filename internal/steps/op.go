// Package steps reads a list of image steps, such as "random-resized-crop=224,flip", and draws from it the operations
// for one picture. It touches no pixel, so that whatever runs the operations agrees on what they are.
package steps

import "fmt"

// Shape is a picture's size in pixels.
type Shape struct{ Width, Height int }

func (s Shape) String() string { return fmt.Sprintf("%dx%d", s.Width, s.Height) }

// Box is a rectangle of pixels, with its upper left corner at X and Y.
type Box struct {
	X, Y int
	Shape
}

// IsInside reports whether the box lies wholly within a picture.
func (b Box) IsInside(picture Shape) bool {
	return b.X >= 0 && b.Y >= 0 && b.X+b.Width <= picture.Width && b.Y+b.Height <= picture.Height
}

// Color is red, green and blue.
type Color [3]byte

// Filter is a way of resampling. Each is Pillow's of the same name.
type Filter int

// The filters.
const (
	Bilinear Filter = iota
	Nearest
	Bicubic
	Lanczos
	randomFilter // bilinear or bicubic, which is drawn before it reaches an Op
)

// Padding says what lies outside a picture.
type Padding int

// The paddings, as they continue the row a b c to the left.
const (
	Constant  Padding = iota // the Op's Fill
	Edge                     // a a | a b c
	Reflect                  // c b | a b c
	Symmetric                // b a | a b c
)

// Source is the place within length that a place outside it shows, or -1 for the fill.
func (p Padding) Source(place, length int) int {
	switch {
	case place >= 0 && place < length:
		return place
	case p == Constant:
		return -1
	case p == Edge || length == 1:
		return min(max(place, 0), length-1)
	case p == Reflect:
		place = max(place, -place) % (2*length - 2)
		return min(place, 2*length-2-place)
	}
	place = max(place, -1-place) % (2 * length)
	return min(place, 2*length-1-place)
}

// Kind is what an Op does.
type Kind int

// The kinds, with the fields that each reads. Those up to Warp move pixels, and so move masks and boxes too.
const (
	Crop         Kind = iota // keeps Box, which may reach outside the picture, where Padding and Fill apply
	Resize                   // scales Box, which is inside the picture, to the shape To with Filter
	Flip                     // mirrors left to right
	VerticalFlip             // mirrors top to bottom
	Warp                     // takes each pixel from where Inverse puts it, with Filter, or else from Fill
	Brightness               // moves away from black by the factor Amount
	Contrast                 // moves away from the picture's mean grey by the factor Amount
	Saturation               // moves away from each pixel's grey by the factor Amount
	Sharpness                // moves away from the smoothed picture by the factor Amount
	Hue                      // turns the hue by Amount of a whole turn
	AutoContrast             // stretches each channel to the full range
	Equalize                 // flattens each channel's histogram
	Posterize                // keeps the highest Amount bits
	Solarize                 // inverts the levels from Amount up
	SolarizeAdd              // adds Amount to the levels below 128
	Blur                     // is a Gaussian with the deviation Amount, cut off at Kernel, and reflected at the edges
	Permute                  // gives channel c the level of the channel that bits 2c and 2c+1 of Amount name
)

// Op is an operation with all of its random choices made.
type Op struct {
	Kind     Kind
	From, To Shape // of the picture before and after
	Box      Box
	Filter   Filter
	Padding  Padding
	Fill     Color
	Inverse  Matrix
	Amount   float64
	Kernel   Shape
}

// Erasure is a box that is overwritten last of all, in the units of the finished tensor.
type Erasure struct {
	X, Y, Width, Height int32
	Value               [3]float32 // for each channel, where NoiseSeed is 0
	NoiseSeed           uint32
	IsOneColor          bool // all its pixels have the same noise
}
