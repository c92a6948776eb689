package dataset

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestALongPatternFailsAtItsFirstMissingShard(t *testing.T) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if r.URL.Path >= "/00010" || !strings.HasSuffix(r.URL.Path, ".tar") {
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	stores := &Stores{Log: slog.New(slog.DiscardHandler)}
	defer stores.Close()
	source, err := Parse(t.Context(), stores, server.URL+"/{00000..49999}/a.tar", "")
	check.NoError(t, err)
	_, err = source.Resolve(t.Context())
	check.ErrorContains(t, err, "/00010/a.tar: not found")
	check.True(t, requests.Load() < 100, "%d requests", requests.Load())
}

func TestAPatternFindsShardsUnderTheirStagedNames(t *testing.T) {
	dir, staged := t.TempDir(), catalog.StagedName("x-0.tar")
	addSet(t, dir, "x")
	place, err := (&Stores{}).Folder(t.Context(), dir)
	check.NoError(t, err)
	manifest, err := place.Manifest(t.Context(), "x")
	check.NoError(t, err)
	manifest.Shards[0].Name = staged
	check.NoError(t, place.PutManifest(t.Context(), "x", manifest))
	check.NoError(t, place.Put(t.Context(), staged, []byte{1}))
	_, d := open(t, dir+"/x-{0..0}.tar", &bytes.Buffer{})
	check.Equal(t, []any{d.Indexed, d.Shards[0].Name}, []any{true, staged})
}
