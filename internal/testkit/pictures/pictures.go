// Package pictures makes folders of photos for the demo, tests and benchmarks.
package pictures

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// Draw returns the nth picture: grainy discs on a gradient, which compress about as badly as a photo.
func Draw(n, width, height int) *image.RGBA {
	rng := rand.New(rand.NewPCG(uint64(n), 0))
	picture := image.NewRGBA(image.Rect(0, 0, width, height))
	type disc struct{ x, y, radius, tint int }
	discs := make([]disc, 6)
	for i := range discs {
		discs[i] = disc{rng.IntN(width), rng.IntN(height), rng.IntN(min(width, height)/3 + 1), rng.IntN(100)}
	}
	for y := range height {
		for x := range width {
			grain, tint := rng.IntN(28), 0
			for _, d := range discs {
				if (x-d.x)*(x-d.x)+(y-d.y)*(y-d.y) < d.radius*d.radius {
					tint = d.tint
				}
			}
			picture.SetRGBA(x, y, color.RGBA{uint8(120*x/width + tint + grain), uint8(200*y/height + grain), uint8(200 - 2*tint + grain), 0xff})
		}
	}
	return picture
}

// JPEG returns the nth picture as a file.
func JPEG(n, width, height int) []byte {
	var file bytes.Buffer
	_ = jpeg.Encode(&file, Draw(n, width, height), &jpeg.Options{Quality: 92}) // a buffer takes every write
	return file.Bytes()
}

// Fill writes count samples into dir, each a .jpg from photos, in turn, and a .cls.
func Fill(dir string, count int, photos [][]byte) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for i := range count {
		stem := filepath.Join(dir, fmt.Sprintf("%06d", i))
		if err := errors.Join(os.WriteFile(stem+".jpg", photos[i%len(photos)], 0o666), os.WriteFile(stem+".cls", fmt.Append(nil, i%len(photos)), 0o666)); err != nil {
			return err
		}
	}
	return nil
}
