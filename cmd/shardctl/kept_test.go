package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/hubserver"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/internal/testkit/served"
	"github.com/shardctl/shardctl/writer"
)

// foreignShards returns a folder of three shards of ten samples, without an index. Their sizes do not depend on the seed.
func foreignShards(t *testing.T, seed byte) string {
	dir, _ := fixture.Random(seed, 30, 100).Pack(t, "", writer.Options{ShardSamples: 10})
	check.NoError(t, os.RemoveAll(dir+"/.shardctl"))
	return dir
}

// expectIndexed goes by columns, which refuses shards without an index.
func expectIndexed(t *testing.T, source string) {
	t.Helper()
	shardctl(t, "columns", source)
}

func expectUnindexed(t *testing.T, source string, warning ...string) {
	t.Helper()
	start(t, "columns", source).expectFailure(t, append(warning, "has no index")...)
}

func TestTheIndexOfADatasetOnTheHubIsKept(t *testing.T) {
	t.Setenv("SHARDCTL_CACHE", t.TempDir())
	const source = "hf://datasets/a/b"
	server, dir, other := hubserver.Serve(t), foreignShards(t, 1), foreignShards(t, 2)
	first := server.MustPush(t, "a/b", "main", dir)
	read := func(args ...string) []string {
		return digests(shardctl(t, append([]string{"read", "--keys", "--digest", "--seed", "3"}, args...)...))
	}
	readLocally := func() []string {
		index := t.TempDir()
		shardctl(t, "index", dir, "--out", index)
		return read(dir, "--index", index)
	}

	shardctl(t, "index", source+"/shard-00000{0,1}.tar")
	expectIndexed(t, source+"/shard-000001.tar")
	expectUnindexed(t, source, "shard-000002.tar is not in it")
	expectUnindexed(t, source+"/*.tar", "shard-000002.tar is not in it")
	shardctl(t, "index", source)
	want := readLocally()
	server.Resolves.Store(0)
	check.Equal(t, read(source, "--cache", "off"), want)
	check.Equal(t, server.Resolves.Load(), 3)
	check.Equal(t, read(source+"@"+first+"/*.tar", "--cache", t.TempDir()), want)

	check.NoError(t, os.Rename(other+"/shard-000001.tar", dir+"/shard-000001.tar"))
	server.MustPush(t, "a/b", "main", dir)
	expectUnindexed(t, source, "shard-000001.tar has changed")
	server.Resolves.Store(0)
	shardctl(t, "index", source)
	check.Equal(t, server.Resolves.Load(), 1)
	check.Equal(t, read(source), readLocally())

	shardctl(t, "sync", source)
	want = readLocally()
	server.Hub.Close()
	check.Equal(t, read(source), want)
}

func TestTheIndexOfAWebServerIsKept(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("SHARDCTL_CACHE", cache)
	dir := foreignShards(t, 1)
	web := served.Web(t, dir).URL
	source := web + "/shard-00000{0..1}.tar"
	start(t, "index", source, "--cache", "off").expectFailure(t, "read-only", "no cache", "--out DIR")

	named := t.TempDir()
	shardctl(t, "index", source, "--cache", named)
	expectUnindexed(t, source)
	shardctl(t, "read", source, "--cache", named, "--where", "cls > 3")

	shardctl(t, "index", source)
	expectIndexed(t, source)
	start(t, "info", web).expectFailure(t, "cannot be listed") // and does not give two of its three shards

	manifests, err := filepath.Glob(cache + "/*/*/.shardctl/shard.json")
	check.True(t, err == nil && len(manifests) == 1, "%v, %v", manifests, err)
	fixture.FlipBit(t, manifests[0], 40)
	expectUnindexed(t, source, "damaged manifest")
	shardctl(t, "index", source)
	expectIndexed(t, source)

	packed, _ := fixture.Random(1, 5, 100).Pack(t, "", writer.Options{})
	p := start(t, "index", served.Web(t, packed).URL, "--json")
	check.True(t, p.lines(t)[0].Samples == 5 && strings.Contains(p.stderr.String(), "an index of its own"), "%s", &p.stderr)
}

func TestABucketsOwnIndexReplacesTheKeptOne(t *testing.T) {
	t.Setenv("SHARDCTL_CACHE", t.TempDir())
	server, _ := s3server.Fake(t)
	var isReadOnly atomic.Bool
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isReadOnly.Load() && r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		s3server.Forward(server.URL).ServeHTTP(w, r)
	}))
	defer front.Close()
	t.Setenv("AWS_ENDPOINT_URL", front.URL)
	const source = "s3://datasets/theirs"
	shardctl(t, "sync", foreignShards(t, 1), "--to", source)
	for _, readOnly := range []bool{true, false} {
		isReadOnly.Store(readOnly)
		p := start(t, "index", source)
		p.lines(t)
		check.Equal(t, strings.Contains(p.stdout.String(), "kept in the cache"), readOnly)
		expectIndexed(t, source)
		kept, _ := filepath.Glob(os.Getenv("SHARDCTL_CACHE") + "/*/*/versions/*")
		check.Equal(t, len(kept) > 0, readOnly)
	}
}
