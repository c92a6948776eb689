package store_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/storetest"
	"github.com/shardctl/shardctl/store"
)

func TestFolder(t *testing.T) {
	folder, err := store.Folder(t.TempDir())
	check.NoError(t, err)
	storetest.Run(t, folder, folder)
}

func TestHTTP(t *testing.T) {
	for _, honoursRanges := range []bool{true, false} {
		dir := t.TempDir()
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery != "signature=secret" {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			if !honoursRanges {
				r.Header.Del("Range")
			}
			data, _ := os.ReadFile(filepath.Join(dir, r.URL.Path))
			w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
			http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
		}))
		defer server.Close()
		web, err := store.HTTP(server.URL + "/data?signature=secret")
		check.NoError(t, err)
		folder, err := store.Folder(filepath.Join(dir, "data"))
		check.NoError(t, err)
		storetest.Run(t, web, folder)
	}
}

func TestHTTPKeepsSecretsOutOfMessages(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	server.Close()
	web, err := store.HTTP(strings.Replace(server.URL, "//", "//user:secret@", 1) + "/data?signature=secret")
	check.NoError(t, err)
	check.Equal(t, web.URL("a.tar"), server.URL+"/data/a.tar")
	_, err = web.Stat(t.Context(), "a.tar")
	var transient *store.Transient
	check.True(t, errors.As(err, &transient) && !strings.Contains(err.Error(), "secret"), "got %v", err)
}
