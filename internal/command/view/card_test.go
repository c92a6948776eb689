package view

import (
	"bytes"
	"encoding/base64"
	"errors"
	"html/template"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/tarshard"
)

func TestThumbnailsHaveThePicturesColours(t *testing.T) {
	flat, orange := image.NewRGBA(image.Rect(0, 0, 9, 7)), color.RGBA{250, 120, 10, 0xff}
	draw.Draw(flat, flat.Rect, image.NewUniform(orange), image.Point{}, draw.Src)
	var file bytes.Buffer
	check.NoError(t, png.Encode(&file, flat))
	sample := tarshard.Sample{Fields: []tarshard.Field{{Name: "png", Data: file.Bytes()}}}
	for steps, want := range map[string]color.Color{
		"decode": orange, "flip,normalize": orange, "grey": color.RGBA{146, 146, 146, 0xff},
		"normalize:mean=0.2:std=0.1,erase:p=1:value=2:scale=0.7..0.7:ratio=0.75..0.75": color.RGBA{102, 102, 102, 0xff},
	} {
		c := cardOf(t, Options{Image: steps}, sample)
		check.Equal(t, c.Faults, nil)
		check.Equal[color.Color](t, pixelsOf(t, c.Picture).At(4, 3), orange)
		check.Equal(t, pixelsOf(t, c.Views[0].Pictures[0]).At(4, 3), want)
	}
}

func cardOf(t *testing.T, opts Options, sample tarshard.Sample) card {
	maker, err := opts.cardMaker()
	check.NoError(t, err)
	maker.rng, maker.log = seeded.New(), slog.Default()
	return maker.card("shard", sample, nil)
}

func pixelsOf(t *testing.T, p *picture) image.Image {
	_, encoded, _ := strings.Cut(string(p.URL), ",")
	shown, err := png.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
	check.NoError(t, err)
	return shown
}

func TestEachViewHasDrawsAndMasksThatLieOnThem(t *testing.T) {
	halves := image.NewGray(image.Rect(0, 0, 40, 30)) // its own mask: black on the left, and 200 on the right
	draw.Draw(halves, image.Rect(20, 0, 40, 30), image.NewUniform(color.Gray{200}), image.Point{}, draw.Src)
	var file bytes.Buffer
	check.NoError(t, png.Encode(&file, halves))
	sample := tarshard.Sample{Fields: []tarshard.Field{{Name: "png", Data: file.Bytes()}, {Name: "photo.png", Data: file.Bytes()}}}
	opts := Options{Mask: "png", Image: "center-crop=8", Views: []View{{"few", []string{"flip"}}, {"many", slices.Repeat([]string{"random-crop=24,flip"}, 30)}}}
	c := cardOf(t, opts, sample)
	check.Equal(t, c.Picture.Field, "photo.png")
	var counts []int
	different := map[template.URL]bool{}
	for _, view := range c.Views {
		counts = append(counts, len(view.Pictures))
		for i, shown := range view.Pictures {
			different[shown.URL] = true
			plain, masked := pixelsOf(t, shown), pixelsOf(t, view.Masked[i])
			for x := range shown.Shape.Width {
				check.Equal(t, masked.At(x, 3) == color.RGBA{A: 0xff}, plain.At(x, 3) == color.RGBA{A: 0xff})
			}
		}
	}
	check.Equal(t, counts, []int{1, leastDraws, mostDraws})
	check.True(t, len(different) > 5, "only %d different pictures", len(different))

	check.Equal(t, cardOf(t, Options{Mask: "seg.png"}, sample).Faults, []string{"image cannot be made: the sample has no field seg.png"})
	check.ErrorContains(t, errors.New(cardOf(t, Options{Image: "random-crop=99"}, sample).Faults[0]), "image cannot be made", "too small")
}
