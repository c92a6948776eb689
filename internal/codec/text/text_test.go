package text_test

import (
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func read(t *testing.T, saved, name string) (got string, warnings []string, err error) {
	encoding, err := text.Lookup(name)
	check.NoError(t, err)
	decoder := text.Decoder{Encoding: encoding, Warn: func(message string) { warnings = append(warnings, message) }}
	got, err = decoder.ReadAll(strings.NewReader(saved), 0)
	return got, warnings, err
}

func TestUnicodeNeedsNoName(t *testing.T) {
	for _, saved := range []string{
		"aé€", "\ufeffaé€", "\xff\xfea\x00\xe9\x00\xac\x20", "\xfe\xff\x00a\x00\xe9\x20\xac", "a\x00\xe9\x00\xac\x20", "\x00a\x00\xe9\x20\xac",
		"\xff\xfe\x00\x00a\x00\x00\x00\xe9\x00\x00\x00\xac\x20\x00\x00",
	} {
		got, warnings, err := read(t, saved, "")
		check.True(t, err == nil && got == "aé€" && warnings == nil, "%q gives %q, %q, %v", saved, got, warnings, err)
	}
}

func TestOtherTextIsWindows1252WithOneWarning(t *testing.T) {
	got, warnings, err := read(t, "café\n1,caf\xe9 noir\n\x80\n", "")
	check.True(t, err == nil && got == "café\n1,café noir\n€\n" && len(warnings) == 1, "%q, %q, %v", got, warnings, err)
	check.True(t, strings.Contains(warnings[0], `"café" on line 2`) && strings.Contains(warnings[0], "--encoding"), "%q", warnings)
}

func TestANamedEncoding(t *testing.T) {
	for saved, want := range map[string]string{"\xc6\xbb\xb9\xfb": "苹果", "\xc2\xa5": "楼", "\ufeff苹果": "苹果"} { // the second is valid UTF-8 too
		got, warnings, err := read(t, saved, "GBK")
		check.True(t, err == nil && got == want && warnings == nil, "%q gives %q, %q, %v", saved, got, warnings, err)
	}
	_, _, err := read(t, "a\ncaf\xe9\n", "utf-8")
	check.ErrorContains(t, err, "line 2", "--encoding")
	_, _, err = read(t, "PK\x03\x04\x00", "")
	check.ErrorContains(t, err, "not text")
	_, err = text.Lookup("klingon")
	check.ErrorContains(t, err, "klingon", "gbk")
}
