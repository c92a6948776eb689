package output

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Decoders are the user's own parsers, by extension. They take the place of the built-in ones.
type Decoders map[string]Decoder

// Decoder owns the bytes that it gets.
type Decoder func(data []byte, seed uint64) (any, error)

// For returns the decoder with the longest extension that fits a field, or nil, and whether the field must be inflated
// for it.
func (d Decoders) For(field string) (decoder Decoder, inflates bool) {
	for rest, more := field, len(d) > 0; more; _, rest, more = strings.Cut(rest, ".") {
		if decoder := d[rest]; decoder != nil {
			return decoder, false
		}
		if decoder := d[strings.TrimSuffix(rest, ".gz")]; decoder != nil {
			return decoder, true
		}
	}
	return nil, false
}

// Has reports whether there is a decoder for a field.
func (d Decoders) Has(field string) bool {
	decoder, _ := d.For(field)
	return decoder != nil
}

// Parse gives set each value of a field, and whether it may go in a tensor. No value shares the field's memory, which
// is reused.
func (d Decoders) Parse(field string, data []byte, seed uint64, reserve fields.Reserve, set func(name string, value any, stacks bool)) (err error) {
	if decoder, inflates := d.For(field); decoder != nil {
		if inflates {
			data, err = reserve.Inflate(field, data)
		}
		if err != nil {
			return err
		}
		seed = seeded.New(seed, uint64(crc32.ChecksumIEEE([]byte(field)))).Uint64()
		value, err := CallUser(func() (any, error) { return decoder(bytes.Clone(data), seed) })
		if err == nil {
			set(field, value, true)
		}
		return err
	}
	kind := fields.KindOf(field)
	if kind != fields.Integer && kind != fields.Text && kind != fields.JSON {
		data = bytes.Clone(data)
	}
	value, err := reserve.Decode(field, data)
	if err != nil {
		return err
	}
	switch value := value.(type) {
	case fields.Array:
		set(field, Public.Array(Array(value)), true)
	case fields.Audio:
		set(field, Public.Array(Array(value.Array)), true)
		set(field+".rate", int64(value.SampleRate), true)
	case []fields.Array:
		for i, array := range value {
			set(fmt.Sprint(field, ".", i), Public.Array(Array(array)), true)
		}
	case map[string]fields.Array:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			set(field+"."+name, Public.Array(Array(value[name])), true)
		}
	default:
		set(field, value, kind.IsNumeric())
	}
	return nil
}
