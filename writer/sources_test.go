package writer_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

// packed is what a pack that succeeded left.
type packed struct {
	writer.Result
	dest string
	log  *fixture.Log
}

func mustPack(t *testing.T, source string, opts writer.Options) packed {
	t.Helper()
	p := packed{dest: t.TempDir(), log: new(fixture.Log)}
	opts.Logger = p.log.Logger()
	var err error
	p.Result, err = writer.Pack(t.Context(), source, p.dest, opts)
	check.NoError(t, err)
	return p
}

func (p packed) expectWarnings(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		check.True(t, p.log.Count(strings.ReplaceAll(part, `"`, `\"`)) == 1, "no single warning says %s", part)
	}
}

func expectRefusal(t *testing.T, source string, opts writer.Options, parts ...string) {
	t.Helper()
	dest := t.TempDir()
	_, err := pack(t, source, dest, opts)
	check.ErrorContains(t, err, parts...)
	_, err = readBack(t, dest)
	check.True(t, err != nil, "a refused pack can be read")
}

func texts(pairs ...string) fixture.Files {
	files := fixture.Files{}
	for i := 0; i < len(pairs); i += 2 {
		files[pairs[i]] = []byte(pairs[i+1])
	}
	return files
}

func saved(t *testing.T, name string, data []byte) string {
	return filepath.Join(fixture.Files{name: data}.Write(t), name)
}

func zipped(t *testing.T, files fixture.Files) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, data := range files {
		member, err := w.Create(name)
		check.NoError(t, err)
		_, err = member.Write(data)
		check.NoError(t, err)
	}
	check.NoError(t, w.Close())
	return archive.Bytes()
}

func tarred(t *testing.T, folder string, flags ...string) []byte {
	archive, err := exec.Command("tar", append(flags, "-cf", "-", "-C", folder, ".")...).Output()
	check.NoError(t, err)
	return archive
}

func upload(t *testing.T, folder string, files fixture.Files) {
	bucket, err := s3.Open(t.Context(), folder, s3.Options{})
	check.NoError(t, err)
	defer bucket.Close()
	for name, data := range files {
		check.NoError(t, bucket.Put(t.Context(), name, data))
	}
}

func TestEveryHolderOfFilesGivesTheSameBytes(t *testing.T) {
	_, proxy := s3server.Real(t)
	writer.LimitScratchMemory(t, 2000)
	files := named("b/7.JPEG", "b/7.seg.png", "B/deep/x.y+z %41.jpg", "a b/"+strings.Repeat("größe", 30)+".jpg", "a/1.jpg", "a/._1.jpg", "__MACOSX/a/x.jpg", "__MACOSX/a/y.jpg", ".git/x.txt", "a/LICENSE")
	files["a/empty.jpg"] = nil
	folder, opts := files.Write(t), writer.Options{Classes: true, Seed: 3, ShardSamples: 2}
	want := mustPack(t, folder, opts)
	check.Equal(t, want.Classes, []string{"B", "a", "a b", "b"})

	archives := fixture.Files{"x.zip": zipped(t, files), "x-101.tar": tarred(t, folder), "x.tgz": tarred(t, folder, "-z", "--format=pax")}
	upload(t, "s3://datasets/loose", files)
	upload(t, "s3://datasets/loose-too", archives)
	sources := []string{"s3://datasets/loose", "s3://datasets/loose/"}
	for name, data := range archives {
		sources = append(sources, saved(t, name, data), "s3://datasets/loose-too/"+name)
	}
	proxy.Set(faultproxy.Link{Fault: faultproxy.Unavailable, Share: 0.2})
	for _, source := range sources {
		got := mustPack(t, source, opts)
		check.True(t, got.LeftOut == 4 && maps.EqualFunc(fixture.Read(t, got.dest), fixture.Read(t, want.dest), bytes.Equal), "%s gives other bytes, or %d left out", source, got.LeftOut)
	}
	check.True(t, proxy.Fired.Load() > 0, "no request failed")
}

func TestAnObjectThatChangesIsAnError(t *testing.T) {
	s3server.Fake(t)
	upload(t, "s3://datasets/d", texts("1.txt", "a", "2.txt", "b"))
	change := func(int64) { upload(t, "s3://datasets/d", texts("2.txt", "c")) }
	expectRefusal(t, "s3://datasets/d", writer.Options{Scanning: change}, "s3://datasets/d/2.txt changed")
	for range 2 { // the destination is no part of the source
		result, err := pack(t, "s3://datasets/d", "s3://datasets/d/out", writer.Options{Overwrite: true})
		check.True(t, err == nil && result.Samples == 2, "%+v, %v", result, err)
	}
}

