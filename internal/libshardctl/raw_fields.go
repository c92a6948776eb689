//go:build cgo

package libshardctl

import (
	"unsafe"

	"github.com/shardctl/shardctl/internal/sys/bufpool"
	"github.com/shardctl/shardctl/reader"
)

// byteRange is where a sample's field lies in memory. Its start is 0 where the sample has none.
type byteRange struct{ start, end uintptr }

// fieldBuffer holds a range for each field of each sample, and copies of the fields that Python cannot read where they are.
type fieldBuffer struct{ memory []byte }

// place returns the address of each field's ranges. It leaves large fields in the reader's buffers, unless the batch is
// about to be released. Small ones may lie on Go's heap, whose addresses must not leave Go.
func (b *fieldBuffer) place(batch *reader.Batch, opts *reader.Options, copiesAll bool) (_ map[string]any, err error) {
	type located struct {
		data        []byte
		row, column int
	}
	isCopied := func(data []byte) bool { return copiesAll || len(data) < bufpool.Smallest }
	rows, columns, copied := len(batch.Samples), map[string]int{}, 1 // so that an empty field has an address too
	fields := make([]located, 0, rows)
	for row := range batch.Samples {
		for field := range rawFields(&batch.Samples[row], opts) {
			column, isKnown := columns[field.Name]
			if !isKnown {
				column = len(columns)
				columns[field.Name] = column
			}
			if fields = append(fields, located{field.Data, row, column}); isCopied(field.Data) {
				copied += len(field.Data)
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
	for _, field := range fields {
		data := field.data
		if isCopied(data) {
			data, rest = rest, rest[copy(rest, data):]
		}
		start := uintptr(unsafe.Pointer(&data[0]))
		ranges[field.column*rows+field.row] = byteRange{start, start + uintptr(len(field.data))}
	}
	addresses := make(map[string]any, len(columns))
	for name, column := range columns {
		addresses[name] = uint64(uintptr(unsafe.Pointer(&ranges[column*rows])))
	}
	return addresses, nil
}

func (b *fieldBuffer) free() {
	if b.memory != nil {
		bufpool.Unmap(b.memory)
		b.memory = nil
	}
}
