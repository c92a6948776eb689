package decode

import (
	"bytes"
	"encoding/json"
	"image"
	"image/png"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

func TestMasksEqualPillows(t *testing.T) {
	var files, cases []string
	for _, pattern := range []string{"type3-*", "type0-depth[1248]-*", "[LP].bmp", "[LP]-*.tif", "*.gif"} {
		files = append(files, corpus.Glob(t, corpus.Kind(t, pattern))...)
	}
	var got []byte
	for n, data := range corpus.Read(t, files) {
		for _, list := range []string{"decode", "random-resized-crop=48,flip", "resize=118,flip,center-crop=131", "resize=30,random-resized-crop=70"} {
			row := decoder(t, list).mustDecode(t, data, data, uint64(n), nil)[0]
			mask, told := row.MaskPixels, []any{files[n]}
			for _, op := range row.ops {
				told = append(told, []any{op.Kind == steps.Flip, op.Box.X, op.Box.Y, op.Box.Width, op.Box.Height, op.To.Width, op.To.Height})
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

var movingSteps = []string{
	"flip", "vertical-flip", "center-crop=90:fill=c8c8c8,flip", "resize=70,random-resized-crop=40,flip", "flip,random-resized-crop=60x50:filter=bicubic", "ignore-exif,center-crop=33",
	"resize=60:side=long,pad=64:fill=c8c8c8", "random-crop=60:pad=9:fill=c8c8c8,vertical-flip", "random-crop=90:pad-if-needed=true:pad-mode=reflect",
	"random-crop=40,rotate=-40..40:fill=c8c8c8,flip,shear-x=-0.3..0.3:fill=c8c8c8", "shear-y=0.2:fill=c8c8c8:filter=bicubic,center-crop=45", "flip,translate-x=-0.3..0.3:fill=c8c8c8,translate-y=0.13:fill=c8c8c8",
	"affine=-30..30:translate=0.1/0.2:scale=0.8..1.2:shear=10/5:fill=c8c8c8",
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
		picture = pictures.WithOrientation(picture, rapid.ByteRange(1, 8).Draw(t, "orientation"))
		d, seed := decoder(t, "grey,mask-fill=200,"+rapid.SampledFrom(movingSteps).Draw(t, "steps")), rapid.Uint64().Draw(t, "seed")
		origin, err := d.first().OriginOf(picture)
		check.NoError(t, err)
		masks := [][]byte{encodePNG(t, slope), picture}
		if Shape(origin.Upright()) != shape {
			masks = append(masks, asPNG(t, decoder(t, "decode").mustRun(t, picture, 0), Shape(origin.Upright())))
		}
		for _, data := range masks {
			row := d.mustDecode(t, picture, data, seed, nil)[0]
			difference := meanDifference(row.MaskPixels, row.Pixels)
			check.True(t, difference < 2.5, "%.2f levels apart", difference)
		}
	})
}

func TestMasksWithoutFittingValuesAreRefused(t *testing.T) {
	d, picture, shape, bounds := decoder(t, "decode"), pictures.JPEG(0, 2, 1), Shape{Width: 2, Height: 1}, image.Rect(0, 0, 2, 1)
	deep := &image.Gray16{Pix: []byte{0, 7, 0, 200}, Stride: 4, Rect: bounds}
	for _, data := range [][]byte{encodePNG(t, deep), asPNG(t, []byte{7, 7, 7, 200, 200, 200}, shape)} {
		check.Equal(t, d.mustDecode(t, picture, data, 0, nil)[0].MaskPixels, []byte{7, 200})
	}
	deep.Pix[2] = 1
	for want, data := range map[string][]byte{
		"value 456":             encodePNG(t, deep),
		"has colours;palette":   asPNG(t, []byte{7, 7, 7, 128, 0, 0}, shape),
		"is 3x1;picture is 2x1": encodePNG(t, image.NewGray(image.Rect(0, 0, 3, 1))),
	} {
		rows, err := d.rowsFor(picture, data)
		check.NoError(t, err)
		field, err := d.DecodeViews(rows, 0, nil)
		check.Equal(t, field, "mask")
		check.ErrorContains(t, err, strings.Split(want, ";")...)
	}
}
