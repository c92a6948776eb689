package reader

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/fields"
)

// Array is one sample's numbers, in row-major order and the machine's byte order.
type Array struct {
	// DType is NumPy's name for the type, such as "int32".
	DType string
	// Shape is empty for a single number.
	Shape []int
	Data  []byte
}

func (a Array) String() string { return fmt.Sprintf("%s%v", a.DType, a.Shape) }

func (a Array) check() error {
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

var bytesType = reflect.TypeFor[[]byte]()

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

// asArray views a number, a slice of numbers or an Array as an Array. A []byte is not taken for numbers.
func asArray(value any) (Array, bool) {
	switch value := value.(type) {
	case Array:
		return value, true
	case int64:
		return Array{DType: "int64", Data: binary.NativeEndian.AppendUint64(nil, uint64(value))}, true
	case nil, []byte:
		return Array{}, false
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

// as is the inverse of asArray, and copies.
func (a Array) as(t reflect.Type) (any, bool) {
	element, isSlice := t, t.Kind() == reflect.Slice
	if isSlice {
		element = t.Elem()
	}
	if t == reflect.TypeFor[Array]() {
		return a, true
	}
	if dtypeOf(element) != a.DType || (!isSlice && len(a.Shape) > 0) {
		return nil, false
	}
	count := len(a.Data) / int(element.Size())
	slice := reflect.MakeSlice(reflect.SliceOf(element), count, count)
	if copy(bytesOf(slice), a.Data); isSlice {
		return slice.Convert(t).Interface(), true
	}
	return slice.Index(0).Interface(), true
}

// jsonText is a json field on its way into the type that a stage takes.
type jsonText []byte

// convert gives a stage its input.
func convert[In any](value any) (in In, err error) {
	if text, ok := value.(jsonText); ok {
		return in, json.Unmarshal(text, &in)
	}
	if in, ok := value.(In); ok || (value == nil && reflect.TypeFor[In]().Kind() == reflect.Interface) {
		return in, nil
	}
	found := fmt.Sprintf("%T", value)
	if array, ok := asArray(value); ok {
		if converted, ok := array.as(reflect.TypeFor[In]()); ok {
			return converted.(In), nil
		}
		found = array.String()
	}
	return in, fmt.Errorf("it is %s, and the stage takes %v", found, reflect.TypeFor[In]())
}

// appendResult encodes a Cacheable. Whole numbers shrink to varints, since token ids are small.
func appendResult(out []byte, value any) []byte {
	array, isArray := asArray(value)
	if text, ok := value.(string); ok {
		array = Array{"uint8", []int{len(text)}, []byte(text)}
	} else if !isArray {
		array = Array{"uint8", []int{len(value.([]byte))}, value.([]byte)}
	}
	out = append(append(append(out, byte(len(array.DType))), array.DType...), byte(len(array.Shape)))
	for _, length := range array.Shape {
		out = binary.AppendUvarint(out, uint64(length))
	}
	switch array.DType {
	case "int32":
		for word := range slices.Chunk(array.Data, 4) {
			out = binary.AppendVarint(out, int64(int32(binary.NativeEndian.Uint32(word))))
		}
	case "int64":
		for word := range slices.Chunk(array.Data, 8) {
			out = binary.AppendVarint(out, int64(binary.NativeEndian.Uint64(word)))
		}
	default:
		out = append(out, array.Data...)
	}
	return out
}

var errResult = errors.New("not a stage's result")

func parseResult(data []byte, t reflect.Type) (any, error) {
	if len(data) == 0 || len(data) < int(data[0])+2 {
		return nil, errResult
	}
	array, rank, rest := Array{DType: string(data[1:][:data[0]])}, data[1+int(data[0])], data[2+int(data[0]):]
	for range rank {
		length, width := binary.Uvarint(rest)
		if width <= 0 {
			return nil, errResult
		}
		array.Shape, rest = append(array.Shape, int(length)), rest[width:]
	}
	if array.DType != "int32" && array.DType != "int64" {
		array.Data, rest = slices.Clone(rest), nil
	}
	array.Data = slices.Grow(array.Data, 4*len(rest))
	for isNarrow := array.DType == "int32"; len(rest) > 0; {
		number, width := binary.Varint(rest)
		if width <= 0 {
			return nil, errResult
		}
		if rest = rest[width:]; isNarrow {
			array.Data = binary.NativeEndian.AppendUint32(array.Data, uint32(number))
		} else {
			array.Data = binary.NativeEndian.AppendUint64(array.Data, uint64(number))
		}
	}
	if err := array.check(); err != nil {
		return nil, err
	}
	if t.Kind() == reflect.String {
		return string(array.Data), nil
	}
	if value, ok := array.as(t); ok {
		return value, nil
	}
	return nil, errResult
}