func TestObjectsAreFetchedInParallel(t *testing.T) {
	const atOnce = 32
	server, _ := s3server.Fake(t)
	files := fixture.Random(1, 200, 10)
	upload(t, "s3://datasets/d", files)
	target, err := url.Parse(server.URL)
	check.NoError(t, err)
	var arrived atomic.Int64
	enough := make(chan struct{})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".bin") {
			if arrived.Add(1) == atOnce {
				close(enough)
			}
			select {
			case <-enough:
			case <-r.Context().Done():
				t.Errorf("only %d requests came at once", arrived.Load())
			}
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	defer front.Close()
	expectContent(t, mustPack(t, "s3://datasets/d", writer.Options{S3: s3.Options{Endpoint: front.URL}}).dest, files)
}

func TestArchivesAsPeopleMakeThem(t *testing.T) {
	windows := texts(`pets\cat\caf`+"\x82.txt", "1", `pets\dog\2.txt`, "2", `pets\empty\`, "", "README.md", "")
	got := mustPack(t, saved(t, "x.zip", zipped(t, windows)), writer.Options{Classes: true, Encoding: "cp437"})
	expectContent(t, got.dest, texts("pets/cat/café.txt", "1", "pets/cat/café.cls", "0", "pets/dog/2.txt", "2", "pets/dog/2.cls", "1"))
	check.Equal(t, got.Classes, []string{"cat", "dog", "empty"})
	got.expectWarnings(t, `in no class's folder, such as "README.md"`)

	folder := named("d/a.txt").Write(t)
	at := func(name string) string { return filepath.Join(folder, name) }
	check.NoError(t, errors.Join(os.Link(at("d/a.txt"), at("hard.txt")), os.Symlink("d/a.txt", at("soft.txt")), os.Symlink("d", at("link")), os.Symlink("..", at("d/loop"))))
	for _, order := range []string{"none", "name"} {
		expectContent(t, mustPack(t, saved(t, "x.tar", tarred(t, folder, "--sort="+order)), writer.Options{}).dest, texts("d/a.txt", "d/a.txt", "hard.txt", "d/a.txt", "soft.txt", "d/a.txt", "link/a.txt", "d/a.txt"))
	}
	check.NoError(t, os.Symlink("../gone.txt", at("broken.txt")))
	expectRefusal(t, saved(t, "x.tar", tarred(t, folder)), writer.Options{}, "broken.txt is a link to ../gone.txt")
	expectRefusal(t, folder, writer.Options{}, "broken.txt")
}

func TestDamagedArchivesAreRefused(t *testing.T) {
	files := fixture.Random(1, 3, 200)
	plain, gzipped, flipped := tarred(t, files.Write(t)), tarred(t, files.Write(t), "-z"), zipped(t, fixture.Files{"a.bin": files["00000.bin"]})
	flipped[60] ^= 1
	for _, test := range []struct {
		name string
		data []byte
		want string
	}{
		{"x.tar", plain[:2560], "cut short"}, {"x.tar", plain[:2100], "cut short"}, {"x.tgz", gzipped[:len(gzipped)-4], "cut short"},
		{"x.tar", append(plain, plain...), "joined with cat"}, {"x.zip", flipped, "reading a.bin"}, {"x.zip", flipped[:100], "cut short"}, {"notes", []byte("text"), "not a zip or tar"},
	} {
		expectRefusal(t, saved(t, test.name, test.data), writer.Options{}, test.want)
	}
}

func TestShardsAreReshardedThroughScratch(t *testing.T) {
	writer.LimitScratchMemory(t, 10_000)
	files := fixture.Random(1, 200, 1000)
	first := mustPack(t, files.Write(t), writer.Options{ShardSamples: 30, NoShuffle: true, Compression: tarshard.Gzip})
	opts := writer.Options{ShardSamples: 70, Seed: 5, Compression: tarshard.Zstd, TempDir: t.TempDir()}
	want := fixture.Read(t, mustPack(t, files.Write(t), opts).dest)
	check.NoError(t, os.WriteFile(first.dest+"/view.html", nil, 0o666))
	check.Equal(t, fixture.Read(t, mustPack(t, first.dest, opts).dest), want)
	check.Equal(t, len(fixture.Read(t, opts.TempDir)), 0)
	check.Equal(t, mustPack(t, first.dest+"/shard-000001.tar.gz", opts).Samples, 30)
	expectRefusal(t, first.dest, writer.Options{TempDir: "/missing"}, "Options.TempDir")
	_, err := pack(t, first.dest+"/shard-{000000..000001}.tar.gz", first.dest, writer.Options{Overwrite: true})
	check.ErrorContains(t, err, "both the source and the destination")

	filtered := mustPack(t, first.dest, writer.Options{KeepKeys: []string{"00007", "00008", "typo"}, DropKeys: []string{"00008"}, Fields: []string{"cls"}})
	expectContent(t, filtered.dest, texts("00007.cls", "7"))
	filtered.expectWarnings(t, `no sample matches 1 of its 3 keys, such as "typo"`)

	fixture.FlipBit(t, first.dest+"/shard-000002.tar.gz", 2000)
	expectRefusal(t, first.dest, opts, "shard-000002.tar.gz", "checksum")
	fixture.FlipBit(t, first.dest+"/shard-000002.tar.gz", 2000)

	// As img2dataset leaves them: no index, and tables beside them.
	check.NoError(t, errors.Join(os.RemoveAll(first.dest+"/.shardctl"), os.Remove(first.dest+"/view.html"), os.WriteFile(first.dest+"/0.parquet", nil, 0o666), os.WriteFile(first.dest+"/0_stats.json", nil, 0o666)))
	check.Equal(t, fixture.Read(t, mustPack(t, first.dest, opts).dest), want)
	check.NoError(t, os.Truncate(first.dest+"/shard-000003.tar.gz", 5000))
	expectRefusal(t, first.dest, opts, "shard-000003.tar.gz", "cut short")
}

func TestMergingKeepsClassesAndRepeatedKeysApart(t *testing.T) {
	a := mustPack(t, texts("cat/1.txt", "a", "dog/2.txt", "b").Write(t), writer.Options{Classes: true})
	b := mustPack(t, texts("ant/3.txt", "c", "cat/4.txt", "d").Write(t), writer.Options{Classes: true})
	merged := mustPack(t, a.dest+"::"+b.dest, writer.Options{Fields: []string{"cls"}})
	check.Equal(t, merged.Classes, []string{"cat", "dog", "ant"})
	expectContent(t, merged.dest, texts("cat/1.cls", "0", "dog/2.cls", "1", "ant/3.cls", "2", "cat/4.cls", "0"))

	var twins []string
	for range 6 {
		twins = append(twins, mustPack(t, named("0.txt", "1.txt").Write(t), writer.Options{}).dest)
	}
	for seed := range uint64(4) {
		merged = mustPack(t, strings.Join(twins, "::"), writer.Options{Seed: seed, NoShuffle: seed == 0})
		merged.expectWarnings(t, "10 samples have the key of another")
		check.NoError(t, os.RemoveAll(merged.dest+"/.shardctl")) // so that they are grouped as webdataset would
		check.Equal(t, mustPack(t, merged.dest, writer.Options{DryRun: true}).Samples, 12)
	}
}

func TestRowsBecomeSamples(t *testing.T) {
	folder := texts("a.v1.jsonl", `{"id": "007", "text": "caf\u00e9", "kind": "z"}`+"\n\n"+`{"id":"8","text":"b","kind":"y"}`, "more/a.jsonl", `{"id":"9","text":"c","kind":"z"}`, "README.md", "").Write(t)
	got := mustPack(t, folder, writer.Options{CaptionColumn: "Text", ClassColumn: "kind", Fields: []string{"txt", "cls"}})
	expectContent(t, got.dest, texts("a_v1-000000000.txt", "café", "a_v1-000000000.cls", "1", "a_v1-000000001.txt", "b", "a_v1-000000001.cls", "0", "more/a-000000000.txt", "c", "more/a-000000000.cls", "1"))

	got = mustPack(t, folder+"/a.v1.jsonl", writer.Options{KeyColumn: "id"})
	expectContent(t, got.dest, texts("007.json", `{"id":"007","text":"café","kind":"z"}`, "8.json", `{"id":"8","text":"b","kind":"y"}`))
	check.NoError(t, exec.Command("gzip", folder+"/a.v1.jsonl").Run())
	check.Equal(t, fixture.Read(t, mustPack(t, folder+"/a.v1.jsonl.gz", writer.Options{KeyColumn: "id"}).dest), fixture.Read(t, got.dest))

	expectRefusal(t, folder, writer.Options{CaptionColumn: "caption"}, `no column "caption"`, `"id", "text", "kind"`)
	expectRefusal(t, saved(t, "x.jsonl", []byte("{\"a\":1}\n{\"a\":")), writer.Options{}, "x.jsonl: line 2 is not JSON")
	expectRefusal(t, saved(t, "x.parquet", []byte("PAR1 cut")), writer.Options{}, "damaged")
	expectContent(t, mustPack(t, folder+"/more", writer.Options{From: writer.Files}).dest, texts("a.jsonl", `{"id":"9","text":"c","kind":"z"}`))
}

func TestAnyNumberOfCoresGivesTheSameBytes(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	files := fixture.Random(1, 60, 4000)
	for i := range 60 {
		files[fmt.Sprintf("%05d.jpg", i)] = pictures.JPEG(i, 24+i%7, 24)
	}
	folder := files.Write(t)
	for _, opts := range []writer.Options{{Resize: 16, Check: true}, {Compression: tarshard.Gzip}, {Compression: tarshard.Zstd}} {
		opts.Seed, opts.ShardSamples = 7, 40
		var first fixture.Files
		for _, cores := range []int{1, 2, 9} {
			runtime.GOMAXPROCS(cores)
			got := fixture.Read(t, mustPack(t, folder, opts).dest)
			if first == nil {
				first = got
			}
			check.True(t, maps.EqualFunc(got, first, bytes.Equal), "%d cores give other bytes with %+v", cores, opts)
		}
		opts.Seed++
		check.True(t, !maps.EqualFunc(fixture.Read(t, mustPack(t, folder, opts).dest), first, bytes.Equal), "the seed does nothing")
	}
}
