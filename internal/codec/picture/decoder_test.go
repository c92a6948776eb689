package picture

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/jpeg"
	"log/slog"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

func TestMain(m *testing.M) { check.Main(m) }

func needTurbo(t testing.TB) {
	if !HasTurbo() {
		check.Missing(t, "libjpeg-turbo")
	}
}

// decodeRGB decodes a whole picture or its lower right corner, at a reduction if the picture allows that.
func decodeRGB(t check.T, engine Engine, data []byte, reduction int, corner bool) (rows []byte) {
	d := Decoder{Engine: engine, Log: slog.New(slog.DiscardHandler)}
	header, err := ReadHeader(data)
	check.NoError(t, err)
	reduction = min(reduction, d.MaxReduction(header))
	area := image.Rect(0, 0, (header.Width+reduction-1)/reduction, (header.Height+reduction-1)/reduction)
	if corner {
		area.Min = area.Max.Div(2)
	}
	pixels, err := d.Decode(data, header, area, reduction, Colors{Channels: rgb})
	check.NoError(t, err)
	for y := area.Min.Y; y < area.Max.Y; y++ {
		rows = append(rows, pixels.Data[(y-pixels.Y)*pixels.Stride+(area.Min.X-pixels.X)*rgb:][:area.Dx()*rgb]...)
	}
	return rows
}

func TestPlainPNGsTakeTheFastPathAndChangeNoPixel(t *testing.T) {
	if !hasCgo {
		t.Skip("this build has only Go's decoder")
	}
	var fast Decoder
	for _, data := range corpus.Read(t, corpus.Glob(t, corpus.Kind(t, "*-depth8-interlaced0.png"))) {
		picture, err := ReadHeader(data)
		check.NoError(t, err)
		whole, ok := fast.decodePlainPNG(data, picture)
		check.True(t, ok, "colour type %d was left to Go", data[pngColorsAt])
		check.Equal(t, decodeRGB(t, Fastest, data, 1, false), decodeRGB(t, GoOnly, data, 1, false))
		size := whole.stride * picture.Height
		ours, theirs := make([]byte, size+1), make([]byte, size+1)
		for _, length := range []int{size - 1, size + 1, size} {
			check.Equal(t, inflateInGo(ours[:length], fast.compressed), length == size)
			check.Equal(t, inflate(theirs[:length], fast.compressed), length == size)
		}
		check.Equal(t, ours[:size], theirs[:size])
	}
}

func TestEncodeJPEG(t *testing.T) {
	shape := Shape{77, 45}
	colored, grey := decodeRGB(t, Fastest, pictures.JPEG(1, shape.Width, shape.Height), 1, false), []byte(nil)
	for i := 0; i < len(colored); i += rgb {
		grey = append(grey, colored[i])
	}
	for _, pixels := range [][]byte{colored, grey} {
		for _, encode := range []func([]byte, Shape, int) ([]byte, error){EncodeJPEG, encodeInGo} {
			worse := 255.0
			for _, quality := range []int{30, 95} {
				data, err := encode(pixels, shape, quality)
				check.NoError(t, err)
				again, _ := encode(pixels, shape, quality)
				check.Equal(t, again, data)
				_, err = jpeg.Decode(bytes.NewReader(data))
				check.NoError(t, err)
				difference := 0.0
				for i, got := range decodeRGB(t, Fastest, data, 1, false) {
					want := pixels[i*len(pixels)/len(colored)]
					difference += float64(max(got, want)-min(got, want)) / float64(len(colored))
				}
				check.True(t, difference < worse && (quality == 30 || difference < 5), "at %d: %.1f levels apart", quality, difference)
				worse = difference
			}
		}
		for want, quality := range map[string]int{"quality": 0, fmt.Sprint(len(pixels)-1, " bytes"): 90} {
			_, err := EncodeJPEG(pixels[1:], shape, quality)
			check.ErrorContains(t, err, want)
		}
	}
}

func TestSoundFilesOfOtherKindsAreNotCalledBroken(t *testing.T) {
	dir, good := t.TempDir(), pictures.JPEG(1, 8, 8)
	check.Python(t, "internal/codec/picture/testdata/unsupported.py", dir)
	withFrame := func(frame string) []byte {
		return bytes.Replace(good, []byte("\xff\xc0\x00\x11\x08"), []byte(frame), 1)
	}
	files := append(corpus.Read(t, corpus.Glob(t, dir, "*")), withFrame("\xff\xc1\x00\x11\x0c"), withFrame("\xff\xc3\x00\x11\x08"))
	for _, engine := range []Engine{Fastest, GoOnly} {
		for _, data := range files {
			header, err := ReadHeader(data)
			check.NoError(t, err)
			d := Decoder{Engine: engine, Log: slog.New(slog.DiscardHandler)}
			_, err = d.Decode(data, header, header.Bounds(), 1, Colors{Channels: rgb})
			_, maskErr := d.DecodeMask(data, header)
			t.Log(err)
			check.ErrorContains(t, err, "unsupported kind of "+header.format, "8-bit PNG")
			check.True(t, errors.Is(err, ErrUnsupported) && errors.Is(maskErr, ErrUnsupported), "%v, and as a mask %v", err, maskErr)
		}
	}
}
