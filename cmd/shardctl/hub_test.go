package main

import (
	"bytes"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/hubserver"
	"github.com/shardctl/shardctl/writer"
)

func TestAnEpochFromTheHubResolvesEachFileOnce(t *testing.T) {
	const shards = 3
	packed, _ := fixture.Random(1, 60, 200_000).Pack(t, "", writer.Options{ShardSamples: 60 / shards})
	server := hubserver.Serve(t)
	server.MustPush(t, "a/b", "main", packed)
	read := func(source string) []string {
		return digests(shardctl(t, "read", source, "--keys", "--digest", "--json", "--cache", "off"))
	}
	want := read(packed)
	check.Equal(t, len(want), 60)
	for _, source := range []string{"hf://datasets/a/b", "hf://datasets/a/b@main/**/*.tar"} {
		server.Resolves.Store(0)
		check.Equal(t, read(source), want)
		const manifest = 2 // a small file takes two requests
		check.Equal(t, server.Resolves.Load(), 2*shards+manifest)
	}
	start(t, "pack", packed, "hf://datasets/a/b/more").expectFailure(t, "read-only")
	start(t, "sync", packed, "--to", "hf://datasets/a/b/more").expectFailure(t, "read-only")
}

func TestParquetOnTheHubIsPacked(t *testing.T) {
	type row struct {
		Text string `parquet:"text"`
	}
	files := fixture.Files{"README.md": []byte("# Words"), ".gitattributes": []byte("*.parquet filter=lfs")}
	for name, rows := range map[string][]row{"train-0": {{"a"}, {"b"}}, "train-1": {{"c"}}, "test-0": {{"d"}}} {
		var table bytes.Buffer
		check.NoError(t, parquet.Write(&table, rows))
		files["data/"+name+".parquet"] = table.Bytes()
	}
	hubserver.Serve(t).MustPush(t, "a/b", "main", files.Write(t))
	for _, path := range []string{"", "/data", "/**/*.parquet"} {
		start(t, "pack", "hf://datasets/a/b"+path, t.TempDir()).expectFailure(t, "'hf://datasets/a/b/data/test-*.parquet' or 'hf://datasets/a/b/data/train-*.parquet'")
	}
	for path, want := range map[string]int{"/data/{train,test}-*.parquet": 4, "/data/train-*.parquet": 3, "/**/test-*": 1, "/data/train-0.parquet": 2} {
		check.Equal(t, shardctl(t, "pack", "hf://datasets/a/b"+path, t.TempDir(), "--json")[0].Samples, want)
	}
}
