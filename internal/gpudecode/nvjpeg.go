//go:build cuda

package gpudecode

/*
#include <stdlib.h>
#include "nvjpeg_library.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/codec/libfiles"
)

var hasNVJPEG = sync.OnceValue(func() bool {
	return slices.ContainsFunc(libfiles.For("libnvjpeg", "12", "13"), func(file string) bool {
		name := C.CString(file)
		defer C.free(unsafe.Pointer(name))
		return C.shardctl_nvjpeg_load(name) != 0
	})
})

// nvjpegStatus is a failure of nvJPEG.
type nvjpegStatus C.int

func (s nvjpegStatus) Error() string { return fmt.Sprintf("nvJPEG failed with status %d", int(s)) }

func statusError(status C.int) error {
	switch status {
	case 0:
		return nil
	case C.JPEG_NO_MEMORY:
		return fmt.Errorf("%w for nvJPEG's own buffers (a smaller --gpu-decode-memory needs less)", gpuupload.ErrOutOfMemory)
	}
	return nvjpegStatus(status)
}

// isFaultOfAFile reports whether a batch may decode once some file is left out of it.
func isFaultOfAFile(err error) bool {
	status, _ := errors.AsType[nvjpegStatus](err)
	return slices.Contains([]nvjpegStatus{C.JPEG_BAD_PARAMETER, C.JPEG_BAD_FILE, C.JPEG_NOT_SUPPORTED, C.JPEG_FAILED, C.JPEG_INCOMPLETE}, status)
}

// nvjpeg is the library's handle, which threads may share.
type nvjpeg C.uintptr_t

// openNVJPEG prefers the JPEG engine, which few GPUs have, and colour that is smoothed as on the host, which early
// releases lack.
func openNVJPEG() (_ nvjpeg, err error) {
	if !hasNVJPEG() {
		return 0, errors.New("--decode-on gpu needs nvJPEG, and libnvjpeg.so.12 was not found (pip install nvidia-nvjpeg-cu12, or set SHARDCTL_LIBNVJPEG to the file)")
	}
	for _, backend := range []C.int{C.JPEG_ON_HARDWARE, C.JPEG_ON_CORES} {
		for _, flags := range []C.uint{C.JPEG_STRICT | C.JPEG_SMOOTHS_COLOR, C.JPEG_STRICT} {
			var handle C.uintptr_t
			if err = statusError(C.shardctl_nvjpeg_create(backend, flags, &handle)); err == nil {
				return nvjpeg(handle), nil
			}
		}
	}
	return 0, fmt.Errorf("%w at its start (is the driver as new as the library?)", err)
}

func (n nvjpeg) close() error { return statusError(C.shardctl_nvjpeg_destroy(C.uintptr_t(n))) }

// jpegDecoder belongs to the thread that made it.
type jpegDecoder struct{ handle, state C.uintptr_t }

func (n nvjpeg) newDecoder() (*jpegDecoder, error) {
	var state C.uintptr_t
	if err := statusError(C.shardctl_nvjpeg_create_state(C.uintptr_t(n), &state)); err != nil {
		return nil, err
	}
	return &jpegDecoder{C.uintptr_t(n), state}, nil
}

func (d *jpegDecoder) close() error { return statusError(C.shardctl_nvjpeg_destroy_state(d.state)) }

// decode takes files that have their room on the device, all with the same channels. It calls wait for the stream even
// after a failure, since the library may use the files, and its own state, until then.
func (d *jpegDecoder) decode(files []source, stream cu.Stream, wait func() error) error {
	pointers, sizes, destinations := make([]*C.uint8_t, len(files)), make([]C.size_t, len(files)), make([]C.jpeg_destination, len(files))
	var pinner runtime.Pinner
	defer pinner.Unpin()
	for i, file := range files {
		pointers[i], sizes[i] = (*C.uint8_t)(&file.jpeg[0]), C.size_t(len(file.jpeg))
		destinations[i].planes[0], destinations[i].strides[0] = C.uintptr_t(file.at), C.size_t(file.stride())
		pinner.Pin(pointers[i])
	}
	pinner.Pin(&pointers[0])
	pinner.Pin(&sizes[0])
	pinner.Pin(&destinations[0])
	format := C.int(C.JPEG_AS_RGB)
	if files[0].channels == 1 {
		format = C.JPEG_AS_GREY
	}
	status := C.shardctl_nvjpeg_decode(d.handle, d.state, C.int(len(files)), format, &pointers[0], &sizes[0], &destinations[0], unsafe.Pointer(stream.C())) //nolint:gocritic // of what cgo generates
	if err := wait(); err != nil {
		return err
	}
	return statusError(status)
}
