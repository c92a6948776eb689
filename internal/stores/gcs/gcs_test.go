package gcs

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/emulators"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/store"
)

func TestMain(m *testing.M) { check.Main(m) }

func open(t *testing.T, root string, opts Options) *bucket {
	s, err := Open(root, opts)
	check.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s.(*bucket)
}

func read(t *testing.T, s store.Store, name string, part store.Range) []byte {
	body, _, err := s.Get(t.Context(), name, part)
	check.NoError(t, err)
	defer body.Close()
	data, err := io.ReadAll(body)
	check.NoError(t, err)
	return data
}

func TestManyPartsAreComposedInOrderThoughRepliesAreLost(t *testing.T) {
	server, link := emulators.ServeGCS(t)
	s := retry.Wrap(open(t, server.Root, Options{}), slog.Default())
	for _, parts := range []int{32, 33, 63, 64, 100} {
		upload, err := s.Begin(t.Context(), "a/x")
		check.NoError(t, err)
		var want []byte
		for n := range parts {
			check.NoError(t, upload.Put(t.Context(), n, []byte{byte(n)}))
			want = append(want, byte(n))
		}
		link.Set(faultproxy.Link{Fault: faultproxy.Reset, Share: 0.02})
		check.NoError(t, upload.Commit(t.Context()))
		link.Set(faultproxy.Link{})
		check.Equal(t, read(t, s, "a/x", store.Range{}), want)
		for object, err := range s.Entries(t.Context(), "", true) {
			check.NoError(t, err)
			check.Equal(t, object.Name, "a/x")
		}
	}
	check.True(t, link.Fired.Load() > 0, "no reply was lost")
}

// The service deletes the parts as it composes them, so a second try finds them gone.
func TestACommitWhoseReplyIsLostSucceeds(t *testing.T) {
	server, _ := emulators.ServeGCS(t)
	s := open(t, server.Root, Options{})
	begun, err := s.Begin(t.Context(), "x")
	check.NoError(t, err)
	check.NoError(t, begun.Put(t.Context(), 0, []byte("data")))
	check.NoError(t, begun.Commit(t.Context()))
	begun.(*upload).head, begun.(*upload).next = "", 0
	check.NoError(t, begun.Commit(t.Context()))
	check.Equal(t, string(read(t, s, "x", store.Range{})), "data")
}

func TestAnObjectThatIsMarkedAsGzipComesAsItIsStored(t *testing.T) {
	server, _ := emulators.ServeGCS(t)
	var stored bytes.Buffer
	compressor := gzip.NewWriter(&stored)
	_, err := compressor.Write(make([]byte, 1000))
	check.NoError(t, errors.Join(err, compressor.Close()))
	reply, err := http.Post(server.URL+"/upload/storage/v1/b/datasets/o?uploadType=media&name=x&contentEncoding=gzip", "application/x-tar", bytes.NewReader(stored.Bytes()))
	check.NoError(t, err)
	check.NoError(t, reply.Body.Close())
	check.Equal(t, read(t, open(t, server.Root, Options{}), "x", store.Range{Offset: 2, Length: 12}), stored.Bytes()[2:14])
}

func TestDefaultCredentials(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.URL.Path == "/token" && r.URL.RawQuery == "revoked":
			http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
		case r.URL.Path == "/token":
			fmt.Fprint(w, `{"access_token": "of-user", "expires_in": 3600}`)
		case strings.HasSuffix(r.URL.Path, "/service-accounts/default/token"):
			fmt.Fprint(w, `{"access_token": "of-machine", "expires_in": 3600}`)
		case strings.HasPrefix(r.URL.Path, "/storage/"):
			fmt.Fprint(w, r.Header.Get("Authorization"), "|", r.Header.Get("X-Goog-User-Project"))
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	t.Setenv("STORAGE_EMULATOR_HOST", "")
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	t.Setenv("HOME", t.TempDir())
	t.Setenv("CLOUDSDK_CONFIG", "")
	openAtMock := func(opts Options) store.Store {
		b := open(t, "gs://bucket", opts)
		b.endpoint = &url.URL{Scheme: "http", Host: server.Listener.Addr().String()}
		return b
	}
	sent := func(opts Options) string { return string(read(t, openAtMock(opts), "x", store.Range{})) }
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check.NoError(t, err)
	logIn := func(state string) { // as a service account, since only its file can name the server that gives tokens
		file := filepath.Join(os.Getenv("HOME"), ".config/gcloud/application_default_credentials.json")
		check.NoError(t, os.MkdirAll(filepath.Dir(file), 0o777))
		check.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `{"type": "service_account", "client_email": "a@b", "private_key": %q, "token_uri": %q, "project_id": "mine"}`,
			pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), server.URL+"/token?"+state), 0o600))
	}
	expectFinal := func(parts ...string) {
		_, err := openAtMock(Options{}).Stat(t.Context(), "x")
		check.ErrorContains(t, err, parts...)
		_, isTransient := errors.AsType[*store.Transient](err)
		check.True(t, !isTransient, "it would be tried again: %v", err)
	}

	expectFinal("no credentials", "gcloud auth application-default login", "Options.S3.Anonymous") // the variable names a missing file
	check.Equal(t, sent(Options{Anonymous: true}), "|")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	check.Equal(t, sent(Options{}), "Bearer of-machine|")
	logIn("valid")
	check.Equal(t, sent(Options{}), "Bearer of-user|")
	check.Equal(t, sent(Options{RequesterPays: true}), "Bearer of-user|mine")
	logIn("revoked")
	expectFinal("invalid_grant", "gcloud auth")
}
