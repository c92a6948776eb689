package emulators

import (
	"errors"
	"os/exec"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
)

// ServeGCS starts fake-gcs-server for the length of a test, and points the environment at a proxy in front of it.
func ServeGCS(t *testing.T) (*Server, *faultproxy.Proxy) {
	t.Helper()
	server, err := GCS()
	return serve(t, server, err)
}

// ServeAzure is ServeGCS with Azurite.
func ServeAzure(t *testing.T) (*Server, *faultproxy.Proxy) {
	t.Helper()
	server, err := Azure(t.TempDir())
	return serve(t, server, err)
}

func serve(t *testing.T, s *Server, startErr error) (*Server, *faultproxy.Proxy) {
	t.Helper()
	if missing, ok := errors.AsType[*exec.Error](startErr); ok {
		check.Missing(t, missing.Name)
	}
	check.NoError(t, startErr)
	proxy := faultproxy.Start(s.URL, faultproxy.Link{})
	t.Cleanup(s.Close)
	t.Cleanup(proxy.Close)
	for name, value := range s.Env(proxy.URL) {
		t.Setenv(name, value)
	}
	return s, proxy
}
