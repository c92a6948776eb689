package reader

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/writer"
)

const keptSteps = "resize=24,random-resized-crop=16,flip"

// tensorsOf reads an epoch, as each batch's keys and tensors.
func tensorsOf(t *testing.T, r *Reader) (batches []map[string]string) {
	t.Helper()
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		texts := map[string]string{}
		for _, sample := range batch.Valid() {
			texts["keys"] += sample.Key + " "
		}
		for name, tensor := range batch.Tensors {
			texts[name] = fmt.Sprint(tensor.DType, tensor.Shape, string(tensor.Data))
		}
		batches = append(batches, texts)
	}
	return batches
}

func keptEntries(t *testing.T, cache string) (paths []string, size int64) {
	check.NoError(t, filepath.WalkDir(cache, func(path string, entry fs.DirEntry, err error) error {
		if info, _ := entry.Info(); err == nil && info.Mode().IsRegular() && strings.Contains(path, "groups") && strings.ContainsAny(entry.Name()[:1], "psv") {
			paths, size = append(paths, path), size+info.Size()
		}
		return err
	}))
	return paths, size
}

func TestBatchesAreTheSameWithTheDecodedCacheOffColdOrWarm(t *testing.T) {
	files := photoFiles(50)
	files["00007.jpg"] = files["00007.jpg"][:700]
	indexed, _ := files.Pack(t, "", writer.Options{ShardSamples: 20})
	foreign, _ := files.Pack(t, "", writer.Options{ShardSamples: 20})
	for _, source := range []string{indexed, withoutIndex(t, foreign)} {
		for _, steps := range []string{keptSteps, keptSteps + ",normalize", "resize=20,center-crop=16,grey"} {
			opts := Options{BatchSize: 16, Image: steps, SkipBad: true}
			plain := open(t, source, opts)
			want := [][]map[string]string{tensorsOf(t, plain), tensorsOf(t, plain)}
			check.True(t, want[0][0]["image"] != want[1][0]["image"], "two epochs are alike")

			opts.CacheDecoded, opts.CacheDir = true, t.TempDir()
			for _, where := range []string{"cold", "warm", "memory", "little memory"} {
				opts.DecodedMemory = map[string]int64{"memory": 1 << 20, "little memory": 60 << 10}[where]
				r := open(t, source, opts)
				check.Equal(t, tensorsOf(t, r), want[0])
				// A worker that is already in the next epoch may get to a picture first.
				check.True(t, (r.Stats().DecodedHits == 49) == (where == "warm"), "%s: %d hits in epoch 0", where, r.Stats().DecodedHits)
				check.Equal(t, tensorsOf(t, r), want[1])
				hits := r.Stats().DecodedHits
				check.True(t, hits >= 10 && (hits > 35) != (where == "little memory" && !strings.Contains(steps, "grey")), "%s: %d hits", where, hits)
			}
		}
	}
}

func TestRandomCropsAreTheSameFromWholePictures(t *testing.T) {
	files := photoFiles(24)
	for i := range 12 { // large enough for each reduction
		files[fmt.Sprintf("%05d.jpg", i)] = pictures.JPEG(i, 301+40*i, 203+31*i)
	}
	files["00003.jpg"] = files["00003.jpg"][:len(files["00003.jpg"])*2/3] // which only some crops notice
	indexed, _ := files.Pack(t, "", writer.Options{})
	foreign, _ := files.Pack(t, "", writer.Options{})
	for _, source := range []string{indexed, withoutIndex(t, foreign)} {
		cache := t.TempDir()
		for _, opts := range []Options{
			{Image: "random-resized-crop=16,flip"},
			{Image: "grey,random-resized-crop=16", DecodedMemory: 16 << 20},
			{Image: "grey,random-resized-crop=16"},
			{Image: "flip"},
			{Image: keptSteps, Views: []View{{Name: "local", Steps: []string{"random-resized-crop=8", "random-resized-crop=8"}}}},
		} {
			opts.SkipBad, opts.CacheDecoded, opts.CacheDir, opts.BatchSize = true, true, cache, 1
			cached := open(t, source, opts)
			opts.CacheDecoded, opts.DecodedMemory = false, 0
			plain, hits := open(t, source, opts), int64(0)
			for range 4 {
				check.Equal(t, tensorsOf(t, cached), tensorsOf(t, plain))
				hits += cached.Stats().DecodedHits
			}
			check.True(t, hits >= 10, "%d hits with %q", hits, opts.Image)
		}
	}
}

