package reader

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/supply/joined"
	"github.com/shardctl/shardctl/internal/supply/planned"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

func smallRounds(t *testing.T, samples int64) {
	before := planned.RoundSamples
	planned.RoundSamples = samples
	t.Cleanup(func() { planned.RoundSamples = before })
}

// written makes a dataset whose keys are a letter and a number, in shards of 500.
func written(t *testing.T, dest, prefix string, count int, fieldsOf func(n int) []tarshard.Field) string {
	if dest == "" {
		dest = t.TempDir()
	}
	w, err := writer.Create(t.Context(), dest, writer.Options{NoFsync: true, ShardSamples: 500})
	check.NoError(t, err)
	for n, key := range keysUpTo(count) {
		check.NoError(t, w.Write(tarshard.Sample{Key: prefix + key, Fields: fieldsOf(n)}))
	}
	_, err = w.Close()
	check.NoError(t, err)
	return dest
}

// arrayOf is filled with one byte.
func arrayOf(value byte, shape ...int) []tarshard.Field {
	size := 1
	for _, length := range shape {
		size *= length
	}
	return []tarshard.Field{{Name: "npy", Data: append(fields.NPYHeader("uint8", shape), slices.Repeat([]byte{value}, size)...)}}
}

func TestEveryEpochHasOneLengthAndNewBatches(t *testing.T) {
	smallRounds(t, 1500)
	source := written(t, "", "", 4000, func(n int) []tarshard.Field {
		return append(arrayOf(1, 1+n*n%151), tarshard.Field{Name: "cls", Data: fmt.Append(nil, n%7)})
	})
	pack, budget := map[string]int{"npy": 128}, map[string]float64{"length": 1000}
	for _, opts := range []Options{{Pack: pack}, {Pack: pack, Redeal: true}, {Pack: pack, Tail: TailDrop}, {BatchBudget: budget}, {BatchBudget: budget, BatchBy: "cls", Redeal: true}} {
		opts.BatchSize, opts.WorldSize = 8, 2
		counts, batches, steps := map[string]int{}, map[string]bool{}, 0
		for opts.Rank = range 2 {
			r := open(t, source, opts)
			steps = r.StepsPerEpoch()
			for range 3 {
				epoch := readEpoch(t, r, nil)
				check.Equal(t, len(epoch), steps)
				for _, s := range epoch {
					batches[fmt.Sprint(slices.Sorted(slices.Values(s.keys)))] = true
					for _, key := range s.keys {
						counts[key]++
					}
				}
			}
		}
		times := slices.Collect(maps.Values(counts))
		check.True(t, len(counts) == 4000 && slices.Max(times) == 3 && (slices.Min(times) == 3 || opts.Tail == TailDrop), "%+v: %d samples come up to %d times", opts, len(counts), slices.Max(times))
		check.True(t, len(batches) > 4*steps, "%+v: only %d of %d batches differ", opts, len(batches), 6*steps)
	}
	check.Equal(t, readInLegs(t, source, Options{Pack: pack, BatchSize: 100}, []int{2, 3, 1}, func(*Batch) {}), keysUpTo(4000))
}

func TestOnlyTheFirstRoundsColumnsAreReadAndTheLengthIsKept(t *testing.T) {
	smallRounds(t, 1000)
	source := written(t, "", "", 5000, func(n int) []tarshard.Field { return arrayOf(1, 1+n%50) })
	opts := Options{Pack: map[string]int{"npy": 64}, BatchSize: 2, CacheDir: t.TempDir(), ReadAhead: 1}
	steps := open(t, source, opts).StepsPerEpoch()
	names, _ := filepath.Glob(source + "/.shardctl/columns/*.parquet")
	spoiled := 0
	for _, name := range names { // in a way that a listing does not show
		info, _ := os.Stat(name)
		sound, _ := os.ReadFile(name)
		write := func(data []byte) {
			check.NoError(t, os.WriteFile(name, data, 0o666))
			check.NoError(t, os.Chtimes(name, info.ModTime(), info.ModTime()))
		}
		write(make([]byte, len(sound)))
		if r, err := Open(t.Context(), source, opts); err != nil {
			write(sound)
		} else {
			spoiled++
			check.NoError(t, r.Close())
		}
	}
	r := open(t, source, opts)
	check.Equal(t, []int{spoiled, r.StepsPerEpoch()}, []int{8, steps})
	read, err := tryRead(t, r, nil, steps)
	check.True(t, len(read) > steps/6, "%d of %d steps came", len(read), steps)
	check.ErrorContains(t, err, "damaged columns")
	opts.CacheDir = CacheOff
	_, _, err = open(t, source, opts).CountSteps(t.Context())
	check.ErrorContains(t, err, "damaged columns")
}

