package decode

import (
	"fmt"
	"math"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// move is a step made definite for one picture: a flip, or else a crop and then perhaps a scaling.
type move struct {
	flips  bool
	x, y   int // of the crop, which may reach outside the picture
	crop   Shape
	scales bool
	to     Shape
}

// draw decides what the step does to a picture of that shape. Pictures and masks both go by it.
func (s step) draw(from Shape, rng *seeded.Rand) move {
	m := move{crop: from, to: s.shapeAfter(from), scales: s.kind == resize || s.kind == randomResizedCrop}
	switch s.kind {
	case flip:
		m.flips = rng.Below(2) == 1
	case centerCrop:
		m.x, m.y, m.crop = centered(from.Width, s.size), centered(from.Height, s.size), m.to
	case randomResizedCrop:
		m.x, m.y, m.crop.Width, m.crop.Height = randomCrop(from.Width, from.Height, rng)
	}
	return m
}

func (s step) shapeAfter(from Shape) Shape {
	switch short := min(from.Width, from.Height); s.kind {
	case flip:
		return from
	case resize:
		return Shape{Width: s.size * from.Width / short, Height: s.size * from.Height / short}
	}
	return Shape{Width: s.size, Height: s.size}
}

// shapeAfter fails where a step would leave a picture past the limit.
func shapeAfter(steps []step, shape Shape) (Shape, error) {
	err := picture.CheckSize(shape)
	for i := 0; i < len(steps) && err == nil; i++ {
		shape = steps[i].shapeAfter(shape)
		err = picture.CheckSize(shape)
	}
	return shape, err
}

func checkShape(steps []step, from, want Shape) error {
	got, err := shapeAfter(steps, from)
	if err == nil && got != want {
		return fmt.Errorf("the picture comes out as %v and others in its batch as %v; end the image steps with a crop, such as center-crop=224", got, want)
	}
	return err
}

// centered rounds as torchvision's CenterCrop does, also where it has to pad.
func centered(length, size int) int {
	if size > length {
		return -((size - length) / 2)
	}
	return int(math.RoundToEven(float64(length-size) / 2))
}

// randomCrop draws from the distribution of torchvision's RandomResizedCrop: 8% to 100% of the area, 3:4 to 4:3.
func randomCrop(width, height int, rng *seeded.Rand) (x, y, w, h int) {
	const widest = 4.0 / 3
	round := func(v float64) int { return int(math.RoundToEven(v)) }
	for range 10 {
		area := float64(width*height) * rng.Between(0.08, 1)
		ratio := math.Exp(rng.Between(-math.Log(widest), math.Log(widest)))
		if w, h = round(math.Sqrt(area*ratio)), round(math.Sqrt(area/ratio)); 0 < w && w <= width && 0 < h && h <= height {
			return int(rng.Below(int64(width - w + 1))), int(rng.Below(int64(height - h + 1))), w, h
		}
	}
	w, h = min(width, round(float64(height)*widest)), min(height, round(float64(width)*widest))
	return (width - w) / 2, (height - h) / 2, w, h
}
