//go:build cgo

package picture

/*
#cgo noescape shardctl_jpeg_decode
#cgo nocallback shardctl_jpeg_decode
#include <stdlib.h>
#include "turbo.h"
*/
import "C"

import (
	"bytes"
	"fmt"
	"image"
	"image/jpeg"
	"sync"
	"unsafe"
)

const slowReason = "libjpeg-turbo was not found (install libjpeg62-turbo on Debian, libjpeg-turbo8 on Ubuntu, libjpeg-turbo elsewhere)"

// canReplaceHuffman tries huffman.c, and the vector code that comes with it, inside the library that was loaded, against
// that library alone.
var canReplaceHuffman = sync.OnceValue(func() bool {
	picture := Header{Origin: Origin{Shape: Shape{96, 80}}, format: "JPEG", components: 3, sampling: 2}
	drawn := image.NewRGBA(image.Rect(0, 0, picture.Width, picture.Height))
	for i := range drawn.Pix {
		drawn.Pix[i] = byte(i * i >> 7)
	}
	var file bytes.Buffer
	if jpeg.Encode(&file, drawn, nil) != nil {
		return false
	}
	var t turbo
	var ours, theirs []byte
	want := request{file.Bytes(), picture, image.Rect(40, 40, 60, 60), Colors{Channels: rgb}}
	_, ourErr := t.decodeWith(true, want, 1, &ours)
	wasUsed := t.unitsDecoded > 0
	_, theirErr := t.decodeWith(false, want, 1, &theirs)
	return ourErr == nil && theirErr == nil && wasUsed && bytes.Equal(ours, theirs)
})

// turbo decodes JPEG with libjpeg-turbo.
type turbo struct {
	codes        *C.huffman_cache
	scratch      []byte
	unitsDecoded int // of the last picture, by huffman.c
}

// decode decodes at least the area of a JPEG, at 1/reduction of its size, into buffer.
func (t *turbo) decode(engine Engine, want request, reduction int, buffer *[]byte) (Pixels, error) {
	if engine != LibrariesOnly && canReplaceHuffman() && len(want.data) <= keptBytes {
		if decoded, err := t.decodeWith(true, want, reduction, buffer); err == nil {
			return decoded, nil
		}
	}
	// The library alone judges a file that is irregular.
	return t.decodeWith(false, want, reduction, buffer)
}

func (t *turbo) decodeWith(ownHuffman bool, want request, reduction int, buffer *[]byte) (Pixels, error) {
	data, area := want.data, want.area
	var codes *C.huffman_cache
	var scratch *C.uint8_t
	if ownHuffman {
		if t.codes == nil {
			t.codes = new(C.huffman_cache)
		}
		t.scratch = grow(t.scratch, len(data)+C.SCAN_PADDING)
		codes, scratch = t.codes, bytePointer(t.scratch)
	}
	// The library treats the sides of a crop as the picture's when it smooths colour, so those must lie further out.
	const widestBlock = 32
	margin := 0
	if want.sampling > 1 {
		margin = 4
	}
	if want.isProgressive {
		margin = 3 * widestBlock // one that lacks its last scans is smoothed from block to block too
	}
	area.Min.X, area.Max.X = max(0, area.Min.X-margin), min((want.Width+reduction-1)/reduction, area.Max.X+margin)
	*buffer = grow(*buffer, (area.Dx()+widestBlock)*area.Dy()*max(want.Channels, want.components))
	region := C.jpeg_region{channels: C.uint(want.Channels), reduction: C.uint(reduction), x: C.uint(area.Min.X), y: C.uint(area.Min.Y), width: C.uint(area.Dx()), height: C.uint(area.Dy())}
	failed := C.shardctl_jpeg_decode(bytePointer(data), C.size_t(len(data)), &region, bytePointer(*buffer), C.size_t(len(*buffer)), codes, scratch)
	t.unitsDecoded = int(region.units_decoded)
	if failed != 0 {
		message := region.error
		return Pixels{}, fmt.Errorf("broken JPEG: %s", C.GoString(&message[0]))
	}
	return Pixels{Data: *buffer, Stride: int(region.stride), X: int(region.x), Y: int(region.y)}, nil
}

func encodeWithTurbo(pixels []byte, shape Shape, quality int) ([]byte, error) {
	region := C.jpeg_region{channels: C.uint(len(pixels) / (shape.Width * shape.Height)), width: C.uint(shape.Width), height: C.uint(shape.Height)}
	var file *C.uint8_t
	var size C.ulong
	if C.shardctl_jpeg_encode(bytePointer(pixels), &region, C.int(quality), &file, &size) != 0 { //nolint:gocritic // it sees cgo's own check
		return nil, fmt.Errorf("encoding JPEG: %s", C.GoString(&region.error[0]))
	}
	return takeFile(file, size), nil
}

// recodeWithRestarts writes a JPEG's coefficients anew, with none of its metadata.
func recodeWithRestarts(data []byte, interval int) ([]byte, error) {
	var file *C.uint8_t
	var size C.ulong
	var message [C.MESSAGE_BYTES]C.char
	if C.shardctl_jpeg_add_restarts(bytePointer(data), C.size_t(len(data)), C.uint(interval), &file, &size, &message[0]) != 0 { //nolint:gocritic // it sees cgo's own check
		return nil, fmt.Errorf("broken JPEG: %s", C.GoString(&message[0]))
	}
	return takeFile(file, size), nil
}

func takeFile(file *C.uint8_t, size C.ulong) []byte {
	defer C.free(unsafe.Pointer(file))
	return C.GoBytes(unsafe.Pointer(file), C.int(size))
}
