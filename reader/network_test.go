package reader

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/writer"
)

func TestEachByteIsFetchedOnceAndNoneInEpochTwo(t *testing.T) {
	_, proxy := s3server.Fake(t)
	files, cache := fixture.Random(1, 150, 60<<10), t.TempDir()
	for _, compression := range compressions {
		source, size := files.Pack(t, "s3://datasets/d", writer.Options{ShardSamples: 60, Compression: compression, Overwrite: true})
		proxy.ShardBytes.Store(0)
		r := open(t, source, Options{CacheDir: cache})
		readEpoch(t, r, files)
		check.True(t, r.Stats().NetworkBytes > size, "epoch 1 counted %d of %d bytes", r.Stats().NetworkBytes, size)
		requests := proxy.Requests.Load()
		check.Equal(t, sortedKeys(readEpoch(t, r, files)), keysUpTo(150))
		check.Equal(t, []int64{proxy.ShardBytes.Load(), proxy.Requests.Load(), r.Stats().NetworkBytes}, []int64{size, requests, 0})
	}
}

func TestFaultsChangeNothing(t *testing.T) {
	_, proxy := s3server.Fake(t)
	files := fixture.Random(2, 130, 100<<10)
	for _, compression := range compressions[:2] {
		proxy.Set(faultproxy.Link{Fault: faultproxy.Unavailable, Share: 0.3})
		source, _ := files.Pack(t, "s3://datasets/"+string(compression), writer.Options{ShardSamples: 25, Compression: compression})
		proxy.Set(faultproxy.Link{})
		want := readEpoch(t, open(t, source, Options{CacheDir: CacheOff}), files)
		for fault, share := range map[faultproxy.Fault]float64{faultproxy.Reset: 0.3, faultproxy.Unavailable: 0.3, faultproxy.Corrupt: 0.3, faultproxy.Stall: 0.1, faultproxy.IgnoreRange: 0.3} {
			proxy.Set(faultproxy.Link{Fault: fault, Share: share})
			proxy.Fired.Store(0)
			var cache string
			for try := 0; try < 10 && proxy.Fired.Load() < 2; try++ {
				cache = t.TempDir()
				check.Equal(t, readEpoch(t, open(t, source, Options{CacheDir: cache}), files), want)
			}
			check.True(t, proxy.Fired.Load() >= 2, "%s fired %d times", fault, proxy.Fired.Load())

			proxy.Set(faultproxy.Link{})
			proxy.ShardBytes.Store(0)
			check.Equal(t, readEpoch(t, open(t, source, Options{CacheDir: cache}), files), want)
			check.True(t, proxy.ShardBytes.Load() == 0, "%s left the cache short", fault)
		}
	}
}

func TestVersionsAreNeverMixed(t *testing.T) {
	s3server.Fake(t)
	old, cache := fixture.Random(3, 20, 1000), t.TempDir()
	replacement := fixture.Files{}
	for name, data := range old { // the same names and sizes
		replacement[name] = append([]byte{data[0] ^ 1}, data[1:]...)
	}
	source, _ := old.Pack(t, "s3://datasets/d", writer.Options{})
	readEpoch(t, open(t, source, Options{CacheDir: cache}), old)
	var running []*Reader
	for _, skip := range []bool{false, true} {
		running = append(running, open(t, source, Options{CacheDir: CacheOff, Epochs: 1, SkipBad: skip, MaxBadShare: 1}))
		readEpoch(t, running[len(running)-1], old)
	}
	replacement.Pack(t, source, writer.Options{Overwrite: true})
	check.Equal(t, sortedKeys(readEpoch(t, open(t, source, Options{CacheDir: cache}), replacement)), keysUpTo(20))
	for _, r := range running {
		check.ErrorContains(t, epochError(t, r), "has changed since the run began")
	}
}

func TestADamagedCacheEntryIsFetchedAgain(t *testing.T) {
	s3server.Fake(t)
	files, cache := fixture.Random(4, 40, 50<<10), t.TempDir()
	source, _ := files.Pack(t, "s3://datasets/d", writer.Options{})
	want := readEpoch(t, open(t, source, Options{CacheDir: cache, Epochs: 1}), files)
	entries, err := filepath.Glob(filepath.Join(cache, "*", "groups", "*", "[^e]*")) // the entries of versions are empty
	check.NoError(t, errors.Join(err, os.Truncate(entries[0], 10)))
	for _, entry := range entries[1:] {
		fixture.FlipBit(t, entry, 20)
	}
	for _, damaged := range []int{len(entries), 0} {
		var log fixture.Log
		check.Equal(t, readEpoch(t, open(t, source, Options{CacheDir: cache, Connections: 1, Epochs: 1, Logger: log.Logger()}), files), want)
		check.Equal(t, log.Count("is damaged"), damaged)
	}
}

func TestACacheWithRoomForHalf(t *testing.T) {
	s3server.Fake(t)
	files := fixture.Random(5, 400, 100<<10)
	source, size := files.Pack(t, "s3://datasets/d", writer.Options{ShardSamples: 50})
	var log fixture.Log
	r := open(t, source, Options{CacheDir: t.TempDir(), CacheSize: size / 2, Logger: log.Logger()})
	readEpoch(t, r, files)
	for range 3 {
		readEpoch(t, r, files)
		check.True(t, r.Stats().NetworkBytes <= size*55/100, "epoch %d fetched %d of %d bytes", r.Stats().Epoch, r.Stats().NetworkBytes, size)
	}
	check.Equal(t, log.Count("level=WARN"), 1)
}

