package fields

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// wideEncodings are told by their byte-order marks. UTF-32's comes first, as it begins like UTF-16's.
var wideEncodings = []struct {
	mark     string
	unit     int
	encoding encoding.Encoding
}{
	{"\xff\xfe\x00\x00", 4, utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
	{"\x00\x00\xfe\xff", 4, utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
	{"\xff\xfe", 2, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
	{"\xfe\xff", 2, unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
}

// toUTF8 drops a byte-order mark, and converts the UTF-16 or UTF-32 that it may announce.
func toUTF8(data []byte) ([]byte, error) {
	if utf8.Valid(data) {
		return bytes.TrimPrefix(data, []byte("\ufeff")), nil
	}
	for _, wide := range wideEncodings {
		if body, marked := bytes.CutPrefix(data, []byte(wide.mark)); marked {
			text, err := wide.encoding.NewDecoder().Bytes(body)
			// The decoder replaces what it cannot read, which shows on the way back.
			if back, _ := wide.encoding.NewEncoder().Bytes(text); err != nil || !bytes.Equal(back, body) {
				return nil, fmt.Errorf("it begins as UTF-%d text, but is damaged", 8*wide.unit)
			}
			return text, nil
		}
	}
	at := 0
	for r, size := utf8.DecodeRune(data); r != utf8.RuneError || size > 1; r, size = utf8.DecodeRune(data[at:]) {
		at += size
	}
	return nil, fmt.Errorf("not UTF-8 text: byte %d is %#02x", at, data[at])
}

// ParseInteger is Decode for the Integer kind, after Inflate. It allocates nothing.
func ParseInteger(data []byte) (int64, error) {
	text, err := toUTF8(data)
	if err != nil {
		text = data
	}
	value, err := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%.40q does not fit in 64 bits", text)
	case err != nil:
		return 0, fmt.Errorf("%.40q is not a whole number", text)
	}
	return value, nil
}
