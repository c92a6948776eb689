//go:build cgo

package ffmpeg

import "github.com/shardctl/shardctl/internal/codec/picture"

// Seek is Read without its second way, which decodes from the start.
func (v *Video) Seek(numbers []int, use func(int, picture.Pixels)) error {
	return v.withDecoder(seeking, func() error { return v.seekTo(numbers, use) })
}

// ReadsCropping reports whether the FFmpeg that is loaded tells how a container crops.
func ReadsCropping() bool { return at.avformat >= 61 }
