// Package decode turns a picture's bytes into pixels, cropped and resized as a list of steps says. It does no I/O.
package decode

import (
	"encoding/hex"
	"fmt"
	"slices"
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

var stepNames = []string{resize: "resize", centerCrop: "center-crop", randomResizedCrop: "random-resized-crop", flip: "flip"}

type step struct {
	kind stepKind
	size int
}

func (s step) isRandom() bool { return s.kind == randomResizedCrop || s.kind == flip }

// colors says what pixels a picture is decoded to.
type colors struct {
	channels   int
	background [rgb]byte // shows through what is transparent
}

var white = [rgb]byte{0xff, 0xff, 0xff}

// Steps is a parsed list of image steps.
type Steps struct {
	colors
	geometry    []step
	ignoresEXIF bool
	normalize   bool
}

// ParseSteps reads a list such as "random-resized-crop=224,flip".
func ParseSteps(text string) (*Steps, error) {
	steps := &Steps{colors: colors{rgb, white}}
	for item := range strings.SplitSeq(text, ",") {
		if err := steps.add(strings.TrimSpace(item)); err != nil {
			return nil, err
		}
	}
	return steps, nil
}

func (s *Steps) add(item string) error {
	name, value, _ := strings.Cut(item, "=")
	switch kind := stepKind(slices.Index(stepNames, name)); {
	case s.normalize:
		return fmt.Errorf("image step %q follows normalize, which must be last", item)
	case item == "flip":
		s.geometry = append(s.geometry, step{kind: flip})
	case kind >= 0 && kind != flip:
		size, err := strconv.Atoi(value)
		if err != nil || size < 1 || size > maxSide {
			return fmt.Errorf("image step %q needs a size from 1 to %d, as in %s=224", item, maxSide, name)
		}
		s.geometry = append(s.geometry, step{kind, size})
	case name == "background":
		color, err := hex.DecodeString(strings.TrimPrefix(value, "#"))
		if err != nil || len(color) != rgb {
			return fmt.Errorf("image step %q needs a colour of six hexadecimal digits, as in background=000000", item)
		}
		s.background = [rgb]byte(color)
	case item == "grey" || item == "gray":
		s.channels = 1
	case item == "ignore-exif":
		s.ignoresEXIF = true
	case item == "normalize":
		s.normalize = true
	case item != "decode":
		return fmt.Errorf("unknown image step %q (the steps are decode, resize=N, center-crop=N, random-resized-crop=N, flip, grey, ignore-exif, background=RRGGBB and normalize)", item)
	}
	return nil
}

// String is the same text for all spellings of the same steps, and parses to them.
func (s *Steps) String() string {
	items := []string{"decode"}
	if s.channels == 1 {
		items = append(items, "grey")
	}
	if s.ignoresEXIF {
		items = append(items, "ignore-exif")
	}
	if s.background != white {
		items = append(items, fmt.Sprintf("background=%x", s.background))
	}
	for _, step := range s.geometry {
		items = append(items, strings.TrimSuffix(fmt.Sprintf("%s=%d", stepNames[step.kind], step.size), "=0"))
	}
	if s.normalize {
		items = append(items, "normalize")
	}
	return strings.Join(items, ",")
}

// FixedShape is the shape that every picture comes out in, if the steps set one.
func (s *Steps) FixedShape() (shape Shape, ok bool) {
	for _, step := range s.geometry {
		if step.kind == centerCrop || step.kind == randomResizedCrop || (step.kind == resize && ok) {
			shape, ok = Shape{Width: step.size, Height: step.size}, true
		}
	}
	return shape, ok
}

// Channels is 3 for RGB, and 1 for grey.
func (s *Steps) Channels() int { return s.channels }

// Normalizes reports whether the steps end in normalize. That step is left to the caller: pixels here are bytes.
func (s *Steps) Normalizes() bool { return s.normalize }

// Bytes is the length of a decoded picture of that shape.
func (s *Steps) Bytes(shape Shape) int {
	return shape.Width * shape.Height * s.channels
}

// IsImageField reports whether a field is named like a picture.
func IsImageField(name string) bool {
	switch name[strings.LastIndexByte(name, '.')+1:] {
	case "jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "gif", "bmp", "tif", "tiff", "img", "image":
		return true
	}
	return false
}
