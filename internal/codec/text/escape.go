package text

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"unsafe"
)

// JSON's strings are copied eight bytes at a time, and the copy is then cut back to the first that is special. That takes
// no call for each run between escapes, of which source code has one in 15 bytes.
const wordBytes = 8

// plainBytes counts those of a word before the first that JSON escapes. Below 0x80, a subtraction sets the high bit of a
// byte that is too small, or that the xor has made 0.
func plainBytes(word uint64) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	return bits.TrailingZeros64(((word-ones*' ')|((word^ones*'"')-ones)|((word^ones*'\\')-ones))&^word&highs) / 8
}

// Borrow returns text that is valid as long as data is unchanged.
func Borrow(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

func bytesOf(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

var (
	escaped   = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}
	unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}
)

// AppendQuoted appends a JSON string. It escapes no more than JSON demands, unlike encoding/json.
func AppendQuoted(out []byte, text string) []byte {
	in := bytesOf(text)
	for out = append(out, '"'); len(in) > 0; in = in[1:] {
		out = slices.Grow(out, len(in)+wordBytes)
		room, at := out[:cap(out)], len(out)
		for len(in) > wordBytes && at+wordBytes+2 <= len(room) {
			word := binary.LittleEndian.Uint64(in)
			binary.LittleEndian.PutUint64(room[at:], word)
			plain := plainBytes(word)
			if plain == wordBytes {
				at, in = at+wordBytes, in[wordBytes:]
				continue
			}
			at, in = at+plain, in[plain:]
			if escaped[in[0]] == 0 {
				break
			}
			room[at], room[at+1] = '\\', escaped[in[0]]
			at, in = at+2, in[1:]
		}
		out = room[:at]
		switch {
		case escaped[in[0]] != 0:
			out = append(out, '\\', escaped[in[0]])
		case in[0] < ' ':
			out = fmt.Appendf(out, `\u%04x`, in[0])
		default:
			out = append(out, in[0])
		}
	}
	return append(out, '"')
}

// AppendUnquoted appends the content of a JSON string, from after its quote. It stops before its closing quote, a \u, or
// anything that is not allowed, and returns the rest from there.
func AppendUnquoted(out []byte, text string) (_ []byte, rest string) {
	in := bytesOf(text)
	for len(in) > 0 {
		room, at := out[:cap(out)], len(out)
		for len(in) > wordBytes+1 && at+wordBytes+1 <= len(room) {
			word := binary.LittleEndian.Uint64(in)
			binary.LittleEndian.PutUint64(room[at:], word)
			plain := plainBytes(word)
			if plain == wordBytes {
				at, in = at+wordBytes, in[wordBytes:]
				continue
			}
			at, in = at+plain, in[plain:]
			if in[0] != '\\' || unescaped[in[1]] == 0 {
				break
			}
			room[at], at, in = unescaped[in[1]], at+1, in[2:]
		}
		out = room[:at]
		switch {
		case in[0] >= ' ' && in[0] != '"' && in[0] != '\\':
			out, in = append(out, in[0]), in[1:]
		case in[0] == '\\' && len(in) > 1 && unescaped[in[1]] != 0:
			out, in = append(out, unescaped[in[1]]), in[2:]
		default:
			return out, text[len(text)-len(in):]
		}
	}
	return out, ""
}
