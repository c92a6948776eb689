package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

// tarOfPairs makes a tar of names and contents. A content "->x" makes a symbolic link to x.
func tarOfPairs(t *testing.T, pairs ...string) []byte {
	var file bytes.Buffer
	archive := tar.NewWriter(&file)
	for ; len(pairs) > 0; pairs = pairs[2:] {
		if target, isLink := strings.CutPrefix(pairs[1], "->"); isLink {
			check.NoError(t, archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: pairs[0], Linkname: target}))
			continue
		}
		check.NoError(t, archive.WriteHeader(&tar.Header{Name: pairs[0], Size: int64(len(pairs[1])), Mode: 0o644}))
		_, err := archive.Write([]byte(pairs[1]))
		check.NoError(t, err)
	}
	check.NoError(t, archive.Close())
	return file.Bytes()
}

func TestUnpackGivesBackWhatWasPacked(t *testing.T) {
	files := fixture.Random(1, 60, 20_000)
	files["größe/a b/"+strings.Repeat("x", 150)+".bin"], files["größe/empty.bin"] = []byte("long"), []byte{}
	packed, _ := files.Pack(t, "", writer.Options{ShardSamples: 25, Compression: "zstd"})
	out := filepath.Join(t.TempDir(), "new", "folder")
	check.Equal(t, shardctl(t, "unpack", packed, out, "--json")[0].Samples, 62)
	check.Equal(t, fixture.Read(t, out), files)

	check.NoError(t, os.Remove(filepath.Join(out, "00007.bin")))
	shardctl(t, "unpack", packed, out)
	check.Equal(t, fixture.Read(t, out), files)

	check.NoError(t, os.WriteFile(filepath.Join(out, "00007.cls"), []byte("x"), 0o666))
	start(t, "unpack", packed, out).expectFailure(t, `"00007.cls" is there already`)
	check.Equal(t, string(fixture.Read(t, out)["00007.cls"]), "x")
}

func TestUnpackKeepsEverySampleInsideItsFolder(t *testing.T) {
	for _, indexed := range []bool{false, true} {
		around := t.TempDir()
		shards := fixture.Files{
			"a-0.tar": tarOfPairs(t, "../up.txt", "up", around+"/absolute.txt", "absolute", "d/../../../deep.txt", "deep",
				"link", "->"+around, "link/through.txt", "through", "./k.TXT", "first", "split.cls", "1", "d/..", "dots"),
			"a-1.tar": tarOfPairs(t, "k.cls", "2", "k.TXT", "second", "split.txt", "rest"),
		}.Write(t)
		if indexed {
			shardctl(t, "index", shards)
		}
		p := start(t, "unpack", shards, filepath.Join(around, "out"))
		p.lines(t)
		check.ErrorContains(t, errors.New(p.stderr.String()), "5 samples were renamed", `"../up" to "_/up"`)
		got := map[string]string{}
		for name, data := range fixture.Read(t, around) {
			got[name] = string(data)
		}
		check.Equal(t, got, map[string]string{
			"out/_/up.txt": "up", "out" + around + "/absolute.txt": "absolute", "out/d/_/_/_/deep.txt": "deep", "out/link/through.txt": "through", "out/d/_..": "dots",
			"out/k.txt": "first", "out/k~7.cls": "2", "out/k~7.txt": "second", "out/split.cls": "1", "out/split.txt": "rest",
		})
	}
}

func TestUnpackFollowsNoLinkOutOfItsFolder(t *testing.T) {
	shards := fixture.Files{"a.tar": tarOfPairs(t, "d/x.txt", "new")}.Write(t)
	for link, target := range map[string]string{"d": "", "d/x.txt": "missing"} {
		out, outside := t.TempDir(), t.TempDir()
		check.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(out, link)), 0o777))
		check.NoError(t, os.Symlink(filepath.Join(outside, target), filepath.Join(out, link)))
		start(t, "unpack", shards, out).expectFailure(t, "d/x.txt")
		check.Equal(t, fixture.Read(t, outside), fixture.Files{})
	}
}

func TestUnpackSavesWhatIsSoundOfADamagedShard(t *testing.T) {
	packed, _ := fixture.Random(1, 3, 2000).Pack(t, "", writer.Options{NoShuffle: true})
	fixture.FlipBit(t, filepath.Join(packed, "shard-000000.tar"), 600)
	out := t.TempDir()
	start(t, "unpack", packed, out).expectFailure(t, "2 samples were unpacked and 1 is bad", `sample "00000"`)
	check.Equal(t, len(fixture.Read(t, out)), 4)
}

func TestUnpackCanBeRepeatedAfterAKill(t *testing.T) {
	files := fixture.Random(1, 40, 400_000)
	packed, _ := files.Pack(t, "", writer.Options{})
	for _, entries := range []int{1, 20, 50} {
		out := t.TempDir()
		p := start(t, "unpack", packed, out)
		for found := []os.DirEntry{}; len(found) < entries; {
			found, _ = os.ReadDir(out)
		}
		_ = p.Process.Kill()
		_ = p.Wait()
		for name, data := range fixture.Read(t, out) {
			check.True(t, strings.HasPrefix(name, ".") || bytes.Equal(data, files[name]), "the kill left half of %s", name)
		}
		shardctl(t, "unpack", packed, out)
		check.Equal(t, fixture.Read(t, out), files)
	}
}
