package picture

import (
	"errors"
	"fmt"
	"image/color"
)

// raster is a whole picture as its decoder leaves it.
type raster struct {
	data    []byte
	stride  int
	samples int  // an index or grey; grey and alpha; RGB; RGBA. Alpha is not premultiplied
	isDeep  bool // a sample has two bytes, the high one first
	palette *[256]color.NRGBA
}

// blackPalette returns the decoder's one palette. An index that a file leaves undefined stays black.
func (d *Decoder) blackPalette() *[256]color.NRGBA {
	for i := range d.palette {
		d.palette[i] = color.NRGBA{A: 0xff}
	}
	return &d.palette
}

func (r *raster) sampleBytes() int {
	if r.isDeep {
		return 2
	}
	return 1
}

// convert returns the wanted area in the wanted colours, in buffer unless it has those already.
func (r *raster) convert(want request, buffer *[]byte) Pixels {
	if r.samples == want.Channels && !r.isDeep && r.palette == nil {
		return Pixels{Data: r.data, Stride: r.stride}
	}
	area, each := want.area, r.sampleBytes()
	stride := area.Dx() * want.Channels
	*buffer = grow(*buffer, stride*area.Dy())
	for y := range area.Dy() {
		in, out := r.data[(area.Min.Y+y)*r.stride+area.Min.X*r.samples*each:], (*buffer)[y*stride:][:stride]
		for from, to := 0, 0; to < len(out); from, to = from+r.samples*each, to+want.Channels {
			red := in[from]
			green, blue, alpha := red, red, byte(0xff)
			if r.samples >= rgb {
				green, blue = in[from+each], in[from+2*each]
			} else if r.palette != nil {
				entry := &r.palette[red]
				red, green, blue, alpha = entry.R, entry.G, entry.B, entry.A
			}
			if r.samples&1 == 0 {
				alpha = in[from+(r.samples-1)*each]
			}
			if alpha != 0xff && !want.IgnoresAlpha {
				red, green, blue = over(red, want.Background[0], alpha), over(green, want.Background[1], alpha), over(blue, want.Background[2], alpha)
			}
			if want.Channels == 1 {
				out[to] = Luma(red, green, blue)
			} else {
				out[to+2], out[to+1], out[to] = blue, green, red
			}
		}
	}
	return Pixels{Data: *buffer, Stride: stride, X: area.Min.X, Y: area.Min.Y}
}

func over(value, under, alpha byte) byte {
	return byte((uint32(value)*uint32(alpha) + uint32(under)*uint32(0xff-alpha) + 0x7f) / 0xff)
}

// Luma is the grey of a colour by BT.601, as in JPEG and in Pillow.
func Luma(r, g, b byte) byte {
	return byte((19595*uint32(r) + 38470*uint32(g) + 7471*uint32(b) + 1<<15) >> 16)
}

var errColoredMask = errors.New("the mask has colours, and not palette indices or grey values; save it with a palette, or as 8-bit grey")

// values returns a mask's indices or grey values, a byte each, in buffer unless it has just those already.
func (r *raster) values(shape Shape, buffer *[]byte) (Pixels, error) {
	each := r.sampleBytes()
	if r.samples*each == 1 {
		return Pixels{Data: r.data, Stride: r.stride}, nil
	}
	*buffer = grow(*buffer, shape.Width*shape.Height)
	for y := range shape.Height {
		for x := range shape.Width {
			in := r.data[y*r.stride+x*r.samples*each:]
			value := in[each-1]
			if r.samples >= rgb && (in[2*each-1] != value || in[3*each-1] != value) {
				return Pixels{}, errColoredMask
			}
			if r.isDeep && in[0] != 0 {
				return Pixels{}, fmt.Errorf("the mask has the value %d, and masks come out as bytes", int(in[0])<<8|int(value))
			}
			(*buffer)[y*shape.Width+x] = value
		}
	}
	return Pixels{Data: *buffer, Stride: shape.Width}, nil
}
