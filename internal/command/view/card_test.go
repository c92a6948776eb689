package view

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"log/slog"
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
	for steps, want := range map[string]color.Color{"": orange, "flip,normalize": orange, "normalize:mean=0.5/0.5/0.5,erase:p=1": orange, "grey": color.RGBA{146, 146, 146, 0xff}} {
		maker := cardMaker{steps: steps, rng: seeded.New(), log: slog.Default()}
		c := maker.card("shard", tarshard.Sample{Fields: []tarshard.Field{{Name: "png", Data: file.Bytes()}}}, nil)
		check.Equal(t, c.Faults, nil)
		_, encoded, _ := strings.Cut(string(c.Picture.URL), ",")
		shown, err := png.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded)))
		check.NoError(t, err)
		check.Equal(t, shown.At(8, 6), want)
	}
}
