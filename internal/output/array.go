package output

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/fields"
)

// Array is reader.Array, which describes it.
type Array struct {
	DType string
	Shape []int
	Data  []byte
}

func (a Array) String() string { return fmt.Sprintf("%s%v", a.DType, a.Shape) }

// Twins converts to and from the types of package reader, which users' functions take and return.
type Twins struct {
	// PreparedOf takes a *reader.Batch. It returns nil for one that External.Prepare has not seen.
	PreparedOf func(batch any) any
	Sample     func(Sample) any
	Array      func(Array) any
	AsArray    func(value any) (Array, bool)
}

// Public is set by package reader, which cannot be imported from here.
var Public Twins

// Layout says how arrays of one name are batched. By default they may differ in their first axis, and NAME.lengths has that.
type Layout uint8

// The flags of a Layout. Python's _wire.py has them too.
const (
	NoLengths  Layout = 1 << iota // the first axis is no length, so without PadsAll all must have one shape
	PadsAll                       // they may differ in any axis, and NAME.shapes has all of those
	ViewsFirst                    // the first axis counts views, and comes before that of the samples
	Joined                        // the samples' arrays are concatenated along their first axis
)

// LaidOut is a value that has a Layout.
type LaidOut struct {
	Array
	Layout
}

// NamedArray is a sample's value that goes in a tensor.
type NamedArray struct {
	Name string
	LaidOut
	// Stuffing is how much of the first axis, at its end, was stored as padding.
	Stuffing int
}

// CheckArray holds an array's data against its type and shape.
func CheckArray(a Array) error {
	size := fields.ItemSize(a.DType)
	if size == 0 {
		return fmt.Errorf("unknown dtype %q", a.DType)
	}
	bytes := float64(size) // which cannot overflow
	for _, length := range a.Shape {
		bytes *= float64(length)
	}
	if bytes != float64(len(a.Data)) || slices.ContainsFunc(a.Shape, func(length int) bool { return length < 0 }) {
		return fmt.Errorf("an array of %v cannot have %d bytes", a, len(a.Data))
	}
	return nil
}

// SizeOf is the number of bytes in an array.
func SizeOf(dtype string, shape []int) int {
	size := fields.ItemSize(dtype)
	for _, length := range shape {
		size *= length
	}
	return size
}

// dtypeOf is "" for a type that is no number.
func dtypeOf(t reflect.Type) string {
	switch kind := t.Kind(); {
	case kind == reflect.Int:
		return fmt.Sprint("int", t.Bits())
	case kind == reflect.Uint:
		return fmt.Sprint("uint", t.Bits())
	case kind >= reflect.Bool && kind <= reflect.Complex128 && kind != reflect.Uintptr:
		return kind.String()
	}
	return ""
}

func bytesOf(slice reflect.Value) []byte {
	return unsafe.Slice((*byte)(slice.UnsafePointer()), slice.Len()*int(slice.Type().Elem().Size()))
}

// AsArray views a number, a slice of numbers or an Array as an Array. A []byte is not taken for numbers.
func AsArray(value any) (Array, bool) {
	switch value := value.(type) {
	case int64:
		return Array{DType: "int64", Data: binary.NativeEndian.AppendUint64(nil, uint64(value))}, true
	case LaidOut:
		return value.Array, true
	case nil, []byte, string:
		return Array{}, false
	}
	if array, ok := Public.AsArray(value); ok {
		return array, true
	}
	v := reflect.ValueOf(value)
	if v.Kind() == reflect.Slice {
		dtype := dtypeOf(v.Type().Elem())
		return Array{dtype, []int{v.Len()}, bytesOf(v)}, dtype != ""
	}
	if dtype := dtypeOf(v.Type()); dtype != "" {
		return Array{DType: dtype, Data: bytesOf(reflect.Append(reflect.Zero(reflect.SliceOf(v.Type())), v))}, true
	}
	return Array{}, false
}

// FromArray is the inverse of AsArray, and copies.
func FromArray(a Array, t reflect.Type) (any, bool) {
	element, isSlice := t, t.Kind() == reflect.Slice
	if isSlice {
		element = t.Elem()
	}
	if t.Kind() == reflect.Struct {
		public := Public.Array(a)
		return public, reflect.TypeOf(public) == t
	}
	if dtypeOf(element) != a.DType || (!isSlice && len(a.Shape) > 0) {
		return nil, false
	}
	count := len(a.Data) / int(element.Size())
	slice := reflect.MakeSlice(reflect.SliceOf(element), count, count)
	copy(bytesOf(slice), a.Data)
	if isSlice {
		return slice.Convert(t).Interface(), true
	}
	return slice.Index(0).Interface(), true
}

// Repeat fills memory with copies of one element.
func Repeat(memory, element []byte) {
	for filled := copy(memory, element); filled < len(memory); filled *= 2 {
		copy(memory[filled:], memory[:filled])
	}
}
