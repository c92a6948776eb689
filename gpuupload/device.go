// Package gpuupload owns the buffers that batches are decoded into, and their way to a device: a CUDA GPU, or the host
// itself. CUDA needs the build tag "cuda"; see docs/gpu.md.
package gpuupload

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unsafe"

	"github.com/shardctl/shardctl/internal/bufpool"
)

// Device makes buffers. It is safe for concurrent use. Only this package implements it, so it may gain methods.
type Device interface {
	// Alloc returns a buffer of so many bytes, at least one.
	Alloc(size int) (Buffer, error)
	// Close frees the device once its last buffer is freed.
	Close() error

	isDevice()
}

// Buffer is host memory and its twin on the device. It goes round a cycle: fill Host, Upload, Wait, use, Recycle.
type Buffer interface {
	// Host is the memory to fill. It lies outside Go's heap.
	Host() []byte
	// Upload starts to copy the first n bytes to the device, and returns at once. Host must not change until Wait.
	Upload(n int) error
	// Wait returns when the device has the bytes.
	Wait() error
	// Pointer is the address of the bytes on the device. For the host it is that of Host.
	Pointer() uintptr
	// Recycle says that all use of the bytes has ended or, on CUDA, has been queued on the default stream. The next
	// Upload waits for that work.
	Recycle() error
	// Free releases the buffer, once the work on it is done.
	Free() error

	isBuffer()
}

// ErrUnknownDevice means that Open was given a name that is none of those it knows.
var ErrUnknownDevice = errors.New("unknown device")

// Open opens "cpu", "cuda" or "cuda:N". An empty name means "cpu". It never falls back to another device.
func Open(name string) (Device, error) {
	switch number, numbered := strings.CutPrefix(name, "cuda:"); {
	case name == "" || name == "cpu":
		return host{}, nil
	case name == "cuda":
		return openCUDA(0)
	case numbered:
		if ordinal, err := strconv.ParseUint(number, 10, 16); err == nil {
			return openCUDA(int(ordinal))
		}
	}
	return nil, fmt.Errorf("%w %q (use cpu, cuda or cuda:N)", ErrUnknownDevice, name)
}

type host struct{}

func (host) isDevice()    {}
func (host) Close() error { return nil }

func (host) Alloc(size int) (Buffer, error) {
	memory, err := bufpool.Map(size)
	if err != nil {
		return nil, err
	}
	return hostBuffer(memory), nil
}

type hostBuffer []byte

func (hostBuffer) isBuffer()          {}
func (b hostBuffer) Host() []byte     { return b }
func (hostBuffer) Upload(int) error   { return nil }
func (hostBuffer) Wait() error        { return nil }
func (b hostBuffer) Pointer() uintptr { return uintptr(unsafe.Pointer(&b[0])) }
func (hostBuffer) Recycle() error     { return nil }

func (b hostBuffer) Free() error {
	bufpool.Unmap(b)
	return nil
}
