// Package textfile reads text as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252, with or without a
// byte-order mark.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// Decode returns a whole file as UTF-8, without a byte-order mark.
func Decode(data []byte) ([]byte, error) {
	data, err := io.ReadAll(Narrow(bytes.NewReader(data)))
	if err != nil {
		return nil, err
	}
	return ToUTF8(data)
}

// Narrow turns UTF-16 and UTF-32 into UTF-8, and passes other bytes on as they are, for ToUTF8.
func Narrow(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	start, err := buffered.Peek(4)
	has := func(mark string) bool { return bytes.HasPrefix(start, []byte(mark)) }
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return failingReader{err}
	case has("\xff\xfe\x00\x00"), has("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.LittleEndian, utf32.ExpectBOM).NewDecoder().Reader(buffered)
	case has("\xff\xfe"), len(start) == 4 && start[0] != 0 && start[1] == 0 && start[3] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Reader(buffered)
	case has("\xfe\xff"), len(start) == 4 && start[0] == 0 && start[1] != 0 && start[2] == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewDecoder().Reader(buffered)
	}
	return buffered
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }

// ToUTF8 takes UTF-8 or Windows-1252. It refuses what is plainly neither, which would come out garbled.
func ToUTF8(text []byte) ([]byte, error) {
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it is not text")
	}
	if text = bytes.TrimPrefix(text, []byte("\ufeff")); utf8.Valid(text) {
		return text, nil
	}
	const longestInWestern = 3 // accented letters in a row
	var sound, stray, run, foreign int
	for rest := text; len(rest) > 0; {
		r, width := utf8.DecodeRune(rest)
		if rest = rest[width:]; r < utf8.RuneSelf {
			run = 0
			continue
		}
		if run++; width > 1 {
			sound++
		} else if stray++; run > longestInWestern {
			foreign++
		}
	}
	if sound >= stray || foreign > stray/20 {
		return nil, errors.New("its encoding is none of UTF-8, UTF-16 and Windows-1252, or is a mixture (save it as UTF-8)")
	}
	return charmap.Windows1252.NewDecoder().Bytes(text)
}
