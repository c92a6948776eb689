package main

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shardctl/shardctl/hint"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/emulators"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/served"
)

func TestOtherClouds(t *testing.T) {
	for name, serve := range map[string]func(*testing.T) (*emulators.Server, *faultproxy.Proxy){"gs": emulators.ServeGCS, "az": emulators.ServeAzure} {
		t.Run(name, func(t *testing.T) {
			server, link := serve(t)
			t.Run("every command", func(t *testing.T) { runEveryCommand(t, server.Root) })
			t.Run("a killed pack", func(t *testing.T) { killAndResumePack(t, server.Root+"/killed", link) })
			start(t, "read", name+"://missing/d").expectFailure(t, `"missing" does not exist`)
		})
	}
}

func runEveryCommand(t *testing.T, root string) {
	files, more, packed := fixture.Random(1, 12, 100), inFolder("more", fixture.Random(2, 4, 100)), root+"/all/train"
	expectFiles := func(source string, want fixture.Files) {
		t.Helper()
		out := t.TempDir()
		shardctl(t, "unpack", source, out)
		check.Equal(t, fixture.Read(t, out), want)
	}
	source := files.Write(t)
	for _, part := range []string{"0/2", "1/2"} {
		shardctl(t, "pack", source, packed, "--part", part, "--shard-samples", "2")
	}
	for range 2 { // the first publishes the parts, and the second goes by the listing
		check.Equal(t, shardctl(t, "index", packed, "--json")[0].Samples, 12)
	}
	shardctl(t, "pack", more.Write(t), packed, "--append")
	both := maps.Clone(files)
	maps.Copy(both, more)
	expectFiles(root+"/*/train/*.tar", both)
	shardctl(t, "pack", source, packed, "--overwrite", "--compress", "zstd")
	shardctl(t, "sync", packed, "--to", root+"/copy")
	shardctl(t, "pack", root+"/copy", root+"/repacked")
	expectFiles(root+"/repacked/**", files)

	table := fixture.Files{"scores.csv": []byte("key,score\n00001,7\n")}.Write(t) + "/scores.csv"
	for _, args := range [][]string{
		{"ls"}, {"info"}, {"verify"}, {"cat", "00001.cls"}, {"index", "--export", "open_clip"}, {"columns", "--from", table},
		{"view", "--out", filepath.Join(t.TempDir(), "page.html")}, {"sync", "--cache", t.TempDir()},
	} {
		shardctl(t, append([]string{args[0], packed}, args[1:]...)...)
	}
	check.Equal(t, shardctl(t, "read", packed, "--where", "score > 5", "--keys", "--json")[0].Keys, []string{"00001"})
	check.Equal(t, shardctl(t, "read", served.Start(t, packed, hint.Options{}).URL, "--json")[0].Samples, 12)
	start(t, "info", root+"/all").expectFailure(t, "it holds datasets, such as train")
}

func killAndResumePack(t *testing.T, dest string, link *faultproxy.Proxy) {
	source, whole := fixture.Random(6, 60, 500<<10).Write(t), t.TempDir()
	shardctl(t, "pack", source, whole, "--shard-size", "10MB")
	stores := &dataset.Stores{}
	defer stores.Close()
	place, err := stores.Folder(t.Context(), dest)
	check.NoError(t, err)

	args := []string{"pack", source, dest, "--shard-size", "10MB", "--json"}
	link.Set(faultproxy.Link{Latency: 200 * time.Millisecond})
	victim := start(t, args...)
	await(t, func() bool {
		_, err := place.Store.Stat(t.Context(), place.Path("shard-000000.tar"))
		return err == nil
	})
	check.NoError(t, victim.Process.Signal(os.Kill))
	_ = victim.Wait() // it was killed
	link.Set(faultproxy.Link{})
	time.Sleep(400 * time.Millisecond) // a heartbeat that is still on the link would land after its lock was taken over
	start(t, "read", dest).expectFailure(t, "unfinished")
	finished, _, err := place.Files(t.Context(), "", 100)
	check.NoError(t, err)
	check.True(t, shardctl(t, args...)[0].Reused > 0, "no shard was reused")

	want := fixture.Read(t, whole)
	for object, err := range place.Tree(t.Context()) {
		check.NoError(t, err)
		name := object.Name[len(place.Dir)+1:]
		if shard, _, isPart := strings.Cut(name, ".parts/"); isPart && finished[shard[1:]].Size > 0 {
			continue // Google deletes parts as it composes them, and its emulator does not
		}
		data, err := place.Read(t.Context(), name, 1<<30)
		check.True(t, err == nil && want[name] != nil && string(data) == string(want[name]), "%s is left over, or differs: %v", name, err)
		delete(want, name)
	}
	check.Equal(t, len(want), 0)
}
