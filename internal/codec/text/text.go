// Package text turns text files, as editors and spreadsheets save them, into UTF-8.
package text

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	vectorized "github.com/segmentio/asm/utf8"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"

	"github.com/shardctl/shardctl/internal/sys/setting"
)

const utf8Mark = "\ufeff"

// marks are the byte-order marks. UTF-32's comes first, as it begins like UTF-16's.
var marks = []struct {
	mark     string
	encoding encoding.Encoding
}{
	{"\xff\xfe\x00\x00", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
	{"\x00\x00\xfe\xff", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
	{"\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
	{"\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
}

// IsUTF8 is utf8.Valid, and many times faster on text that is not ASCII.
func IsUTF8(data []byte) bool { return vectorized.Valid(data) }

// Unicode returns UTF-8, or the UTF-16 or UTF-32 that a byte-order mark announces, as UTF-8 without the mark. It
// refuses anything else, and allocates nothing for UTF-8.
func Unicode(data []byte) ([]byte, error) {
	if IsUTF8(data) {
		return bytes.TrimPrefix(data, []byte(utf8Mark)), nil
	}
	for _, wide := range marks {
		if body, isMarked := bytes.CutPrefix(data, []byte(wide.mark)); isMarked {
			text, err := wide.encoding.NewDecoder().Bytes(body)
			// The decoder replaces what it cannot read, which shows on the way back.
			if back, _ := wide.encoding.NewEncoder().Bytes(text); err != nil || !bytes.Equal(back, body) {
				return nil, fmt.Errorf("it begins as UTF-%d text, but is damaged", 8*len(wide.mark))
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

// Decoder reads one file. The zero value takes UTF-8, and UTF-16 that begins with a byte-order mark.
type Decoder struct {
	// Encoding, unless nil, is that of a file without such a mark.
	Encoding encoding.Encoding
}

// NewDecoder takes an encoding's name, such as gbk, shift_jis or windows-1251, or none.
func NewDecoder(name string) (Decoder, error) {
	if name == "" {
		return Decoder{}, nil
	}
	found, err := htmlindex.Get(name)
	if err != nil { // browsers lack the code pages of DOS, which zip files use
		found, _ = ianaindex.IANA.Encoding(name)
	}
	if found == nil {
		return Decoder{}, fmt.Errorf("unknown encoding %q (use a name such as gbk, big5, shift_jis, euc-kr, windows-1252 or utf-16le)", name)
	}
	return Decoder{found}, nil
}

// Reader converts a file whose encoding is marked or named. Each of its lines must then go through Line.
func (d Decoder) Reader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(cmp.Or(d.Encoding, encoding.Nop).NewDecoder()))
}

// Line checks a line from Reader, and takes off the byte-order mark that joining files leaves.
func (d Decoder) Line(number int, line []byte) ([]byte, error) {
	isText := IsUTF8(line) && bytes.IndexByte(line, 0) < 0
	switch {
	case d.Encoding != nil && (!isText || bytes.ContainsRune(line, utf8.RuneError)): // what a decoder makes of bytes that it cannot read
		return nil, setting.Errorf("line %d is not in the encoding that {encoding} names", number)
	case !isText:
		return nil, setting.Errorf("line %d is not UTF-8 text: %.60q (save the file as UTF-8, or name its encoding with {encoding} for pack or columns, such as windows-1252, gbk, shift_jis or utf-16le)", number, bytes.TrimSpace(line))
	}
	return bytes.TrimPrefix(line, []byte(utf8Mark)), nil
}

// ReadAll returns a whole file. size is about how long it is.
func (d Decoder) ReadAll(r io.Reader, size int) (string, error) {
	var all strings.Builder
	all.Grow(size)
	for lines, number := bufio.NewReader(d.Reader(r)), 1; ; number++ {
		line, readErr := lines.ReadBytes('\n')
		if readErr != nil && readErr != io.EOF { //nolint:errorlint // a wrapped one is a failure
			return "", readErr
		}
		line, err := d.Line(number, line)
		all.Write(line)
		if err != nil || readErr != nil {
			return all.String(), err
		}
	}
}

// List returns the lines of a list of keys or names, trimmed and without empty ones. It is never nil. A list that is
// UTF-8 is read so whatever the Encoding, since shardctl's own output is.
func (d Decoder) List(data []byte) ([]string, error) {
	if IsUTF8(data) && bytes.IndexByte(data, 0) < 0 {
		d.Encoding = nil
	}
	all, err := d.ReadAll(bytes.NewReader(data), len(data))
	lines := []string{}
	for line := range strings.FieldsFuncSeq(all, func(r rune) bool { return r == '\n' || r == '\r' || r == '\ufeff' }) {
		line = strings.TrimSpace(line)
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines, err
}
