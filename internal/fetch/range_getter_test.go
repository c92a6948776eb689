package fetch_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/served"
	"github.com/shardctl/shardctl/store"
	"github.com/shardctl/shardctl/writer"
)

// plainServer ignores ranges, and sends neither an ETag nor a date.
type plainServer struct {
	*httptest.Server
	mu      sync.Mutex
	gets    int // of shards
	spoiled int // the number of the one to spoil
}

func startPlainServer(t *testing.T, dir string) *plainServer {
	s, files := &plainServer{}, fixture.Read(t, dir)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, ok := files[r.URL.Path[1:]]
		if !ok {
			http.NotFound(w, r)
			return
		}
		s.mu.Lock()
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, ".tar") {
			s.gets++
			if s.gets == s.spoiled {
				data = bytes.Clone(data)
				data[len(data)/2]++
			}
		}
		s.mu.Unlock()
		w.Header().Set("Expires", "0")
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		_, _ = w.Write(data) // the client may have hung up
	}))
	t.Cleanup(s.Close)
	return s
}

func open(ctx context.Context, t *testing.T, source string, config fetch.Config) (*fetch.Fetcher, fetch.Dataset, *fixture.Log) {
	t.Helper()
	log := &fixture.Log{}
	config.Log, config.CacheSize = log.Logger(), 1<<30
	f, err := fetch.New(config)
	check.NoError(t, err)
	t.Cleanup(func() { check.NoError(t, f.Close()); check.Equal(t, f.Held(), 0) })
	d, err := f.Open(ctx, source)
	check.NoError(t, err)
	return f, d, log
}

// checkSamples holds a part's fields against the files, and counts them.
func checkSamples(t *testing.T, part *fetch.Part, files fixture.Files) (count int) {
	t.Helper()
	for n := range int32(part.Len()) {
		key, fields, err := part.AppendFields(nil, n)
		check.NoError(t, err)
		for _, field := range fields {
			check.True(t, bytes.Equal(field.Data, files[key+"."+field.Name]), "%s.%s is wrong", key, field.Name)
			count++
		}
	}
	return count
}

func TestAServerWithoutRangesSendsEachShardOnce(t *testing.T) {
	files := fixture.Random(1, 120, 100<<10)
	dir, size := files.Pack(t, "", writer.Options{ShardSamples: 40})
	for _, c := range []struct {
		cache         string
		spoiled, gets int
	}{{fetch.CacheOff, 0, 4}, {t.TempDir(), 0, 4}, {fetch.CacheOff, 2, 5}} { // one more, which asks for a size
		server, meter, temp := startPlainServer(t, dir), &retry.Meter{}, t.TempDir()
		server.spoiled = c.spoiled
		t.Setenv("TMPDIR", temp)
		ctx := retry.WithMeter(t.Context(), meter)
		f, d, log := open(ctx, t, server.URL, fetch.Config{CacheDir: c.cache})
		var parts []*fetch.Part
		for want := range fetch.AllChunks(fetch.ForSamples, d.Shards...) {
			parts = append(parts, f.Start(ctx, want)...)
		}
		count := 0
		for _, part := range parts {
			check.NoError(t, part.Wait(ctx))
			count += checkSamples(t, part, files)
			part.Release()
		}
		check.Equal(t, []int{count, server.gets, log.Count("ignores requests for ranges"), len(fixture.Read(t, temp))}, []int{len(files), c.gets, 1, 0})
		check.True(t, c.spoiled > 0 || (meter.Bytes.Load() > size && meter.Bytes.Load() < size*101/100), "counted %d bytes for %d", meter.Bytes.Load(), size)
	}
}

func TestShardsWithoutAnIndexOrADateAreRead(t *testing.T) {
	files := fixture.Random(2, 30, 100<<10)
	dir, _ := files.Pack(t, "", writer.Options{ShardSamples: 10})
	check.NoError(t, os.RemoveAll(filepath.Join(dir, ".shardctl")))
	server, count := startPlainServer(t, dir), 0
	f, d, log := open(t.Context(), t, server.URL+"/shard-00000{0..2}.tar", fetch.Config{CacheDir: t.TempDir()})
	for part, err := range f.Parts(t.Context(), d.Dataset) {
		check.NoError(t, err)
		count += checkSamples(t, part, files)
	}
	check.Equal(t, []int{count, server.gets, log.Count("WARN")}, []int{len(files), 4, 0})
}

func TestBytesThatArePassedOverAreCounted(t *testing.T) {
	web, meter := served.Web(t, fixture.Files{"a.tar": make([]byte, 1<<20)}.Write(t)), &retry.Meter{}
	web.Set(faultproxy.Link{Fault: faultproxy.IgnoreRange, Share: 1})
	inner, err := store.HTTP(web.URL)
	check.NoError(t, err)
	body, _, err := retry.Wrap(inner, nil).Get(retry.WithMeter(t.Context(), meter), "a.tar", store.Range{Offset: 900_000, Length: 10})
	check.NoError(t, err)
	defer body.Close()
	got, err := new(bytes.Buffer).ReadFrom(body)
	check.Equal(t, fmt.Sprint(got, err, meter.Bytes.Load()), "10 <nil> 900010")
}
