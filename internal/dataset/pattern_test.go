package dataset

import (
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestExpand(t *testing.T) {
	for pattern, want := range map[string]string{
		"t-{008..010}.tar": "t-008.tar t-009.tar t-010.tar", "{9..10}": "9 10", "{2..0}": "2 1 0", "{0..4..2}": "0 2 4",
		"{a,b}/{0..1}": "a/0 a/1 b/0 b/1", "{a,b{1,2}}": "a b1 b2", "{x}{a,}": "{x}a {x}", "a{b": "a{b", "{a..c}": "{a..c}",
	} {
		names, err := expand(pattern)
		check.NoError(t, err)
		check.Equal(t, strings.Join(names, " "), want)
	}
	for _, pattern := range []string{"{0..999999999999}", "{0..9999}{0..9999}", strings.Repeat("{", 1000), "{0..99999}" + strings.Repeat("x", 10000)} {
		_, err := expand(pattern)
		check.ErrorContains(t, err, "past the limit")
	}
}

func TestSplit(t *testing.T) {
	check.Equal(t, Split("a/{0..1}.tar::http://[::1]:9000/b::c"), []string{"a/{0..1}.tar", "http://[::1]:9000/b", "c"})
}

func FuzzExpand(f *testing.F) {
	f.Add("s3://b/{train,val}-{000..012..3}.tar::x")
	f.Fuzz(func(t *testing.T, source string) {
		check.Equal(t, strings.Join(Split(source), "::"), source)
		if names, err := expand(source); err == nil {
			check.True(t, len(names) >= 1 && len(names) <= MaxPatternNames, "%d names", len(names))
		}
	})
}
