package decode

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"strings"

	// These register themselves with package image.
	_ "image/gif"
	_ "image/jpeg"
	_ "image/png"

	// So do these.
	_ "golang.org/x/image/bmp"
	_ "golang.org/x/image/tiff"
	_ "golang.org/x/image/webp"
)

func broken(format string, err error) error {
	return fmt.Errorf("broken %s: %w", strings.ToUpper(format), err)
}

// decodeInGo decodes a whole picture, and converts the area into buffer.
func decodeInGo(data []byte, picture header, area image.Rectangle, buffer *[]byte) (pixels, error) {
	decoded, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return pixels{}, broken(picture.format, err)
	}
	*buffer = grow(*buffer, area.Dx()*area.Dy()*channels+slack)
	at, out := colorReader(decoded, picture.format), *buffer
	for y := area.Min.Y; y < area.Max.Y; y++ {
		for x := area.Min.X; x < area.Max.X; x++ {
			c := at(x, y)
			out[0], out[1], out[2] = c.R, c.G, c.B
			if c.A != 0xff {
				for i, value := range out[:channels] {
					out[i] = byte((int(value)*int(c.A) + 0xff*int(0xff-c.A) + 0x7f) / 0xff) // over white
				}
			}
			out = out[channels:]
		}
	}
	return pixels{data: *buffer, stride: area.Dx() * channels, x: area.Min.X, y: area.Min.Y}, nil
}

// colorReader avoids Image.At, which allocates, for the usual kinds of picture.
func colorReader(decoded image.Image, format string) func(x, y int) color.NRGBA {
	toRGB := color.YCbCrToRGB
	if format == "webp" {
		toRGB = videoRangeToRGB
	}
	switch m := decoded.(type) {
	case *image.NRGBA:
		return m.NRGBAAt
	case *image.Gray:
		return func(x, y int) color.NRGBA { v := m.GrayAt(x, y).Y; return color.NRGBA{v, v, v, 0xff} }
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
	case image.RGBA64Image:
		return func(x, y int) color.NRGBA {
			c := m.RGBA64At(x, y) // premultiplied, so white goes under it by adding
			return color.NRGBA{byte((c.R + ^c.A) >> 8), byte((c.G + ^c.A) >> 8), byte((c.B + ^c.A) >> 8), 0xff}
		}
	}
	return func(x, y int) color.NRGBA { return color.NRGBAModel.Convert(decoded.At(x, y)).(color.NRGBA) }
}

// videoRangeToRGB is BT.601 with black at 16, which lossy WebP uses. Package image assumes JPEG's full range.
func videoRangeToRGB(y, cb, cr uint8) (r, g, b uint8) {
	luma, blue, red := 298*(int(y)-16)+128, int(cb)-128, int(cr)-128
	clamp := func(v int) uint8 { return uint8(min(max(v>>8, 0), 0xff)) }
	return clamp(luma + 409*red), clamp(luma - 100*blue - 208*red), clamp(luma + 516*blue)
}