func TestADamagedRowOfAWholePictureIsMadeAgain(t *testing.T) {
	source, _ := photoFiles(4).Pack(t, "", writer.Options{})
	log, opts := &fixture.Log{}, Options{Image: "flip", BatchSize: 1, Epochs: 1}
	want := tensorsOf(t, open(t, source, opts))
	opts.CacheDecoded, opts.CacheDir, opts.Logger = true, t.TempDir(), log.Logger()
	tensorsOf(t, open(t, source, opts))
	paths, _ := keptEntries(t, opts.CacheDir)
	fixture.FlipBit(t, paths[0], 500)
	check.NoError(t, os.Truncate(paths[1], 600))
	check.NoError(t, os.Rename(paths[2], paths[3]))
	check.Equal(t, tensorsOf(t, open(t, source, opts)), want)
	check.Equal(t, log.Count("is damaged"), 3)
}

func TestTheDecodedCacheIsNeverStale(t *testing.T) {
	files, cache, source := photoFiles(12), t.TempDir(), t.TempDir()
	read := func(steps string) (int64, *fixture.Log) {
		log := &fixture.Log{}
		r := open(t, source, Options{Image: steps, CacheDecoded: true, CacheDir: cache, Epochs: 1, Logger: log.Logger()})
		check.Equal(t, tensorsOf(t, r), tensorsOf(t, open(t, source, Options{Image: steps})))
		check.NoError(t, r.Close())
		return r.Stats().DecodedHits, log
	}
	files.Pack(t, source, writer.Options{})
	_, log := read(keptSteps)
	paths, size := keptEntries(t, cache)
	check.Equal(t, log.Count(fmt.Sprintf("the decoded cache will need about %d kB", (size+450)/1000)), 1)

	for steps, want := range map[string]int64{"resize=24,flip,center-crop=8": 12, "resize=25,random-resized-crop=16": 0, "grey," + keptSteps: 0} {
		hits, _ := read(steps)
		check.Equal(t, hits, want)
	}

	fixture.FlipBit(t, paths[0], 100)
	check.NoError(t, os.Truncate(paths[1], 2))
	check.NoError(t, os.Rename(paths[2], paths[3]))
	hits, log := read(keptSteps)
	check.Equal(t, []int64{hits, int64(log.Count("is damaged"))}, []int64{8, 3})

	files["00003.jpg"] = pictures.JPEG(99, 43, 30)
	files.Pack(t, source, writer.Options{Overwrite: true})
	hits, _ = read(keptSteps)
	_, err := os.Stat(paths[5])
	check.True(t, hits == 0 && err != nil, "%d hits in another version, whose entries are gone: %v", hits, err)
}

func TestTheShardsGoFirstInASmallCache(t *testing.T) {
	_, proxy := s3server.Fake(t)
	files := photoFiles(200)
	for key := range photoFiles(200) {
		files[key[:5]+".bin"] = bytes.Repeat([]byte(key[:5]), 8<<10)
	}
	source, size := files.Pack(t, "s3://datasets/d", writer.Options{})
	cache, limit := t.TempDir(), size+size/3
	r := open(t, source, Options{BatchSize: 4, Lanes: 1, ReadAhead: 1, Image: "resize=128,random-resized-crop=8", CacheDecoded: true, CacheDir: cache, CacheSize: limit})
	readEpoch(t, r, nil)
	readEpoch(t, r, nil)
	check.True(t, proxy.ShardBytes.Load() < size*21/20, "%d bytes were fetched of %d", proxy.ShardBytes.Load(), size)
	_, kept := keptEntries(t, cache)
	check.True(t, kept > size/10 && kept < limit-size, "%d bytes of pictures beside %d of shards", kept, size)
}