func TestAMixKeepsItsSharesOfTokensThroughChanges(t *testing.T) {
	lengths := []func(int) int{func(n int) int { return 1 + n%40 }, func(n int) int { return 30 + n*n%400 }, func(int) int { return 64 }}
	var sources []string
	for i, length := range lengths {
		sources = append(sources, written(t, "", string(rune('a'+i)), 9000/(1+4*i), func(n int) []tarshard.Field { return arrayOf(byte(i+1), length(n)) }))
	}
	var state []byte
	counts := map[string]int{}
	for _, leg := range []struct {
		weights    []float64
		row, world int
	}{{[]float64{1}, 64, 1}, {[]float64{0.75, 0.25}, 64, 2}, {[]float64{0.75, 0.25}, 100, 1}, {[]float64{0.2, 0.3, 0.5}, 50, 2}} {
		opts := Options{Pack: map[string]int{"npy": leg.row}, BatchSize: 2, Weights: leg.weights, WorldSize: leg.world}
		var saved []byte
		for opts.Rank = range leg.world {
			r := open(t, strings.Join(sources[:len(leg.weights)], "::"), opts)
			if state != nil {
				check.NoError(t, r.Restore(state))
			}
			var steps [][]byte
			for batch, err := range r.Epoch(t.Context()) {
				check.NoError(t, err)
				for _, sample := range batch.Samples {
					counts[sample.Key]++
				}
				steps = append(steps, slices.Clone(batch.Tensors["npy"].Data))
				if len(steps) == 180 {
					break
				}
			}
			for start := 0; start+100 <= len(steps); start++ {
				tokens := slices.DeleteFunc(slices.Concat(steps[start:][:100]...), func(token byte) bool { return token == 0 })
				for i, weight := range leg.weights {
					share := float64(strings.Count(string(tokens), string(rune(i+1)))) / float64(len(tokens))
					check.True(t, math.Abs(share-weight) < 0.01, "%v: source %d has %.3f from step %d on", leg, i, share, start)
				}
			}
			stats := r.Stats()
			check.True(t, len(steps) == 180 && stats.Fill > 0.97 && (len(leg.weights) == 1 || math.Abs(stats.Shares()[0]-leg.weights[0]) < 0.01), "%v: %d steps, %v", leg, len(steps), stats)
			saved = stateOf(t, r)
		}
		state = saved
	}
	check.Equal(t, slices.Max(slices.Collect(maps.Values(counts))), 1) // no source has come to its end
}

func TestBatchesHaveOneValue(t *testing.T) {
	shapes := [][]int{{2, 3}, {3, 2}, {2, 2}, {6}}
	a := written(t, "", "a", 203, func(n int) []tarshard.Field { return arrayOf(byte(n%3), shapes[n%3]...) })
	b := written(t, "", "b", 50, func(int) []tarshard.Field { return arrayOf(0, 6) })
	opts := Options{BatchSize: 8, BatchBy: "npy.shape", Decode: true, Tail: TailPad}
	check.Equal(t, len(readInLegs(t, a, opts, []int{3, 2}, func(batch *Batch) {
		array := batch.Tensors["npy"]
		check.True(t, len(slices.Compact(slices.Clone(array.Data))) == 1 && slices.Equal(array.Shape, append([]int{8}, shapes[array.Data[0]]...)), "%v has %v", array.Shape, array.Data)
	})), 203)
	for _, weights := range [][]float64{nil, {1, 1}} {
		for _, s := range readEpoch(t, open(t, a+"::"+b, Options{BatchSize: 8, BatchBy: "source", Weights: weights}), nil) {
			check.True(t, !slices.ContainsFunc(s.keys, func(key string) bool { return key[0] != s.keys[0][0] }), "%v share a batch", s.keys)
		}
	}
	_, err := Open(t.Context(), a, Options{BatchBy: "json.kind"})
	check.ErrorContains(t, err, `no column "json.kind"`, "npy.shape")
}

func TestPicturesStayNearTheirBuckets(t *testing.T) {
	source := written(t, "", "", 10, func(n int) []tarshard.Field {
		return []tarshard.Field{{Name: "jpg", Data: pictures.JPEG(n, 32+n%2*40, 72-n%2*40)}}
	})
	for steps, want := range map[string]string{"bucket=48:step=8": "[[5 32 72 3] [5 72 32 3]]", "bucket=48:shapes=48x48/64x32/24x40": "[[5 32 64 3] [5 40 24 3]]"} {
		var shapes [][]int
		readInLegs(t, source, Options{Image: steps, BatchSize: 8}, []int{1}, func(batch *Batch) { shapes = append(shapes, batch.Tensors["image"].Shape) })
		slices.SortFunc(shapes, slices.Compare)
		check.Equal(t, fmt.Sprint(shapes), want)
	}
}

