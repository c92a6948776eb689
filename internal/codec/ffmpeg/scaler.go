//go:build cgo

package ffmpeg

// #include "library.h"
import "C"

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

// scaler turns decoded frames into RGB, by their own colour range and matrix.
type scaler struct {
	context unsafe.Pointer
	source  frameKind // that the context is for
}

type frameKind struct{ width, height, format, colorSpace, colorRange int }

// convert also scales a frame to shape, since a call's recording may change its size on the way.
func (s *scaler) convert(frame unsafe.Pointer, shape picture.Shape, buffer *[]byte) (picture.Pixels, error) {
	source := frameKind{intAt(frame, frameWidth), intAt(frame, frameHeight), intAt(frame, frameFormat), intAt(frame, at.frameColorSpace), intAt(frame, at.frameRange)}
	// The fastest conversion leaves out the columns past the last multiple of 8 or 16 unless the rows have room for more.
	const alignment = 64
	stride := 3 * ((shape.Width + alignment - 1) / alignment * alignment)
	if source != s.source || s.context == nil {
		s.close()
		s.source, s.context = source, C.ff_sws_getContext(C.int(source.width), C.int(source.height), C.int(source.format), C.int(shape.Width), C.int(shape.Height), rgb24, bilinear, nil, nil, nil)
		if s.context == nil {
			return picture.Pixels{}, errors.New("FFmpeg cannot convert the video's pixels to RGB")
		}
		var isFull C.int
		if source.colorRange == fullRange {
			isFull = 1
		}
		C.shardctl_ffmpeg_set_colors(s.context, C.int(source.colorSpace), isFull)
	}
	size := stride*(shape.Height+1) + alignment
	*buffer = slices.Grow((*buffer)[:0], size)[:size]
	rgb := (*buffer)[-uintptr(unsafe.Pointer(&(*buffer)[0]))%alignment:]
	code := C.shardctl_ffmpeg_convert(s.context, frame, unsafe.Add(frame, frameStrides), C.int(source.height), (*C.uint8_t)(&rgb[0]), C.int(stride))
	return picture.Pixels{Data: rgb, Stride: stride}, failure("converting a frame to RGB", code)
}

func (s *scaler) close() {
	C.ff_sws_freeContext(s.context)
	s.context = nil
}
