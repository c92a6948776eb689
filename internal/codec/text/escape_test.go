package text

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func FuzzQuotedTextReadsBack(f *testing.F) {
	for n := range 70 {
		f.Add(strings.Repeat("a", n) + "\"\\\n\x01é/" + strings.Repeat("\t", n) + strings.Repeat("word ", n))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			return
		}
		quoted, decoded := AppendQuoted(nil, text), ""
		check.NoError(t, json.Unmarshal(quoted, &decoded))
		check.Equal(t, decoded, text)
		for _, room := range []int{0, len(text) / 2, len(text) + 16} {
			out, rest := AppendUnquoted(make([]byte, 0, room), string(quoted[1:]))
			check.True(t, strings.HasPrefix(text, string(out)), "%q does not begin %q", out, text)
			check.True(t, (rest == `"` && string(out) == text) || strings.HasPrefix(rest, `\u00`), "it stopped at %q", rest)
		}
	})
}

// The vector code must find each special byte at each place, and stay within its input, which may end a mapping.
func TestEveryByteAtEveryPlace(t *testing.T) {
	size := os.Getpagesize()
	pages, err := syscall.Mmap(-1, 0, 2*size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	check.NoError(t, err)
	defer func() { check.NoError(t, syscall.Munmap(pages)) }()
	check.NoError(t, unix.Mprotect(pages[size:], syscall.PROT_NONE))
	for length := 1; length < 75; length++ {
		data := pages[size-length : size]
		for place := range length {
			copy(data, strings.Repeat("a", length%2)+strings.Repeat("é", length/2))
			for b := range 256 {
				data[place] = byte(b)
				want := length
				if b < ' ' || b == '"' || b == '\\' {
					want = place
				}
				out, rest := appendPlain(make([]byte, 0, length), Borrow(data))
				if !bytes.Equal(out, data[:want]) || len(rest) != length-want || IsUTF8(data) != utf8.Valid(data) {
					t.Fatalf("%q gives %q and %q, and IsUTF8 %v", data, out, rest, IsUTF8(data))
				}
			}
		}
	}
}
