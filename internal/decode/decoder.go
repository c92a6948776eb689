package decode

import (
	"image"
	"log/slog"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// keptBytes is the largest buffer that a decoder keeps for the next picture.
const keptBytes = 16 << 20

// Decoder runs steps on one picture at a time. Each goroutine needs its own.
type Decoder struct {
	steps                *Steps
	leavesFlip, owesFlip bool
	files                picture.Decoder
	passes               []pass
	resizer              resizer
	mask                 maskSampler
	buffers              [2][]byte // each stage reads one and writes the other
}

// NewDecoder returns a decoder. log takes the one warning that JPEGs are decoded slowly.
func NewDecoder(steps *Steps, log *slog.Logger) *Decoder {
	return &Decoder{steps: steps, files: picture.Decoder{Log: log}, resizer: resizer{channels: steps.channels, vectors: bestVectors()}}
}

// LeaveFlip makes Decode and Finish draw a final flip as ever, but leave it to the caller. Masks are still flipped.
func (d *Decoder) LeaveFlip() { d.leavesFlip = true }

// OwesFlip reports whether the last picture is yet to be mirrored left to right.
func (d *Decoder) OwesFlip() bool { return d.owesFlip }

// OriginOf reads a picture's header. Its orientation is left out if the steps ignore it.
func (s *Steps) OriginOf(data []byte) (Origin, error) {
	header, err := s.readHeader(data)
	return header.Origin, err
}

// ShapeFor tells what shape a picture comes out in.
func (s *Steps) ShapeFor(origin Origin) (Shape, error) {
	return shapeAfter(s.geometry, origin.Upright())
}

// ShapeOf is OriginOf and then ShapeFor.
func (s *Steps) ShapeOf(data []byte) (Shape, error) {
	origin, err := s.OriginOf(data)
	if err != nil {
		return Shape{}, err
	}
	return s.ShapeFor(origin)
}

func (s *Steps) readHeader(data []byte) (picture.Header, error) {
	header, err := picture.ReadHeader(data)
	if s.ignoresEXIF {
		header.Orientation = 0
	}
	return header, err
}

// Decode writes a picture into dst, row by row. It must come out in the given shape, and dst must have Steps.Bytes of
// that.
func (d *Decoder) Decode(dst []byte, shape Shape, data []byte, rng *seeded.Rand) error {
	return d.decode(dst, shape, data, d.steps.geometry, rng)
}

func (d *Decoder) decode(dst []byte, shape Shape, data []byte, steps []step, rng *seeded.Rand) error {
	header, err := d.steps.readHeader(data)
	if err != nil {
		return err
	}
	if err := d.plan(header.Origin, steps, d.steps.fixedSteps(), shape, rng); err != nil {
		return err
	}
	defer d.dropLargeBuffers()
	src, err := d.decodeFor(d.passes[0], header, data)
	if err == nil {
		d.resample(dst, src, header.Transposed())
	}
	return err
}

// resample runs the passes. The resizer is already set for the first.
func (d *Decoder) resample(dst []byte, src picture.Pixels, isTransposed bool) {
	for i, p := range d.passes {
		isLast, transposes := i == len(d.passes)-1, i == 0 && isTransposed
		if i > 0 {
			d.resizer.set(p, 1)
		}
		out := d.output(p.shape(), dst, isLast && !transposes)
		d.resizer.run(src, out)
		if transposes {
			stored := out
			out = d.output(p.shape(), dst, isLast)
			transpose(out, stored, p.shape(), d.steps.channels)
		}
		src = picture.Pixels{Data: out, Stride: p.x.out * d.steps.channels}
	}
}

// output is where a stage writes: dst if it is the last, or else the buffer that it does not read.
func (d *Decoder) output(shape Shape, dst []byte, isLast bool) []byte {
	if isLast {
		return dst
	}
	d.buffers[0], d.buffers[1] = grow(d.buffers[1], shape.Width*shape.Height*d.steps.channels), d.buffers[0]
	return d.buffers[0]
}

func (d *Decoder) dropLargeBuffers() {
	d.files.DropLargeBuffers()
	for _, buffer := range [...]*[]byte{&d.buffers[0], &d.buffers[1]} {
		if cap(*buffer) > keptBytes {
			*buffer = nil
		}
	}
}

// decodeFor sets the resizer up for the first pass, and decodes the pixels that it reads.
func (d *Decoder) decodeFor(p pass, header picture.Header, data []byte) (picture.Pixels, error) {
	if header.Transposed() {
		p.x, p.y = p.y, p.x
	}
	// JPEG can drop its finest detail unread. With twice the output's pixels left, the filter would drop it anyway.
	reduction := 1
	for reduction < d.files.MaxReduction(header) && p.x.length >= 4*reduction*p.x.scaled && p.y.length >= 4*reduction*p.y.scaled {
		reduction *= 2
	}
	d.resizer.set(p, reduction)
	x, y := &d.resizer.x, &d.resizer.y
	return d.files.Decode(data, header, image.Rect(x.from, y.from, x.to, y.to), reduction, picture.Colors{Channels: d.steps.channels, Background: d.steps.background})
}
