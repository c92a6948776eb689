package fetch_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/command/indexing"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/bufpool"
	"github.com/shardctl/shardctl/internal/sys/tuning"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/served"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

type member struct {
	name string
	size int
}

// tarOf writes random files in this order to a.tar in a new folder.
func tarOf(t *testing.T, members ...member) (dir string, files fixture.Files) {
	var shard bytes.Buffer
	archive, source, files := tar.NewWriter(&shard), rand.NewChaCha8([32]byte{}), fixture.Files{}
	for _, m := range members {
		files[m.name] = make([]byte, m.size)
		_, _ = source.Read(files[m.name]) // never fails
		check.NoError(t, archive.WriteHeader(&tar.Header{Name: m.name, Size: int64(m.size)}))
		_, _ = archive.Write(files[m.name]) // Close reports a failure
	}
	check.NoError(t, archive.Close())
	return fixture.Files{"a.tar": shard.Bytes()}.Write(t), files
}

func index(t *testing.T, dir string) {
	f, d, _ := open(t.Context(), t, dir, fetch.Config{CacheDir: fetch.CacheOff})
	_, err := indexing.Index(t.Context(), f, d.Source, nil, func(int64, int64) {})
	check.NoError(t, err)
}

func readAll(t *testing.T, f *fetch.Fetcher, d fetch.Dataset, files fixture.Files) (fields int, err error) {
	for part, err := range f.Parts(t.Context(), d.Dataset) {
		if err != nil {
			return fields, err
		}
		fields += checkSamples(t, part, files)
	}
	return fields, nil
}

func TestSamplesWhoseFilesLieApartAreWarnedOfOnce(t *testing.T) {
	for want, members := range [][]member{
		{{"0.jpg", 1}, {"1.png", 0}, {"2.jpg", 1}, {"2.txt", 1}, {"1.png", 0}}, // a key may come again
		{{"0.jpg", 1}, {"1.jpg", 1}, {"2.jpg", 1}, {"0.cls", 1}, {"2.cls", 1}},
	} {
		dir, files := tarOf(t, members...)
		for range 2 { // without an index, and with one
			f, d, log := open(t.Context(), t, dir, fetch.Config{})
			for range 2 {
				fields, err := readAll(t, f, d, files)
				check.True(t, err == nil && fields == len(members), "%d fields: %v", fields, err)
			}
			check.Equal(t, []int{log.Count("WARN"), log.Count(`sample \"0\" lie apart`)}, []int{want, want})
			index(t, dir)
		}
	}
}

// allocated is all the memory that work asks of Go's heap, and what it adds to the pools.
func allocated(work func()) int64 {
	var before, after runtime.MemStats
	mapped := bufpool.Mapped()
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc-before.TotalAlloc) + bufpool.Mapped() - mapped
}

func TestLargeSamplesAreStreamedHeldOnceOrRefused(t *testing.T) {
	const large = 24 << 20
	dir, files := tarOf(t, member{"0.txt", 9}, member{"1.cls", 1}, member{"1.bin", large}, member{"1.txt", 5}, member{"2.txt", 3},
		member{"3.bin", 5 << 20}, member{"3.npy", 3 << 20}, member{"4.bin", large})
	within := func(what string, limit int64, work func()) {
		t.Helper()
		took := allocated(work)
		check.True(t, took < limit, "%s took %d bytes", what, took)
	}
	f, d, _ := open(t.Context(), t, dir, fetch.Config{})
	within("listing", large/8, func() {
		samples, fields, err := f.Count(t.Context(), d.Dataset)
		check.Equal(t, fmt.Sprint(samples, fields, err), "5 map[bin:3 cls:1 npy:1 txt:3] <nil>")
	})
	within("reading", large*3/2, func() {
		fields, err := readAll(t, f, d, files)
		check.True(t, err == nil && fields == len(files), "%d fields: %v", fields, err)
	})

	f, d, _ = open(t.Context(), t, dir, fetch.Config{Memory: large / 2, Fields: []string{"txt"}})
	fields, err := readAll(t, f, d, files)
	check.True(t, err == nil && fields == 3, "%d small fields: %v", fields, err)
	f, d, _ = open(t.Context(), t, dir, fetch.Config{Memory: large / 2})
	_, err = readAll(t, f, d, files)
	check.ErrorContains(t, err, `sample "1" takes 24 MiB`, "raise it to at least 120 MiB")

	shard, err := os.ReadFile(filepath.Join(dir, "a.tar"))
	check.NoError(t, err)
	var zipped bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&zipped, gzip.HuffmanOnly)
	_, _ = zipper.Write(shard) // to memory
	check.NoError(t, zipper.Close())
	for _, stored := range [][]byte{shard, zipped.Bytes()} {
		within("indexing", large/2, func() {
			_, _, err := tarshard.BuildIndex(bytes.NewReader(stored))
			check.NoError(t, err)
		})
	}

	zippedDir := fixture.Files{"a.tgz": zipped.Bytes()}.Write(t)
	index(t, zippedDir)
	f, d, _ = open(t.Context(), t, zippedDir, fetch.Config{})
	fields, err = readAll(t, f, d, files)
	check.True(t, err == nil && fields == len(files) && d.Shards[0].Chunks() > 1, "%d fields in %d gzip chunks: %v", fields, d.Shards[0].Chunks(), err)

	index(t, dir)
	cache := t.TempDir()
	f, d, _ = open(t.Context(), t, dir, fetch.Config{Memory: large / 2, CacheDir: cache})
	within("staging", large/8, func() {
		_, err := f.Stage(t.Context(), d, func(int, int) bool { return true }, func(int64, int64) {})
		check.NoError(t, err)
	})
	_, err = readAll(t, f, d, files)
	check.True(t, errors.Is(err, tuning.ErrTooSmall), "an indexed read: %v", err)
	f, d, log := open(t.Context(), t, dir, fetch.Config{CacheDir: cache})
	check.NoError(t, os.Truncate(filepath.Join(dir, "a.tar"), 0)) // so that all must come from the cache
	fields, err = readAll(t, f, d, files)
	check.True(t, err == nil && fields == len(files) && log.Count("WARN") == 0, "%d staged fields: %v", fields, err)
}

func TestStagingKeepsToTheLimitOnOpenFiles(t *testing.T) {
	dir, _ := fixture.Random(3, 60, 600<<10).Pack(t, "", writer.Options{ShardSamples: 20})
	web := served.Web(t, dir)
	web.Set(faultproxy.Link{Latency: 20 * time.Millisecond}) // so that the requests overlap
	var limit syscall.Rlimit
	check.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	defer syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) //nolint:errcheck // it is the limit that we had
	check.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 56, Max: limit.Max}))
	f, d, log := open(t.Context(), t, web.URL, fetch.Config{CacheDir: t.TempDir()})
	_, err := f.Stage(t.Context(), d, func(int, int) bool { return true }, func(int64, int64) {})
	check.NoError(t, err)
	check.Equal(t, log.Count("WARN"), 0)
}
