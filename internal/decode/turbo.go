//go:build cgo

package decode

/*
#cgo linux LDFLAGS: -ldl
#cgo noescape shardctl_jpeg_decode
#cgo nocallback shardctl_jpeg_decode
#include <stdlib.h>
#include "turbo.h"
*/
import "C"

import (
	"fmt"
	"image"
	"os"
	"sync"
	"unsafe"
)

const slowReason = "libjpeg-turbo was not found (install libjpeg62-turbo on Debian, libjpeg-turbo8 on Ubuntu, libjpeg-turbo elsewhere)"

var hasTurbo = sync.OnceValue(func() bool {
	names := []string{"libjpeg.so.8", "libjpeg.so.62", "/opt/homebrew/opt/jpeg-turbo/lib/libjpeg.8.dylib", "/usr/local/opt/jpeg-turbo/lib/libjpeg.8.dylib"}
	if chosen := os.Getenv("SHARDCTL_LIBJPEG"); chosen != "" {
		names = []string{chosen}
	}
	for _, name := range names {
		text := C.CString(name)
		failed := C.shardctl_jpeg_load(text)
		C.free(unsafe.Pointer(text))
		if failed == 0 {
			return true
		}
	}
	return false
})

// decodeTurbo decodes at least the area of a JPEG, at 1/reduction of its size, into buffer.
func decodeTurbo(data []byte, picture header, reduction int, area image.Rectangle, buffer *[]byte) (pixels, error) {
	// The library treats the sides of a crop as the picture's when it smooths colour, so those must lie further out.
	const margin, widestBlock = 4, 32
	area.Min.X, area.Max.X = max(0, area.Min.X-margin), min((picture.width+reduction-1)/reduction, area.Max.X+margin)
	*buffer = grow(*buffer, (area.Dx()+widestBlock)*area.Dy()*max(channels, picture.components)+slack)
	region := C.jpeg_region{reduction: C.uint(reduction), x: C.uint(area.Min.X), y: C.uint(area.Min.Y), width: C.uint(area.Dx()), height: C.uint(area.Dy())}
	if C.shardctl_jpeg_decode((*C.uint8_t)(&data[0]), C.size_t(len(data)), &region, (*C.uint8_t)(&(*buffer)[0]), C.size_t(len(*buffer)-slack)) != 0 {
		message := region.error
		return pixels{}, fmt.Errorf("broken JPEG: %s", C.GoString(&message[0]))
	}
	return pixels{data: *buffer, stride: int(region.stride), x: int(region.x), y: int(region.y)}, nil
}
