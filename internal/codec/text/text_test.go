package text_test

import (
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func read(t *testing.T, saved, name string) (string, error) {
	decoder, err := text.NewDecoder(name)
	check.NoError(t, err)
	return decoder.ReadAll(strings.NewReader(saved), 0)
}

func TestUnicodeNeedsNoName(t *testing.T) {
	for _, saved := range []string{"aé€", "\ufeffaé€", "\xff\xfea\x00\xe9\x00\xac\x20", "\xfe\xff\x00a\x00\xe9\x20\xac"} {
		got, err := read(t, saved, "")
		check.True(t, err == nil && got == "aé€", "%q gives %q, %v", saved, got, err)
	}
}

func TestOtherTextIsRefused(t *testing.T) {
	for _, line := range []string{"caf\xe9 noir", "\xc6\xbb\xb9\xfb", "苹果"[:5], "a\x00b\x00"} {
		_, err := read(t, "café\n"+line+"\n", "")
		check.ErrorContains(t, err, "line 2", "Options.Encoding")
	}
}

func TestANamedEncoding(t *testing.T) {
	for _, file := range [][3]string{
		{"GBK", "\xc6\xbb\xb9\xfb", "苹果"}, {"GBK", "\xc2\xa5", "楼"}, {"GBK", "\ufeff苹果", "苹果"}, // the second is valid UTF-8 too
		{"windows-1252", "caf\xe9 \x80", "café €"}, {"cp437", "caf\x82", "café"}, {"utf-16le", "a\x00\xe9\x00", "aé"},
	} {
		got, err := read(t, file[1], file[0])
		check.True(t, err == nil && got == file[2], "%q gives %q, %v", file, got, err)
	}
	_, err := read(t, "a\ncaf\xe9\n", "utf-8")
	check.ErrorContains(t, err, "line 2", "Options.Encoding")
	_, err = text.NewDecoder("klingon")
	check.ErrorContains(t, err, "klingon", "gbk")
}