func TestBalanceRepeatsRareClassesAndThinsCommonOnes(t *testing.T) {
	classOf := func(n int) int { return min(2, n/900+n/990) } // 900, 90 and 10 samples
	source := written(t, "", "", 1000, func(n int) []tarshard.Field {
		return []tarshard.Field{{Name: "cls", Data: fmt.Append(nil, classOf(n))}}
	})
	for balance, want := range map[string][]float64{"cls": {333.3, 333.3, 333.3}, "cls:power=0.5": {703.4, 222.4, 74.1}} {
		opts, counts := Options{Balance: balance, BatchSize: 16}, map[string]int{}
		r := open(t, source, opts)
		for epoch := range 3 {
			keys, classes := sortedKeys(readEpoch(t, r, nil)), make([]float64, 3)
			for _, key := range keys {
				counts[key]++
				classes[classOf(slices.Index(keysUpTo(1000), key))]++
			}
			check.True(t, len(keys) == 1000 && slices.EqualFunc(classes, want, func(a, b float64) bool { return math.Abs(a-b) <= 1 }), "%s: %v", balance, classes)
			if epoch == 0 {
				check.Equal(t, readInLegs(t, source, opts, []int{3, 2, 5}, func(*Batch) {}), keys)
			}
		}
		check.Equal(t, len(counts), 1000) // the common ones take turns
	}
}

func TestWhatIsTooLongIsCounted(t *testing.T) {
	source := written(t, "", "", 30, func(n int) []tarshard.Field { return arrayOf(1, 1+n) })
	for tooLong, want := range map[TooLong][]int64{TooLongSplit: {0, 0, 0}, TooLongTruncate: {3, 0, 1 + 2 + 3}, TooLongDrop: {0, 3, 28 + 29 + 30}} {
		r := open(t, source, Options{Pack: map[string]int{"npy": 27}, BatchSize: 2, TooLong: tooLong})
		readEpoch(t, r, nil)
		check.Equal(t, []int64{r.Stats().Truncated, r.Stats().Dropped, r.Stats().DroppedTokens}, want)
	}
}

func TestALaterEpochOfAPlanFetchesNothing(t *testing.T) {
	_, proxy := s3server.Fake(t)
	source := written(t, "s3://datasets/d", "", 1500, func(n int) []tarshard.Field { return arrayOf(1, 1+n%9, 8<<10) })
	for _, cache := range []string{CacheOff, t.TempDir()} {
		proxy.ShardBytes.Store(0)
		r := open(t, source, Options{BatchBy: "npy.shape", BatchSize: 16, WorldSize: 4, Rank: 1, CacheDir: cache, Epochs: 1})
		readEpoch(t, r, nil)
		check.NoError(t, r.Close())
		check.True(t, proxy.ShardBytes.Load() < 1500/4*46<<10, "a rank fetched %d bytes", proxy.ShardBytes.Load())
		proxy.ShardBytes.Store(0)
		if cache != CacheOff {
			readEpochs(t, open(t, source, Options{BatchBy: "npy.shape", BatchSize: 16, WorldSize: 4, Rank: 1, CacheDir: cache}), 3)
			check.Equal(t, proxy.ShardBytes.Load(), 0)
		}
	}
}

func TestAJoinInTheSameOrderReadsNoIndexToMatch(t *testing.T) {
	before := joined.LeastUnlisted
	joined.LeastUnlisted = 1
	t.Cleanup(func() { joined.LeastUnlisted = before })
	source := written(t, "", "", 1200, func(n int) []tarshard.Field { return []tarshard.Field{{Name: "txt", Data: fmt.Append(nil, n)}} })
	tokens := written(t, "", "", 1200, func(n int) []tarshard.Field { return arrayOf(1, 1+n%9) })
	for _, keepsOrder := range []bool{true, false} {
		resharded := t.TempDir()
		_, err := writer.Pack(t.Context(), tokens, resharded, writer.Options{ShardSamples: 170, NoShuffle: keepsOrder})
		check.NoError(t, err)
		r := open(t, source, Options{Join: []string{resharded}, BatchBy: "npy.length", Decode: true})
		check.Equal(t, r.source.Datasets[0].Joins[0].Matches == nil, keepsOrder)
		for batch, err := range r.Epoch(t.Context()) {
			check.NoError(t, err)
			for _, sample := range batch.Samples {
				n, _ := strconv.Atoi(sample.Values["txt"].(string))
				check.Equal(t, batch.Tensors["npy"].Shape[1], 1+n%9)
			}
		}
		check.Equal(t, r.Stats().Samples, 1200)
	}
}
