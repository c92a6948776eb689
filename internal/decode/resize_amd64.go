//go:build cgo

package decode

/*
#cgo noescape shardctl_resize_avx2
#cgo nocallback shardctl_resize_avx2
#cgo noescape shardctl_resize_avx512
#cgo nocallback shardctl_resize_avx512
#include "resize.h"
*/
import "C"

import (
	"golang.org/x/sys/cpu"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

func bestVectors() vectors {
	switch x := &cpu.X86; {
	case x.HasAVX512BW && x.HasAVX512VBMI && x.HasAVX512VNNI:
		return avx512
	case x.HasAVX2:
		return avx2
	}
	return noVectors
}

func bytePointer(data []byte) *C.uint8_t { return (*C.uint8_t)(&data[0]) }

func (f *filter) c() C.filter {
	return C.filter{
		from: C.int(f.from), to: C.int(f.to), out: C.int(len(f.first)), taps: C.int(f.taps),
		first: (*C.int32_t)(&f.first[0]), count: (*C.int32_t)(&f.count[0]), weights: (*C.int16_t)(&f.weights[0]),
	}
}

func (r *resizer) runVectorized(src picture.Pixels, dst []byte) bool {
	if r.vectors == noVectors {
		return false
	}
	// C checks no bounds, so these two do.
	inBytes, outBytes := (r.x.to-r.x.from)*r.channels, len(r.x.first)*r.channels
	_ = src.Data[(r.y.to-r.y.from-1)*src.Stride+inBytes-1]
	_ = dst[outBytes*len(r.y.first)-1]
	// Each byte of an output row takes less than 4 bytes a tap and 8 for its places.
	r.scratch = grow(r.scratch, (outBytes+2*widestVector)*(4*r.x.taps+8))
	out, in, rows, scratch := bytePointer(dst), bytePointer(src.Data), bytePointer(r.rows), bytePointer(r.scratch)
	stride, channels, room := C.ptrdiff_t(src.Stride), C.int(r.channels), C.size_t(len(r.rows)/2)
	if r.vectors == avx512 && C.shardctl_resize_avx512(out, in, stride, channels, r.x.c(), r.y.c(), rows, room, scratch) != 0 {
		return true
	}
	if inBytes < widestVector/2 {
		return false
	}
	C.shardctl_resize_avx2(out, in, stride, channels, r.x.c(), r.y.c(), rows, room, scratch)
	return true
}
