// Package gpuupload owns the buffers that batches are decoded into, and their way to a device: a CUDA GPU, or the host
// itself. CUDA needs the build tag "cuda"; see docs/gpu.md.
package gpuupload

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Device makes buffers. It is safe for concurrent use. Only this package implements it, so it may gain methods.
type Device interface {
	// Name is "cpu" or "cuda:N".
	Name() string
	// Alloc returns a buffer of so many bytes, at least one, which reach the device unchanged.
	Alloc(size int) (Buffer, error)
	// AllocPictures returns a buffer that is filled with pictures, and converts them on their way.
	AllocPictures(pictures Pictures) (PictureBuffer, error)
	// Close frees the device once its last buffer is freed.
	Close() error

	isDevice()
}

// Buffer is host memory and its twin on the device. It goes round a cycle: fill Host, Upload, Wait or HandOver, use,
// Recycle. Between Upload and Recycle it is safe for concurrent use.
type Buffer interface {
	// Host is the memory to fill. It lies outside Go's heap.
	Host() []byte
	// Upload starts to copy the first n bytes to the device, and returns at once. Host must not change until Recycle.
	Upload(n int) error
	// Wait returns when the device has the result.
	Wait() error
	// HandOver makes later work on a CUDA stream wait for the result, and returns at once. The stream is a CUstream of
	// the device's primary context, or 0 for the default stream, and must exist until Recycle.
	HandOver(stream uintptr) error
	// Pointer is the address of the result on the device.
	Pointer() uintptr
	// Result returns the result in host memory, valid until Recycle. Pictures are downloaded from a GPU for it.
	Result() ([]byte, error)
	// Uploaded describes the latest Upload, and waits for its copy to do so.
	Uploaded() (Transfer, error)
	// Recycle says that all use of the result has ended or, on CUDA, has been queued on the default stream or one that
	// was given to HandOver. The next Upload waits for that work. When Recycle returns, Host may be filled again.
	Recycle() error
	// Free releases the buffer, once the work on it is done.
	Free() error

	isBuffer()
}

// PictureBuffer is a Buffer whose Host holds one uint8 picture after another, each of height × width × channels, and
// whose result is those pictures converted. Upload takes the bytes of a whole number of them.
type PictureBuffer interface {
	Buffer
	// Pictures is what the buffer was made for.
	Pictures() Pictures
	// Filled says that a row of Host is complete, and whether to mirror it left to right. Each row needs one call, or
	// CopyRow, before Upload. Different rows may be given at the same time. The host device converts the row in this
	// call, while it is in the core's cache, and may do so in place.
	Filled(row int, flip bool)
	// CopyRow makes a row the same as one that has been Filled.
	CopyRow(to, from int)
}

// Transfer is a copy to a device. For the host it is zero.
type Transfer struct {
	Bytes int64
	// Time is that of the copy itself, by the device's clock.
	Time time.Duration
}

// ErrUnknownDevice means that Open was given a name that is none of those it knows.
var ErrUnknownDevice = errors.New("unknown device")

// ErrOutOfMemory means that the GPU had no room for a buffer. Asking again may succeed once other memory is freed.
var ErrOutOfMemory = errors.New("out of GPU memory")

// ofThisRank stands for a device's number where none was given.
const ofThisRank = -1

// Open opens "cpu", "cuda:N" or "cuda", which is the GPU that LOCAL_RANK names, or else the first. An empty name means
// "cpu". It never falls back to another device.
func Open(name string) (Device, error) {
	switch number, numbered := strings.CutPrefix(name, "cuda:"); {
	case name == "" || name == "cpu":
		return host{}, nil
	case name == "cuda":
		return openCUDA(ofThisRank)
	case numbered:
		if ordinal, err := strconv.ParseUint(number, 10, 16); err == nil {
			return openCUDA(int(ordinal))
		}
	}
	return nil, fmt.Errorf("%w %q (use cpu, cuda or cuda:N)", ErrUnknownDevice, name)
}
