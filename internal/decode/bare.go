package decode

import (
	"cmp"
	"errors"
	"image"
	"sync"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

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
	x, y, width, height := randomCrop(header.Width, header.Height, rng)
	_, err = d.Decode(data, header, image.Rect(x, y, x+width, y+height), 1, picture.Colors{Channels: rgb})
	return err
}
