package gpuupload

import (
	"sync"
	"unsafe"

	"github.com/shardctl/shardctl/internal/sys/bufpool"
)

type host struct{}

func (host) isDevice()    {}
func (host) Name() string { return "cpu" }
func (host) Close() error { return nil }

func (host) Alloc(size int) (Buffer, error) {
	memory, err := bufpool.Map(size)
	if err != nil {
		return nil, err
	}
	return &hostBuffer{memory: memory, input: memory, result: memory, unit: 1, widening: 1}, nil
}

func (host) AllocPictures(p Pictures) (PictureBuffer, error) {
	if err := p.Check(); err != nil {
		return nil, err
	}
	size, inputSize := p.Rows*p.ResultRowBytes(), p.Rows*p.RowBytes()
	if !p.onlyFlips() {
		size += inputSize
	}
	memory, err := bufpool.Map(size)
	if err != nil {
		return nil, err
	}
	// The result comes first, where it is aligned.
	buffer := hostBuffer{memory: memory, input: memory[size-inputSize:], result: memory, unit: p.RowBytes(), widening: p.element().bytes}
	return &hostPictures{buffer, newConverter(p)}, nil
}

type hostBuffer struct {
	memory, input, result []byte
	unit                  int // an upload is a multiple of so many bytes
	widening              int // each of which becomes so many in the result
}

func (*hostBuffer) isBuffer()                   {}
func (b *hostBuffer) Host() []byte              { return b.input }
func (*hostBuffer) Wait() error                 { return nil }
func (*hostBuffer) HandOver(uintptr) error      { return nil }
func (b *hostBuffer) Pointer() uintptr          { return uintptr(unsafe.Pointer(&b.memory[0])) }
func (b *hostBuffer) Result() ([]byte, error)   { return b.result, nil }
func (*hostBuffer) Uploaded() (Transfer, error) { return Transfer{}, nil }
func (*hostBuffer) Recycle() error              { return nil }

func (b *hostBuffer) Upload(n int) error {
	if err := checkUpload(n, len(b.input), b.unit); err != nil {
		return err
	}
	size := n * b.widening
	b.result = b.memory[:size:size]
	return nil
}

func (b *hostBuffer) Free() error {
	bufpool.Unmap(b.memory)
	return nil
}

type hostPictures struct {
	hostBuffer
	converter *converter
}

func (b *hostPictures) Pictures() Pictures { return b.converter.Pictures }

func (b *hostPictures) resultRow(row int) []byte {
	return rowOf(b.memory, row, b.converter.ResultRowBytes())
}

var spareRows = sync.Pool{New: func() any { return new([]byte) }}

func (b *hostPictures) Filled(row int, flip bool) {
	picture := rowOf(b.input, row, b.converter.RowBytes())
	if b.converter.onlyFlips() {
		if !flip {
			return
		}
		spare := spareRows.Get().(*[]byte)
		defer spareRows.Put(spare)
		*spare = append((*spare)[:0], picture...)
		picture = *spare
	}
	b.converter.convert(b.resultRow(row), picture, flip)
}

func (b *hostPictures) erase(row, _ int, box Erasure) { b.converter.erase(b.resultRow(row), box) }

func (b *hostPictures) CopyRow(to, from int) {
	size := b.converter.RowBytes()
	copy(rowOf(b.input, to, size), rowOf(b.input, from, size))
	if !b.converter.onlyFlips() {
		copy(b.resultRow(to), b.resultRow(from))
	}
}
