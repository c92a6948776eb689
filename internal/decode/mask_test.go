package decode

import (
	"bytes"
	"encoding/json"
	"image"
	"image/png"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

func (d *Decoder) runMask(data []byte, picture Origin, seed uint64) ([]byte, error) {
	shape, _ := d.steps.ShapeFor(picture) // Mask gives the same error
	out := make([]byte, shape.Width*shape.Height)
	return out, d.Mask(out, shape, data, picture, seeded.New(seed))
}

func TestMasksEqualPillows(t *testing.T) {
	var files, cases []string
	for _, pattern := range []string{"type3-*", "type0-depth[1248]-*", "[LP].bmp", "[LP]-*.tif", "*.gif"} {
		files = append(files, corpus.Glob(t, corpus.Kind(t, pattern))...)
	}
	var got []byte
	for n, data := range corpus.Read(t, files) {
		for _, steps := range []string{"decode", "random-resized-crop=48,flip", "resize=118,flip,center-crop=131", "resize=30,random-resized-crop=70"} {
			d, rng := decoder(t, steps), seeded.New(uint64(n))
			origin, err := d.steps.OriginOf(data)
			check.NoError(t, err)
			mask, err := d.runMask(data, origin, uint64(n))
			check.NoError(t, err)
			told, shape := []any{files[n]}, origin.Shape
			for _, step := range d.steps.geometry {
				m := step.draw(shape, rng)
				told, shape = append(told, []any{m.flips, m.x, m.y, m.crop.Width, m.crop.Height, m.to.Width, m.to.Height}), m.to
			}
			text, err := json.Marshal(told)
			check.NoError(t, err)
			got, cases = append(got, mask...), append(cases, string(text))
		}
	}
	check.True(t, bytes.Equal(got, check.Python(t, "internal/decode/testdata/masks.py", cases...)), "the masks differ from Pillow's")
}

func encodePNG(t check.T, picture image.Image) []byte {
	var file bytes.Buffer
	check.NoError(t, png.Encode(&file, picture))
	return file.Bytes()
}

// A slope looks alike under either way of sampling, and unlike itself once it is turned or moved.
func TestAMaskFollowsItsPicture(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shape := Shape{Width: rapid.IntRange(50, 80).Draw(t, "width"), Height: rapid.IntRange(50, 80).Draw(t, "height")}
		slope := image.NewGray(image.Rect(0, 0, shape.Width, shape.Height))
		for i := range slope.Pix {
			slope.Pix[i] = byte(2*(i%shape.Width) + i/shape.Width)
		}
		picture, err := EncodeJPEG(slope.Pix, shape, 100)
		check.NoError(t, err)
		picture = withOrientation(picture, rapid.ByteRange(1, 8).Draw(t, "orientation"))
		steps := rapid.SampledFrom([]string{"flip", "center-crop=90,flip", "resize=70,random-resized-crop=40,flip", "flip,random-resized-crop=60", "ignore-exif,center-crop=33"}).Draw(t, "steps")
		d, seed := decoder(t, "grey,"+steps), rapid.Uint64().Draw(t, "seed")
		origin, err := d.steps.OriginOf(picture)
		check.NoError(t, err)
		masks := [][]byte{encodePNG(t, slope), picture}
		if origin.Upright() != shape {
			masks = append(masks, asPNG(t, decoder(t, "decode").mustRun(t, picture, 0), origin.Upright()))
		}
		for _, data := range masks {
			mask, err := d.runMask(data, origin, seed)
			check.NoError(t, err)
			difference := meanDifference(mask, d.mustRun(t, picture, seed))
			check.True(t, difference < 1.5, "%.2f levels apart", difference)
		}
	})
}

func TestMasksWithoutFittingValuesAreRefused(t *testing.T) {
	d, origin, bounds := decoder(t, "decode"), Origin{Shape: Shape{Width: 2, Height: 1}}, image.Rect(0, 0, 2, 1)
	deep := &image.Gray16{Pix: []byte{0, 7, 0, 200}, Stride: 4, Rect: bounds}
	for _, data := range [][]byte{encodePNG(t, deep), asPNG(t, []byte{7, 7, 7, 200, 200, 200}, origin.Shape)} {
		mask, err := d.runMask(data, origin, 0)
		check.NoError(t, err)
		check.Equal(t, mask, []byte{7, 200})
	}
	deep.Pix[2] = 1
	for want, data := range map[string][]byte{
		"value 456":             encodePNG(t, deep),
		"has colours;palette":   asPNG(t, []byte{7, 7, 7, 128, 0, 0}, origin.Shape),
		"is 3x1;picture is 2x1": encodePNG(t, image.NewGray(image.Rect(0, 0, 3, 1))),
	} {
		_, err := d.runMask(data, origin, 0)
		check.ErrorContains(t, err, strings.Split(want, ";")...)
	}
}