func TestWhatCannotBeCachedIsRefused(t *testing.T) {
	source, _ := photoFiles(2).Pack(t, "", writer.Options{})
	for want, opts := range map[string]Options{
		"has nothing to keep": {CacheDecoded: true},
		"needs a cache":       {CacheDecoded: true, Image: keptSteps, CacheDir: CacheOff},
		"so add that":         {DecodedMemory: 1, Image: keptSteps},
	} {
		_, err := Open(t.Context(), source, opts)
		check.ErrorContains(t, err, ErrOptions.Error(), want)
	}
}

func TestADeterministicStageRunsOnce(t *testing.T) {
	files := fixture.Files{}
	for i, key := range keysUpTo(600) {
		files[key+".txt"] = fmt.Appendf(nil, "%s %s", key, strings.Repeat("word ", i%40))
	}
	var calls atomic.Int64
	stages := func(version string) []Stage {
		return []Stage{
			Deterministic("txt", "tokens", version, func(text string) (tokens []int32, _ error) {
				calls.Add(1)
				for _, r := range text + version {
					tokens = append(tokens, r-100)
				}
				return tokens, nil
			}),
			Deterministic("tokens", "large", "1", func(tokens []int32) ([]float32, error) { return make([]float32, 100*len(tokens)), nil }),
		}
	}
	indexed, _ := files.Pack(t, "", writer.Options{ShardSamples: 250})
	foreign, _ := files.Pack(t, "", writer.Options{ShardSamples: 250})
	for _, source := range []string{indexed, withoutIndex(t, foreign)} {
		cache := t.TempDir()
		for _, run := range []struct {
			version string
			calls   int64
		}{{"1", 600}, {"1", 0}, {"2", 600}} {
			want := tensorsOf(t, open(t, source, Options{Stages: stages(run.version), Epochs: 1}))
			calls.Store(0)
			r := open(t, source, Options{Stages: stages(run.version), CacheDecoded: true, CacheDir: cache, Epochs: 1})
			check.Equal(t, tensorsOf(t, r), want)
			check.NoError(t, r.Close())
			check.Equal(t, calls.Load(), run.calls)
		}
	}

	// Ranks that share chunks each add their half.
	cache := t.TempDir()
	for rank := range 2 {
		r := open(t, indexed, Options{Stages: stages("1")[:1], CacheDecoded: true, CacheDir: cache, Epochs: 1, Rank: rank, WorldSize: 2, NoShuffle: true})
		tensorsOf(t, r)
		check.NoError(t, r.Close())
	}
	r := open(t, indexed, Options{Stages: stages("1")[:1], CacheDecoded: true, CacheDir: cache})
	tensorsOf(t, r)
	paths, _ := keptEntries(t, cache)
	check.True(t, r.Stats().DecodedHits == 600 && len(paths) < 100, "%d hits in %d entries", r.Stats().DecodedHits, len(paths))
}

func TestTheDecodedCachesFormat(t *testing.T) {
	cache := t.TempDir()
	stage := Deterministic("cls", "made", "1", func(class int64) ([]int32, error) { return []int32{int32(class), -1, 70000}, nil })
	r := open(t, check.Root("testdata/v1/none"), Options{Stages: []Stage{stage}, CacheDecoded: true, CacheDir: cache, Epochs: 1})
	tensorsOf(t, r)
	check.NoError(t, r.Close())
	var listing []byte
	paths, _ := keptEntries(t, cache)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		check.NoError(t, err)
		listing = fmt.Appendf(listing, "%s/%s %x\n", filepath.Base(filepath.Dir(path)), filepath.Base(path), data)
	}
	check.Golden(t, "cache/decoded-v1.txt", listing)
}
