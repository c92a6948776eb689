package main

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/writer"
)

func inFolder(folder string, files fixture.Files) fixture.Files {
	moved := fixture.Files{}
	for name, data := range files {
		moved[folder+"/"+name] = data
	}
	return moved
}

func TestRacingAppendsLoseNothing(t *testing.T) {
	s3server.Real(t)
	for _, dest := range []string{t.TempDir(), "s3://datasets/d"} {
		want := fixture.Random(0, 4, 100)
		want.Pack(t, dest, writer.Options{})
		var added []fixture.Files
		var sources []string
		for i, folder := range []string{"a", "b", "c"} {
			added = append(added, inFolder(folder, fixture.Random(byte(i+1), 30, 100)))
			sources = append(sources, added[i].Write(t))
		}
		var racers []*process
		for _, source := range sources {
			racers = append(racers, start(t, "pack", source, dest, "--append", "--shard-samples", "3"))
		}
		for i, racer := range racers {
			if racer.Wait() == nil {
				maps.Copy(want, added[i])
			} else {
				racer.expectFailure(t, "another writer is at work")
			}
		}
		check.True(t, len(want) > 8, "%s: nobody won", dest)
		expectSameSamples(t, dest, want)
	}
}

func TestASuspendedPackKeepsItsLockAndAKilledOneDoesNot(t *testing.T) {
	old, files := inFolder("old", fixture.Random(1, 4, 100)), fixture.Random(2, 200, 100)
	source, _ := old.Pack(t, "", writer.Options{})
	dest, _ := old.Pack(t, "", writer.Options{})
	args := []string{"pack", files.Write(t), dest, "--overwrite", "--shard-samples", "1", "--json"}
	victim := start(t, args...)
	await(t, func() bool {
		_, err := os.Stat(filepath.Join(dest, ".shard-000000.tar.new"))
		return err == nil
	})
	check.NoError(t, victim.Process.Signal(syscall.SIGSTOP))
	for _, rival := range [][]string{args, {"index", dest}, {"sync", source, "--to", dest}} {
		start(t, rival...).expectFailure(t, "another writer is at work")
	}
	check.NoError(t, victim.Process.Kill())
	expectSameSamples(t, dest, old)
	again := start(t, args...) // while the victim is still a zombie
	check.True(t, again.lines(t)[0].Reused > 0 && again.stderr.Len() == 0, "it started over, or waited: %s", &again.stderr)
	_ = victim.Wait() // it was killed
	fresh, _ := files.Pack(t, "", writer.Options{ShardSamples: 1, NoFsync: true})
	check.Equal(t, fixture.Read(t, dest), fixture.Read(t, fresh))
}

func TestSyncUploadsWithTheManifestLast(t *testing.T) {
	server, _ := s3server.Real(t)
	target, err := url.Parse(server.URL)
	check.NoError(t, err)
	var mu sync.Mutex
	var last string
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead && !strings.Contains(r.URL.Path, "/locks/") {
			mu.Lock()
			last = r.URL.Path
			mu.Unlock()
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	defer front.Close()
	upload := func(source, dest string) string {
		p := start(t, "sync", source, "--to", dest, "--endpoint", front.URL)
		p.lines(t)
		return p.stdout.String()
	}
	source := t.TempDir()
	for _, files := range []fixture.Files{fixture.Random(1, 9, 100), fixture.Random(2, 4, 3<<20)} {
		files.Pack(t, source, writer.Options{ShardSamples: 4, Overwrite: true})
		check.True(t, strings.HasPrefix(upload(source, "s3://datasets/d"), "fetched"), "it sent nothing")
		check.True(t, strings.HasPrefix(upload(source, "s3://datasets/d"), "up to date"), "it sent again")
		mu.Lock()
		check.Equal(t, last, "/datasets/d/.shardctl/shard.json")
		mu.Unlock()
		expectSameSamples(t, "s3://datasets/d", files)
	}
	start(t, "read", "s3://datasets/d/shard-000001.tar").expectFailure(t, "not found")

	// What was appended to a copy is not deleted by the next sync.
	inFolder("more", fixture.Random(3, 1, 100)).Pack(t, "s3://datasets/d", writer.Options{Append: true})
	start(t, "sync", source, "--to", "s3://datasets/d").expectFailure(t, "in the way")

	check.NoError(t, os.RemoveAll(filepath.Join(source, ".shardctl")))
	upload(source, "s3://datasets/plain")
	check.True(t, strings.HasPrefix(upload(source, "s3://datasets/plain"), "up to date"), "it sent shards without an index again")
}
