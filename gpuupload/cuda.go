//go:build cuda

package gpuupload

/*
#include <cuda.h>
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"gorgonia.org/cu"
)

// cudaDevice uses the device's primary context, which PyTorch and the CUDA runtime use too. It avoids cu.Ctx, whose
// finalizer would destroy that context.
type cudaDevice struct {
	device  cu.Device
	context cu.CUContext
	copies  cu.Stream
	users   atomic.Int64 // the opener, and each buffer
	closing sync.Once
}

func openCUDA(ordinal int) (Device, error) {
	count, err := cu.NumDevices()
	switch {
	case errors.Is(err, cu.SharedObjectInitFailed):
		return nil, errors.New("no NVIDIA driver: libcuda.so.1 was not found")
	case err != nil && !errors.Is(err, cu.NoDevice):
		return nil, fmt.Errorf("starting the NVIDIA driver: %w", err)
	case ordinal >= count:
		return nil, fmt.Errorf("no CUDA device %d: the driver sees %d", ordinal, count)
	}
	d := &cudaDevice{}
	if d.device, err = cu.GetDevice(ordinal); err == nil {
		d.context, err = d.device.RetainPrimaryCtx()
	}
	if err != nil {
		return nil, fmt.Errorf("opening CUDA device %d: %w", ordinal, err)
	}
	if err := d.do("creating a stream", func() (err error) {
		d.copies, err = cu.MakeStream(cu.NonBlocking)
		return err
	}); err != nil {
		return nil, errors.Join(err, d.device.ReleasePrimaryCtx())
	}
	d.users.Store(1)
	return d, nil
}

// do makes calls with the context current. That is a property of the thread, which the caller may use for a context
// of its own, so it is put back afterwards.
func (d *cudaDevice) do(what string, calls func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cu.PushCurrentCtx(d.context)
	if err == nil {
		err = calls()
		_, popErr := cu.PopCurrentCtx()
		err = errors.Join(err, popErr)
	}
	if err != nil {
		return fmt.Errorf("CUDA: %s: %w", what, err)
	}
	return nil
}

func (*cudaDevice) isDevice() {}

func (d *cudaDevice) Close() (err error) {
	d.closing.Do(func() { err = d.leave() })
	return err
}

func (d *cudaDevice) leave() error {
	if d.users.Add(-1) > 0 {
		return nil
	}
	return errors.Join(d.do("destroying a stream", d.copies.Destroy), d.device.ReleasePrimaryCtx())
}

func (d *cudaDevice) Alloc(size int) (Buffer, error) {
	b := &cudaBuffer{device: d, size: size}
	d.users.Add(1)
	err := d.do(fmt.Sprintf("allocating %d bytes (a smaller --batch needs less)", size), func() (err error) {
		// Only pinned memory is copied asynchronously. cu has no call for it.
		var pinned unsafe.Pointer
		if code := C.cuMemHostAlloc(&pinned, C.size_t(size), 0); code != C.CUDA_SUCCESS { //nolint:gocritic // of what cgo generates
			return fmt.Errorf("no pinned host memory (error %d)", int(code))
		}
		b.pinned = pinned
		if b.pointer, err = cu.MemAlloc(int64(size)); err != nil {
			return err
		}
		if b.copied, err = cu.MakeEvent(cu.DisableTiming | cu.BlockingSyncEvent); err != nil {
			return err
		}
		b.consumed, err = cu.MakeEvent(cu.DisableTiming | cu.BlockingSyncEvent)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, b.Free())
	}
	return b, nil
}

type cudaBuffer struct {
	device           *cudaDevice
	size             int
	pinned           unsafe.Pointer
	pointer          cu.DevicePtr
	copied, consumed cu.Event
}

func (*cudaBuffer) isBuffer()          {}
func (b *cudaBuffer) Host() []byte     { return unsafe.Slice((*byte)(b.pinned), b.size) }
func (b *cudaBuffer) Pointer() uintptr { return b.pointer.Uintptr() }

func (b *cudaBuffer) Upload(n int) error {
	stream := b.device.copies
	return b.device.do("starting a copy", func() error {
		if err := stream.Wait(b.consumed, 0); err != nil {
			return err
		}
		if err := cu.MemcpyHtoDAsync(b.pointer, b.pinned, int64(n), stream); err != nil {
			return err
		}
		return b.copied.Record(stream)
	})
}

func (b *cudaBuffer) Wait() error { return b.device.do("waiting for a copy", b.copied.Synchronize) }

func (b *cudaBuffer) Recycle() error {
	return b.device.do("recycling a buffer", func() error {
		if err := b.copied.Synchronize(); err != nil { // where a batch is dropped unused
			return err
		}
		return b.consumed.Record(cu.Stream{})
	})
}

func (b *cudaBuffer) Free() error {
	err := b.device.do("freeing a buffer", func() (err error) {
		if b.consumed != (cu.Event{}) {
			err = b.consumed.Record(cu.Stream{})
		}
		for _, event := range []*cu.Event{&b.copied, &b.consumed} {
			if *event != (cu.Event{}) {
				err = errors.Join(err, event.Synchronize(), cu.DestroyEvent(event))
			}
		}
		if b.pointer != 0 {
			err = errors.Join(err, cu.MemFree(b.pointer))
		}
		if b.pinned != nil {
			err = errors.Join(err, cu.MemFreeHost(b.pinned))
		}
		return err
	})
	return errors.Join(err, b.device.leave())
}
