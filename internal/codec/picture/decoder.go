// Package picture reads and writes the file formats of pictures, with the C libraries for them where those are installed.
package picture

import (
	"image"
	"image/color"
	"log/slog"
	"slices"
	"sync"
)

const (
	// rgb is the channels of a picture in colour.
	rgb = 3
	// keptBytes is the largest buffer that a decoder keeps for the next picture.
	keptBytes = 16 << 20
)

// Engine chooses the code that decodes. Tests and benchmarks compare one with another.
type Engine int

// The engines.
const (
	Fastest       Engine = iota
	LibrariesOnly        // without our own Huffman decoder
	GoOnly
)

// HasTurbo reports whether libjpeg-turbo is installed.
func HasTurbo() bool { return libjpeg() != "" }

// Libraries names the releases of those that are installed.
func Libraries() []string {
	return slices.DeleteFunc([]string{libjpeg(), libwebp(), libtiff()}, func(release string) bool { return release == "" })
}

// Colors says what pixels a picture is decoded to.
type Colors struct {
	Channels   int       // 3 for RGB, and 1 for grey
	Background [rgb]byte // shows through what is transparent
	// IgnoresAlpha shows the colours that are stored under transparency, as Pillow's convert("RGB") does.
	IgnoresAlpha bool
}

// Pixels is 8-bit RGB or grey: the part of a picture that begins at column X and row Y.
type Pixels struct {
	Data   []byte
	Stride int
	X, Y   int
}

// Decoder decodes one picture at a time, into memory that it reuses for the next. Each goroutine needs its own.
type Decoder struct {
	Engine Engine
	Log    *slog.Logger // takes the one warning that JPEGs are decoded slowly

	turbo             turbo
	area              []byte
	whole, compressed []byte // of a picture that cannot be decoded in part
	palette           [256]color.NRGBA
}

// grow returns a slice of n bytes with any content, reusing s.
func grow(s []byte, n int) []byte { return slices.Grow(s[:0], n)[:n] }

func (d *Decoder) usesTurbo(header Header) bool {
	return header.format == "JPEG" && d.Engine != GoOnly && HasTurbo()
}

// MaxReduction is the largest power of two by which Decode can shrink the picture.
func (d *Decoder) MaxReduction(header Header) int {
	// Some releases of the library garble the rare coarser colour where they both reduce and crop.
	if d.usesTurbo(header) && header.sampling <= 2 {
		return 8
	}
	return 1
}

var warnOfSlowJPEG sync.Once

// Decode decodes at least an area of the picture as it is stored, at 1/reduction of its size. The area counts reduced
// pixels. The result is valid until the next call.
func (d *Decoder) Decode(data []byte, header Header, area image.Rectangle, reduction int, colors Colors) (Pixels, error) {
	want := request{data, header, area, colors}
	switch {
	case header.unsupported != "":
		return Pixels{}, failure(header.format, header.unsupported)
	case d.usesTurbo(header):
		return d.turbo.decode(d.Engine, want, reduction, &d.area)
	case header.format == "JPEG":
		warnOfSlowJPEG.Do(func() { d.Log.Warn("decoding JPEG in pure Go, which is several times slower: " + slowReason) })
	}
	if header.format == "GIF" && colors.IgnoresAlpha {
		data = opaqueGIF(data)
	}
	whole, err := d.decodeWhole(data, header)
	if err != nil {
		return Pixels{}, err
	}
	return whole.convert(want, &d.area), nil
}

// DecodeMask decodes a whole mask to a byte a pixel: its palette's indices, or its grey values.
func (d *Decoder) DecodeMask(data []byte, header Header) (Pixels, error) {
	whole, err := d.decodeWhole(data, header)
	if err != nil {
		return Pixels{}, err
	}
	values, err := whole.values(header.Shape, &d.area)
	if header.format == "PNG" && data[pngDepthAt] == 1 { // white stands for true, and not for class 255
		for i := range values.Data {
			values.Data[i] &= 1
		}
	}
	return values, err
}

// DropLargeBuffers is DropIfLarge for the decoder's own buffers.
func (d *Decoder) DropLargeBuffers() { DropIfLarge(&d.area, &d.whole, &d.compressed) }

// DropIfLarge lets go of the memory that an unusually large picture needed.
func DropIfLarge(buffers ...*[]byte) {
	for _, buffer := range buffers {
		if cap(*buffer) > keptBytes {
			*buffer = nil
		}
	}
}
