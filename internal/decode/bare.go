package decode

import (
	"errors"
	"image"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// BareCrop is the yardstick of benchmarks: libjpeg-turbo alone decodes the part of a JPEG that random-resized-crop
// would draw with that rng, at full scale, into buffer. Nothing is resized.
func BareCrop(data []byte, rng *seeded.Rand, buffer *[]byte) error {
	picture, err := readHeader(data)
	switch {
	case err != nil:
		return err
	case picture.format != "JPEG":
		return errors.New("not a JPEG, but a " + picture.format)
	case !hasTurbo():
		return errors.New(slowReason)
	}
	x, y, width, height := randomCrop(picture.Width, picture.Height, rng)
	_, err = new(turbo).decodeWith(false, request{data, picture, image.Rect(x, y, x+width, y+height), colors{channels: rgb}}, 1, buffer)
	return err
}
