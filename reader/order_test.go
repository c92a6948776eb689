package reader

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

var compressions = []tarshard.Compression{tarshard.None, tarshard.Gzip, tarshard.Zstd}

func TestEachSampleOnceAcrossStopsAndWorldSizes(t *testing.T) {
	const samples = 90
	files := fixture.Random(1, samples, 30<<10)
	var sources []string
	for i, shardSamples := range []int{90, 41, 7} {
		source, _ := files.Pack(t, "", writer.Options{ShardSamples: shardSamples, Compression: compressions[i]})
		sources = append(sources, source)
	}
	rapid.Check(t, func(t *rapid.T) {
		source := rapid.SampledFrom(sources).Draw(t, "source")
		opts := Options{Seed: rapid.Uint64().Draw(t, "seed"), NoShuffle: rapid.IntRange(0, 4).Draw(t, "stored") == 4, Lanes: rapid.IntRange(0, 6).Draw(t, "lanes"), Connections: 4}
		var state []byte
		var seen []step
		for stops, done := 0, false; !done; stops++ {
			opts.WorldSize, opts.BatchSize = rapid.IntRange(1, 4).Draw(t, "world"), rapid.IntRange(1, 20).Draw(t, "batch")
			opts.Tail = rapid.SampledFrom([]Tail{TailKeep, TailPad}).Draw(t, "tail")
			limit, states := rapid.IntRange(1, 5).Draw(t, "steps")+100*(stops/2), map[string]bool{}
			for opts.Rank = 0; opts.Rank < opts.WorldSize; opts.Rank++ {
				r := open(t, source, opts)
				if state != nil {
					check.NoError(t, r.Restore(state))
				}
				announced := r.Steps()
				steps, err := tryRead(t, r, files, limit)
				check.NoError(t, err)
				check.Equal(t, len(steps), min(limit, announced))
				for _, s := range steps {
					check.True(t, len(s.keys)+s.padding == opts.BatchSize || (opts.Tail == TailKeep && len(s.keys)+s.padding == max(1, len(s.keys))), "a batch of %d and %d padding", len(s.keys), s.padding)
				}
				saved, err := r.State()
				check.NoError(t, errors.Join(err, r.Close()))
				seen, states[string(saved)], done = append(seen, steps...), true, r.CurrentEpoch() == 1
			}
			check.Equal(t, len(states), 1)
			state = []byte(slices.Collect(maps.Keys(states))[0])
		}
		check.Equal(t, sortedKeys(seen), keysUpTo(samples))
	})
}

func TestOnlyTheOrdersSettingsChangeTheBatches(t *testing.T) {
	s3server.Fake(t)
	files := photoFiles(150)
	for key, data := range fixture.Random(2, 150, 60<<10) {
		files[strings.Replace(key, ".cls", ".txt", 1)] = data
	}
	for _, compression := range compressions[:2] {
		packing := writer.Options{ShardSamples: 70, Compression: compression}
		local, _ := files.Pack(t, "", packing)
		remote, _ := files.Pack(t, "s3://datasets/"+string(compression), packing)
		run := func(source string, opts Options) []step {
			opts.BatchSize, opts.Image, opts.Rank, opts.WorldSize = 4, "random-resized-crop=16,flip", 1, 3
			r := open(t, source, opts)
			defer r.Close()
			if opts.Memory > 0 {
				r.source.BySample = true
			}
			return append(readEpoch(t, r, nil), readEpoch(t, r, nil)...)
		}
		want, cache := run(local, Options{}), t.TempDir()
		for _, opts := range []Options{{CacheDir: CacheOff, Workers: 1, Connections: 1}, {CacheDir: cache, Workers: 5}, {CacheDir: cache}, {CacheDir: t.TempDir(), CacheSize: 2 << 20}, {CacheDir: t.TempDir(), Memory: 1 << 28}} {
			check.Equal(t, run(remote, opts), want)
		}
		check.True(t, !slices.Equal(keysOf(run(local, Options{Seed: 1})), keysOf(want)), "the seed changes nothing")
		sums := map[uint32]bool{}
		for _, s := range want {
			for _, sum := range s.sums {
				sums[sum] = true
			}
		}
		check.Equal(t, len(sums), 100) // each epoch crops anew
	}
}

