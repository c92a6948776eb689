//go:build cuda

package gpuupload

/*
#include <cuda.h>

// cu has no calls for these, and cannot wrap another's stream.
static CUresult allocate_pinned(void **pointer, size_t size) { return cuMemHostAlloc(pointer, size, 0); }
static CUstream as_stream(uintptr_t handle) { return (CUstream)handle; }
*/
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/shardctl/shardctl/internal/sys/setting"

	"gorgonia.org/cu"
)

type cudaBuffer struct {
	device *cudaDevice
	// pinned is copied to target. Its first bytes, the header, are not part of Host.
	pinned []byte
	header int
	target cu.DevicePtr
	// result is the target, unless a kernel follows the copy.
	result cu.DevicePtr
	sent   int // of Host, by the latest upload
	// copiedBytes is how many of those crossed the bus, and the header.
	copiedBytes int

	started, copied, ready cu.Event

	mu        sync.Mutex
	consumers []cu.Stream // since the upload; the default stream is always the first
	consumed  []cu.Event  // as many as there have ever been consumers at once
}

func (d *cudaDevice) Alloc(size int) (Buffer, error) {
	b := &cudaBuffer{}
	if err := b.allocate(d, size, 0); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *cudaBuffer) allocate(d *cudaDevice, size, resultSize int) error {
	b.device, b.consumers = d, []cu.Stream{cu.NoStream}
	d.users.Add(1)
	err := d.Do("allocating a buffer", func() (err error) {
		var pinned unsafe.Pointer                                                   // only that kind of memory is copied asynchronously
		if err := asError(C.allocate_pinned(&pinned, C.size_t(size))); err != nil { //nolint:gocritic // of what cgo generates
			return lackOf("pinned host memory", size, err)
		}
		b.pinned = unsafe.Slice((*byte)(pinned), size)
		if b.target, err = allocateOnDevice(size); err != nil {
			return err
		}
		b.result = b.target
		if resultSize > 0 {
			if b.result, err = allocateOnDevice(resultSize); err != nil {
				return err
			}
		}
		for _, event := range []*cu.Event{&b.started, &b.copied, &b.ready} {
			if *event, err = cu.MakeEvent(cu.BlockingSyncEvent); err != nil { // waiting would otherwise spin on a core
				return err
			}
		}
		return nil
	})
	if err != nil {
		return errors.Join(err, b.Free())
	}
	return nil
}

func allocateOnDevice(size int) (cu.DevicePtr, error) {
	pointer, err := cu.MemAlloc(int64(size))
	if errors.Is(err, cu.OutOfMemory) {
		return 0, setting.Errorf("%w: %d bytes were asked for (a smaller {batch} needs less)", ErrOutOfMemory, size)
	}
	if err != nil {
		return 0, lackOf("GPU memory", size, err)
	}
	return pointer, nil
}

func lackOf(memory string, size int, err error) error {
	if errors.Is(err, cu.OutOfMemory) {
		return setting.Errorf("out of %s: %d bytes were asked for (a smaller {batch} needs less)", memory, size)
	}
	return fmt.Errorf("%d bytes of %s: %w", size, memory, err)
}

func (*cudaBuffer) isBuffer()                 {}
func (b *cudaBuffer) Host() []byte            { return b.pinned[b.header:] }
func (b *cudaBuffer) Pointer() uintptr        { return b.result.Uintptr() }
func (b *cudaBuffer) Result() ([]byte, error) { return b.pinned[:b.sent:b.sent], nil }

func (b *cudaBuffer) Upload(n int) error {
	if err := checkUpload(n, len(b.Host()), 1); err != nil {
		return err
	}
	stream := b.device.copies
	return b.device.Do("starting a copy", func() error {
		return inTurn(
			func() error { return b.awaitConsumers(stream) },
			func() error { return b.copy(n, true) },
			func() error { return b.ready.Record(stream) },
		)
	})
}

func (b *cudaBuffer) copy(n int, withHost bool) error {
	stream := b.device.copies
	b.sent, b.copiedBytes = n, b.header
	if withHost {
		b.copiedBytes += n
	}
	return inTurn(
		func() error { return b.started.Record(stream) },
		func() error {
			return cu.MemcpyHtoDAsync(b.target, unsafe.Pointer(&b.pinned[0]), int64(b.copiedBytes), stream)
		},
		func() error { return b.copied.Record(stream) },
	)
}

func (b *cudaBuffer) awaitConsumers(stream cu.Stream) error {
	for _, event := range b.consumed {
		if err := stream.Wait(event, 0); err != nil {
			return err
		}
	}
	return nil
}

// inTurn stops at the first call that fails.
func inTurn(calls ...func() error) error {
	for _, call := range calls {
		if err := call(); err != nil {
			return err
		}
	}
	return nil
}

func (b *cudaBuffer) Wait() error { return b.device.Do("waiting for a copy", b.ready.Synchronize) }

func (b *cudaBuffer) HandOver(handle uintptr) error {
	// 1 is the default stream too. 2 is the one of the caller's thread, which no other thread can name. It keeps in step
	// with the default stream, so that serves for it.
	stream := cu.NoStream
	if handle > 2 {
		*(*C.CUstream)(unsafe.Pointer(&stream)) = C.as_stream(C.uintptr_t(handle))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.device.Do("handing a buffer over", func() error { return stream.Wait(b.ready, 0) })
	if err == nil && !slices.Contains(b.consumers, stream) {
		b.consumers = append(b.consumers, stream)
	}
	return err
}

func (b *cudaBuffer) Uploaded() (transfer Transfer, err error) {
	if b.sent == 0 {
		return Transfer{}, nil
	}
	err = b.device.Do("timing a copy", func() error {
		if err := b.copied.Synchronize(); err != nil {
			return err
		}
		milliseconds, err := b.started.Elapsed(b.copied)
		transfer = Transfer{Bytes: int64(b.copiedBytes), Time: time.Duration(milliseconds * float64(time.Millisecond))}
		return err
	})
	return transfer, err
}

func (b *cudaBuffer) Recycle() error {
	return b.device.Do("recycling a buffer", func() error { return inTurn(b.markConsumed, b.copied.Synchronize) })
}

func (b *cudaBuffer) markConsumed() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	consumers := b.consumers
	b.consumers = b.consumers[:1]
	for i, stream := range consumers {
		if i == len(b.consumed) {
			event, err := cu.MakeEvent(cu.DisableTiming | cu.BlockingSyncEvent)
			if err != nil {
				return err
			}
			b.consumed = append(b.consumed, event)
		}
		if err := b.consumed[i].Record(stream); err != nil {
			return err
		}
	}
	return nil
}

func (b *cudaBuffer) Free() error {
	err := b.device.Do("freeing a buffer", func() error {
		err := b.markConsumed()
		for _, event := range append(b.consumed, b.started, b.copied, b.ready) {
			if event != (cu.Event{}) {
				err = errors.Join(err, event.Synchronize(), cu.DestroyEvent(&event))
			}
		}
		for _, pointer := range slices.Compact([]cu.DevicePtr{b.target, b.result}) {
			if pointer != 0 {
				err = errors.Join(err, cu.MemFree(pointer))
			}
		}
		if b.pinned != nil {
			err = errors.Join(err, cu.MemFreeHost(unsafe.Pointer(&b.pinned[0])))
		}
		return err
	})
	return errors.Join(err, b.device.leave())
}
