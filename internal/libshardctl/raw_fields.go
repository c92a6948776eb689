//go:build cgo

package libshardctl

import (
	"slices"
	"unsafe"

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
func rawColumns(batch *reader.Batch, opts *reader.Options) map[string][][]byte {
	columns := map[string][][]byte{}
	for row := 0; row < len(batch.Samples) && opts.External.Transform == nil; row++ { // which returns all that is wanted
		for field := range rawFields(&batch.Samples[row], opts) {
			column := columns[field.Name]
			if column == nil {
				column = make([][]byte, len(batch.Samples))
				columns[field.Name] = column
			}
			if column[row] = field.Data; field.Data == nil {
				column[row] = []byte{}
			}
		}
	}
	return columns
}

// place returns each raw field as a list of its bytes if they are few, and else as the address of its ranges. It leaves
// large fields in the reader's buffers, unless the batch is about to be released. Small ones may lie on Go's heap, whose
// addresses must not leave Go.
func (b *fieldBuffer) place(batch *reader.Batch, opts *reader.Options, copiesAll bool) (_ map[string]any, err error) {
	isCopied := func(data []byte) bool { return copiesAll || len(data) < bufpool.Smallest }
	rows, columns, placed := len(batch.Samples), rawColumns(batch, opts), map[string]any{}
	copied := 1 // so that an empty field has an address too
	for name, column := range columns {
		if !slices.ContainsFunc(column, func(data []byte) bool { return len(data) > inlineBytes }) {
			placed[name] = column
			delete(columns, name)
			continue
		}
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