func TestAWindowLargerThanMemoryLiesInTheCache(t *testing.T) {
	_, proxy := s3server.Fake(t)
	files := fixture.Random(3, 300, 50<<10)
	source, size := files.Pack(t, "s3://datasets/wide", writer.Options{})
	opts := Options{BatchSize: 8, Window: 50, Lanes: 2, CacheDir: t.TempDir(), Memory: 8 << 20}
	r := open(t, source, opts)
	var most int64
	var keys []string
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		for _, sample := range batch.Samples {
			keys, most = append(keys, sample.Key), max(most, r.source.Fetcher.Held())
		}
	}
	check.True(t, r.source.BySample && most < opts.Memory && proxy.ShardBytes.Load() == size, "held %d, fetched %d of %d", most, proxy.ShardBytes.Load(), size)
	opts.Memory = 0
	check.Equal(t, keys, keysOf(readEpoch(t, open(t, source, opts), files)))

	compressed, _ := fixture.Random(3, 1000, 10<<10).Pack(t, "s3://datasets/gzip", writer.Options{Compression: tarshard.Gzip})
	_, err := Open(t.Context(), compressed, Options{BatchSize: 8, CacheDir: CacheOff, Memory: 8 << 20})
	check.ErrorContains(t, err, "Options.Memory 8.0 MiB is too small", "raise it to")
}

func TestDropLeavesOutTheTail(t *testing.T) {
	source, _ := fixture.Random(4, 25, 100).Pack(t, "", writer.Options{})
	r := open(t, source, Options{BatchSize: 10, Tail: TailDrop})
	check.Equal(t, len(keysOf(readEpoch(t, r, nil))), 20)

	early := open(t, source, Options{BatchSize: 20})
	_, err := tryRead(t, early, nil, 1)
	state, stateErr := early.State()
	check.NoError(t, errors.Join(err, stateErr, r.Restore(state)))
	check.Equal(t, []int{len(readEpoch(t, r, nil)), r.CurrentEpoch(), len(readEpoch(t, r, nil))}, []int{0, 1, 2})

	_, err = Open(t.Context(), source, Options{BatchSize: 26, Tail: TailDrop})
	check.ErrorContains(t, err, "leaves no batch")
}

// The dataset, the state and the keys that follow it were written by the released commit 6788645.
func TestAStoredStateResumesIntoTheSameSamples(t *testing.T) {
	r := open(t, check.Root("testdata/v1/gzip"), Options{BatchSize: 5, Seed: 7})
	readEpoch(t, r, nil)
	_, err := tryRead(t, r, nil, 2)
	state, stateErr := r.State()
	check.NoError(t, errors.Join(err, stateErr))
	check.Golden(t, "v1/state.json", state)

	stored, err := os.ReadFile(check.Root("testdata/v1/state.json"))
	r = open(t, check.Root("testdata/v1/gzip"), Options{BatchSize: 3, Seed: 7})
	check.NoError(t, errors.Join(err, r.Restore(stored)))
	r.SetEpoch(1) // as a training loop does
	check.Golden(t, "v1/state-continues.txt", []byte(strings.Join(keysOf(readEpoch(t, r, nil)), "\n")+"\n"))
}

func TestAStateOfAnotherOrderIsRefused(t *testing.T) {
	source, _ := fixture.Random(5, 30, 100).Pack(t, "", writer.Options{})
	other, _ := fixture.Random(6, 30, 100).Pack(t, "", writer.Options{})
	state, err := open(t, source, Options{}).State()
	check.NoError(t, err)
	check.ErrorContains(t, open(t, other, Options{}).Restore(state), "another dataset")
	for want, opts := range map[string]Options{
		"seed 0, and this run has seed 1": {Seed: 1}, "lanes": {Lanes: 8}, "window": {Window: 2}, "shuffle": {NoShuffle: true},
		"redeal": {Redeal: true}, "subset": {DropKeys: []string{"00001"}},
	} {
		check.ErrorContains(t, open(t, source, opts).Restore(state), want)
	}
	for want, text := range map[string]string{
		"not a saved state": "{", "no format": "{}", "upgrade": `{"format":4}`, "limit": strings.Repeat(" ", 1<<20),
		"no sample 30": strings.Replace(string(state), `"offset":0`, `"offset":30`, 1),
	} {
		check.ErrorContains(t, open(t, source, Options{}).Restore([]byte(text)), want)
	}
}

func FuzzRestore(f *testing.F) {
	r := open(f, check.Root("testdata/v1/none"), Options{})
	state, err := r.State()
	check.NoError(f, err)
	f.Add(state)
	f.Fuzz(func(t *testing.T, state []byte) {
		if r.Restore(state) == nil {
			left := r.Len() - r.at.Data.Offset
			check.Equal(t, int64(len(keysOf(readEpoch(t, r, nil)))), left)
		}
	})
}

