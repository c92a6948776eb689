package writer_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/command/indexing"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

func publish(t *testing.T, dest string) error {
	fetcher, err := fetch.New(fetch.Config{CacheDir: fetch.CacheOff})
	check.NoError(t, err)
	defer fetcher.Close()
	source, err := dataset.Parse(t.Context(), fetcher.Stores(), dest, "")
	check.NoError(t, err)
	_, err = indexing.Index(t.Context(), fetcher, source, nil, func(int64, int64) {})
	return err
}

func TestPartsTogetherHoldEachSampleOnce(t *testing.T) {
	files, tables := fixture.Files{}, fixture.Files{}
	for i := range 13 {
		files[fmt.Sprintf("%d/%d.txt", i/3, i)] = fmt.Append(nil, i)
		name := fmt.Sprintf("%d.jsonl", i/3)
		tables[name] = fmt.Appendf(tables[name], "{\"y\":\"class %d\"}\n", i/3)
	}
	folder, captioned := files.Write(t), maps.Clone(files)
	for i := range 9 { // so that the last shards have no caption
		captioned[fmt.Sprintf("%d/%d.caption", i/3, i)] = []byte("a")
	}
	for _, test := range []struct {
		source string
		opts   writer.Options
	}{
		{folder, writer.Options{Classes: true}}, {mustPack(t, folder, writer.Options{Classes: true, ShardSamples: 3}).dest, writer.Options{}},
		{mustPack(t, captioned.Write(t), writer.Options{NoShuffle: true, ShardSamples: 3}).dest, writer.Options{Incomplete: writer.Skip}},
		{tables.Write(t), writer.Options{}}, {tables.Write(t), writer.Options{ClassColumn: "y"}},
	} {
		want, err := readBack(t, mustPack(t, test.source, test.opts).dest)
		check.NoError(t, err)
		for _, parts := range []int{3, 15} {
			dest := t.TempDir()
			var running errgroup.Group
			for part := range parts {
				opts := test.opts
				opts.Part, opts.Parts, opts.ShardSamples = part, parts, 3
				running.Go(func() error { _, err := pack(t, test.source, dest, opts); return err })
			}
			check.NoError(t, running.Wait())
			check.NoError(t, publish(t, dest))
			expectContent(t, dest, want)
		}
	}
}

func TestPartsAreRetriedAndNeverMixed(t *testing.T) {
	files := named("a/1.txt", "a/2.txt", "b/3.txt", "b/4.txt", "b/5.txt")
	source, dest := files.Write(t), t.TempDir()
	part := func(source string, i int) (writer.Result, error) {
		return pack(t, source, dest, writer.Options{Part: i, Parts: 2, ShardSamples: 1})
	}
	_, err := part(source, 0)
	check.NoError(t, err)
	report, err := catalog.ParseManifest(fixture.Read(t, dest)[".shardctl/000000.part"])
	check.NoError(t, err)
	report.Unfinished.Plan = "any" // no part of the format: it changes with each new option
	for i := range report.Shards {
		report.Shards[i].Keys = "" // which came later
	}
	stored, err := report.Encode()
	check.NoError(t, err)
	check.Golden(t, "v1/part.json", stored)
	check.ErrorContains(t, publish(t, dest), "1 of 2 parts are missing", "--part 1/2")
	_, err = readBack(t, dest)
	check.ErrorContains(t, err, "unfinished")
	_, err = part(named("a/1.txt", "b/3.txt").Write(t), 1)
	check.ErrorContains(t, err, "other files or settings")

	_, err = part(files.Write(t), 1) // a copy of the source on another machine
	check.NoError(t, err)
	check.NoError(t, os.Remove(filepath.Join(dest, "shard-000002.tar")))
	check.ErrorContains(t, publish(t, dest), "shard-000002.tar is missing", "--part 0/2")
	result, err := part(source, 2)
	check.True(t, err == nil && result.Reused == 2, "%+v, %v", result, err)
	check.NoError(t, publish(t, dest))
	expectContent(t, dest, files)

	published := fixture.Read(t, dest)
	for name := range published {
		check.True(t, !strings.HasSuffix(name, ".part") && !strings.HasSuffix(name, ".done"), "%s is left", name)
	}
	_, err = part(source, 1) // a late retry
	check.NoError(t, err)
	check.NoError(t, publish(t, dest))
	check.Equal(t, fixture.Read(t, dest), published)
}
