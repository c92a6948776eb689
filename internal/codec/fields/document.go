package fields

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tinylib/msgp/msgp"

	"github.com/shardctl/shardctl/internal/codec/text"
)

// About what Go takes for a map, and for a value in a list or map.
const mapBytes, valueBytes = 256, 48

var (
	errLargeDocument = fmt.Errorf("it is longer than the limit of %d MiB", MaxDocument>>20)
	errDeep          = fmt.Errorf("it is nested deeper than the limit of %d", MaxDepth)

	// Python writes these words where JSON has none. Numbers that no float can hold stand in for them while parsing.
	standIns = map[string]string{"NaN": "1e99990", "Infinity": "1e99991", "-Infinity": "-1e99991"}
)

func parseJSON(data []byte, reserve Reserve) (any, error) {
	data, err := text.Unicode(data)
	if err == nil {
		count := func(mark byte) int64 { return int64(bytes.Count(data, []byte{mark})) }
		err = reserve(count('{')*mapBytes + (count(',')+count(':')+count('['))*valueBytes)
	}
	if err != nil {
		return nil, err
	}
	value, err := strictJSON(data)
	if err != nil && (bytes.Contains(data, []byte("NaN")) || bytes.Contains(data, []byte("Infinity"))) {
		value, err = strictJSON([]byte(text.ReplaceNonFinite(string(data), func(word string) string { return " " + standIns[word] + " " })))
	}
	if err != nil {
		return nil, fmt.Errorf("not JSON: %w", err)
	}
	return restoreWords(value, 0)
}

// JSONText is sound JSON that has not been parsed.
type JSONText struct{ Text []byte }

func strictJSON(data []byte) (value any, err error) {
	data = bytes.TrimSpace(data)
	if len(data) == 0 {
		return nil, errors.New("it is empty")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err = decoder.Decode(&value); err == nil && decoder.InputOffset() < int64(len(data)) {
		err = fmt.Errorf("more follows the value, at byte %d", decoder.InputOffset())
	}
	return value, err
}

func restoreWords(value any, depth int) (_ any, err error) {
	if depth > MaxDepth {
		return nil, errDeep
	}
	switch value := value.(type) {
	case json.Number:
		if len(value) >= len(standIns["NaN"]) && value[len(value)-2] == '9' {
			for word, number := range standIns {
				if string(value) == number {
					return json.Number(word), nil
				}
			}
		}
	case []any:
		for i := 0; i < len(value) && err == nil; i++ {
			value[i], err = restoreWords(value[i], depth+1)
		}
	case map[string]any:
		for key, member := range value {
			if value[key], err = restoreWords(member, depth+1); err != nil {
				break
			}
		}
	}
	return value, err
}

func parseMessagePack(data []byte, reserve Reserve) (any, error) {
	// Skipping proves that the lengths which lists and maps claim are there, before any is allocated.
	rest, err := msgp.Skip(data)
	if err == nil && len(rest) > 0 {
		err = fmt.Errorf("more follows the value, at byte %d", len(data)-len(rest))
	}
	if err != nil {
		return nil, fmt.Errorf("not MessagePack: %w", err)
	}
	value, _, err := reserve.unpack(data, 0)
	return value, err
}

func (reserve Reserve) unpack(data []byte, depth int) (value any, rest []byte, err error) {
	if depth > MaxDepth {
		return nil, nil, errDeep
	}
	switch msgp.NextType(data) {
	case msgp.ArrayType:
		count, rest, err := msgp.ReadArrayHeaderBytes(data)
		if err := reserve(int64(count) * valueBytes); err != nil {
			return nil, nil, err
		}
		list := make([]any, count)
		for i := 0; i < len(list) && err == nil; i++ {
			list[i], rest, err = reserve.unpack(rest, depth+1)
		}
		return list, rest, err
	case msgp.MapType:
		return reserve.unpackMap(data, depth)
	}
	if value, rest, err = msgp.ReadIntfBytes(data); err != nil {
		return nil, nil, fmt.Errorf("not MessagePack: %w", err)
	}
	switch v := value.(type) {
	case int64, uint64:
		value = json.Number(fmt.Sprint(v))
	case float32:
		value = floatNumber(float64(v))
	case float64:
		value = floatNumber(v)
	case msgp.Extension:
		err = fmt.Errorf("it holds MessagePack's extension type %d, which is its writer's own", v.ExtensionType())
	}
	return value, rest, err
}

// unpackMap turns keys into strings, as Python does when it writes JSON.
func (reserve Reserve) unpackMap(data []byte, depth int) (any, []byte, error) {
	count, rest, err := msgp.ReadMapHeaderBytes(data)
	if err := reserve(mapBytes + int64(count)*2*valueBytes); err != nil {
		return nil, nil, err
	}
	members := make(map[string]any)
	for ; count > 0 && err == nil; count-- {
		var key any
		if key, rest, err = reserve.unpack(rest, depth+1); err != nil {
			break
		}
		switch key.(type) {
		case string, []byte, json.Number:
			members[fmt.Sprintf("%s", key)], rest, err = reserve.unpack(rest, depth+1)
		default:
			err = errors.New("a map's key is neither text nor a number")
		}
	}
	return members, rest, err
}

func floatNumber(value float64) json.Number {
	switch text := strconv.FormatFloat(value, 'g', -1, 64); text {
	case "+Inf":
		return "Infinity"
	case "-Inf":
		return "-Infinity"
	default:
		if !strings.ContainsAny(text, ".eN") { // or it would read back as an integer
			text += ".0"
		}
		return json.Number(text)
	}
}
