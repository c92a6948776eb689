package hubserver

import (
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
)

// Serve starts a mock for the length of a test, and points the environment at it.
func Serve(t *testing.T) *Server {
	s := Start(t.TempDir(), faultproxy.Link{})
	t.Cleanup(s.Close)
	t.Setenv("HF_ENDPOINT", s.Hub.URL)
	return s
}

// MustPush is Push for a test.
func (s *Server) MustPush(t *testing.T, name, revision, folder string) (commit string) {
	t.Helper()
	commit, err := s.Push(name, revision, folder)
	check.NoError(t, err)
	return commit
}
