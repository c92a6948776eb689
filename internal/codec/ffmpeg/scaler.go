//go:build cgo

package ffmpeg

// #include "library.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

// scaler turns decoded frames into RGB, by their own colour range and matrix.
type scaler struct {
	// Frames are scaled to whole, and then cropped at left and top.
	whole     picture.Shape
	left, top int

	context unsafe.Pointer
	source  frameKind      // that the context is for
	rgb     unsafe.Pointer // the latest result
}

type frameKind struct{ width, height, format, colorSpace, colorRange int }

// convert also scales a frame, since pixels need not be square and a call's recording may change its size on the way.
func (s *scaler) convert(frame unsafe.Pointer) (picture.Pixels, error) {
	if isHDR(frame) {
		return picture.Pixels{}, errHDR
	}
	source := frameKind{intAt(frame, frameWidth), intAt(frame, frameHeight), intAt(frame, frameFormat), intAt(frame, at.frameColorSpace), intAt(frame, at.frameRange)}
	// The fastest conversion leaves out the columns past the last multiple of 8 or 16 unless the rows have room for more.
	const alignment = 64
	stride := 3 * ((s.whole.Width + alignment - 1) / alignment * alignment)
	size := stride*(s.whole.Height+1) + alignment
	if source != s.source || s.context == nil {
		s.close()
		s.source, s.context = source, C.ff_sws_getContext(C.int(source.width), C.int(source.height), C.int(source.format), C.int(s.whole.Width), C.int(s.whole.Height), rgb24, bilinear, nil, nil, nil)
		s.rgb = C.ff_av_malloc(C.size_t(size))
		if s.context == nil || s.rgb == nil {
			s.close()
			return picture.Pixels{}, errors.New("FFmpeg cannot convert the video's pixels to RGB")
		}
		var isFull C.int
		if source.colorRange == fullRange {
			isFull = 1
		}
		C.shardctl_ffmpeg_set_colors(s.context, C.int(source.colorSpace), isFull)
	}
	rgb := unsafe.Slice((*byte)(s.rgb), size)[-uintptr(s.rgb)%alignment:]
	code := C.shardctl_ffmpeg_convert(s.context, frame, unsafe.Add(frame, frameStrides), C.int(source.height), (*C.uint8_t)(&rgb[0]), C.int(stride))
	return picture.Pixels{Data: rgb[s.top*stride+3*s.left:], Stride: stride}, failure("converting a frame to RGB", code)
}

func (s *scaler) close() {
	C.ff_sws_freeContext(s.context)
	C.ff_av_free(s.rgb)
	s.context, s.rgb = nil, nil
}
