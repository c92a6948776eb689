package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/writer"
)

func TestWidsLoadsWhatWePack(t *testing.T) {
	if exec.Command("python3", "-c", "import importlib.util as u; assert u.find_spec('wids') and u.find_spec('torch')").Run() != nil {
		check.Missing(t, "python3 with wids and torch")
	}
	_, proxy := s3server.Fake(t)
	remote, _ := fixture.Random(1, 50, 3000).Pack(t, "s3://datasets/d", writer.Options{ShardSamples: 20})
	shardctl(t, "index", remote, "--export", "wids")
	check.Equal(t, proxy.ShardBytes.Load(), 0)

	packed, moved := t.TempDir(), filepath.Join(t.TempDir(), "moved")
	shardctl(t, "sync", remote, "--to", packed)
	shardctl(t, "index", packed, "--export", "wids")
	check.NoError(t, os.Rename(packed, moved))
	got := digests(parseLines(t, check.Python(t, "cmd/shardctl/testdata/wids_digests.py", filepath.Join(moved, "wids.json"), t.TempDir())))
	check.Equal(t, len(got), 50)
	check.Equal(t, got, digests(shardctl(t, "read", remote, "--no-shuffle", "--digest")))
}

func TestExportedCountsAddToWhatIsThere(t *testing.T) {
	dir := fixture.Files{
		"x-train-0.tar": tarOfPairs(t, "a.txt", "", "b.txt", ""), "x-train-1.tar": tarOfPairs(t, "c.txt", ""), "x-val-0.tar": tarOfPairs(t, "d.txt", ""),
		"_info.json": []byte("\ufeff" + `{"name": "x"}`), "sizes.json": []byte(`{"other.tar": 9}`),
	}.Write(t)
	for _, tool := range []string{"open_clip", "timm", "wids"} {
		shardctl(t, "index", dir+"/x-train-{0..1}.tar", "--export", tool)
		shardctl(t, "index", dir+"/x-val-0.tar", "--export", tool)
	}
	fixture.Random(1, 3, 10).Pack(t, dir+"/two/train", writer.Options{})
	fixture.Random(2, 2, 10).Pack(t, dir+"/two/val", writer.Options{})
	shardctl(t, "index", dir+"/two/train::"+dir+"/two/val", "--export", "timm")
	for name, want := range map[string]string{
		"sizes.json": `{"other.tar":9,"x-train-0.tar":2,"x-train-1.tar":1,"x-val-0.tar":1}`,
		"_info.json": `{"name":"x","splits":{"train":{"name":"train","num_samples":3,"filenames":["x-train-0.tar","x-train-1.tar"],"shard_lengths":[2,1]},` +
			`"validation":{"name":"validation","num_samples":1,"filenames":["x-val-0.tar"],"shard_lengths":[1]}}}`,
		"two/_info.json": `{"splits":{"train":{"name":"train","num_samples":3,"filenames":["train/shard-000000.tar"],"shard_lengths":[3]},` +
			`"validation":{"name":"validation","num_samples":2,"filenames":["val/shard-000000.tar"],"shard_lengths":[2]}}}`,
		"x-val.wids.json": `{"__kind__":"wids-shard-index-v1","shardlist":[{"url":"x-val-0.tar","nsamples":1,"filesize":1536}],"wids_version":1}`,
	} {
		var got bytes.Buffer
		check.NoError(t, json.Compact(&got, fixture.Read(t, dir)[name]))
		check.Equal(t, got.String(), want)
	}
	check.NoError(t, os.WriteFile(dir+"/sizes.json", []byte("[1]"), 0o666))
	start(t, "index", dir, "--export", "open_clip").expectFailure(t, "sizes.json cannot be added to")
}

func TestDALIsIndexPointsAtEachFile(t *testing.T) {
	files := fixture.Random(1, 40, 100_000) // several chunks
	files["zé "+strings.Repeat("x", 120)+".bin"] = []byte("after a PAX header")
	packed, _ := files.Pack(t, "", writer.Options{})
	shardctl(t, "index", packed, "--export", "dali")
	stored, got := fixture.Read(t, packed), fixture.Files{}
	header, lines, _ := strings.Cut(string(stored["shard-000000.idx"]), "\n")
	check.True(t, header == "v1.2 41" && strings.Count(lines, "\n") == 41, "header %q, %d lines", header, strings.Count(lines, "\n"))
	for words := strings.Fields(lines); len(words) > 0; words = words[4:] {
		offset, offsetErr := strconv.Atoi(words[1])
		size, sizeErr := strconv.Atoi(words[2])
		check.NoError(t, errors.Join(offsetErr, sizeErr))
		check.Equal(t, "."+words[0], filepath.Ext(words[3]))
		got[strings.Replace(words[3], "_", " ", 1)] = stored["shard-000000.tar"][offset:][:size]
	}
	check.Equal(t, got, files)

	p := start(t, "index", packed, "--export", "wids")
	p.lines(t)
	check.ErrorContains(t, errors.New(p.stderr.String()), "1 file name is not ASCII")
	compressed, _ := fixture.Random(1, 2, 10).Pack(t, "", writer.Options{Compression: "gzip"})
	for _, tool := range []string{"dali", "wids"} {
		start(t, "index", compressed, "--export", tool).expectFailure(t, "cannot read a shard compressed with gzip")
	}
}