func TestSubsets(t *testing.T) {
	files := fixture.Random(7, 200, 10<<10)
	for _, compression := range compressions[:2] {
		source, _ := files.Pack(t, "", writer.Options{ShardSamples: 70, Compression: compression})
		keys := func(opts Options) []string { return sortedKeys(readEpoch(t, open(t, source, opts), files)) }
		val, train := keys(Options{Split: SplitVal, ValShare: 0.2, SplitBy: SplitByPosition}), keys(Options{Split: SplitTrain, ValShare: 0.2, SplitBy: SplitByPosition, Seed: 9})
		check.Equal(t, len(val), 40)
		check.Equal(t, slices.Sorted(slices.Values(append(train, val...))), keysUpTo(200))
		check.Equal(t, keys(Options{Split: SplitVal, ValShare: 0.2, SplitBy: SplitByPosition, DropKeys: []string{val[0], train[0]}}), val[1:])

		var log fixture.Log
		check.Equal(t, keys(Options{KeepKeys: []string{"00150", "00003", "00004", "typo"}, DropKeys: []string{"00004"}, Logger: log.Logger()}), []string{"00003", "00150"})
		check.Equal(t, log.Count("Options.KeepKeys: no sample matches 1 of its 4 keys"), 1)
		_, err := Open(t.Context(), source, Options{KeepKeys: []string{}})
		check.ErrorContains(t, err, "no samples")
	}
}

func TestMixing(t *testing.T) {
	large, _ := fixture.Random(8, 180, 100).Pack(t, "", writer.Options{})
	small, _ := fixture.Files{"a.txt": nil, "b.txt": nil, "c.txt": nil}.Pack(t, "", writer.Options{})
	r := open(t, large+"::"+small, Options{Weights: []float64{2, 1}})
	keys := append(keysOf(readEpoch(t, r, nil)), keysOf(readEpoch(t, r, nil))...)
	fromSmall := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return len(key) > 1 })
	fromLarge := slices.DeleteFunc(keys, func(key string) bool { return len(key) == 1 })
	check.True(t, len(fromSmall) >= 120 && len(fromSmall) <= 124, "%d of 366 samples have a third of the weight", len(fromSmall))
	check.Equal(t, slices.Sorted(slices.Values(fromLarge[:180])), keysUpTo(180))
	for pass := range slices.Chunk(fromSmall[:120], 3) {
		check.Equal(t, slices.Sorted(slices.Values(pass)), []string{"a", "b", "c"})
	}
}

func TestWarningsAboutTheOrder(t *testing.T) {
	files := fixture.Files{}
	for i, key := range keysUpTo(600) {
		files[string(rune('a'+i/100))+"/"+key+".txt"] = nil
	}
	for _, sorted := range []bool{true, false} {
		source, _ := files.Pack(t, "", writer.Options{Classes: true, NoShuffle: sorted})
		var log fixture.Log
		open(t, source, Options{WorldSize: map[bool]int{true: 6, false: 24}[sorted], Logger: log.Logger()})
		check.Equal(t, []bool{log.Count("class order") == 1, log.Count("Options.Lanes 72") == 1}, []bool{sorted, !sorted})
	}
}

func TestRanksComeFromTheEnvironment(t *testing.T) {
	expect := func(rank, world int) {
		t.Helper()
		var opts Options
		check.NoError(t, opts.complete())
		check.Equal(t, []int{opts.Rank, opts.WorldSize}, []int{rank, world})
	}
	for name, value := range map[string]string{"SLURM_JOB_ID": "5", "SLURM_PROCID": "3", "SLURM_NTASKS": "8"} {
		t.Setenv(name, value)
	}
	expect(0, 1) // the job's script itself
	t.Setenv("SLURM_STEP_ID", "0")
	expect(3, 8)
	t.Setenv("RANK", "1")
	check.ErrorContains(t, new(Options).complete(), "WORLD_SIZE")
	t.Setenv("WORLD_SIZE", "2")
	expect(1, 2)
}

func TestRandomAccess(t *testing.T) {
	files := fixture.Random(9, 60, 30<<10)
	for _, compression := range compressions {
		source, _ := files.Pack(t, "", writer.Options{ShardSamples: 25, Compression: compression, NoShuffle: true})
		r := open(t, source, Options{})
		byPosition, err := r.Sample(t.Context(), 49)
		byKey, findErr := r.Find(t.Context(), "00049")
		check.NoError(t, errors.Join(err, findErr))
		check.Equal(t, byKey, byPosition)
		check.Equal(t, byKey.Fields, []tarshard.Field{{Name: "bin", Data: files["00049.bin"]}, {Name: "cls", Data: []byte("9")}})

		_, err = r.Sample(t.Context(), 60)
		_, findErr = r.Find(t.Context(), "00060")
		check.True(t, errors.Is(err, ErrNoSample) && errors.Is(findErr, ErrNoSample), "got %v and %v", err, findErr)
		twin, _ := fixture.Random(1, 1, 10).Pack(t, "", writer.Options{})
		_, err = open(t, source+"::"+twin, Options{}).Find(t.Context(), "00000")
		check.ErrorContains(t, err, "is in both")
	}
}
