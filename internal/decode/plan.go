package decode

import "github.com/shardctl/shardctl/internal/sys/seeded"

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

// narrowTo leaves out what the next resampling does not read.
func (a *axis) narrowTo(next *axis) {
	a.crop(next.start, next.length)
	next.start = 0
}

// absorb takes over the work of a plain crop that follows.
func (a *axis) absorb(next axis) {
	a.crop(next.start+next.offset, next.out)
	a.mirrored = a.mirrored != next.mirrored
}

// pass is one resampling. Crops and flips fold into it, so that only pixels which are kept get decoded.
type pass struct{ x, y axis }

func wholePass(shape Shape) pass { return pass{wholeAxis(shape.Width), wholeAxis(shape.Height)} }

func (p *pass) shape() Shape { return Shape{Width: p.x.out, Height: p.y.out} }

func (p *pass) isPlainCrop() bool { return p.x.isPlainCrop() && p.y.isPlainCrop() }

// canTake reports whether the move folds into the pass.
func (p *pass) canTake(m move) bool {
	if m.scales {
		return p.isPlainCrop()
	}
	// A border must be black, and not what an earlier crop cut off.
	pads := m.crop.Width > p.x.out || m.crop.Height > p.y.out
	return !pads || (p.x.out >= p.x.scaled && p.y.out >= p.y.scaled)
}

func (p *pass) take(m move) {
	p.x.crop(m.x, m.crop.Width)
	p.y.crop(m.y, m.crop.Height)
	if m.scales {
		p.x.scale(m.to.Width)
		p.y.scale(m.to.Height)
	}
	p.x.mirrored = p.x.mirrored != m.flips
}

// plan sets the passes for a picture, drawing its random steps from rng. The first pass works on the picture as it is
// stored, but for the swap of its axes where the orientation has one.
//
// The steps from boundary on are planned as if those before had been run and their pixels kept, as a cache does.
func (d *Decoder) plan(origin Origin, steps []step, boundary int, want Shape, rng *seeded.Rand) error {
	if err := checkShape(steps, origin.Upright(), want); err != nil {
		return err
	}
	p := wholePass(origin.Upright())
	p.x.mirrored, p.y.mirrored = origin.Mirrors()
	d.passes, d.owesFlip = d.passes[:0], false
	for i, step := range steps {
		m := step.draw(p.shape(), rng)
		if d.leavesFlip && i == len(steps)-1 {
			d.owesFlip, m.flips = m.flips, false
		}
		if (i > 0 && i == boundary) || !p.canTake(m) {
			d.passes, p = append(d.passes, p), wholePass(p.shape())
		}
		p.take(m)
	}
	d.passes = trim(append(d.passes, p))
	return nil
}

// trim saves work in ways that change no pixel.
func trim(passes []pass) []pass {
	for i := len(passes) - 1; i > 0; i-- {
		before, p := &passes[i-1], &passes[i]
		if p.isPlainCrop() {
			before.x.absorb(p.x)
			before.y.absorb(p.y)
			passes = append(passes[:i], passes[i+1:]...)
		} else {
			before.x.narrowTo(&p.x)
			before.y.narrowTo(&p.y)
		}
	}
	return passes
}
