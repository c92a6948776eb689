package decode

import (
	"slices"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/steps"
)

// outside is the place of padding. It stays negative when a real place is added to it.
const outside = -1 << 30

// maskSampler holds, for each column and row of the result, how far into the stored mask it lies.
type maskSampler struct {
	columns, rows, spare []int
	before, after        []byte // a warp
}

// run moves a mask as the operations move its picture, always taking the nearest pixel as Pillow does.
func (s *maskSampler) run(dst []byte, stored picture.Pixels, origin Origin, ops []steps.Op, fill byte) {
	values := stored.Data
	s.begin(origin, stored.Stride)
	for i := range ops {
		switch op := &ops[i]; op.Kind {
		case steps.Crop, steps.Resize:
			s.columns, s.spare = pick(grow(s.spare, op.To.Width), s.columns, op.Box.X, op.Box.Width, op.Padding), s.columns
			s.rows, s.spare = pick(grow(s.spare, op.To.Height), s.rows, op.Box.Y, op.Box.Height, op.Padding), s.rows
		case steps.Flip:
			slices.Reverse(s.columns)
		case steps.VerticalFlip:
			slices.Reverse(s.rows)
		case steps.Warp:
			s.before = grow(s.before, op.To.Width*op.To.Height)
			s.sample(s.before, values, fill)
			s.after = grow(s.after, len(s.before))
			warpNearest(s.after, s.before, op, []byte{fill})
			values = s.after
			s.begin(Origin{Shape: picture.Shape(op.To)}, op.To.Width)
		}
	}
	s.sample(dst, values, fill)
}

func (s *maskSampler) begin(mask Origin, stride int) {
	across, down := 1, stride
	if mask.Transposed() {
		across, down = down, across
	}
	mirrorsX, mirrorsY := mask.Mirrors()
	s.columns = evenlySpaced(s.columns, mask.Upright().Width, across, mirrorsX)
	s.rows = evenlySpaced(s.rows, mask.Upright().Height, down, mirrorsY)
}

func evenlySpaced(places []int, count, distance int, mirrored bool) []int {
	places = grow(places, count)
	for i := range places {
		places[i] = i * distance
	}
	if mirrored {
		slices.Reverse(places)
	}
	return places
}

// pick scales length places from start to fill out.
func pick(out, places []int, start, length int, padding steps.Padding) []int {
	for i, at := range nearestPlaces(out, length) {
		out[i] = outside
		at = padding.Source(start+at, len(places))
		if at >= 0 {
			out[i] = places[at]
		}
	}
	return out
}

func (s *maskSampler) sample(dst, values []byte, fill byte) {
	for y, row := range s.rows {
		out := dst[y*len(s.columns):][:len(s.columns)]
		for x, column := range s.columns {
			out[x] = fill
			if row+column >= 0 {
				out[x] = values[row+column]
			}
		}
	}
}
