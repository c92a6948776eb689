package dataset

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/hubserver"
)

func touch(t *testing.T, dir string, files ...string) {
	for _, file := range files {
		check.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o777))
		check.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(file), 0o666))
	}
}

func namesUnder(root string, d *Dataset) string {
	var names []string
	for _, shard := range d.Shards {
		names = append(names, strings.TrimPrefix(shard.URL(), root+"/"))
	}
	return strings.Join(names, " ")
}

func resolveError(t *testing.T, text string) error {
	source, err := Parse(t.Context(), &Stores{Log: slog.New(slog.DiscardHandler)}, text, "")
	if err == nil {
		_, err = source.Resolve(t.Context())
	}
	return err
}

func TestWildcards(t *testing.T) {
	dir := t.TempDir()
	touch(t, dir, "b.tar", "a.tar", "[a]?.tar", "notes.md", "._a.tar", ".git/0.tar", "x/0.tar", "x/1.tgz", "x/deep/0.tar", "x-2/0.tar", "y/0.tar")
	server := hubserver.Serve(t)
	server.PageSize = 2
	server.MustPush(t, "a/b", "main", dir)
	check.NoError(t, os.Symlink("..", dir+"/y/loop"))
	for _, root := range []string{dir, "hf://datasets/a/b"} {
		for pattern, want := range map[string]string{
			"*":             "[a]?.tar a.tar b.tar",
			"[a]?*":         "[a]?.tar",
			"x/*":           "x/0.tar x/1.tgz",
			"x*/0.tar":      "x-2/0.tar x/0.tar",
			"*/deep/*.tar":  "x/deep/0.tar",
			"**/0.tar":      "x-2/0.tar x/0.tar x/deep/0.tar y/0.tar",
			"x/**":          "x/0.tar x/1.tgz x/deep/0.tar",
			"x/**/*.tar":    "x/0.tar x/deep/0.tar",
			"x*/**.tar":     "x-2/0.tar x/0.tar x/deep/0.tar",
			"{y,x-2}/*.tar": "y/0.tar x-2/0.tar",
		} {
			source, d := open(t, root+"/"+pattern, &bytes.Buffer{})
			check.Equal(t, pattern+": "+namesUnder(root, d), pattern+": "+want)
			note, err := d.Note()
			check.NoError(t, err)
			d, err = source.FromNote(t.Context(), note)
			check.NoError(t, err)
			check.Equal(t, namesUnder(root, d), want)
		}
		check.ErrorContains(t, resolveError(t, root+"/z*.tar"), root+"/z*.tar: no file matches")
		check.ErrorContains(t, resolveError(t, root+"/missing/**"), "no file matches")
		check.ErrorContains(t, resolveError(t, root+"/n*"), "matches no shards", "notes.md")
	}
	check.ErrorContains(t, resolveError(t, "s3://bucket-*/x.tar"), "bucket")
}

func TestALocalNameWithAStarStandsForItself(t *testing.T) {
	dir := t.TempDir()
	touch(t, dir, "a*/0.tar", "a*/*.tar", "a*/1.tgz", "ab/2.tgz")
	t.Chdir(dir + "/a*")
	for pattern, want := range map[string]string{dir + "/a*/*.tar": "a*/*.tar", dir + "/a*/*.tgz": "a*/1.tgz", "*.tgz": "a*/1.tgz"} {
		_, d := open(t, pattern, &bytes.Buffer{})
		check.Equal(t, namesUnder(dir, d), want)
	}
}

func TestAWildcardDoesNotHideAMissingShard(t *testing.T) {
	dir := t.TempDir()
	addSet(t, dir, "x")
	_, d := open(t, dir+"/*.tar", &bytes.Buffer{})
	check.True(t, d.Indexed, "the manifest is not used")
	check.NoError(t, os.Rename(dir+"/x-0.tar", dir+"/x-1.tar"))
	check.ErrorContains(t, resolveError(t, dir+"/*.tar"), "x-0.tar: not found")
}

func TestMain(m *testing.M) { check.Main(m) }
