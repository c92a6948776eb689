package stage

import (
	"encoding/binary"
	"errors"
	"reflect"
	"slices"

	"github.com/shardctl/shardctl/internal/output"
)

// appendResult encodes a result for the decoded cache. Whole numbers shrink to varints, since token ids are small.
func appendResult(out []byte, value any) []byte {
	array, isArray := output.AsArray(value)
	if text, ok := value.(string); ok {
		array = output.Array{DType: "uint8", Shape: []int{len(text)}, Data: []byte(text)}
	} else if !isArray {
		array = output.Array{DType: "uint8", Shape: []int{len(value.([]byte))}, Data: value.([]byte)}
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
	array, rank, rest := output.Array{DType: string(data[1:][:data[0]])}, data[1+int(data[0])], data[2+int(data[0]):]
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
		rest = rest[width:]
		if isNarrow {
			array.Data = binary.NativeEndian.AppendUint32(array.Data, uint32(number))
		} else {
			array.Data = binary.NativeEndian.AppendUint64(array.Data, uint64(number))
		}
	}
	if err := output.CheckArray(array); err != nil {
		return nil, err
	}
	if t.Kind() == reflect.String {
		return string(array.Data), nil
	}
	if value, ok := output.FromArray(array, t); ok {
		return value, nil
	}
	return nil, errResult
}
