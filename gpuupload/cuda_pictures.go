//go:build cuda

package gpuupload

import (
	"errors"
	"unsafe"

	"gorgonia.org/cu"
)

// cudaPictures keeps each row's erasures in the header, and then each row's origin, so that one copy takes everything.
type cudaPictures struct {
	cudaBuffer
	pictures Pictures
	// isRendered says that kernels write the pictures into the target, so that an upload sends only the header.
	isRendered bool
}

// rowOrigin is laid out as in element.h.
type rowOrigin struct{ source, isFlipped int32 }

const originBytes = int(unsafe.Sizeof(rowOrigin{}))

func (d *cudaDevice) AllocPictures(p Pictures) (PictureBuffer, error) {
	if err := p.Check(); err != nil {
		return nil, err
	}
	const cacheLine = 64
	b := &cudaPictures{pictures: p}
	b.header = (p.Rows*(b.erasureBytes()+originBytes) + cacheLine - 1) / cacheLine * cacheLine
	if err := b.allocate(d, b.header+p.Rows*p.RowBytes(), p.Rows*p.ResultRowBytes()); err != nil {
		return nil, err
	}
	clear(b.pinned[:b.header]) // or a row that was never Filled could send the kernel anywhere
	return b, nil
}

func (b *cudaPictures) Pictures() Pictures { return b.pictures }

// erasureBytes is the room for one row's erasures. One that is not used has no width.
func (b *cudaPictures) erasureBytes() int { return b.pictures.Erasures * int(unsafe.Sizeof(Erasure{})) }

func (b *cudaPictures) erasures(row int) []byte { return rowOf(b.pinned, row, b.erasureBytes()) }

func (b *cudaPictures) origins() []rowOrigin {
	return unsafe.Slice((*rowOrigin)(unsafe.Pointer(&b.pinned[b.pictures.Rows*b.erasureBytes()])), b.pictures.Rows)
}

func (b *cudaPictures) Filled(row int, flip bool) {
	b.origins()[row] = rowOrigin{int32(row), int32(oneIf(flip))}
	if b.isRendered {
		b.origins()[row].source = -1
	}
	clear(b.erasures(row))
}

func (b *cudaPictures) erase(row, number int, box Erasure) {
	unsafe.Slice((*Erasure)(unsafe.Pointer(&b.erasures(row)[0])), b.pictures.Erasures)[number] = box
}

func oneIf(condition bool) byte {
	if condition {
		return 1
	}
	return 0
}

func (b *cudaPictures) CopyRow(to, from int) {
	copy(b.erasures(to), b.erasures(from))
	b.origins()[to] = b.origins()[from]
	if size := b.pictures.RowBytes(); !b.isRendered {
		copy(rowOf(b.Host(), to, size), rowOf(b.Host(), from, size))
		b.origins()[to].source = int32(to)
	}
}

// The next three methods are for internal/gpudecode, and no part of this package's interface.

// RenderTarget makes the buffer take its pictures from the device's memory at this address, and no longer from Host.
func (b *cudaPictures) RenderTarget() uintptr {
	b.isRendered = true
	return b.target.Uintptr() + uintptr(b.header)
}

// AwaitTarget makes a stream wait until the last batch there has been read. The caller waits for its own work on the
// target before Upload.
func (b *cudaPictures) AwaitTarget(stream cu.Stream) error { return stream.Wait(b.ready, 0) }

// Rendered says that a row which has been Filled will be at a place in the target. Any other row is black.
func (b *cudaPictures) Rendered(row, place int) { b.origins()[row].source = int32(place) }

// Upload's copy need not wait for the consumers, which read only what the kernel writes.
func (b *cudaPictures) Upload(n int) error {
	if err := checkUpload(n, len(b.Host()), b.pictures.RowBytes()); err != nil {
		return err
	}
	copies, kernels := b.device.copies, b.device.kernels
	return b.device.Do("starting a copy", func() error {
		return inTurn(
			func() error { return copies.Wait(b.ready, 0) }, // for the last kernel to have read the target
			func() error { return b.copy(n, !b.isRendered) },
			func() error { return kernels.Wait(b.copied, 0) },
			func() error { return b.awaitConsumers(kernels) },
			func() error { return b.launch(n / b.pictures.RowBytes()) },
			func() error { return b.ready.Record(kernels) },
		)
	})
}

func (b *cudaPictures) launch(rows int) error {
	const warp, maxThreads = 32, 256
	p := b.pictures
	numbers := []uint64{
		uint64(b.result), uint64(b.target) + uint64(b.header), uint64(b.target) + uint64(p.Rows*b.erasureBytes()), uint64(b.target),
		uint64(p.Height), uint64(p.Width), uint64(p.Channels), uint64(p.element().code), uint64(oneIf(p.ChannelsFirst)), uint64(p.Erasures),
	}
	var arguments []unsafe.Pointer
	for i := range numbers {
		arguments = append(arguments, unsafe.Pointer(&numbers[i]))
	}
	for _, s := range p.scales() {
		arguments = append(arguments, unsafe.Pointer(&s))
	}
	threads := min(maxThreads, (p.Width+warp-1)/warp*warp)
	return b.device.kernel.Launch(rows*p.Height, 1, 1, threads, 1, 1, 0, b.device.kernels, arguments)
}

func (b *cudaPictures) Result() ([]byte, error) {
	result := make([]byte, b.sent*b.pictures.element().bytes)
	if len(result) == 0 {
		return nil, nil
	}
	// The stream is its own: any other would make it wait for later batches, or for the model.
	err := b.device.Do("downloading pictures", func() error {
		stream, err := cu.MakeStream(cu.NonBlocking)
		if err != nil {
			return err
		}
		return errors.Join(inTurn(
			b.ready.Synchronize,
			func() error {
				return cu.MemcpyDtoHAsync(unsafe.Pointer(&result[0]), b.result, int64(len(result)), stream)
			},
			stream.Synchronize,
		), stream.Destroy())
	})
	return result, err
}
