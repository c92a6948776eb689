package hint_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shardctl/shardctl/hint"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/internal/testkit/served"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

func TestMain(m *testing.M) {
	retry.Default.FirstPause, retry.Default.MaxPause = time.Millisecond, 20*time.Millisecond
	retry.Default.LeastSilence = time.Hour // or a busy machine would add to the requests that tests count
	check.Main(m)
}

const first = "shard-000000.tar"

type answer struct {
	*http.Response
	body []byte
	err  error // of reading the body
}

func request(t *testing.T, method, url, body string, headers ...string) answer {
	t.Helper()
	r, err := http.NewRequest(method, url, strings.NewReader(body))
	check.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	var a answer
	a.Response, err = http.DefaultClient.Do(r)
	check.NoError(t, err)
	defer a.Body.Close()
	a.body, a.err = io.ReadAll(a.Body)
	return a
}

func get(t *testing.T, url string, headers ...string) answer {
	t.Helper()
	return request(t, http.MethodGet, url, "", headers...)
}

func (a answer) is(t *testing.T, status int, body []byte) {
	t.Helper()
	check.NoError(t, a.err)
	check.True(t, a.StatusCode == status && bytes.Equal(a.body, body), "%s %s: %s, and %d bytes for %d: %.100q",
		a.Request.URL.Path, a.Request.Header.Get("Range"), a.Status, len(a.body), len(body), a.body)
}

func (a answer) says(t *testing.T, status int, reason string) {
	t.Helper()
	check.True(t, a.StatusCode == status && bytes.Contains(a.body, []byte(reason)), "got %s %.200q, want %d that says %q", a.Status, a.body, status, reason)
}

// foreign indexes somebody else's shard of the set train.
func foreign(t *testing.T, name string, shard []byte) fixture.Files {
	index, _, err := tarshard.BuildIndex(bytes.NewReader(shard))
	check.NoError(t, err)
	described, err := catalog.Describe(name, index)
	check.NoError(t, err)
	check.True(t, described.Chunks() > 1, "the shard has one chunk")
	manifest, err := (&catalog.Manifest{Shards: []catalog.Shard{described}, Classes: []string{"cat"}}).Encode()
	check.NoError(t, err)
	return fixture.Files{name: shard, described.IndexName(): index, catalog.ManifestName("train"): manifest}
}

func TestFilesComeAsStoredAndThenFromTheCache(t *testing.T) {
	kinds := map[string]fixture.Files{}
	for compression, samples := range map[tarshard.Compression]int{tarshard.None: 80, tarshard.Gzip: 15, tarshard.Zstd: 15} {
		dir, _ := fixture.Random(1, samples, 60<<10).Pack(t, "", writer.Options{ShardSamples: samples - 2, Compression: compression})
		kinds[string(compression)] = fixture.Read(t, dir)
	}
	var zipped bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&zipped, gzip.BestSpeed)
	_, _ = zipper.Write(kinds["none"][first]) // to memory
	check.NoError(t, zipper.Close())
	kinds["overlapping chunks"] = foreign(t, "train-0.tgz", zipped.Bytes())
	kinds["no index"] = fixture.Files{"a b.tar": kinds["none"][first], "empty.tar": nil, "b.tgz": kinds["gzip"][first+".gz"]}

	for kind, files := range kinds {
		t.Run(kind, func(t *testing.T) {
			dir, cache, rng := files.Write(t), t.TempDir(), rand.New(rand.NewPCG(1, 1))
			for _, cacheDir := range []string{reader.CacheOff, cache, cache} {
				wasFilled := len(fixture.Read(t, cache)) > 0
				s := served.Start(t, dir, hint.Options{CacheDir: cacheDir, Memory: 2 << 20})
				for name, data := range files {
					url := s.URL + "/" + name
					for i := 0; i < 4 && len(data) > 0; i++ {
						from := rng.IntN(len(data))
						to := min(len(data), from+1+rng.IntN(1<<(7*i)))
						get(t, url, "Range", fmt.Sprintf("bytes=%d-%d", from, to-1)).is(t, http.StatusPartialContent, data[from:to])
					}
					get(t, url).is(t, http.StatusOK, data)
					check.Equal(t, request(t, http.MethodHead, url, "").ContentLength, int64(len(data)))
				}
				check.Equal(t, s.Metric(`pieces_total{from="store"}`) == 0, wasFilled)
				s.Stop()
			}
		})
	}
}

