package steps

import (
	"errors"
	"math"
	"strings"
)

// A warp gives the matrix that takes a point of the result back to the picture. The signs are timm's.
type warp func(amount float64, picture Shape) Matrix

func radians(degrees float64) float64 { return degrees * math.Pi / 180 }

func rotate(degrees float64, picture Shape) Matrix {
	sin, cos := math.Sincos(radians(degrees))
	exact := func(value float64) float64 { return math.Round(value*1e15) / 1e15 } // at right angles
	return Matrix{exact(cos), -exact(sin), 0, exact(sin), exact(cos), 0}.aboutCenter(picture)
}

func shearX(slope float64, _ Shape) Matrix { return Matrix{1, slope, 0, 0, 1, 0} }
func shearY(slope float64, _ Shape) Matrix { return Matrix{1, 0, 0, slope, 1, 0} }

func translateX(share float64, picture Shape) Matrix {
	return translation(share*float64(picture.Width), 0)
}

func translateY(share float64, picture Shape) Matrix {
	return translation(0, share*float64(picture.Height))
}

func (d *Drawing) warp(s *step, inverse Matrix) {
	d.add(Op{Kind: Warp, Inverse: inverse, Filter: d.filter(s), Fill: s.fill})
}

func drawWarp(w warp) func(*step, *Drawing) {
	return func(s *step, d *Drawing) { d.warp(s, w(d.uniform(s.strength), d.Shape)) }
}

// pair reads X/Y, where each is a range or a number that stands for that much either way. Y may be left out, for 0.
func pair(name string, l limits, field func(*step) *[2]interval) argument {
	return argument{name, "0/0", func(s *step, text string) (err error) {
		items := strings.Split(text, "/")
		if len(items) > 2 {
			return errors.New("needs X or X/Y")
		}
		for i := 0; i < len(items) && err == nil; i++ {
			field(s)[i], err = l.around(0, items[i])
		}
		return err
	}}
}

// drawAffine is torchvision's RandomAffine. About the centre it shears, turns clockwise and scales, and then it moves by
// whole pixels.
func drawAffine(s *step, d *Drawing) {
	sin, cos := math.Sincos(radians(d.uniform(s.strength)))
	x, y := round(d.uniform(s.shift[0])*float64(d.Shape.Width)), round(d.uniform(s.shift[1])*float64(d.Shape.Height))
	zoom := d.uniform(s.scale)
	forward := shearX(-math.Tan(radians(d.uniform(s.shear[0]))), d.Shape).
		then(shearY(-math.Tan(radians(d.uniform(s.shear[1]))), d.Shape)).
		then(Matrix{zoom * cos, -zoom * sin, float64(x), zoom * sin, zoom * cos, float64(y)})
	d.warp(s, forward.inverted().aboutCenter(d.Shape))
}
