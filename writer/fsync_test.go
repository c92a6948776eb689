package writer_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

// The test runs itself under strace, and the traced run writes the same dataset into two folders.
func TestCreateWaitsForTheDiskUnlessToldNotTo(t *testing.T) {
	if dir := os.Getenv("SHARDCTL_TRACED_DIR"); dir != "" {
		for name, opts := range map[string]writer.Options{"durable": {}, "hasty": {NoFsync: true}} {
			w, err := writer.Create(t.Context(), filepath.Join(dir, name), opts)
			check.NoError(t, err)
			check.NoError(t, w.Write(tarshard.Sample{Key: "a", Fields: []tarshard.Field{{Name: "txt", Data: []byte("text")}}}))
			_, err = w.Close()
			check.NoError(t, err)
		}
		return
	}
	if exec.Command("strace", "-o", os.DevNull, "true").Run() != nil {
		check.Missing(t, "strace")
	}
	dir := t.TempDir()
	t.Setenv("SHARDCTL_TRACED_DIR", dir)
	calls, err := exec.Command("strace", "-f", "--seccomp-bpf", "-y", "-e", "trace=fsync", os.Args[0], "-test.run=^"+t.Name()+"$").CombinedOutput()
	check.True(t, err == nil, "%v: %s", err, calls)
	for path, want := range map[string]bool{`/durable/\.shard-000000\.tar`: true, `/durable/.*shard\.json`: true, `/hasty/`: false} {
		check.True(t, regexp.MustCompile(`fsync\(.*`+path).Match(calls) == want, "%s: want synced %v in\n%s", path, want, calls)
	}
	check.Equal(t, fixture.Read(t, filepath.Join(dir, "hasty")), fixture.Read(t, filepath.Join(dir, "durable")))
}
