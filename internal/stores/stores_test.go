// Package stores_test holds every remote store, behind the fault proxy, to the same tests.
package stores_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/emulators"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/hubserver"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/internal/testkit/storetest"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/store"
	"github.com/shardctl/shardctl/writer"
)

func TestMain(m *testing.M) { check.Main(m) }

var quiet = slog.New(slog.DiscardHandler)

// harness is an empty store that is running.
type harness struct {
	root  string
	links []*faultproxy.Proxy
	// A store that is read-only is filled by writing to folder and then calling publish.
	folder  string
	publish func()
}

var harnesses = map[string]func(*testing.T) harness{
	"MinIO": func(t *testing.T) harness {
		_, link := s3server.Real(t)
		return harness{root: "s3://" + s3server.Bucket, links: []*faultproxy.Proxy{link}}
	},
	"fake-gcs-server": func(t *testing.T) harness {
		server, link := emulators.ServeGCS(t)
		return harness{root: server.Root, links: []*faultproxy.Proxy{link}}
	},
	"Azurite": func(t *testing.T) harness {
		server, link := emulators.ServeAzure(t)
		return harness{root: server.Root, links: []*faultproxy.Proxy{link}}
	},
	"Hub": func(t *testing.T) harness {
		server, dir := hubserver.Serve(t), t.TempDir()
		server.PageSize = 2
		return harness{"hf://datasets/a/b", []*faultproxy.Proxy{server.Hub, server.CDN}, dir, func() { server.MustPush(t, "a/b", "main", dir) }}
	},
	"a web server that redirects": func(t *testing.T) harness {
		dir := t.TempDir()
		link := func(handler http.HandlerFunc) *faultproxy.Proxy {
			server := httptest.NewServer(handler)
			proxy := faultproxy.Start(server.URL, faultproxy.Link{})
			t.Cleanup(server.Close)
			t.Cleanup(proxy.Close)
			return proxy
		}
		cdn := link(func(w http.ResponseWriter, r *http.Request) {
			data, _ := os.ReadFile(filepath.Join(dir, r.URL.Path))
			w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
			http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
		})
		home := link(func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, cdn.URL+r.URL.EscapedPath(), http.StatusFound)
		})
		return harness{home.URL, []*faultproxy.Proxy{home, cdn}, dir, func() {}}
	},
}

func open(t *testing.T, location string) dataset.Place {
	stores := &dataset.Stores{Log: quiet}
	t.Cleanup(stores.Close)
	place, err := stores.Folder(t.Context(), location)
	check.NoError(t, err)
	return place
}

// with repeats a test until a fault has struck.
func (h harness) with(t *testing.T, fault faultproxy.Fault, share float64, test func()) {
	fired := func() (count int64) {
		for _, link := range h.links {
			count += link.Fired.Load()
		}
		return count
	}
	for _, link := range h.links {
		link.Set(faultproxy.Link{Fault: fault, Share: share})
		defer link.Set(faultproxy.Link{})
	}
	for before, try := fired(), 0; fired() == before; try++ {
		check.True(t, try < 20, "%s never struck", fault)
		test()
	}
}

func TestEveryStore(t *testing.T) {
	for name, start := range harnesses {
		t.Run(name, func(t *testing.T) {
			h := start(t)
			t.Run("suite", h.passesTheSuite)
			t.Run("faults", h.survivesFaults)
			if h.folder == "" {
				t.Run("late commit", h.refusesALateCommit)
				t.Run("copy", h.copies)
			}
		})
	}
}

// passesTheSuite runs it beneath the retries, so that a failure that is wrongly classed as final shows too.
func (h harness) passesTheSuite(t *testing.T) {
	h.with(t, faultproxy.Unavailable, 0.2, func() {
		if h.folder == "" {
			s := open(t, h.root).Store
			storetest.Run(t, s, s)
			return
		}
		storetest.RunPinned(t, func() store.Store {
			h.publish()
			return open(t, h.root).Store
		}, must(store.Folder(h.folder)))
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func readAll(t *testing.T, source string) fixture.Files {
	r, err := reader.Open(t.Context(), source, reader.Options{CacheDir: "off", Logger: quiet})
	check.NoError(t, err)
	defer r.Close()
	files := fixture.Files{}
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		for _, sample := range batch.Samples {
			for _, field := range sample.Fields {
				name := sample.Key + "." + field.Name
				check.True(t, files[name] == nil, "%s came twice", name)
				files[name] = bytes.Clone(field.Data)
			}
		}
	}
	return files
}

func (h harness) survivesFaults(t *testing.T) {
	files, opts, source := fixture.Random(1, 40, 50<<10), writer.Options{ShardSamples: 10, Overwrite: true}, h.root+"/faults"
	if h.folder == "" {
		for _, fault := range []faultproxy.Fault{faultproxy.Unavailable, faultproxy.Reset} {
			h.with(t, fault, 0.15, func() { files.Pack(t, source, opts) })
		}
	} else {
		files.Pack(t, h.folder+"/faults", opts)
		h.publish()
	}
	faults := []faultproxy.Fault{faultproxy.Reset, faultproxy.Unavailable, faultproxy.Corrupt, faultproxy.IgnoreRange, faultproxy.Stall}
	if strings.HasPrefix(h.root, "az:") || strings.HasPrefix(h.root, "s3:") { // their ranges are signed, so a proxy cannot drop them
		faults = slices.DeleteFunc(faults, func(fault faultproxy.Fault) bool { return fault == faultproxy.IgnoreRange })
	}
	usual := retry.Default
	defer func() { retry.Default = usual }()
	for _, fault := range faults {
		if fault == faultproxy.Stall {
			retry.Default.Stall, retry.Default.Startup = 500*time.Millisecond, time.Minute
		}
		h.with(t, fault, 0.15, func() { check.Equal(t, readAll(t, source), files) })
	}
}

// refusesALateCommit is what keeps a writer that has lost its lock from replacing the new owner's shard.
func (h harness) refusesALateCommit(t *testing.T) {
	place := open(t, h.root)
	var uploads []store.Upload
	for _, content := range []string{"old", "new"} {
		upload, err := place.Store.Begin(t.Context(), "late/x")
		check.NoError(t, err)
		check.NoError(t, upload.Put(t.Context(), 0, []byte(content)))
		uploads = append(uploads, upload)
	}
	check.NoError(t, uploads[1].Commit(t.Context()))
	check.True(t, uploads[0].Commit(t.Context()) != nil, "the late commit has succeeded")
	check.Equal(t, string(must(place.Read(t.Context(), "late/x", 10))), "new")
	for object, err := range open(t, h.root+"/late").Tree(t.Context()) {
		check.NoError(t, err)
		check.Equal(t, object.Name, "late/x")
	}
}

func (h harness) copies(t *testing.T) {
	place, content := open(t, h.root), make([]byte, 1000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	check.NoError(t, place.Put(t.Context(), "copy/.a b.new", content))
	copier := place.Store.(*retry.Store).Store.(interface {
		Copy(ctx context.Context, from, to string) error
	})
	check.NoError(t, copier.Copy(t.Context(), "copy/.a b.new", "copy/a b"))
	check.Equal(t, must(place.Read(t.Context(), "copy/a b", 1000)), content)
}
