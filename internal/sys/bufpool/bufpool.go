// Package bufpool lends large buffers that lie outside Go's heap. On the heap, the collector would let a process grow
// to twice what it holds, and a library cannot set the limit that prevents that.
package bufpool

import (
	"cmp"
	"slices"
	"sync"
	"unsafe"
)

// Smallest is the size below which buffers lie on the heap, since whole pages would waste more.
const Smallest = 16 << 10

// Pool keeps returned buffers for reuse, and joins and splits them to fit. It is safe for concurrent use.
//
// It keeps as much as it has ever lent at once, since a reader's window empties at each epoch's end and fills again, and
// mapping a buffer costs more than filling it.
type Pool struct {
	mu       sync.Mutex
	idle     [][]byte // by address, and never adjacent
	slab     slab
	isClosed bool

	idleBytes, lentBytes, mostLent, spareBytes int
}

// New returns a pool that holds at most so many bytes more than it has had to.
func New(spareBytes int) *Pool { return &Pool{spareBytes: spareBytes} }

// Get returns a buffer with any content.
func (p *Pool) Get(size int) ([]byte, error) { return p.get(size, populate) }

// GetLazily is Get for a buffer that may never be filled. It costs memory only as it is written.
func (p *Pool) GetLazily(size int) ([]byte, error) { return p.get(size, func([]byte) {}) }

func (p *Pool) get(size int, prepareFresh func([]byte)) ([]byte, error) {
	if size < Smallest {
		return make([]byte, size), nil
	}
	buffer, isFresh, err := p.lend(wholePages(size))
	if err != nil {
		return nil, err
	}
	if isFresh {
		mapped.Add(int64(len(buffer)))
		prepareFresh(buffer)
	}
	return buffer[:size], nil
}

func wholePages(size int) int { return (size + pageSize - 1) / pageSize * pageSize }

// Clip takes back the pages past the length of a buffer.
func (p *Pool) Clip(buffer []byte) []byte {
	if cap(buffer) < Smallest {
		return buffer
	}
	size := wholePages(max(len(buffer), Smallest))
	if size < cap(buffer) {
		p.put(buffer[size:cap(buffer)])
	}
	return buffer[:len(buffer):size]
}

func (p *Pool) lend(size int) (buffer []byte, isFresh bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := p.bestFit(size); i >= 0 {
		buffer = p.take(i, size)
	} else if buffer, err = p.slab.cut(size); err == nil {
		isFresh = true
	}
	p.lentBytes += len(buffer)
	p.mostLent = max(p.mostLent, p.lentBytes)
	p.trim(p.mostLent + p.spareBytes - p.lentBytes)
	return buffer, isFresh, err
}

// bestFit finds the smallest idle buffer of at least that size, or -1.
func (p *Pool) bestFit(size int) int {
	best := -1
	for i, idle := range p.idle {
		if len(idle) >= size && (best < 0 || len(idle) < len(p.idle[best])) {
			best = i
		}
	}
	return best
}

func (p *Pool) take(i, size int) []byte {
	buffer := p.idle[i][:size:size]
	p.idle[i], p.idleBytes = p.idle[i][size:], p.idleBytes-size
	if len(p.idle[i]) == 0 {
		p.idle = slices.Delete(p.idle, i, i+1)
	}
	return buffer
}

// trim frees the smallest buffers, which are of least use.
func (p *Pool) trim(to int) {
	for p.idleBytes > max(0, to) {
		i := p.bestFit(0)
		Unmap(p.take(i, len(p.idle[i])))
	}
}

func address(buffer []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buffer))) }

// Put takes a buffer back, or nil. Nothing may use it afterwards.
func (p *Pool) Put(buffer []byte) {
	if cap(buffer) >= Smallest {
		p.put(buffer[:cap(buffer)])
	}
}

func (p *Pool) put(buffer []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lentBytes -= len(buffer)
	if p.isClosed {
		Unmap(buffer)
		return
	}
	i, _ := slices.BinarySearchFunc(p.idle, buffer, func(a, b []byte) int { return cmp.Compare(address(a), address(b)) })
	p.idle, p.idleBytes = slices.Insert(p.idle, i, buffer), p.idleBytes+len(buffer)
	p.joinWithNext(i)
	p.joinWithNext(i - 1)
}

func (p *Pool) joinWithNext(i int) {
	if i >= 0 && i+1 < len(p.idle) && address(p.idle[i])+uintptr(len(p.idle[i])) == address(p.idle[i+1]) {
		p.idle[i] = unsafe.Slice(&p.idle[i][0], len(p.idle[i])+len(p.idle[i+1]))
		p.idle = slices.Delete(p.idle, i+1, i+2)
	}
}

// Close frees the idle buffers, and those that come back later.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isClosed = true
	p.trim(0)
	unreserve(p.slab)
	p.slab = nil
}
