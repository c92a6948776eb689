package decode

import (
	"cmp"
	"errors"
	"image"
	"sync"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

var bareCrop, _ = steps.Parse("random-resized-crop=224")

var bareDecoders = sync.Pool{New: func() any { return &picture.Decoder{Engine: picture.LibrariesOnly} }}

// BareCrop is the yardstick of benchmarks: libjpeg-turbo alone decodes the part of a JPEG that random-resized-crop
// would draw with that rng, at full scale. Nothing is resized.
func BareCrop(data []byte, rng *seeded.Rand, _ *[]byte) error {
	header, err := picture.ReadHeader(data)
	if err != nil || !picture.HasTurbo() {
		return cmp.Or(err, errors.New("libjpeg-turbo is not installed"))
	}
	d := bareDecoders.Get().(*picture.Decoder)
	defer bareDecoders.Put(d)
	drawn := steps.Drawing{Shape: Shape(header.Shape), Rand: *rng}
	bareCrop.Draw(&drawn)
	box := drawn.Ops[0].Box
	_, err = d.Decode(data, header, image.Rect(box.X, box.Y, box.X+box.Width, box.Y+box.Height), 1, picture.Colors{Channels: rgb})
	return err
}