func TestOnlyWhatIsWantedIsFetched(t *testing.T) {
	_, proxy := s3server.Fake(t)
	files := fixture.Random(6, 120, 200<<10)
	source, size := files.Pack(t, "s3://datasets/d", writer.Options{})
	fetchedShare := func(r *Reader, samples int) float64 {
		proxy.ShardBytes.Store(0)
		check.Equal(t, len(keysOf(readEpoch(t, r, files))), samples)
		return float64(proxy.ShardBytes.Load()) / float64(size)
	}
	labels := open(t, source, Options{Fields: []string{"CLS"}, CacheDir: t.TempDir()})
	check.True(t, fetchedShare(labels, 120) < 0.001 && fetchedShare(labels, 120) == 0, "the labels took %d bytes", proxy.ShardBytes.Load())

	early := open(t, source, Options{BatchSize: 110, Lanes: 1, CacheDir: CacheOff, Epochs: 1})
	_, err := tryRead(t, early, nil, 1)
	state, stateErr := early.State()
	resumed := open(t, source, Options{Lanes: 1, CacheDir: CacheOff, Epochs: 1})
	check.NoError(t, errors.Join(err, stateErr, early.Close(), resumed.Restore(state)))
	share := fetchedShare(resumed, 10)
	check.True(t, share < 0.35, "the last 10 samples and a window of 24 took %.2f of the dataset", share)
}

func TestSyncedSharesAreReadWithoutTheStore(t *testing.T) {
	_, proxy := s3server.Fake(t)
	files := fixture.Random(7, 401, 60<<10)
	source, size := files.Pack(t, "s3://datasets/d", writer.Options{ShardSamples: 100})
	node := Options{BatchSize: 4, Lanes: 4, Rank: 2, WorldSize: 4, CacheDir: t.TempDir()}
	sync := func(opts Options) (Synced, error) {
		return open(t, source, opts).Sync(t.Context(), SyncOptions{Ranks: 2})
	}

	_, err := sync(Options{CacheDir: t.TempDir(), CacheSize: size / 2})
	check.ErrorContains(t, err, "does not fit", "Options.CacheSize")
	check.Equal(t, proxy.ShardBytes.Load(), 0)
	synced, err := sync(node)
	check.True(t, err == nil && synced.Fetched > size*4/10 && synced.Fetched < size*65/100, "fetched %d of %d bytes: %v", synced.Fetched, size, err)
	fetched := proxy.ShardBytes.Load()
	synced, err = sync(node)
	check.True(t, err == nil && synced.Fetched == 0 && proxy.ShardBytes.Load() == fetched, "a second sync: %+v, %v", synced, err)

	proxy.Close()
	for node.Rank = 2; node.Rank < 4; node.Rank++ {
		var log fixture.Log
		node.Logger = log.Logger()
		r := open(t, source, node)
		check.Equal(t, len(keysOf(readEpoch(t, r, files)))+len(keysOf(readEpoch(t, r, files))), 200)
		check.Equal(t, log.Count("could not check for a newer version"), 1)
	}
	_, err = Open(t.Context(), source, Options{CacheDir: t.TempDir()})
	check.ErrorContains(t, err, "connection refused")
}

func TestFiltersPlansMixesAndJoinsAreReadWithoutTheStore(t *testing.T) {
	_, proxy := s3server.Fake(t)
	a, _ := photoFiles(30).Pack(t, "s3://datasets/a", writer.Options{ShardSamples: 10})
	b, _ := photoFiles(30).Pack(t, "s3://datasets/b", writer.Options{ShardSamples: 15})
	runs := []struct {
		source string
		opts   Options
		want   []string
	}{
		{source: a, opts: Options{Where: "width > 0 and key != '0003'"}}, {source: a, opts: Options{Image: "bucket=64"}},
		{source: a, opts: Options{Join: []string{b}}}, {source: a + "::" + b, opts: Options{Weights: []float64{1, 2}}},
	}
	for i := range runs {
		run := &runs[i]
		run.opts.BatchSize, run.opts.CacheDir, run.opts.Logger = 4, t.TempDir(), new(fixture.Log).Logger()
		_, err := open(t, run.source, run.opts).Sync(t.Context(), SyncOptions{})
		check.NoError(t, err)
		run.want = keysOf(readEpoch(t, open(t, run.source, run.opts), nil))
	}
	_, err := open(t, a, Options{CacheDir: runs[0].opts.CacheDir}).Sync(t.Context(), SyncOptions{}) // which leaves the columns
	check.NoError(t, err)
	proxy.Close()
	for _, run := range runs {
		check.Equal(t, keysOf(readEpoch(t, open(t, run.source, run.opts), nil)), run.want)
	}
	_, err = Open(t.Context(), a, Options{Where: "width > 0", CacheDir: runs[2].opts.CacheDir, Logger: runs[2].opts.Logger})
	check.ErrorContains(t, err, "these columns are not staged")
}
