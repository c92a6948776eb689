package libshardctl

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tinylib/msgp/msgp"

	"github.com/shardctl/shardctl/reader"
)

// Values go between Go and Python as MessagePack, with these two extensions. python/shardctl/_wire.py is the other side.
const (
	jsonExtension  = 1
	arrayExtension = 2 // the list [dtype, shape, data]
)

// document is JSON that Python is to parse.
type document struct{ text []byte }

// pack appends a value. What MessagePack has no type for, such as a struct, goes as JSON.
func pack(b []byte, value any) (_ msgp.Raw, err error) {
	switch value := value.(type) {
	case nil, bool, int, int64, uint64, string, []string, []byte, []int:
		return msgp.AppendIntf(b, value)
	case msgp.Raw:
		return append(b, value...), nil
	case time.Time:
		return msgp.AppendTimeExt(b, value), nil
	case document:
		return msgp.AppendExtension(b, &msgp.RawExtension{Type: jsonExtension, Data: value.text})
	case reader.Array:
		list, err := pack(nil, []any{value.DType, value.Shape, value.Data})
		if err != nil {
			return nil, err
		}
		return msgp.AppendExtension(b, &msgp.RawExtension{Type: arrayExtension, Data: list})
	case json.Number:
		if _, err := strconv.ParseInt(string(value), 10, 64); err == nil || strings.Contains(string(value), ".") {
			if packed, err := msgp.AppendJSONNumber(b, value); err == nil {
				return packed, nil
			}
		}
		return pack(b, document{[]byte(value)}) // it may be an integer of any size, or NaN
	case [][]byte:
		b = msgp.AppendArrayHeader(b, uint32(len(value)))
		for _, data := range value {
			if data == nil {
				b = msgp.AppendNil(b)
			} else {
				b = msgp.AppendBytes(b, data)
			}
		}
		return b, nil
	case []any:
		b = msgp.AppendArrayHeader(b, uint32(len(value)))
		for i := 0; i < len(value) && err == nil; i++ {
			b, err = pack(b, value[i])
		}
		return b, err
	case map[string]any:
		b = msgp.AppendMapHeader(b, uint32(len(value)))
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if b, err = pack(msgp.AppendString(b, key), value[key]); err != nil {
				break
			}
		}
		return b, err
	}
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return pack(b, document{text})
}

// unpack reads the value that came with a request.
func unpack(data []byte) (any, error) {
	value, _, err := msgp.ReadIntfBytes(data)
	extension, isExtension := value.(*msgp.RawExtension)
	switch {
	case !isExtension:
		return value, err
	case extension.Type == jsonExtension:
		return document{extension.Data}, nil
	}
	var array reader.Array
	var count uint32
	_, data, _ = msgp.ReadArrayHeaderBytes(extension.Data) // after an error, every later read fails too
	array.DType, data, _ = msgp.ReadStringBytes(data)
	count, data, _ = msgp.ReadArrayHeaderBytes(data)
	array.Shape = make([]int, count)
	for i := range array.Shape {
		array.Shape[i], data, _ = msgp.ReadIntBytes(data)
	}
	array.Data, _, err = msgp.ReadBytesBytes(data, nil) // a copy, which is aligned
	return array, err
}
