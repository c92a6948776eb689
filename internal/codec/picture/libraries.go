//go:build cgo

package picture

/*
#cgo linux LDFLAGS: -ldl
#include "libraries.h"
#include "turbo.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"strings"
	"sync"

	"github.com/shardctl/shardctl/internal/codec/libfiles"
)

const hasCgo = true

// library returns a function that loads the first of the ABI versions to be found, and tells its release. That is
// empty if there is none.
func library(name string, versions []string, load func(file *C.char) *C.char) func() string {
	return sync.OnceValue(func() string {
		release, _, _ := strings.Cut(C.GoString(libfiles.Load(name, versions, load)), "\n")
		return release
	})
}

var (
	libjpeg = library("libjpeg", []string{"8", "62"}, func(file *C.char) *C.char { return C.shardctl_jpeg_load(file) })
	libwebp = library("libwebp", []string{"7", "6"}, func(file *C.char) *C.char { return C.shardctl_webp_load(file) })
	libtiff = library("libtiff", []string{"6", "5"}, func(file *C.char) *C.char { return C.shardctl_tiff_load(file) })
)

func bytePointer(data []byte) *C.uint8_t { return (*C.uint8_t)(&data[0]) }

func unfilter(rows []byte, stride, height, samples int) bool {
	return C.shardctl_png_unfilter(bytePointer(rows), C.size_t(stride), C.size_t(height), C.int(samples)) != 0
}

const damagedData = "its coded data is damaged"

func libwebpDecode(data []byte, shape Shape, dst []byte, stride, samples int) error {
	if C.shardctl_webp_decode(bytePointer(data), C.size_t(len(data)), C.int(shape.Width), C.int(shape.Height), bytePointer(dst), C.size_t(len(dst)), C.int(stride), C.int(samples)) == 0 {
		return errors.New(damagedData)
	}
	return nil
}

func libtiffDecode(data []byte, picture Header, rgba []byte) error {
	var message [C.TIFF_MESSAGE_BYTES]C.char
	orientation := C.int(max(1, exifOrientation(data)))
	if C.shardctl_tiff_decode(bytePointer(data), C.size_t(len(data)), C.uint32_t(picture.Width), C.uint32_t(picture.Height), orientation, bytePointer(rgba), &message[0]) == 0 {
		text, isRefusal := strings.CutPrefix(C.GoString(&message[0]), "Sorry, ")
		if isRefusal {
			return unsupportedKind("libtiff " + text)
		}
		return errors.New(cmp.Or(text, damagedData))
	}
	return nil
}
