package reader

import (
	"archive/tar"
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

func TestShardsWithoutAnIndex(t *testing.T) {
	files := fixture.Random(1, 103, 20<<10)
	for _, compression := range compressions {
		source, _ := files.Pack(t, "", writer.Options{ShardSamples: 10, Compression: compression, NoShuffle: true})
		withoutIndex(t, source)
		r := open(t, source, Options{BatchSize: 10})
		first, second := readEpoch(t, r, files), readEpoch(t, r, files)
		check.Equal(t, [][]string{sortedKeys(first), sortedKeys(second)}, [][]string{keysUpTo(103), keysUpTo(103)})
		check.True(t, !slices.Equal(keysOf(first), keysOf(second)) && !slices.IsSorted(first[0].keys), "they are not shuffled")
		check.Equal(t, readEpoch(t, open(t, source, Options{BatchSize: 10}), nil), first)

		for tail, want := range map[Tail][2]int{TailKeep: {103, 0}, TailDrop: {100, 0}, TailPad: {103, 7}} {
			steps := readEpoch(t, open(t, source, Options{BatchSize: 10, NoShuffle: true, Tail: tail}), files)
			check.Equal(t, keysOf(steps), keysUpTo(want[0]))
			check.Equal(t, steps[len(steps)-1].padding, want[1])
		}
	}
}

func TestRanksWithoutAnIndexNeverTakeUnequalSteps(t *testing.T) {
	source, _ := fixture.Random(2, 30, 100).Pack(t, "", writer.Options{ShardSamples: 10})
	_, err := Open(t.Context(), withoutIndex(t, source), Options{WorldSize: 2})
	check.True(t, errors.Is(err, ErrNoIndex), "got %v", err)
	for _, world := range []int{2, 5} {
		owner := map[string]int{}
		for rank := range world {
			r := open(t, source, Options{BatchSize: 4, Rank: rank, WorldSize: world, EpochSteps: 5})
			for range 2 {
				keys := keysOf(readEpoch(t, r, nil))
				check.Equal(t, len(keys), 20)
				for _, key := range keys {
					other, seen := owner[key]
					check.True(t, !seen || other == rank, "%s went to ranks %d and %d", key, other, rank)
					owner[key] = rank
				}
			}
		}
		check.Equal(t, len(owner), 30)
	}
}

func TestFaultsInShardsWithoutAnIndex(t *testing.T) {
	var shard bytes.Buffer
	w := tar.NewWriter(&shard)
	for _, name := range []string{"a.txt", "b.txt", "b.TXT", "c.txt", "d.txt"} {
		check.NoError(t, w.WriteHeader(&tar.Header{Name: name}))
	}
	source := fixture.Files{"cut.tar": shard.Bytes()}.Write(t)
	check.ErrorContains(t, epochError(t, open(t, source, Options{NoShuffle: true})), `cut.tar: sample "b": repeated field txt`)
	var log fixture.Log
	r := open(t, source, Options{SkipBad: true, Logger: log.Logger()})
	check.Equal(t, sortedKeys(readEpoch(t, r, nil)), []string{"a", "c"})
	check.Equal(t, []int{int(r.Stats().Skipped), log.Count("the shard is cut short")}, []int{2, 1})

	empty := fixture.Files{"empty.tar": make([]byte, 1024)}.Write(t)
	check.ErrorContains(t, epochError(t, open(t, empty, Options{})), "no samples")
}

func TestWebShardsAreCachedByVersion(t *testing.T) {
	dir, cache := t.TempDir(), t.TempDir()
	server := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer server.Close()
	proxy := faultproxy.Start(server.URL, faultproxy.Link{Fault: faultproxy.Reset, Share: 0.5})
	defer proxy.Close()
	source := proxy.URL + "/shard-{000000..000001}.tar"
	publish := func(version byte) fixture.Files {
		files := fixture.Random(version, 40, 80<<10)
		packed, _ := files.Pack(t, "", writer.Options{ShardSamples: 20})
		for _, name := range []string{"shard-000000.tar", "shard-000001.tar"} {
			stamp := time.Unix(1e9+100*int64(version), 0)
			check.NoError(t, errors.Join(os.Chtimes(filepath.Join(packed, name), stamp, stamp), os.Rename(filepath.Join(packed, name), filepath.Join(dir, name))))
		}
		return files
	}
	for version := range byte(2) {
		files, r := publish(version), open(t, source, Options{CacheDir: cache})
		for _, isCold := range []bool{true, false} {
			check.Equal(t, sortedKeys(readEpoch(t, r, files)), keysUpTo(40))
			check.Equal(t, r.Stats().NetworkBytes > 0, isCold)
		}
	}
	check.True(t, proxy.Fired.Load() > 0, "no connection was reset")

	r := open(t, source, Options{CacheDir: CacheOff, SkipBad: true})
	publish(2)
	check.ErrorContains(t, epochError(t, r), "has changed since the run began")
	_, err := Open(t.Context(), proxy.URL+"/shard-{000000..000002}.tar", Options{})
	check.ErrorContains(t, err, "shard-000002.tar: not found")
}
