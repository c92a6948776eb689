package textfile_test

import (
	"testing"

	"github.com/shardctl/shardctl/internal/source/textfile"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestEveryEncodingGivesTheSameText(t *testing.T) {
	for _, saved := range []string{
		"aé€", "\ufeffaé€", "a\xe9\x80", "\xff\xfea\x00\xe9\x00\xac\x20", "\xfe\xff\x00a\x00\xe9\x20\xac", "a\x00\xe9\x00\xac\x20", "\x00a\x00\xe9\x20\xac",
		"\xff\xfe\x00\x00a\x00\x00\x00\xe9\x00\x00\x00\xac\x20\x00\x00",
	} {
		text, err := textfile.Decode([]byte(saved))
		check.True(t, err == nil && string(text) == "aé€", "%q gives %q, %v", saved, text, err)
	}
}

func TestWhatWouldBeGarbledIsRefused(t *testing.T) {
	for saved, want := range map[string]string{"PK\x03\x04\x00": "not text", "café, caf\xe9": "mixture", "\xf1\xee\xe1\xe0\xea\xe0": "save it as UTF-8"} {
		_, err := textfile.Decode([]byte(saved))
		check.ErrorContains(t, err, want)
	}
}
