package decode

import (
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Mask writes a mask into dst, a byte a pixel, moved as Decode moves the picture of that origin with the same rng. It
// samples the nearest pixel as Pillow does, keeps palette indices and grey values, and pads with 0.
//
// A mask with no orientation of its own is turned with its picture, unless its size shows that it is upright already.
func (d *Decoder) Mask(dst []byte, shape Shape, data []byte, picture Origin, rng *seeded.Rand) error {
	mask, err := d.steps.readHeader(data)
	if err != nil {
		return err
	}
	if mask.Orientation == 0 && mask.Shape == picture.Shape {
		mask.Orientation = picture.Orientation
	}
	if mask.Upright() != picture.Upright() {
		return fmt.Errorf("the mask is %v and its picture is %v", mask.Upright(), picture.Upright())
	}
	if err := checkShape(d.steps.geometry, picture.Upright(), shape); err != nil {
		return err
	}
	defer d.dropLargeBuffers()
	values, err := d.files.DecodeMask(data, mask)
	if err != nil {
		return err
	}
	d.mask.begin(mask.Origin, values.Stride)
	for _, step := range d.steps.geometry {
		d.mask.take(step.draw(Shape{Width: len(d.mask.columns), Height: len(d.mask.rows)}, rng))
	}
	d.mask.sample(dst, values.Data)
	return nil
}

// outside is the place of padding. It stays negative when a real place is added to it.
const outside = -1 << 30

// maskSampler holds, for each column and row of the result, how far into the stored mask it lies.
type maskSampler struct{ columns, rows, spare []int }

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

func (s *maskSampler) take(m move) {
	s.columns, s.spare = nearest(grow(s.spare, m.to.Width), s.columns, m.x, m.crop.Width), s.columns
	s.rows, s.spare = nearest(grow(s.spare, m.to.Height), s.rows, m.y, m.crop.Height), s.rows
	if m.flips {
		slices.Reverse(s.columns)
	}
}

// nearest scales length places from start to fill out. It adds the steps up, as Pillow does, since a product would
// fall on the other side of some ties.
func nearest(out, places []int, start, length int) []int {
	step := float64(length) / float64(len(out))
	center := step / 2
	for i := range out {
		out[i] = outside
		if at := start + min(int(center), length-1); at >= 0 && at < len(places) {
			out[i] = places[at]
		}
		center += step
	}
	return out
}

func (s *maskSampler) sample(dst, values []byte) {
	for y, row := range s.rows {
		out := dst[y*len(s.columns):][:len(s.columns)]
		for x, column := range s.columns {
			if out[x] = 0; row+column >= 0 {
				out[x] = values[row+column]
			}
		}
	}
}
