// Package decode runs image steps on the CPU: a picture's file goes in, and the pixels of each view come out. It does no
// I/O.
package decode

import (
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Shape is the size of a decoded picture.
type Shape = steps.Shape

// Steps is a parsed list of image steps. Normalizing and erasing are left to the caller, so pixels here are bytes.
type Steps struct {
	*steps.List
	// Kind is what messages call the steps: "image", unless the caller sets another.
	Kind        string
	fixed, rest *steps.List // see List.Split
	hasBucket   bool
}

// ParseSteps reads a list such as "random-resized-crop=224,flip".
func ParseSteps(text string) (*Steps, error) {
	list, err := steps.Parse(text)
	if err != nil {
		return nil, err
	}
	if list.Buckets() != nil { // they are planned from the upright sizes, and a transform's steps begin with ignore-exif
		list.IgnoresEXIF = false
	}
	return newSteps(list), nil
}

func newSteps(list *steps.List) *Steps {
	fixed, rest := list.Split()
	return &Steps{list, "image", fixed, rest, list.Buckets() != nil}
}

// Split returns the steps before the first random one, whose result a cache may keep.
func (s *Steps) Split() (kept *Steps, err error) {
	if s.fixed == nil {
		return nil, fmt.Errorf("the %s steps have nothing to keep but the whole decoded %[1]s, which is many times the size of its file; put a resize first, as in resize=256,random-resized-crop=224,flip", s.Kind)
	}
	return newSteps(s.fixed), nil
}

// ShrunkTo returns the steps for a thumbnail of the result, with so many pixels on its long side.
func (s *Steps) ShrunkTo(side int) *Steps { return newSteps(s.List.ShrunkTo(side)) }

// HasBucket reports whether the pictures come out in whatever shape their batch was planned for.
func (s *Steps) HasBucket() bool { return s.hasBucket }

// Channels is 3 for RGB, and 1 for grey.
func (s *Steps) Channels() int { return s.Settings.Channels }

// Normalizes reports whether the steps include normalize.
func (s *Steps) Normalizes() bool { return s.Settings.Normalizes }

// Bytes is the length of a decoded picture of that shape.
func (s *Steps) Bytes(shape Shape) int { return shape.Width * shape.Height * s.Channels() }

// TypicalBytes estimates the length of a decoded picture, as that of a 4:3 photo. It is exact with a FixedShape.
func (s *Steps) TypicalBytes() int {
	shape, ok := s.FixedShape()
	if !ok {
		shape, _ = s.ShapeAfter(Shape{Width: 500, Height: 375}) // an estimate may lie past the limit
	}
	return s.Bytes(shape)
}

// OriginOf reads a picture's header. Its orientation is left out if the steps ignore it.
func (s *Steps) OriginOf(data []byte) (Origin, error) {
	header, err := s.readHeader(data)
	return header.Origin, err
}

// ShapeFor tells what shape a picture comes out in, or the largest where that depends on the draws.
func (s *Steps) ShapeFor(origin Origin) (Shape, error) {
	if err := picture.CheckSize(origin.Shape); err != nil {
		return Shape{}, err
	}
	return s.ShapeAfter(Shape(origin.Upright()))
}

// ShapeOf is OriginOf and then ShapeFor.
func (s *Steps) ShapeOf(data []byte) (Shape, error) {
	origin, err := s.OriginOf(data)
	if err != nil {
		return Shape{}, err
	}
	return s.ShapeFor(origin)
}

// Members returns steps for each field of from=a+b, which must stay together in Views, or else the steps themselves.
func (s *Steps) Members() (members []*Steps) {
	for _, list := range s.List.Members() {
		members = append(members, newSteps(list))
	}
	return members
}

// Member is the place of the steps among their Members.
func (s *Steps) Member() int { return max(0, slices.Index(s.Paired, s.Field)) }

// DrawnShape is ShapeFor, with the draws that a decoder would make.
func (s *Steps) DrawnShape(origin Origin, random seeded.Rand) (Shape, error) {
	if !s.DrawsShape() {
		return s.ShapeFor(origin)
	}
	drawn := drawing{Drawing: steps.Drawing{Rand: random}}
	err := s.draw(&drawn, origin, Shape(origin.Upright()))
	return drawn.Shape, err
}

// draw begins by scaling the picture to the frame, which is the size of the largest of a pair.
func (s *Steps) draw(drawn *drawing, origin Origin, frame Shape) error {
	if err := picture.CheckSize(origin.Shape); err != nil {
		return err
	}
	drawn.Reset(Shape(origin.Upright()))
	drawn.origin, drawn.fixed = origin, 0
	if frame != drawn.Shape {
		drawn.Resize(frame, steps.Bicubic)
	}
	if s.fixed != nil {
		if err := s.fixed.Draw(&drawn.Drawing); err != nil {
			return err
		}
		drawn.fixed = len(drawn.Ops)
	}
	return s.rest.Draw(&drawn.Drawing)
}

func (s *Steps) headerOf(file File) (picture.Header, error) {
	if file.Origin != nil {
		return picture.Header{Origin: *file.Origin}, nil
	}
	return s.readHeader(file.Data)
}

func (s *Steps) readHeader(data []byte) (picture.Header, error) {
	header, err := picture.ReadHeader(data)
	if s.IgnoresEXIF {
		header.Orientation = 0
	}
	return header, err
}

func (s *Steps) colors() picture.Colors {
	return picture.Colors{Channels: s.Channels(), Background: s.Background, IgnoresAlpha: s.IgnoresAlpha}
}
