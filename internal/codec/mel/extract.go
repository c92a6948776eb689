//go:build cgo

package mel

// #cgo CFLAGS: -O3
// #include "extract.h"
import "C"

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

var hasAVX2 = cpu.X86.HasAVX2

func floats(values []float32) *C.float { return (*C.float)(unsafe.SliceData(values)) }

func (e *Extractor) extract(dst, samples []float32) {
	recipe := C.mel_recipe{
		length: C.int(len(e.window)), hop: C.int(e.hop), size: C.int(e.size), bins: C.int(e.Bins),
		preemphasis: C.float(e.preemphasis), floor: C.float(e.floor), is_whisper: C.bool(e.isWhisper), has_avx2: C.bool(hasAVX2),
	}
	if !C.mel_extract(recipe, floats(e.window), floats(e.turns), (*C.int32_t)(&e.filters[0].first), floats(e.weights), floats(samples), floats(dst), C.int64_t(len(dst)/e.Bins)) {
		panic("out of memory")
	}
}
