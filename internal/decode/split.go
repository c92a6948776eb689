package decode

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// revision goes up with each change to this package that changes a pixel.
const revision = 2

// Identity names all that decides a picture's pixels besides its bytes and the steps: this package's revision, the
// libraries that it found, and the Go decoders that stand in for them.
func Identity() string {
	parts := append([]string{fmt.Sprint("shardctl ", revision), runtime.Version(), runtime.GOARCH}, picture.Libraries()...)
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "golang.org/x/image" {
				parts = append(parts, "x/image "+module.Version)
			}
		}
	}
	return strings.Join(parts, ", ")
}

// fixedSteps counts the steps of the geometry that come before the first random one.
func (s *Steps) fixedSteps() int {
	if first := slices.IndexFunc(s.geometry, step.isRandom); first >= 0 {
		return first
	}
	return len(s.geometry)
}

// Split returns the steps before the first random one, whose result a cache may keep. Decoder.Keep runs them, and
// Decoder.Finish runs the rest.
func (s *Steps) Split() (kept *Steps, err error) {
	if s.fixedSteps() == 0 {
		return nil, errors.New("the image steps have nothing to keep but the whole decoded picture, which is many times the size of its file; put a resize first, as in resize=256,random-resized-crop=224,flip")
	}
	return &Steps{colors: s.colors, ignoresEXIF: s.ignoresEXIF, geometry: s.geometry[:s.fixedSteps()]}, nil
}

// TypicalBytes estimates the length of a decoded picture, as that of a 4:3 photo. It is exact with a FixedShape.
func (s *Steps) TypicalBytes() int {
	shape, _ := shapeAfter(s.geometry, Shape{Width: 500, Height: 375}) // an estimate may lie past the limit
	return s.Bytes(shape)
}

// Keep is Decode for the steps that Split returns. Their ShapeFor gives the shape.
//
// It reads more of a picture than a random crop does, so it may find damage that Decode would not.
func (d *Decoder) Keep(dst []byte, shape Shape, data []byte) error {
	return d.decode(dst, shape, data, d.steps.geometry[:d.steps.fixedSteps()], nil)
}

// Finish runs the remaining steps on what Keep wrote, and gives exactly the bytes of Decode with the same rng. It
// only reads kept, and nothing past its end.
func (d *Decoder) Finish(dst []byte, shape Shape, kept []byte, keptShape Shape, rng *seeded.Rand) error {
	stride := keptShape.Width * d.steps.channels
	if picture.CheckSize(keptShape) != nil || len(kept) != stride*keptShape.Height {
		return fmt.Errorf("%d bytes are not the pixels of a %v picture", len(kept), keptShape)
	}
	if err := d.plan(Origin{Shape: keptShape}, d.steps.geometry[d.steps.fixedSteps():], 0, shape, rng); err != nil {
		return err
	}
	defer d.dropLargeBuffers()
	d.resizer.set(d.passes[0], 1)
	d.resample(dst, picture.Pixels{Data: kept, Stride: stride}, false)
	return nil
}
