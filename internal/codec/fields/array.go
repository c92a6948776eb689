package fields

import (
	"encoding/binary"
	"fmt"
	"slices"
)

var le = binary.LittleEndian

// Array is an array of numbers, little-endian like every supported machine, and with its last dimension contiguous.
type Array struct {
	DType string // NumPy's name: bool, int8 to int64, uint8 to uint64, float16 to float64, bfloat16, complex64 or complex128
	Shape []int  // empty for a single number
	Data  []byte // where it lies within the field's own bytes, it may not be aligned for its type
}

type dtype struct {
	name       string
	size, word int // bytes in an element, and in each number of it
}

// dtypes go by NumPy's short names.
var dtypes = map[string]dtype{
	"b1": {"bool", 1, 1},
	"i1": {"int8", 1, 1}, "i2": {"int16", 2, 2}, "i4": {"int32", 4, 4}, "i8": {"int64", 8, 8},
	"u1": {"uint8", 1, 1}, "u2": {"uint16", 2, 2}, "u4": {"uint32", 4, 4}, "u8": {"uint64", 8, 8},
	"f2": {"float16", 2, 2}, "f4": {"float32", 4, 4}, "f8": {"float64", 8, 8},
	"V2": {"bfloat16", 2, 2}, // NumPy lacks it, and saves that of JAX and ml_dtypes so
	"c8": {"complex64", 8, 4}, "c16": {"complex128", 16, 8},
}

// ItemSize is the number of bytes in an element of that DType, or 0 if there is no such type.
func ItemSize(name string) int {
	for _, t := range dtypes {
		if t.name == name {
			return t.size
		}
	}
	return 0
}

// layout is how a file says that its array is stored.
type layout struct {
	code               string
	shape              []int
	bigEndian, fortran bool
}

// array holds data against the layout, and copies it only if its order must change.
func (l layout) array(data []byte) (Array, error) {
	t, known := dtypes[l.code]
	if !known {
		return Array{}, fmt.Errorf("dtype %.40q is not supported: arrays must hold booleans or numbers", l.code)
	}
	if len(l.shape) > MaxDimensions {
		return Array{}, fmt.Errorf("it has %d dimensions, and the limit is %d", len(l.shape), MaxDimensions)
	}
	// The other dimensions of an empty array are bounded too, as a batch is padded to them.
	size, bound := t.size, max(len(data), MaxInflated)
	for _, length := range l.shape {
		if length < 0 || length > bound/size {
			return Array{}, fmt.Errorf("its shape %v of %s is impossible in %d bytes", l.shape, t.name, len(data))
		}
		size *= max(length, 1)
	}
	if slices.Contains(l.shape, 0) {
		size = 0
	}
	if size != len(data) {
		return Array{}, fmt.Errorf("its shape %v of %s needs %d bytes, but it has %d", l.shape, t.name, size, len(data))
	}
	swap := l.bigEndian && t.word > 1
	if l.fortran && len(l.shape) > 1 {
		data = fromFortran(data, l.shape, t.size)
	} else if swap {
		data = slices.Clone(data)
	}
	for at := 0; swap && at < size; at += t.word {
		slices.Reverse(data[at : at+t.word])
	}
	return Array{DType: t.name, Shape: l.shape, Data: data[:size:size]}, nil
}

// fromFortran reorders elements whose first dimension is contiguous.
func fromFortran(data []byte, shape []int, itemSize int) []byte {
	strides, index := make([]int, len(shape)), make([]int, len(shape))
	for i, stride := 0, itemSize; i < len(shape); i++ {
		strides[i], stride = stride, stride*shape[i]
	}
	reordered := make([]byte, 0, len(data))
	for from := 0; len(reordered) < len(data); {
		reordered = append(reordered, data[from:from+itemSize]...)
		for i := len(shape) - 1; i >= 0; i-- {
			index[i], from = index[i]+1, from+strides[i]
			if index[i] < shape[i] {
				break
			}
			index[i], from = 0, from-shape[i]*strides[i]
		}
	}
	return reordered
}
