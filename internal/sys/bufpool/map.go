package bufpool

import (
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// slabBytes is whole huge pages, and many buffers.
const slabBytes = 32 << 20

var (
	mapped   atomic.Int64
	pageSize = os.Getpagesize()
)

// Mapped is the memory that the whole process has from this package, which Go's own statistics do not see.
func Mapped() int64 { return mapped.Load() }

// reserve takes addresses, which cost no memory until they are touched.
func reserve(size int) ([]byte, error) {
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes: %w", size, err)
	}
	memory := unsafe.Slice((*byte)(start), size)
	preferHugePages(memory)
	return memory, nil
}

func unreserve(memory []byte) {
	if cap(memory) > 0 {
		_ = unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(memory)), uintptr(cap(memory))) // fails only for other memory
	}
}

// Map returns zeroed memory that belongs to no pool.
func Map(size int) ([]byte, error) {
	buffer, err := reserve(size)
	if err != nil {
		return nil, err
	}
	populate(buffer)
	mapped.Add(int64(len(buffer)))
	return buffer, nil
}

// Unmap frees what Map returned.
func Unmap(buffer []byte) {
	mapped.Add(-int64(cap(buffer)))
	unreserve(buffer)
}

// slab is addresses to cut buffers from, so that those smaller than a huge page can share one.
type slab []byte

// cut takes whole pages, which can be unmapped by themselves.
func (s *slab) cut(size int) (buffer []byte, err error) {
	if size > slabBytes/8 {
		return reserve(size)
	}
	if len(*s) < size {
		unreserve(*s)
		if *s, err = reserve(slabBytes); err != nil {
			return nil, err
		}
	}
	buffer, *s = (*s)[:size:size], (*s)[size:]
	return buffer, nil
}
