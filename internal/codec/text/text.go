// Package text turns text files, as editors and spreadsheets save them, into UTF-8.
package text

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const utf8Mark = "\ufeff"

// marks are the byte-order marks. UTF-32's comes first, as it begins like UTF-16's.
var marks = []struct {
	mark     string
	encoding encoding.Encoding
}{
	{"\xff\xfe\x00\x00", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
	{"\x00\x00\xfe\xff", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
	{"\xff\xfe", utf16LE},
	{"\xfe\xff", utf16BE},
}

var utf16LE, utf16BE = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)

// Unicode returns UTF-8, or the UTF-16 or UTF-32 that a byte-order mark announces, as UTF-8 without the mark. It
// refuses anything else, and allocates nothing for UTF-8.
func Unicode(data []byte) ([]byte, error) {
	if utf8.Valid(data) {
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

// Lookup finds an encoding by a name such as gbk, shift_jis or windows-1251. It returns nil for no name.
func Lookup(name string) (encoding.Encoding, error) {
	if name == "" {
		return nil, nil
	}
	found, err := htmlindex.Get(name)
	if err != nil {
		return nil, fmt.Errorf("unknown encoding %q (use a name such as gbk, big5, shift_jis, euc-kr, windows-1251 or utf-8)", name)
	}
	return found, nil
}

// Decoder reads one file.
type Decoder struct {
	// Encoding is that of a file without a byte-order mark. With nil, lines that are not UTF-8 are read as Windows-1252.
	Encoding encoding.Encoding
	// Warn, unless nil, is called for the first such line.
	Warn func(message string)
}

// Reader converts a file whose encoding is marked or named. Each of its lines must then go through Line.
func (d *Decoder) Reader(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	start, err := buffered.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	for _, wide := range marks {
		if bytes.HasPrefix(start, []byte(wide.mark)) {
			return wide.encoding.NewDecoder().Reader(buffered), nil
		}
	}
	switch {
	case bytes.HasPrefix(start, []byte(utf8Mark)):
	case d.Encoding != nil:
		return d.Encoding.NewDecoder().Reader(buffered), nil
	case len(start) == 4 && start[0] != 0 && start[1] == 0 && start[3] == 0:
		return utf16LE.NewDecoder().Reader(buffered), nil
	case len(start) == 4 && start[0] == 0 && start[1] != 0 && start[2] == 0:
		return utf16BE.NewDecoder().Reader(buffered), nil
	}
	return buffered, nil
}

// Line returns a line from Reader as UTF-8, without a byte-order mark.
func (d *Decoder) Line(number int, line []byte) ([]byte, error) {
	line = bytes.TrimPrefix(line, []byte(utf8Mark))
	switch {
	case bytes.IndexByte(line, 0) >= 0:
		return nil, fmt.Errorf("line %d is not text", number)
	case d.Encoding != nil && bytes.ContainsRune(line, utf8.RuneError): // what a decoder makes of bytes that it cannot read
		return nil, fmt.Errorf("line %d is not in the encoding that --encoding names", number)
	case utf8.Valid(line):
		return line, nil
	}
	for word := range bytes.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n,;|\"", r) }) {
		if d.Warn != nil && !utf8.Valid(word) {
			d.Warn(fmt.Sprintf("it is not UTF-8, so it is read as Windows-1252, which gives %.40q on line %d (if that is wrong, save it as UTF-8, or pack with --encoding NAME, such as gbk or shift_jis)", Western(string(word)), number))
			d.Warn = nil
		}
	}
	return []byte(Western(string(line))), nil
}

// Western reads text as Windows-1252.
func Western(text string) string {
	text, _ = charmap.Windows1252.NewDecoder().String(text) // it has every byte
	return text
}

// ReadAll returns a whole file. size is about how long it is.
func (d *Decoder) ReadAll(r io.Reader, size int) (string, error) {
	r, err := d.Reader(r)
	if err != nil {
		return "", err
	}
	var all strings.Builder
	all.Grow(size)
	for lines, number := bufio.NewReader(r), 1; ; number++ {
		line, readErr := lines.ReadBytes('\n')
		if readErr != nil && readErr != io.EOF { //nolint:errorlint // a wrapped one is a failure
			return "", readErr
		}
		line, err := d.Line(number, line)
		if all.Write(line); err != nil || readErr != nil {
			return all.String(), err
		}
	}
}

// List returns the lines of a list of keys or names, trimmed and without empty ones. It is never nil. A list that is
// UTF-8 is read so whatever the Encoding, since shardctl's own output is.
func (d Decoder) List(data []byte) ([]string, error) {
	if utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 {
		d.Encoding = nil
	}
	all, err := d.ReadAll(bytes.NewReader(data), len(data))
	lines := []string{}
	for line := range strings.FieldsFuncSeq(all, func(r rune) bool { return r == '\n' || r == '\r' || r == '\ufeff' }) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines, err
}
