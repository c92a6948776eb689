package output

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardctl/shardctl/gpuupload"
)

// Pool reuses a device's buffers. It grows when tensors are retained, and shrinks again.
type Pool struct {
	Device gpuupload.Device

	mu       sync.Mutex
	idle     []gpuupload.Buffer
	mostIdle int
	closed   bool
	err      error // of a buffer that came back
}

// Buffer is one tensor's memory. It goes back to its pool when the last holder has released it.
type Buffer struct {
	gpuupload.Buffer
	pool    *Pool
	holders atomic.Int32
}

// IsHost reports whether tensors stay in the host's memory.
func (p *Pool) IsHost() bool { return p.Device.Name() == "cpu" }

// get leaves room to spare where sizes vary, since freeing a buffer can stall a whole GPU.
func (p *Pool) get(size int, varies bool) (*Buffer, error) {
	const page = 4096
	return p.take(func(buffer gpuupload.Buffer) bool {
		_, converts := buffer.(gpuupload.PictureBuffer)
		return !converts && len(buffer.Host()) >= size && len(buffer.Host()) <= 4*size+page
	}, func() (gpuupload.Buffer, error) {
		if varies {
			size += size / 4
		}
		return p.Device.Alloc(max(size, page))
	})
}

// GetPictures returns a buffer that converts pictures on their way to the device.
func (p *Pool) GetPictures(pictures gpuupload.Pictures) (*Buffer, error) {
	return p.take(func(buffer gpuupload.Buffer) bool {
		idle, converts := buffer.(gpuupload.PictureBuffer)
		if !converts {
			return false
		}
		has := idle.Pictures()
		has.Rows = min(has.Rows, pictures.Rows)
		return has == pictures
	}, func() (gpuupload.Buffer, error) { return p.Device.AllocPictures(pictures) })
}

func (p *Pool) take(fits func(gpuupload.Buffer) bool, allocate func() (gpuupload.Buffer, error)) (*Buffer, error) {
	buffer := &Buffer{pool: p}
	p.mu.Lock()
	err := p.err
	if i := slices.IndexFunc(p.idle, fits); i >= 0 && err == nil {
		buffer.Buffer = p.idle[i]
		p.idle = slices.Delete(p.idle, i, i+1)
	}
	p.mu.Unlock()
	if buffer.Buffer == nil && err == nil {
		buffer.Buffer, err = allocate()
	}
	if err != nil {
		return nil, err
	}
	buffer.Retain()
	return buffer, nil
}

// keepAtLeast raises the number of idle buffers that are kept.
func (p *Pool) keepAtLeast(count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mostIdle = max(p.mostIdle, count)
}

// Retain adds a holder.
func (b *Buffer) Retain() { b.holders.Add(1) }

// Release undoes one Retain.
func (b *Buffer) Release() {
	if holders := b.holders.Add(-1); holders > 0 {
		return
	} else if holders < 0 {
		panic("reader: a tensor was released more often than it was retained")
	}
	err, p := b.Recycle(), b.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err, p.idle = errors.Join(p.err, err), append(p.idle, b.Buffer)
	p.trim()
}

func (p *Pool) trim() {
	for len(p.idle) > 0 && (p.closed || len(p.idle) > p.mostIdle) {
		p.err, p.idle = errors.Join(p.err, p.idle[0].Free()), slices.Delete(p.idle, 0, 1)
	}
}

// Close frees the idle buffers now, and the others as they are released.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.trim()
	return errors.Join(p.err, p.Device.Close())
}