func TestAnIndexOfManyPages(t *testing.T) {
	var shard bytes.Buffer
	writeLongNames(t, &shard)
	files := foreign(t, "train-0.tar", shard.Bytes())
	s := served.Start(t, files.Write(t), hint.Options{})
	for name, data := range files {
		if strings.HasSuffix(name, ".idx") {
			check.True(t, len(data) > 600<<10, "the index has only %d bytes", len(data))
			get(t, s.URL+"/"+name, "Range", "bytes=400000-").is(t, http.StatusPartialContent, data[400000:])
			get(t, s.URL+"/"+name).is(t, http.StatusOK, data)
		}
	}
}

func TestRangesAndConditions(t *testing.T) {
	dir, _ := fixture.Random(2, 10, 1000).Pack(t, "", writer.Options{})
	data, url := fixture.Read(t, dir)[first], served.Start(t, dir, hint.Options{}).URL+"/"+first
	version := get(t, url).Header.Get("ETag")
	get(t, url, "Range", "bytes=-5").is(t, http.StatusPartialContent, data[len(data)-5:])
	get(t, url, "Range", "bytes=7-99999999", "If-Range", version).is(t, http.StatusPartialContent, data[7:])
	get(t, url, "Range", "bytes=7-", "If-Range", `"other"`).is(t, http.StatusOK, data)
	get(t, url, "Range", "bytes=0-1,5-6").is(t, http.StatusOK, data)
	get(t, url, "If-None-Match", version).is(t, http.StatusNotModified, nil)
	get(t, url, "If-Match", `"other"`).is(t, http.StatusPreconditionFailed, nil)
	get(t, url, "Range", "bytes=99999999-").says(t, http.StatusRequestedRangeNotSatisfiable, "range")
	request(t, http.MethodPut, url, "").says(t, http.StatusMethodNotAllowed, "GET")
}

func TestFaultsOfTheLinkStayHidden(t *testing.T) {
	_, proxy := s3server.Fake(t)
	files := fixture.Random(3, 15, 40<<10)
	dir, _ := files.Pack(t, "", writer.Options{})
	source, _ := files.Pack(t, "s3://datasets/d", writer.Options{})
	for _, fault := range []faultproxy.Fault{faultproxy.Corrupt, faultproxy.Reset, faultproxy.Unavailable, faultproxy.IgnoreRange} {
		proxy.Set(faultproxy.Link{Fault: fault, Share: 0.4})
		for proxy.Fired.Store(0); proxy.Fired.Load() < 3; {
			s := served.Start(t, source, hint.Options{})
			for name, data := range fixture.Read(t, dir) {
				get(t, s.URL+"/"+name).is(t, http.StatusOK, data)
			}
			s.Stop()
		}
	}
}

func TestDamageIsNeverSent(t *testing.T) {
	dir, _ := fixture.Random(4, 60, 40<<10).Pack(t, "", writer.Options{})
	data, cache, log := fixture.Read(t, dir)[first], t.TempDir(), &fixture.Log{}
	url := served.Start(t, dir, hint.Options{CacheDir: cache, Logger: log.Logger()}).URL + "/" + first
	fixture.FlipBit(t, filepath.Join(dir, first), len(data)/2)
	cut := get(t, url)
	check.True(t, cut.err != nil && len(cut.body) <= len(data)/2 && bytes.HasPrefix(data, cut.body), "got %d bytes and %v", len(cut.body), cut.err)
	check.True(t, len(cut.body)%512 != 0, "it broke off between two members, which Python takes for the end")
	get(t, url, "Range", fmt.Sprintf("bytes=%d-", len(cut.body))).says(t, http.StatusFailedDependency, "checksum mismatch")
	check.Equal(t, log.Count("checksum mismatch"), 1)

	fixture.FlipBit(t, filepath.Join(dir, first), len(data)/2)
	entries, _ := filepath.Glob(cache + "/*/groups/*/c0")
	fixture.FlipBit(t, entries[0], 600)
	get(t, url).is(t, http.StatusOK, data)
	check.Equal(t, log.Count("is damaged ("), 1)
}

