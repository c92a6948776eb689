//go:build cgo

package gpuupload

/*
#cgo noescape shardctl_convert
#cgo nocallback shardctl_convert
#include "convert.h"
*/
import "C"

import "unsafe"

var hasVectors = C.shardctl_can_convert() != 0

func (c *converter) convertVectorized(dst, src []byte, flip bool) bool {
	if !hasVectors || c.Width < C.CONVERT_PIXELS {
		return false
	}
	_, _ = dst[c.ResultRowBytes()-1], src[c.RowBytes()-1] // C checks no bounds
	C.shardctl_convert((*C.uint8_t)(&dst[0]), (*C.uint8_t)(&src[0]), C.ptrdiff_t(c.Height), C.ptrdiff_t(c.Width), C.int(c.Channels),
		C.int(c.code), C.bool(c.ChannelsFirst), C.bool(flip), (*C.scale)(unsafe.Pointer(&c.scales[0])))
	return true
}
