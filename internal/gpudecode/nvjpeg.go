//go:build cuda

package gpudecode

/*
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
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

var hasNVJPEG = sync.OnceValue(func() bool {
	return libfiles.Load("libnvjpeg", []string{"12", "13"}, func(file *C.char) C.int { return C.shardctl_nvjpeg_load(file) }) != 0
})

// nvjpegStatus is a failure of nvJPEG.
type nvjpegStatus C.int

func (s nvjpegStatus) Error() string { return fmt.Sprintf("nvJPEG failed with status %d", int(s)) }

func statusError(status C.int) error {
	switch status {
	case 0:
		return nil
	case C.JPEG_NO_MEMORY:
		return setting.Errorf("%w for nvJPEG's own buffers (a smaller {gpu-decode-memory} needs less)", gpuupload.ErrOutOfMemory)
	}
	return nvjpegStatus(status)
}

// isFaultOfAFile reports whether a batch may decode once some file is left out of it.
func isFaultOfAFile(err error) bool {
	status, _ := errors.AsType[nvjpegStatus](err)
	return slices.Contains([]nvjpegStatus{C.JPEG_BAD_PARAMETER, C.JPEG_BAD_FILE, C.JPEG_NOT_SUPPORTED, C.JPEG_FAILED, C.JPEG_INCOMPLETE}, status)
}

// nvjpeg is the library's handle, which threads may share.
type nvjpeg struct {
	handle C.uintptr_t
	Backend
}

// openNVJPEG prefers the JPEG engine, which few GPUs have, and colour that is smoothed as on the host, which early
// releases lack.
func openNVJPEG() (_ nvjpeg, err error) {
	if !hasNVJPEG() {
		return nvjpeg{}, setting.Errorf("{decode-on gpu} needs nvJPEG, and neither libnvjpeg.so.12 nor .13 was found (pip install nvidia-nvjpeg-cu12, or nvidia-nvjpeg for CUDA 13, or set SHARDCTL_LIBNVJPEG to the file)")
	}
	for _, backend := range []C.int{C.JPEG_ON_HARDWARE, C.JPEG_ON_CORES} {
		for _, flags := range []C.uint{C.JPEG_STRICT | C.JPEG_SMOOTHS_COLOR, C.JPEG_STRICT} {
			var handle C.uintptr_t
			if err = statusError(C.shardctl_nvjpeg_create(backend, flags, &handle)); err == nil {
				isEngine := backend == C.JPEG_ON_HARDWARE
				return nvjpeg{handle, Backend{IsEngine: isEngine, lacksVideoLibrary: !isEngine && C.shardctl_nvjpeg_has_video_library() == 0}}, nil
			}
		}
	}
	return nvjpeg{}, fmt.Errorf("%w at its start (is the driver as new as the library?)", err)
}

func (n nvjpeg) close() error { return statusError(C.shardctl_nvjpeg_destroy(n.handle)) }

// jpegDecoder belongs to the thread that made it.
type jpegDecoder struct {
	nvjpeg
	state, header C.uintptr_t
	prepared      int // the number of files that the engine has buffers for
}

func (n nvjpeg) newDecoder() (*jpegDecoder, error) {
	var state, header C.uintptr_t
	if err := statusError(C.shardctl_nvjpeg_create_state(n.handle, &state)); err != nil {
		return nil, err
	}
	if err := statusError(C.shardctl_nvjpeg_create_header(n.handle, &header)); err != nil {
		return nil, errors.Join(err, statusError(C.shardctl_nvjpeg_destroy_state(state)))
	}
	return &jpegDecoder{nvjpeg: n, state: state, header: header}, nil
}

func (d *jpegDecoder) close() error {
	return errors.Join(statusError(C.shardctl_nvjpeg_destroy_header(d.header)), statusError(C.shardctl_nvjpeg_destroy_state(d.state)))
}

// check asks whether the JPEG engine takes a file, since one that it does not would fail its whole batch.
func (d *jpegDecoder) check(file []byte) error {
	if !d.IsEngine {
		return nil
	}
	return statusError(C.shardctl_nvjpeg_check(d.handle, d.header, (*C.uint8_t)(&file[0]), C.size_t(len(file))))
}

// shapeToPrepare is empty unless the engine lacks buffers for so many files. Growing them one by one would stall the GPU
// each time. It is the mean shape, since buffers for the largest in every place could take gigabytes.
func (d *jpegDecoder) shapeToPrepare(files []source) (mean decode.Shape) {
	if !d.IsEngine || len(files) <= d.prepared {
		return mean
	}
	d.prepared = len(files)
	for _, file := range files {
		mean.Width, mean.Height = mean.Width+file.Width, mean.Height+file.Height
	}
	return decode.Shape{Width: mean.Width / len(files), Height: mean.Height / len(files)}
}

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
	usual := d.shapeToPrepare(files)
	status := C.shardctl_nvjpeg_decode(d.handle, d.state, C.int(len(files)), C.int(usual.Width), C.int(usual.Height), format, &pointers[0], &sizes[0], &destinations[0], unsafe.Pointer(stream.C())) //nolint:gocritic // of what cgo generates
	if err := wait(); err != nil {
		return err
	}
	return statusError(status)
}
