package text

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func FuzzQuotedTextReadsBack(f *testing.F) {
	for n := range 20 {
		f.Add(strings.Repeat("a", n) + "\"\\\n\x01é/" + strings.Repeat("\t", n) + strings.Repeat("word ", n))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			return
		}
		quoted, decoded := AppendQuoted(nil, text), ""
		check.NoError(t, json.Unmarshal(quoted, &decoded))
		check.Equal(t, decoded, text)
		for _, room := range []int{0, len(text) + 16} {
			out, rest := AppendUnquoted(make([]byte, 0, room), string(quoted[1:]))
			check.True(t, strings.HasPrefix(text, string(out)), "%q does not begin %q", out, text)
			check.True(t, (rest == `"` && string(out) == text) || strings.HasPrefix(rest, `\u00`), "it stopped at %q", rest)
		}
	})
}
