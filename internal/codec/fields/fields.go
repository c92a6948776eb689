// Package fields decodes the fields of a sample that are not pictures. It goes by a field's last extension, as
// webdataset does, and does no I/O. Errors give the cause alone: the caller adds the shard, key and field.
package fields

import (
	"strings"

	"github.com/shardctl/shardctl/internal/codec/text"
)

// The limits. Each is checked before memory is taken for what passes it.
const (
	MaxInflated   = 256 << 20 // bytes that a .gz, or the members of an npz together, may inflate to
	MaxDocument   = 64 << 20  // bytes of JSON or MessagePack, whose values take many times that
	MaxDepth      = 1000      // lists and maps within one another
	MaxDimensions = 64        // of an array, as in NumPy
)

// Kind says what Decode gives for a field.
type Kind int

// The kinds, with their extensions and Go types.
const (
	Bytes       Kind = iota // []byte: all others, and above all pickles, which run code when loaded
	Integer                 // cls, index, id: int64
	Text                    // txt, text: string
	JSON                    // json, jsn: as from encoding/json, with every number a json.Number
	MessagePack             // mp, msg, msgpack: as JSON, with []byte for binary and time.Time for timestamps
	NPY                     // npy: Array
	NPZ                     // npz: map[string]Array
	Ten                     // ten, tenbin: []Array
	WAV                     // wav: Audio
)

var kinds = map[string]Kind{
	"cls": Integer, "index": Integer, "id": Integer,
	"txt": Text, "text": Text,
	"json": JSON, "jsn": JSON,
	"mp": MessagePack, "msg": MessagePack, "msgpack": MessagePack,
	"npy": NPY, "npz": NPZ, "ten": Ten, "tenbin": Ten, "wav": WAV,
}

// Extension is the field's last extension before a final ".gz", in lower case: "npy" for "depth.NPY.gz".
func Extension(field string) string {
	field = strings.TrimSuffix(strings.ToLower(field), gzipSuffix)
	return field[strings.LastIndexByte(field, '.')+1:]
}

// KindOf tells a field's kind from its name.
func KindOf(field string) Kind { return kinds[Extension(field)] }

// IsNumeric reports whether the kind's values go in tensors.
func (k Kind) IsNumeric() bool { return k == Integer || k == NPY || k == NPZ || k == Ten || k == WAV }

// Reserve is told about how much memory a value is going to take, before it is taken, and may refuse.
type Reserve func(bytes int64) error

func unlimited(int64) error { return nil }

// Decode inflates a field if its name ends in ".gz", and gives the value that its Kind describes.
// Bytes and arrays may share memory with data, which is never changed.
func Decode(field string, data []byte) (any, error) { return Reserve(unlimited).Decode(field, data) }

// Decode is the function Decode within a budget.
func (reserve Reserve) Decode(field string, data []byte) (value any, err error) {
	if data, err = reserve.Inflate(field, data); err != nil {
		return nil, err
	}
	if value, err = decode(KindOf(field), data, reserve); err != nil {
		return nil, err
	}
	return value, nil
}

func decode(kind Kind, data []byte, reserve Reserve) (any, error) {
	if err := reserve(int64(len(data))); err != nil {
		return nil, err
	}
	if (kind == JSON || kind == MessagePack) && len(data) > MaxDocument {
		return nil, errLargeDocument
	}
	switch kind {
	case Integer:
		return ParseInteger(data)
	case Text:
		utf8, err := text.Unicode(data)
		return string(utf8), err
	case JSON:
		return parseJSON(data, reserve)
	case MessagePack:
		return parseMessagePack(data, reserve)
	case NPY:
		return ParseNPY(data)
	case NPZ:
		return parseNPZ(data, reserve)
	case Ten:
		return parseTen(data)
	case WAV:
		return parseWAV(data, reserve)
	}
	return data, nil
}
