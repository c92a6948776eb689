//go:build cgo

package decode

/*
#cgo noescape shardctl_map_levels
#cgo nocallback shardctl_map_levels
#cgo noescape shardctl_blend
#cgo nocallback shardctl_blend
#cgo noescape shardctl_sum_greys
#cgo nocallback shardctl_sum_greys
#cgo noescape shardctl_saturate
#cgo nocallback shardctl_saturate
#cgo noescape shardctl_turn_hue
#cgo nocallback shardctl_turn_hue
#cgo noescape shardctl_sharpen
#cgo nocallback shardctl_sharpen
#cgo noescape shardctl_warp
#cgo nocallback shardctl_warp
#include "augment.h"
*/
import "C"

func (v vectors) mapLevels(pixels []byte, m levelMap) int {
	if v == noVectors {
		return 0
	}
	return int(C.shardctl_map_levels(bytePointer(pixels), C.size_t(len(pixels)), C.uint8_t(m.keeps), C.int(m.invertsFrom), C.uint8_t(m.addsToDark)))
}

func (v vectors) blend(pixels []byte, base byte, factor float32) int {
	if v == noVectors {
		return 0
	}
	return int(C.shardctl_blend(bytePointer(pixels), C.size_t(len(pixels)), C.int(base), C.float(factor)))
}

func (v vectors) sumGreys(pixels []byte, sum *int) int {
	if v == noVectors {
		return 0
	}
	var part C.int64_t
	done := C.shardctl_sum_greys(bytePointer(pixels), C.size_t(len(pixels)), &part)
	*sum += int(part)
	return int(done)
}

func (v vectors) saturate(pixels []byte, factor float32) int {
	if v == noVectors {
		return 0
	}
	return int(C.shardctl_saturate(bytePointer(pixels), C.size_t(len(pixels)), C.float(factor)))
}

func (v vectors) turnHue(pixels []byte, turn byte) int {
	if v == noVectors {
		return 0
	}
	return int(C.shardctl_turn_hue(bytePointer(pixels), C.size_t(len(pixels)), C.int(turn)))
}

func (v vectors) sharpen(dst, src []byte, from, to, stride, channels int, factor float32) int {
	if v == noVectors {
		return 0
	}
	return int(C.shardctl_sharpen(bytePointer(dst[from:]), bytePointer(src[from:]), C.ptrdiff_t(to-from), C.ptrdiff_t(stride), C.int(channels), C.float(factor)))
}

func (v vectors) warp(dst, bordered []byte, shape Shape, fill []byte, p WarpPath, weights *WarpWeights) bool {
	if v == noVectors {
		return false
	}
	_ = dst[shape.Width*shape.Height*len(fill)-1] // C checks no bounds
	path := C.warp_path{C.int64_t(p.X), C.int64_t(p.Y), C.int64_t(p.XAcross), C.int64_t(p.YAcross), C.int64_t(p.XDown), C.int64_t(p.YDown)}
	C.shardctl_warp(bytePointer(dst), bytePointer(bordered), C.int64_t(shape.Width), C.int64_t(shape.Height), C.int(len(fill)), bytePointer(fill), path, (*C.int16_t)(&weights[0][0]))
	return true
}
