package decode

import (
	"fmt"
	"image"
	"log/slog"
	"sync"
	"unsafe"

	"github.com/shardctl/shardctl/internal/seeded"
)

// keptBytes is the largest buffer that a decoder keeps for the next picture.
const keptBytes = 16 << 20

// Decoder runs steps on one picture at a time. Each goroutine needs its own.
type Decoder struct {
	steps    *Steps
	log      *slog.Logger
	useTurbo bool
	turbo    turbo
	passes   []pass
	resizer  resizer
	buffers  [2][]byte // each stage reads one and writes the other
}

// NewDecoder returns a decoder. log takes the one warning that JPEGs are decoded slowly.
func NewDecoder(steps *Steps, log *slog.Logger) *Decoder {
	return &Decoder{steps: steps, log: log, useTurbo: hasTurbo()}
}

// ShapeOf tells from a picture's header what shape it comes out in.
func (s *Steps) ShapeOf(data []byte) (Shape, error) {
	picture, err := readHeader(data)
	if err != nil {
		return Shape{}, err
	}
	passes := s.plan(nil, picture, seeded.New())
	shape := passes[len(passes)-1].shape()
	return shape, checkSize(shape.Width, shape.Height)
}

// Decode writes a picture into dst as upright RGB, row by row. It must come out in the given shape, and dst must have
// Steps.Bytes of that.
func (d *Decoder) Decode(dst []byte, shape Shape, data []byte, rng *seeded.Rand) error {
	picture, err := readHeader(data)
	if err != nil {
		return err
	}
	d.passes = d.steps.plan(d.passes[:0], picture, rng)
	for _, p := range d.passes {
		if err := checkSize(p.x.out, p.y.out); err != nil {
			return err
		}
	}
	if got := d.passes[len(d.passes)-1].shape(); got != shape {
		return fmt.Errorf("the picture comes out as %v and others in its batch as %v; end the image steps with a crop, such as center-crop=224", got, shape)
	}
	defer d.dropLargeBuffers()
	src, err := d.decodeFor(d.passes[0], picture, data)
	if err != nil {
		return err
	}
	for i, p := range d.passes {
		isLast, transposes := i == len(d.passes)-1 && !d.steps.normalize, i == 0 && picture.transposed()
		if i > 0 {
			d.resizer.x.set(p.x, 1)
			d.resizer.y.set(p.y, 1)
		}
		out := d.output(p.shape(), dst, isLast && !transposes)
		d.resizer.run(src, out)
		if transposes {
			stored := out
			out = d.output(p.shape(), dst, isLast)
			transpose(out, stored, p.shape())
		}
		src = pixels{data: out, stride: p.x.out * channels}
	}
	if d.steps.normalize {
		normalize(dst, src.data)
	}
	return nil
}

// output is where a stage writes: dst if it is the last, or else the buffer that it does not read.
func (d *Decoder) output(shape Shape, dst []byte, isLast bool) []byte {
	if isLast {
		return dst
	}
	d.buffers[0], d.buffers[1] = grow(d.buffers[1], shape.Width*shape.Height*channels+slack), d.buffers[0]
	return d.buffers[0]
}

func (d *Decoder) dropLargeBuffers() {
	for i, buffer := range d.buffers {
		if cap(buffer) > keptBytes {
			d.buffers[i] = nil
		}
	}
}

var warnOfSlowJPEG sync.Once

// decodeFor sets the resizer up for the first pass, and decodes the pixels that it reads.
func (d *Decoder) decodeFor(p pass, picture header, data []byte) (pixels, error) {
	if picture.transposed() {
		p.x, p.y = p.y, p.x
	}
	isJPEG := picture.format == "jpeg"
	// JPEG can drop its finest detail unread. With twice the output's pixels left, the filter would drop it anyway.
	reduction := 1
	for isJPEG && d.useTurbo && reduction < 8 && p.x.length >= 4*reduction*p.x.scaled && p.y.length >= 4*reduction*p.y.scaled {
		reduction *= 2
	}
	x, y := &d.resizer.x, &d.resizer.y
	x.set(p.x, reduction)
	y.set(p.y, reduction)
	area := image.Rect(x.from, y.from, x.to, y.to)
	if isJPEG && d.useTurbo {
		return d.turbo.decode(data, picture, reduction, area, &d.buffers[0])
	}
	if isJPEG {
		warnOfSlowJPEG.Do(func() { d.log.Warn("decoding JPEG in pure Go, which is several times slower: " + slowReason) })
	}
	return decodeInGo(data, picture, area, &d.buffers[0])
}

// normalized holds each level of each channel, less ImageNet's mean and over its standard deviation.
var normalized = func() (table [channels][256]float32) {
	mean, deviation := [channels]float32{0.485, 0.456, 0.406}, [channels]float32{0.229, 0.224, 0.225}
	for c := range table {
		for level := range table[c] {
			table[c][level] = (float32(level)/255 - mean[c]) / deviation[c]
		}
	}
	return table
}()

func normalize(dst, rgb []byte) {
	out := unsafe.Slice((*float32)(unsafe.Pointer(&dst[0])), len(dst)/4)
	for i := 0; i+channels <= len(out); i += channels {
		out[i], out[i+1], out[i+2] = normalized[0][rgb[i]], normalized[1][rgb[i+1]], normalized[2][rgb[i+2]]
	}
}
