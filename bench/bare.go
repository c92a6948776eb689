package main

import (
	"errors"
	"image"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// bareCrops is the yardstick for decoding: libjpeg-turbo alone decodes the part of each photo that random-resized-crop
// would draw, at full scale. Nothing is resized. The photos are taken in turn, and numbered from first.
func bareCrops(photos [][]byte, first, count int) error {
	if !picture.HasTurbo() {
		return errors.New("libjpeg-turbo is not installed")
	}
	crop, err := steps.Parse("random-resized-crop=224")
	decoder, drawn := picture.Decoder{Engine: picture.LibrariesOnly}, steps.Drawing{}
	for i := first; i < first+count && err == nil; i++ {
		var header picture.Header
		photo := photos[i%len(photos)]
		if header, err = picture.ReadHeader(photo); err != nil {
			break
		}
		drawn.Reset(steps.Shape(header.Shape))
		drawn.Rand = *seeded.New(uint64(i))
		if err := crop.Draw(&drawn); err != nil {
			return err
		}
		box := drawn.Ops[0].Box
		_, err = decoder.Decode(photo, header, image.Rect(box.X, box.Y, box.X+box.Width, box.Y+box.Height), 1, picture.Colors{Channels: 3})
	}
	return err
}