func TestAReplacedShardWithoutAnIndexIsNotMixedIn(t *testing.T) {
	old := bytes.Repeat([]byte("old."), 1<<20)
	dir := fixture.Files{"a.tar": old}.Write(t)
	url := served.Start(t, dir, hint.Options{}).URL + "/a.tar"
	get(t, url, "Range", "bytes=0-9").is(t, http.StatusPartialContent, old[:10])
	check.NoError(t, os.Rename(fixture.Files{"new": bytes.Repeat([]byte("new."), 1<<20)}.Write(t)+"/new", dir+"/a.tar"))
	cut := get(t, url)
	check.True(t, cut.err != nil && bytes.HasPrefix(old, cut.body), "got %d bytes and %v", len(cut.body), cut.err)
	get(t, url, "Range", "bytes=-9").says(t, http.StatusFailedDependency, "changed")
}

func TestOnlyWhatItWasStartedWithIsServed(t *testing.T) {
	root := fixture.Files{"train/notes.txt": []byte("private")}.Write(t)
	fixture.Random(5, 30, 100).Pack(t, root+"/train", writer.Options{ShardSamples: 10, Overwrite: true})
	fixture.Random(6, 5, 100).Pack(t, root+"/val", writer.Options{})
	files := fixture.Read(t, root)
	s := served.Start(t, root+"/train/shard-{000000..000001}.tar::"+root+"/val", hint.Options{})
	check.Equal(t, s.Folders, []string{s.URL + "/train/", s.URL + "/val/"})
	for _, name := range []string{"train/" + first, "val/" + first, "val/.shardctl/shard.json"} {
		get(t, s.URL+"/"+name).is(t, http.StatusOK, files[name])
	}
	get(t, s.URL+"/shard-000001.tar").is(t, http.StatusOK, files["train/shard-000001.tar"])
	for _, name := range []string{"", first, "train/notes.txt", "train/shard-000002.tar", "val/%2e%2e/train/notes.txt"} {
		get(t, s.URL+"/"+name).says(t, http.StatusNotFound, "no such shard")
	}
	manifest, err := catalog.ParseManifest(get(t, s.URL+"/train/.shardctl/shard.json").body)
	check.NoError(t, err)
	check.Equal(t, len(manifest.Shards), 2)
}

func TestAReaderFindsAnySetAtTheRoot(t *testing.T) {
	var shard bytes.Buffer
	writeLongNames(t, &shard)
	s := served.Start(t, foreign(t, "train-0.tar", shard.Bytes()).Write(t), hint.Options{})
	for _, source := range []string{s.URL, s.URL + "/train-0.tar"} {
		r, err := reader.Open(t.Context(), source, reader.Options{CacheDir: reader.CacheOff})
		check.NoError(t, err)
		check.Equal(t, r.Len(), longNames)
		check.Equal(t, r.Classes(), []string{"cat"})
		check.NoError(t, r.Close())
	}
	check.Equal(t, s.Metric(`pieces_total{from="store"}`), 0)
}

const longNames = 3000

func writeLongNames(t *testing.T, shard io.Writer) {
	archive := tar.NewWriter(shard)
	for i := range longNames {
		check.NoError(t, archive.WriteHeader(&tar.Header{Name: fmt.Sprint(i, strings.Repeat("k", 240), ".txt")}))
	}
	check.NoError(t, archive.Close())
}

// On one node, a reader takes the same default cache, and claims each entry before it asks the service for it.
func TestAReaderCanShareTheCache(t *testing.T) {
	dir, _ := fixture.Random(7, 20, 100).Pack(t, "", writer.Options{})
	cache := t.TempDir()
	s := served.Start(t, dir, hint.Options{CacheDir: cache})
	ctx, cancel := context.WithTimeout(t.Context(), 29*time.Second) // a claim is waited for 30 s
	defer cancel()
	r, err := reader.Open(ctx, s.URL, reader.Options{CacheDir: cache, CacheSize: 1 << 30})
	check.NoError(t, err)
	defer r.Close()
	for batch, err := range r.Epoch(ctx) {
		check.NoError(t, err)
		check.Equal(t, len(batch.Valid()), 20)
	}
}
