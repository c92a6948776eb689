//go:build cgo

package ffmpeg

import "github.com/shardctl/shardctl/internal/codec/picture"

// Seek is Read without its second way, which decodes from the start.
func (v *Video) Seek(numbers []int, buffer *[]byte, use func(int, picture.Pixels)) error {
	return v.seekTo(numbers, func(place int) error {
		pixels, err := v.scaler.convert(v.frame, v.Shape, buffer)
		use(place, pixels)
		return err
	})
}
