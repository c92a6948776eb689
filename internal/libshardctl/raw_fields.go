//go:build cgo

package libshardctl

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/tinylib/msgp/msgp"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/bufpool"
	"github.com/shardctl/shardctl/reader"
)

// byteRange is where a sample's field lies in memory. Its start is 0 where the sample has none.
type byteRange struct{ start, end uintptr }

// fieldBuffer holds a range for each field of each sample, and copies of the fields that Python cannot read where they are.
type fieldBuffer struct{ memory []byte }

// inlineBytes is the size up to which MessagePack's further copies cost less than slicing a field out of memory in Python.
const inlineBytes = 2 << 10

// rawColumns has the bytes of each raw field for each row, or nil where the sample lacks it.
func rawColumns(samples []output.Sample, opts *reader.Options) map[string][][]byte {
	columns := map[string][][]byte{}
	for row := 0; row < len(samples) && opts.External.Transform == nil; row++ { // which returns all that is wanted
		for field := range rawFields((*reader.Sample)(&samples[row]), opts) {
			column := columns[field.Name]
			if column == nil {
				column = make([][]byte, len(samples))
				columns[field.Name] = column
			}
			column[row] = field.Data
			if field.Data == nil {
				column[row] = []byte{}
			}
		}
	}
	return columns
}

// packedAhead is the part of a reply that is made while Python works on earlier batches.
type packedAhead struct {
	keys   msgp.Raw
	small  map[string]any      // raw fields, as packed lists of their bytes
	large  map[string][][]byte // the other raw fields
	memory []byte
}

var packedAheadPool = sync.Pool{New: func() any { return new(packedAhead) }}

func packAhead(samples []output.Sample, opts *reader.Options) *packedAhead {
	p := packedAheadPool.Get().(*packedAhead)
	p.small, p.large = map[string]any{}, rawColumns(samples, opts)
	p.memory = msgp.AppendArrayHeader(p.memory[:0], uint32(len(samples)))
	for row := range samples {
		p.memory = msgp.AppendString(p.memory, samples[row].Key)
	}
	p.keys = p.memory
	for name, column := range p.large {
		if start := len(p.memory); !slices.ContainsFunc(column, func(data []byte) bool { return len(data) > inlineBytes }) {
			p.memory = appendColumn(p.memory, column)
			p.small[name] = msgp.Raw(p.memory[start:])
			delete(p.large, name)
		}
	}
	return p
}

func appendColumn(b []byte, column [][]byte) []byte {
	b = msgp.AppendArrayHeader(b, uint32(len(column)))
	for _, data := range column {
		if data == nil {
			b = msgp.AppendNil(b)
		} else {
			b = msgp.AppendBytes(b, data)
		}
	}
	return b
}

// place returns each raw field as a list of its bytes if they are few, and else as the address of its ranges. It leaves
// large fields in the reader's buffers, unless the batch is about to be released. Small ones may lie on Go's heap, whose
// addresses must not leave Go.
func (b *fieldBuffer) place(ahead *packedAhead, rows int, copiesAll bool) (_ map[string]any, err error) {
	isCopied := func(data []byte) bool { return copiesAll || len(data) < bufpool.Smallest }
	columns, placed := ahead.large, ahead.small
	copied := 1 // so that an empty field has an address too
	for _, column := range columns {
		for _, data := range column {
			if isCopied(data) {
				copied += len(data)
			}
		}
	}
	rangeBytes := len(columns) * rows * int(unsafe.Sizeof(byteRange{}))
	if size := rangeBytes + copied; size > len(b.memory) {
		b.free()
		if b.memory, err = bufpool.Map(size + size/4); err != nil {
			return nil, err
		}
	}
	ranges, rest := unsafe.Slice((*byteRange)(unsafe.Pointer(&b.memory[0])), len(columns)*rows), b.memory[rangeBytes:]
	clear(ranges)
	for name, column := range columns {
		for row, data := range column {
			if data == nil {
				continue
			}
			size := uintptr(len(data))
			if isCopied(data) {
				data, rest = rest, rest[copy(rest, data):]
			}
			start := uintptr(unsafe.Pointer(&data[0]))
			ranges[row] = byteRange{start, start + size}
		}
		placed[name], ranges = uint64(uintptr(unsafe.Pointer(&ranges[0]))), ranges[rows:]
	}
	return placed, nil
}

func (b *fieldBuffer) free() {
	if b.memory != nil {
		bufpool.Unmap(b.memory)
		b.memory = nil
	}
}
