package keylist_test

import (
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/dataset/keylist"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func isJPG(field string) bool { return field == "jpg" }

func TestLinesMatchTheirKeyAlone(t *testing.T) {
	keys := []string{"a", "cat", "cat_0", "cafe\u0301/a", "v1.0/b", "two\nlines", " padded ", "caf\xe9", "tab\tbed"}
	for line, want := range map[string]string{
		"a": "a", "a.jpg": "a", "./a.JPEG": "a", "a.txt": "", "cat.0": "cat_0", "cat.0.jpg": "cat_0", "cat.1": "", "café/a": "cafe\u0301/a", `v1.0\b.jpg`: "v1.0/b",
		`"two\nlines"`: "two\nlines", "padded": " padded ", `"caf\xe9"`: "caf\xe9", "cat\tshard-000000.tar\tjpg:7": "cat", "tab\tbed": "tab\tbed", "b": "",
	} {
		list, got := keylist.New([]string{line}), ""
		for _, key := range keys {
			if list.Has(key, isJPG) {
				got += key
			}
		}
		warnings := list.Warnings("--drop-keys")
		check.True(t, got == want && (warnings != nil) == (want == ""), "%q matches %q, and warns %q", line, got, warnings)
	}
}

func TestALineThatMatchesTwoKeysIsReported(t *testing.T) {
	list := keylist.New([]string{"a.jpg", "typo"})
	check.True(t, list.Has("a", isJPG) && list.Has("a_jpg", isJPG), "no match")
	check.Equal(t, strings.Join(list.Warnings("--x"), "\n"), `--x: "a.jpg" matches both "a" and "a_jpg"`+"\n"+`--x: no sample matches 1 of its 2 keys, such as "typo" (shardctl ls lists the keys)`)
}
