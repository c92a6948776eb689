// Package decode turns a picture's bytes into pixels, cropped and resized as a list of steps says. It does no I/O.
package decode

import (
	"fmt"
	"strconv"
	"strings"
)

// maxSide bounds the size that a step may ask for.
const maxSide = 8192

type stepKind int

const (
	resize stepKind = iota
	centerCrop
	randomResizedCrop
	flip
)

type step struct {
	kind stepKind
	size int
}

// Steps is a parsed list of image steps.
type Steps struct {
	geometry  []step
	normalize bool
}

// ParseSteps reads a list such as "random-resized-crop=224,flip".
func ParseSteps(text string) (*Steps, error) {
	sized := map[string]stepKind{"resize": resize, "center-crop": centerCrop, "random-resized-crop": randomResizedCrop}
	steps := &Steps{}
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		name, value, _ := strings.Cut(item, "=")
		kind, isSized := sized[name]
		switch {
		case steps.normalize:
			return nil, fmt.Errorf("image step %q follows normalize, which must be last", item)
		case isSized:
			size, err := strconv.Atoi(value)
			if err != nil || size < 1 || size > maxSide {
				return nil, fmt.Errorf("image step %q needs a size from 1 to %d, as in %s=224", item, maxSide, name)
			}
			steps.geometry = append(steps.geometry, step{kind, size})
		case item == "flip":
			steps.geometry = append(steps.geometry, step{kind: flip})
		case item == "normalize":
			steps.normalize = true
		case item != "decode":
			return nil, fmt.Errorf("unknown image step %q (the steps are decode, resize=N, center-crop=N, random-resized-crop=N, flip and normalize)", item)
		}
	}
	return steps, nil
}

// Shape is the size of a decoded picture.
type Shape struct{ Width, Height int }

func (s Shape) String() string { return fmt.Sprintf("%dx%d", s.Width, s.Height) }

// FixedShape is the shape that every picture comes out in, if the steps set one.
func (s *Steps) FixedShape() (shape Shape, ok bool) {
	for _, step := range s.geometry {
		if step.kind == centerCrop || step.kind == randomResizedCrop || (step.kind == resize && ok) {
			shape, ok = Shape{step.size, step.size}, true
		}
	}
	return shape, ok
}

// Normalizes reports whether pixels come out as float32, and not as uint8.
func (s *Steps) Normalizes() bool { return s.normalize }

// Bytes is the length of a decoded picture of that shape.
func (s *Steps) Bytes(shape Shape) int {
	if s.normalize {
		return shape.Width * shape.Height * channels * 4
	}
	return shape.Width * shape.Height * channels
}

// IsImageField reports whether a field is named like a picture.
func IsImageField(name string) bool {
	switch name[strings.LastIndexByte(name, '.')+1:] {
	case "jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "gif", "bmp", "tif", "tiff", "img", "image":
		return true
	}
	return false
}
