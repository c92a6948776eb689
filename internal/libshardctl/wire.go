package libshardctl

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/tinylib/msgp/msgp"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/reader"
)

// Values go between Go and Python as MessagePack, with these extensions. python/shardctl/_wire.py is the other side.
const (
	jsonExtension  = 1
	arrayExtension = 2 // the list [dtype, shape, layout, data or its address]
	// Any other extension is Python's own, and goes back as it came.
)

// inlineArrayBytes is the size up to which MessagePack's further copies cost less than an array's address does.
const inlineArrayBytes = 4 << 10

// wire packs and unpacks values. Large arrays lie in its memory, which Python can reach, as far as they fit there.
type wire struct {
	memory []byte
	// wanted is the size of the large arrays that have been packed, whether they did fit or not.
	wanted int
}

func (w *wire) address() uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(w.memory)))) }

func (w *wire) packArray(b []byte, array output.Array) (msgp.Raw, error) {
	var content any = array.Data
	if len(array.Data) > inlineArrayBytes {
		start := w.wanted
		w.wanted += len(array.Data)
		if w.wanted <= len(w.memory) {
			copy(w.memory[start:], array.Data)
			content = w.address() + uint64(start)
		}
	}
	list, err := w.pack(nil, []any{array.DType, array.Shape, 0, content})
	if err != nil {
		return nil, err
	}
	return msgp.AppendExtension(b, &msgp.RawExtension{Type: arrayExtension, Data: list})
}

// pack appends a value. What MessagePack has no type for, such as a struct, goes as JSON.
func (w *wire) pack(b []byte, value any) (_ msgp.Raw, err error) {
	switch value := value.(type) {
	case nil, bool, int, int64, uint64, float64, string, []string, []byte, []int, *msgp.RawExtension:
		return msgp.AppendIntf(b, value)
	case msgp.Raw:
		return append(b, value...), nil
	case time.Time:
		return msgp.AppendTimeExt(b, value), nil
	case fields.JSONText:
		return msgp.AppendExtension(b, &msgp.RawExtension{Type: jsonExtension, Data: value.Text})
	case reader.Array:
		return w.packArray(b, output.Array(value))
	case output.LaidOut:
		return w.packArray(b, value.Array)
	case json.Number:
		if _, err := strconv.ParseInt(string(value), 10, 64); err == nil || strings.Contains(string(value), ".") {
			if packed, err := msgp.AppendJSONNumber(b, value); err == nil {
				return packed, nil
			}
		}
		return w.pack(b, fields.JSONText{Text: []byte(value)}) // it may be an integer of any size, or NaN
	case []any:
		b = msgp.AppendArrayHeader(b, uint32(len(value)))
		for i := 0; i < len(value) && err == nil; i++ {
			b, err = w.pack(b, value[i])
		}
		return b, err
	case map[string]any:
		b = msgp.AppendMapHeader(b, uint32(len(value)))
		keys := slices.AppendSeq(make([]string, 0, len(value)), maps.Keys(value))
		slices.Sort(keys)
		for _, key := range keys {
			if b, err = w.pack(msgp.AppendString(b, key), value[key]); err != nil {
				break
			}
		}
		return b, err
	}
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return w.pack(b, fields.JSONText{Text: text})
}

// unpack reads a value that Python has sent. The result shares no memory with it.
func (w *wire) unpack(data []byte) (any, error) {
	value, _, err := msgp.ReadIntfBytes(data)
	if err != nil {
		return nil, err
	}
	return w.resolve(value)
}

func (w *wire) resolve(value any) (_ any, err error) {
	switch value := value.(type) {
	case uint64:
		return int64(value), nil // Python sends larger ones as arrays
	case []any:
		for i := 0; i < len(value) && err == nil; i++ {
			value[i], err = w.resolve(value[i])
		}
	case map[string]any:
		for name := range value {
			if err == nil {
				value[name], err = w.resolve(value[name])
			}
		}
	case *msgp.RawExtension:
		switch value.Type {
		case jsonExtension:
			return fields.JSONText{Text: value.Data}, nil
		case arrayExtension:
			return w.unpackArray(value.Data)
		}
	}
	return value, err
}

func (w *wire) unpackArray(data []byte) (_ any, err error) {
	var array output.LaidOut
	var count uint32
	var layout uint8
	_, data, _ = msgp.ReadArrayHeaderBytes(data) // after an error, every later read fails too
	array.DType, data, _ = msgp.ReadStringBytes(data)
	count, data, _ = msgp.ReadArrayHeaderBytes(data)
	array.Shape = make([]int, count)
	for i := range array.Shape {
		array.Shape[i], data, _ = msgp.ReadIntBytes(data)
	}
	layout, data, _ = msgp.ReadUint8Bytes(data)
	if address, _, notAddress := msgp.ReadUint64Bytes(data); notAddress == nil {
		array.Data = bytes.Clone(w.memory[address-w.address():][:output.SizeOf(array.DType, array.Shape)])
	} else {
		array.Data, _, err = msgp.ReadBytesBytes(data, nil) // a copy, which is aligned
	}
	array.Layout = output.Layout(layout)
	if layout == 0 {
		return reader.Array(array.Array), err
	}
	return array, err
}
