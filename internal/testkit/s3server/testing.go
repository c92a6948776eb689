package s3server

import (
	"os/exec"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
)

// Fake starts the embedded server for the length of a test, and points the environment at a proxy in front of it.
func Fake(t *testing.T) (*Server, *faultproxy.Proxy) {
	t.Helper()
	server, err := Embedded()
	check.NoError(t, err)
	return server, server.serve(t)
}

// Real is Fake with MinIO.
func Real(t *testing.T) (*Server, *faultproxy.Proxy) {
	t.Helper()
	if _, err := exec.LookPath("minio"); err != nil {
		check.Missing(t, "minio")
	}
	server, err := MinIO(t.TempDir())
	check.NoError(t, err)
	return server, server.serve(t)
}

func (s *Server) serve(t *testing.T) *faultproxy.Proxy {
	proxy := faultproxy.Start(s.URL, faultproxy.Link{})
	t.Cleanup(s.Close)
	t.Cleanup(proxy.Close)
	for name, value := range Env(proxy.URL) {
		t.Setenv(name, value)
	}
	return proxy
}
