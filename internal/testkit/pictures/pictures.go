// Package pictures makes folders of photos for the demo, tests and benchmarks.
package pictures

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// WithOrientation puts an EXIF segment into a JPEG.
func WithOrientation(file []byte, orientation byte) []byte {
	const exif = "\xff\xe1\x00\x1eExif\x00\x00MM\x00*\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00"
	return slices.Concat(file[:2], []byte(exif), []byte{orientation, 0, 0}, file[2:])
}

// Load returns up to limit JPEG files from under dir or, if dir is empty, drawn ones of a photo's size.
func Load(dir string, limit int) (photos [][]byte, err error) {
	if dir == "" {
		for n := range limit {
			photos = append(photos, JPEG(n, 500, 375))
		}
		return photos, nil
	}
	err = filepath.WalkDir(dir+"/", func(path string, _ fs.DirEntry, err error) error {
		if ending := strings.ToLower(filepath.Ext(path)); err == nil && len(photos) < limit && (ending == ".jpg" || ending == ".jpeg") {
			var photo []byte
			photo, err = os.ReadFile(path)
			photos = append(photos, photo)
		}
		return err
	})
	if err == nil && len(photos) == 0 {
		err = fmt.Errorf("%s holds no JPEG files", dir)
	}
	return photos, err
}

// Fill makes count samples in dir, each a .jpg from photos, in turn, and a .cls. Repeats are hard links.
func Fill(dir string, count int, photos [][]byte) error {
	err := os.MkdirAll(dir, 0o777)
	name := func(i int, ending string) string { return filepath.Join(dir, fmt.Sprintf("%06d.%s", i, ending)) }
	for i := 0; i < count && err == nil; i++ {
		if class := i % len(photos); class == i {
			err = errors.Join(os.WriteFile(name(i, "jpg"), photos[i], 0o666), os.WriteFile(name(i, "cls"), fmt.Append(nil, i), 0o666))
		} else {
			err = errors.Join(os.Link(name(class, "jpg"), name(i, "jpg")), os.Link(name(class, "cls"), name(i, "cls")))
		}
	}
	return err
}
