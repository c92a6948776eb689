package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"

	"github.com/jsummers/gobmp"
	"golang.org/x/image/tiff"
)

// MaxPixels bounds a picture, and each size that the steps give it.
const MaxPixels = 1 << 27

// Shape is a picture's size in pixels.
type Shape struct{ Width, Height int }

func (s Shape) String() string { return fmt.Sprintf("%dx%d", s.Width, s.Height) }

// Origin is a picture's size as it is stored, and how it is turned upright.
type Origin struct {
	Shape
	Orientation int // EXIF's, from 1 to 8; 0 if there is none
}

// Transposed reports whether the upright picture has its axes swapped.
func (o Origin) Transposed() bool { return o.Orientation >= 5 }

// Upright is the size after turning.
func (o Origin) Upright() Shape {
	if o.Transposed() {
		return Shape{o.Height, o.Width}
	}
	return o.Shape
}

// Mirrors tells which axes of the upright picture run against the stored ones.
func (o Origin) Mirrors() (x, y bool) {
	n := o.Orientation
	return n == 2 || n == 3 || n == 6 || n == 7, n == 3 || n == 4 || n == 7 || n == 8
}

// Header is what can be known of a picture without decoding it.
type Header struct {
	Origin
	format        string
	components    int // of a JPEG
	isProgressive bool
	sampling      int // the largest of a JPEG's factors
	isPlainJPEG   bool
	// unsupported waits for a decode, so that such a picture's size can still be told.
	unsupported unsupportedKind
}

// IsPlainJPEG reports whether the file is of the kind that JPEG hardware takes: baseline, in one scan, and grey or else
// YCbCr with the usual subsampling.
func (h Header) IsPlainJPEG() bool { return h.isPlainJPEG }

// Bounds is the whole picture as it is stored.
func (h Header) Bounds() image.Rectangle { return image.Rect(0, 0, h.Width, h.Height) }

// CheckSize refuses a size of no pixels, or of more than MaxPixels.
func CheckSize(shape Shape) error {
	if shape.Width < 1 || shape.Height < 1 {
		return errors.New("the picture has no pixels")
	}
	if shape.Width > MaxPixels/shape.Height {
		return fmt.Errorf("a picture of %v is past the limit of %d pixels", shape, MaxPixels)
	}
	return nil
}

// ReadHeader tells the format from content, as many a .jpg is a PNG.
func ReadHeader(data []byte) (picture Header, err error) {
	begins := func(at int, magic string) bool {
		return len(data) >= at+len(magic) && string(data[at:at+len(magic)]) == magic
	}
	switch {
	case begins(0, jpegStart):
		picture, err = readJPEGHeader(data)
	case begins(0, pngMagic):
		picture, err = readPNGHeader(data)
	case begins(0, "RIFF") && begins(8, "WEBP"):
		picture, err = readWebPHeader(data)
	case begins(0, "GIF87a") || begins(0, "GIF89a"):
		picture, err = readConfig(data, "GIF", gif.DecodeConfig)
	case begins(0, "BM"):
		picture, err = readConfig(data, "BMP", gobmp.DecodeConfig)
	case begins(0, "II*\x00") || begins(0, "MM\x00*") || begins(0, "II+\x00") || begins(0, "MM\x00+"):
		picture, err = readTIFFHeader(data)
	default:
		err = fmt.Errorf("not a JPEG, PNG, WebP, GIF, BMP or TIFF picture (it has %d bytes and begins %q)", len(data), data[:min(len(data), 12)])
	}
	if err != nil {
		return Header{}, err
	}
	return picture, CheckSize(picture.Shape)
}

func readConfig(data []byte, format string, read func(io.Reader) (image.Config, error)) (Header, error) {
	config, err := read(bytes.NewReader(data))
	if err != nil {
		return Header{}, failure(format, err)
	}
	return Header{Origin: Origin{Shape: Shape{config.Width, config.Height}}, format: format}, nil
}

// ErrUnsupported is in the error for a file that may be sound, but is of a kind that cannot be decoded here.
var ErrUnsupported = errors.New("unsupported")

