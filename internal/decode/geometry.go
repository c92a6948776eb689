package decode

import (
	"math"

	"github.com/shardctl/shardctl/internal/seeded"
)

// axis is what one resampling does along one direction: it takes length source pixels from start, scales them to
// scaled, and keeps out of those from offset, in reverse if mirrored. What lies outside is black.
type axis struct {
	start, length int
	scaled        int
	offset, out   int
	mirrored      bool
}

func wholeAxis(length int) axis { return axis{length: length, scaled: length, out: length} }

func (a *axis) crop(from, size int) {
	if a.mirrored {
		from = a.out - from - size
	}
	a.offset, a.out = a.offset+from, size
}

func (a *axis) isPlainCrop() bool {
	return a.scaled == a.length && a.offset >= 0 && a.offset+a.out <= a.length
}

func (a *axis) scale(size int) {
	*a = axis{start: a.start + a.offset, length: a.out, scaled: size, out: size, mirrored: a.mirrored}
}

// pass is one resampling. Crops and flips fold into it, so that only pixels which are kept get decoded.
type pass struct{ x, y axis }

func (p *pass) shape() Shape { return Shape{p.x.out, p.y.out} }

// plan appends the passes for a picture, drawing its random steps from rng. The first pass works on the picture as it
// is stored, but for the swap of its axes where the orientation has one.
func (s *Steps) plan(passes []pass, picture header, rng *seeded.Rand) []pass {
	p := pass{wholeAxis(picture.width), wholeAxis(picture.height)}
	if picture.transposed() {
		p.x, p.y = p.y, p.x
	}
	o := picture.orientation
	p.x.mirrored, p.y.mirrored = o == 2 || o == 3 || o == 6 || o == 7, o == 3 || o == 4 || o == 7 || o == 8
	begin := func() { passes, p = append(passes, p), pass{wholeAxis(p.x.out), wholeAxis(p.y.out)} }
	scale := func(width, height int) {
		if !p.x.isPlainCrop() || !p.y.isPlainCrop() {
			begin()
		}
		p.x.scale(width)
		p.y.scale(height)
	}
	for _, step := range s.geometry {
		width, height := p.x.out, p.y.out
		switch step.kind {
		case flip:
			p.x.mirrored = p.x.mirrored != (rng.Below(2) == 1)
		case resize:
			scale(step.size*width/min(width, height), step.size*height/min(width, height))
		case centerCrop:
			if step.size > min(width, height) && (width < p.x.scaled || height < p.y.scaled) {
				begin() // the border must be black, and not what an earlier crop cut off
			}
			p.x.crop(centered(width, step.size), step.size)
			p.y.crop(centered(height, step.size), step.size)
		case randomResizedCrop:
			x, y, w, h := randomCrop(width, height, rng)
			p.x.crop(x, w)
			p.y.crop(y, h)
			scale(step.size, step.size)
		}
	}
	return append(passes, p)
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
