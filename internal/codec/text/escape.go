package text

import (
	"fmt"
	"slices"
	"unsafe"
)

// Borrow returns text that is valid as long as data is unchanged.
func Borrow(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

var (
	escaped   = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}
	unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}
)

// appendPlain appends text up to the first byte that JSON escapes, and returns the rest from there.
func appendPlain(out []byte, text string) (_ []byte, rest string) {
	n := copyPlain(out[len(out):cap(out)], text)
	for out = out[:len(out)+n]; n < len(text) && text[n] >= ' ' && escaped[text[n]] == 0; n++ {
		out = append(out, text[n])
	}
	return out, text[n:]
}

// AppendQuoted appends a JSON string. It escapes no more than JSON demands, unlike encoding/json.
func AppendQuoted(out []byte, text string) []byte {
	for out = append(out, '"'); ; text = text[1:] {
		out, text = appendPlain(slices.Grow(out, len(text)), text)
		switch {
		case text == "":
			return append(out, '"')
		case escaped[text[0]] != 0:
			out = append(out, '\\', escaped[text[0]])
		default:
			out = fmt.Appendf(out, `\u%04x`, text[0])
		}
	}
}

// AppendUnquoted appends the content of a JSON string, from after its quote. It stops before its closing quote, a \u, or
// anything that is not allowed, and returns the rest from there.
func AppendUnquoted(out []byte, text string) (_ []byte, rest string) {
	for ; ; text = text[2:] {
		out, text = appendPlain(out, text)
		if len(text) < 2 || text[0] != '\\' || unescaped[text[1]] == 0 {
			return out, text
		}
		out = append(out, unescaped[text[1]])
	}
}
