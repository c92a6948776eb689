package picture

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/gif"
	"image/jpeg"
	"image/png"
	"slices"

	"github.com/jsummers/gobmp"
)

// request asks for an area of a picture as it is stored.
type request struct {
	data []byte
	Header
	area image.Rectangle
	Colors
}

// decodeWhole is for all but JPEG with libjpeg-turbo, which decodes an area alone.
func (d *Decoder) decodeWhole(data []byte, picture Header) (whole raster, err error) {
	var decoded image.Image
	switch picture.format {
	case "JPEG":
		decoded, err = jpeg.Decode(bytes.NewReader(data))
		if _, isRare := errors.AsType[jpeg.UnsupportedError](err); isRare && !HasTurbo() {
			err = fmt.Errorf("%w, and %s", err, slowReason)
		}
	case "PNG":
		if hasCgo && d.Engine != GoOnly {
			if whole, ok := d.decodePlainPNG(data, picture); ok {
				return whole, nil
			}
		}
		decoded, err = png.Decode(bytes.NewReader(data))
	case "WebP":
		whole, err = d.decodeWebP(data)
	case "GIF":
		decoded, err = decodeGIF(data, picture)
	case "BMP":
		decoded, err = gobmp.Decode(bytes.NewReader(data))
	case "TIFF":
		decoded, err = d.decodeTIFF(data, picture)
	}
	switch {
	case err != nil:
		return whole, failure(picture.format, err)
	case decoded == nil:
		return whole, nil
	case decoded.Bounds() != picture.Bounds():
		return whole, failure(picture.format, errors.New("its headers disagree about its size"))
	}
	return d.rasterOf(decoded), nil
}

// decodeGIF puts the first frame on its canvas. Around it lies the transparent colour, or else the first.
func decodeGIF(data []byte, picture Header) (image.Image, error) {
	decoded, err := gif.Decode(bytes.NewReader(data))
	frame, ok := decoded.(*image.Paletted)
	if !ok || frame.Rect == picture.Bounds() {
		return decoded, err
	}
	canvas := image.NewPaletted(picture.Bounds(), frame.Palette)
	around := byte(max(0, slices.Index(frame.Palette, color.Color(color.RGBA{}))))
	for i := range canvas.Pix {
		canvas.Pix[i] = around
	}
	for y := frame.Rect.Min.Y; y < frame.Rect.Max.Y; y++ {
		copy(canvas.Pix[canvas.PixOffset(frame.Rect.Min.X, y):], frame.Pix[frame.PixOffset(frame.Rect.Min.X, y):][:frame.Rect.Dx()])
	}
	return canvas, nil
}

// opaqueGIF returns a copy whose first frame has no transparent index, since Go's decoder forgets that one's colour.
func opaqueGIF(data []byte) []byte {
	const flagsAt, paletteAt, extension, graphicControl = 10, 13, 0x21, 0xf9
	data, at := slices.Clone(data), paletteAt
	if flags := data[flagsAt]; flags&0x80 != 0 {
		at += rgb << (1 + flags&7)
	}
	for ; at+3 < len(data) && data[at] == extension; at++ {
		if data[at+1] == graphicControl {
			data[at+3] &^= 1
		}
		for at += 2; at < len(data) && data[at] != 0; { // blocks that each begin with their length
			at += 1 + int(data[at])
		}
	}
	return data
}

func (d *Decoder) rasterOf(decoded image.Image) raster {
	switch m := decoded.(type) {
	case *image.Gray:
		return raster{data: m.Pix, stride: m.Stride, samples: 1}
	case *image.Gray16:
		return raster{data: m.Pix, stride: m.Stride, samples: 1, isDeep: true}
	case *image.NRGBA:
		return raster{data: m.Pix, stride: m.Stride, samples: 4}
	case *image.NRGBA64:
		return raster{data: m.Pix, stride: m.Stride, samples: 4, isDeep: true}
	case *image.RGBA:
		if m.Opaque() {
			return raster{data: m.Pix, stride: m.Stride, samples: 4}
		}
	case *image.RGBA64:
		if m.Opaque() {
			return raster{data: m.Pix, stride: m.Stride, samples: 4, isDeep: true}
		}
	case *image.Paletted:
		palette := d.blackPalette()
		for i, entry := range m.Palette[:min(len(m.Palette), len(palette))] {
			palette[i] = color.NRGBAModel.Convert(entry).(color.NRGBA)
		}
		return raster{data: m.Pix, stride: m.Stride, samples: 1, palette: palette}
	}
	stride := 4 * decoded.Bounds().Dx()
	d.whole = grow(d.whole, stride*decoded.Bounds().Dy())
	copyColors(d.whole, stride, 4, decoded.Bounds(), colorReader(decoded, color.YCbCrToRGB))
	return raster{data: d.whole, stride: stride, samples: 4}
}

// copyColors writes RGB, or RGBA where samples is 4.
func copyColors(dst []byte, stride, samples int, bounds image.Rectangle, at func(x, y int) color.NRGBA) {
	for y := range bounds.Dy() {
		for x := range bounds.Dx() {
			c, out := at(x, y), dst[y*stride+x*samples:]
			out[2], out[1], out[0] = c.B, c.G, c.R
			if samples > rgb {
				out[3] = c.A
			}
		}
	}
}

// colorReader avoids Image.At, which allocates.
func colorReader(decoded image.Image, toRGB func(y, cb, cr uint8) (r, g, b uint8)) func(x, y int) color.NRGBA {
	switch m := decoded.(type) {
	case *image.NRGBA:
		return m.NRGBAAt
	case *image.YCbCr:
		return func(x, y int) color.NRGBA {
			c := m.YCbCrAt(x, y)
			r, g, b := toRGB(c.Y, c.Cb, c.Cr)
			return color.NRGBA{r, g, b, 0xff}
		}
	case *image.NYCbCrA:
		return func(x, y int) color.NRGBA {
			c := m.NYCbCrAAt(x, y)
			r, g, b := toRGB(c.Y, c.Cb, c.Cr)
			return color.NRGBA{r, g, b, c.A}
		}
	}
	m := decoded.(image.RGBA64Image) // as all kinds of package image are
	return func(x, y int) color.NRGBA {
		c := m.RGBA64At(x, y)
		if c.A != 0xffff && c.A != 0 { // premultiplied
			undo := func(value uint16) uint16 { return uint16(min(uint32(value)*0xffff/uint32(c.A), 0xffff)) }
			c.R, c.G, c.B = undo(c.R), undo(c.G), undo(c.B)
		}
		return color.NRGBA{byte(c.R >> 8), byte(c.G >> 8), byte(c.B >> 8), byte(c.A >> 8)}
	}
}