// unsupportedKind says what a file has that cannot be decoded.
type unsupportedKind string

func (k unsupportedKind) Error() string { return string(k) }

// failure tells a decoder's refusal of a kind of file from its finding damage.
func failure(format string, err error) error {
	if errors.As(err, new(unsupportedKind)) || errors.As(err, new(jpeg.UnsupportedError)) || errors.As(err, new(png.UnsupportedError)) ||
		errors.As(err, new(tiff.UnsupportedError)) || errors.As(err, new(gobmp.UnsupportedError)) {
		return fmt.Errorf("%w kind of %s: %w; save it as an 8-bit PNG or JPEG", ErrUnsupported, format, err)
	}
	return fmt.Errorf("broken %s: %w", format, err)
}

var errTruncatedJPEG = errors.New("truncated JPEG")

// jpegSegment is a marker, its length and its body.
type jpegSegment []byte

const (
	jpegStart, jpegEnd = "\xff\xd8", "\xff\xd9"
	markerScan         = 0xda
)

// nextJPEGSegment returns nil where the file is cut.
func nextJPEGSegment(data []byte) (segment jpegSegment, rest []byte) {
	for ; len(data) >= 4; data = data[1:] {
		if marker := data[1]; data[0] != 0xff || marker == 0xff || marker <= 1 || (marker >= 0xd0 && marker <= 0xd9) {
			continue // stray bytes, padding, or a marker with no length
		}
		if end := 2 + max(2, int(binary.BigEndian.Uint16(data[2:]))); end <= len(data) {
			return data[:end], data[end:]
		}
		break
	}
	return nil, nil
}

func readJPEGHeader(data []byte) (Header, error) {
	picture, isRGB := Header{format: "JPEG"}, false
	for segment, rest := nextJPEGSegment(data); segment != nil; segment, rest = nextJPEGSegment(rest) {
		marker, body := segment[1], segment[4:]
		isFrame := marker&0xf0 == 0xc0 && marker != 0xc4 && marker != 0xc8 && marker != 0xcc
		switch {
		case isFrame && len(body) >= 6 && picture.components == 0:
			picture.Height, picture.Width = int(binary.BigEndian.Uint16(body[1:])), int(binary.BigEndian.Uint16(body[3:]))
			picture.components, picture.isProgressive = max(1, min(4, int(body[5]))), marker&3 == 2
			if body[0] != 8 && body[0] > 1 && body[0] <= 16 {
				picture.unsupported = unsupportedKind(fmt.Sprintf("it has %d bits a sample", body[0]))
			} else if marker&3 == 3 || marker&4 != 0 {
				picture.unsupported = "its coding is lossless or hierarchical"
			}
			picture.isPlainJPEG = marker == 0xc0 && body[0] == 8 && (body[5] == 1 || body[5] == rgb)
			for i := 7; i < len(body); i += 3 {
				picture.isPlainJPEG = picture.isPlainJPEG && (i == 7 || body[i] == 0x11) // colour is no finer than brightness
				isRGB = isRGB || body[i-1] == 'R'
				picture.sampling = max(picture.sampling, int(body[i]>>4), int(body[i]&15))
			}
		case marker == 0xe1 && bytes.HasPrefix(body, []byte(exifMagic)) && picture.Orientation == 0:
			picture.Orientation = exifOrientation(body)
		case marker == 0xee && bytes.HasPrefix(body, []byte("Adobe")) && len(body) >= 12:
			isRGB = isRGB || (body[11] == 0 && picture.components != 1)
		case marker == markerScan:
			picture.isPlainJPEG = picture.isPlainJPEG && !isRGB && picture.sampling <= 2 && len(body) > 0 && int(body[0]) == picture.components
			// A crop may never reach the cut, and whether a file is whole must not depend on the crop.
			if !bytes.HasSuffix(rest, []byte(jpegEnd)) && !bytes.Contains(rest, []byte(jpegEnd)) {
				return Header{}, errTruncatedJPEG
			}
			return picture, nil
		}
	}
	return Header{}, errTruncatedJPEG
}
