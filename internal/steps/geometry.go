package steps

import "math"

// Matrix takes the point (x, y) to (m[0]x + m[1]y + m[2], m[3]x + m[4]y + m[5]). (0, 0) is a picture's corner, so the
// centre of its first pixel is (0.5, 0.5).
type Matrix [6]float64

var identity = Matrix{1, 0, 0, 0, 1, 0}

// then is m followed by next.
func (m Matrix) then(next Matrix) Matrix {
	return Matrix{
		next[0]*m[0] + next[1]*m[3], next[0]*m[1] + next[1]*m[4], next[0]*m[2] + next[1]*m[5] + next[2],
		next[3]*m[0] + next[4]*m[3], next[3]*m[1] + next[4]*m[4], next[3]*m[2] + next[4]*m[5] + next[5],
	}
}

func (m Matrix) inverted() Matrix {
	d := m[0]*m[4] - m[1]*m[3]
	return Matrix{m[4] / d, -m[1] / d, (m[1]*m[5] - m[4]*m[2]) / d, -m[3] / d, m[0] / d, (m[3]*m[2] - m[0]*m[5]) / d}
}

func translation(x, y float64) Matrix { return Matrix{1, 0, x, 0, 1, y} }

// aboutCenter makes m leave a picture's centre in place, instead of its corner.
func (m Matrix) aboutCenter(picture Shape) Matrix {
	x, y := float64(picture.Width)/2, float64(picture.Height)/2
	return translation(-x, -y).then(m).then(translation(x, y))
}

func (op *Op) matrix() Matrix {
	switch op.Kind {
	case Crop, Resize:
		x, y := float64(op.To.Width)/float64(op.Box.Width), float64(op.To.Height)/float64(op.Box.Height)
		return Matrix{x, 0, -x * float64(op.Box.X), 0, y, -y * float64(op.Box.Y)}
	case Flip:
		return Matrix{-1, 0, float64(op.To.Width), 0, 1, 0}
	case VerticalFlip:
		return Matrix{1, 0, 0, 0, -1, float64(op.To.Height)}
	case Warp:
		return op.Inverse.inverted()
	}
	return identity
}

// Geometry tells where a result came from.
type Geometry struct {
	// Crop is the upright picture's width and height; the left, top, width and height of the part of it that the result
	// shows; and 1 if that is mirrored left to right. It leaves out warps, which no box can describe.
	Crop [7]int32
	// Matrix takes a point of the upright picture to the result.
	Matrix [6]float32
}

// GeometryOf follows a picture through its operations.
func GeometryOf(picture Shape, ops []Op) (g Geometry) {
	all, straight, result := identity, identity, picture
	for i := range ops {
		op := &ops[i]
		all, result = all.then(op.matrix()), op.To
		if op.Kind != Warp {
			straight = straight.then(op.matrix())
		}
	}
	for i, value := range all {
		g.Matrix[i] = float32(value)
	}
	back := straight.inverted()
	extent := func(scale, start float64, length int) (int32, int32) {
		size := scale * float64(length)
		return int32(math.Round(start + min(size, 0))), int32(max(1, math.Round(math.Abs(size))))
	}
	g.Crop[0], g.Crop[1] = int32(picture.Width), int32(picture.Height)
	g.Crop[2], g.Crop[4] = extent(back[0], back[2], result.Width)
	g.Crop[3], g.Crop[5] = extent(back[4], back[5], result.Height)
	if back[0] < 0 {
		g.Crop[6] = 1
	}
	return g
}
