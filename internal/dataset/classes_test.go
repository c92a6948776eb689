package dataset

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

// addSet writes the manifest of a set with one shard, which is all that opening looks at.
func addSet(t *testing.T, dir, set string, classes ...string) {
	shard := catalog.Shard{Name: set + "-0.tar", Size: 1, TarSize: 512, Compression: catalog.None, Samples: 1, ChunkSamples: 1, IndexSize: 1000, Digest: strings.Repeat("0", 64)}
	place, err := (&Stores{}).Folder(t.Context(), dir)
	check.NoError(t, err)
	check.NoError(t, place.PutManifest(t.Context(), set, &catalog.Manifest{Classes: classes, Fields: map[string]int64{"cls": 1}, Shards: []catalog.Shard{shard}}))
	check.NoError(t, os.WriteFile(filepath.Join(dir, shard.Name), []byte{0}, 0o666))
}

func open(t *testing.T, text string, warnings *bytes.Buffer) (*Source, *Dataset) {
	source, err := Parse(t.Context(), &Stores{Log: slog.New(slog.NewTextHandler(warnings, nil))}, text, "")
	check.NoError(t, err)
	d, err := source.Resolve(t.Context())
	check.NoError(t, err)
	return source, d
}

// expectSameNames checks that each stored number ends up as a number with the same name.
func expectSameNames(t *testing.T, d *Dataset, joined ...string) {
	t.Helper()
	check.Equal(t, d.Classes, joined)
	for _, shard := range d.Shards {
		for stored, name := range d.StoredClasses(shard) {
			text, err := shard.JoinedClass([]byte(strconv.Itoa(stored)))
			check.NoError(t, err)
			number, _ := strconv.Atoi(string(text))
			check.Equal(t, d.Classes[number], name)
		}
	}
}

func TestClassesAreJoinedByName(t *testing.T) {
	a, b := t.TempDir(), t.TempDir()
	addSet(t, a, "x", "cat", "dog")
	addSet(t, a, "y", "dog", "fox")
	addSet(t, b, "x", "owl", "cat")
	var warnings bytes.Buffer
	source, d := open(t, a+"::"+b, &warnings)
	expectSameNames(t, d, "cat", "dog", "fox", "owl")
	check.Equal(t, d.StoredClasses(d.Shards[2]), []string{"owl", "cat"})

	note, err := d.Note()
	check.NoError(t, err)
	d, err = source.FromNote(t.Context(), note)
	check.NoError(t, err)
	expectSameNames(t, d, "cat", "dog", "fox", "owl")
	check.Equal(t, d.StoredClasses(d.Shards[2]), []string{"owl", "cat"})

	_, first := open(t, b, &warnings)
	_, second := open(t, a, &warnings)
	JoinClasses(first, second)
	expectSameNames(t, first, "owl", "cat", "dog", "fox")
	expectSameNames(t, second, "owl", "cat", "dog", "fox")
	check.Equal(t, warnings.String(), "")

	shard, stored := second.Shards[1], []byte("1\n")
	check.Equal(t, testing.AllocsPerRun(10, func() { _, _ = shard.JoinedClass(stored) }), 0)
	_, err = shard.JoinedClass([]byte("2"))
	check.True(t, errors.Is(err, ErrUnknownClass), "got %v", err)
	none, _ := shard.JoinedClass([]byte("-1"))
	check.Equal(t, string(none), "-1")
}

func TestNamesakesStayApartAndAccentsMatch(t *testing.T) {
	joined, numbers := JoinClassNames([]string{"crane", "caf\u00e9", "crane"}, []string{"cafe\u0301", "crane", "crane", "crane"})
	check.Equal(t, numbers, []int{1, 0, 2, 3})
	check.Equal(t, len(joined), 4)
}

func TestAnOlderNoteOpensAndSaysWhatItLacks(t *testing.T) {
	dir := t.TempDir()
	addSet(t, dir, "x", "cat", "dog")
	addSet(t, dir, "y", "dog", "fox")
	var warnings bytes.Buffer
	source, d := open(t, dir, &warnings)
	shards := []any{d.Shards[0].Shard, d.Shards[1].Shard}
	for i, shard := range d.Shards {
		shards[i] = struct {
			catalog.Shard
			InFolder bool
		}{shard.Shard, true}
	}
	note, err := json.Marshal(map[string]any{"Format": 1, "Dataset": map[string]any{"Shards": shards, "Indexed": true, "Classes": []string{"cat", "dog"}}})
	check.NoError(t, err)
	d, err = source.FromNote(t.Context(), note)
	check.NoError(t, err)
	expectSameNames(t, d, "cat", "dog")
	check.ErrorContains(t, errors.New(warnings.String()), "no names for the classes of "+d.Shards[1].URL())
}
