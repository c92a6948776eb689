package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"slices"

	"golang.org/x/image/webp"
)

// webpFile is the parts of a WebP that its first frame needs.
type webpFile struct {
	Header
	hasAlpha, isAnimated bool
	frame                image.Rectangle
	alpha, colors        []byte // whole chunks
}

const webpAlphaFlag = 0x10

func uint24(b []byte) int { return int(b[0]) | int(b[1])<<8 | int(b[2])<<16 }

func parseWebP(data []byte) (file webpFile, err error) {
	end := 8 + int64(binary.LittleEndian.Uint32(data[4:]))
	if end > int64(len(data)) {
		return file, errors.New("truncated WebP")
	}
	file.format = "WebP"
	file.readChunks(data[12:max(12, end)])
	if !file.isAnimated {
		file.frame = file.Bounds()
	}
	if file.colors == nil || !file.frame.In(file.Bounds()) {
		return file, failure("WebP", errors.New("it has no frame within its canvas"))
	}
	return file, nil
}

func (f *webpFile) readChunks(rest []byte) {
	for len(rest) >= 8 {
		size := int64(binary.LittleEndian.Uint32(rest[4:]))
		if size > int64(len(rest))-8 {
			return
		}
		chunk, body := rest[:min(8+size+size&1, int64(len(rest)))], rest[8:8+size]
		rest = rest[len(chunk):]
		switch kind := string(chunk[:4]); {
		case kind == "EXIF":
			f.Orientation = exifOrientation(body)
		case f.colors != nil: // a later frame
		case kind == "VP8X" && size >= 10 && f.Width == 0:
			f.hasAlpha, f.Shape = body[0]&webpAlphaFlag != 0, Shape{uint24(body[4:]) + 1, uint24(body[7:]) + 1}
		case kind == "ANMF" && size >= 16 && !f.isAnimated:
			f.isAnimated, f.frame = true, image.Rect(0, 0, uint24(body[6:])+1, uint24(body[9:])+1).Add(image.Pt(2*uint24(body), 2*uint24(body[3:])))
			f.readChunks(body[16:])
		case kind == "ALPH":
			f.alpha = chunk
		case kind == "VP8 " && size >= 10:
			f.colors = chunk
			if f.Width == 0 {
				f.Shape = Shape{uint24(body[6:]) & 0x3fff, int(binary.LittleEndian.Uint16(body[8:])) & 0x3fff}
			}
		case kind == "VP8L" && size >= 5:
			bits := binary.LittleEndian.Uint32(body[1:])
			f.colors, f.alpha = chunk, nil
			if f.Width == 0 {
				f.Shape = Shape{int(bits&0x3fff) + 1, int(bits>>14&0x3fff) + 1}
			}
			f.hasAlpha = f.hasAlpha || (!f.isAnimated && bits>>28&1 != 0)
		}
	}
}

func readWebPHeader(data []byte) (Header, error) {
	file, err := parseWebP(data)
	return file.Header, err
}

// still returns the first frame as a file of its own. Both decoders hold its coded size against the one given here.
func (f *webpFile) still() []byte {
	file := slices.Concat([]byte("RIFF____WEBPVP8X\x0a\x00\x00\x00\x00\x00\x00\x00______"), f.alpha, f.colors)
	binary.LittleEndian.PutUint32(file[4:], uint32(len(file)-8))
	if f.alpha != nil {
		file[20] = webpAlphaFlag
	}
	copy(file[24:30], binary.LittleEndian.AppendUint64(nil, uint64(f.frame.Dx()-1)|uint64(f.frame.Dy()-1)<<24))
	return file
}

func (d *Decoder) decodeWebP(data []byte) (raster, error) {
	file, err := parseWebP(data)
	if err != nil {
		return raster{}, err
	}
	// Around a small first frame lies what is transparent, or else black.
	canvas := raster{samples: rgb}
	if file.hasAlpha || file.alpha != nil {
		canvas.samples++
	}
	canvas.stride = file.Width * canvas.samples
	d.whole = grow(d.whole, canvas.stride*file.Height)
	canvas.data = d.whole
	if file.isAnimated {
		clear(canvas.data)
	}
	frame := canvas.data[file.frame.Min.Y*canvas.stride+file.frame.Min.X*canvas.samples:]
	if d.Engine != GoOnly && libwebp() != "" {
		if file.isAnimated {
			data = file.still()
		}
		return canvas, libwebpDecode(data, Shape{file.frame.Dx(), file.frame.Dy()}, frame, canvas.stride, canvas.samples)
	}
	decoded, err := webp.Decode(bytes.NewReader(file.still()))
	if err == nil {
		copyColors(frame, canvas.stride, canvas.samples, decoded.Bounds(), colorReader(decoded, videoRangeToRGB))
	}
	return canvas, err
}

// videoRangeToRGB is BT.601 with black at 16, which lossy WebP uses. Package image assumes JPEG's full range.
func videoRangeToRGB(y, cb, cr uint8) (r, g, b uint8) {
	luma, blue, red := 298*(int(y)-16)+128, int(cb)-128, int(cr)-128
	clamp := func(v int) uint8 { return uint8(min(max(v>>8, 0), 0xff)) }
	return clamp(luma + 409*red), clamp(luma - 100*blue - 208*red), clamp(luma + 516*blue)
}
