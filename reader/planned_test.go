package reader

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/hint"
	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/internal/testkit/served"
	"github.com/shardctl/shardctl/writer"
)

// documents have up to 150 tokens, or none. Each token tells its document and its place there.
func documents(count int) (files fixture.Files, tokens []int32) {
	files = fixture.Files{}
	for n, key := range keysUpTo(count) {
		length := n * n % 151 / (1 + n%3)
		file := fields.NPYHeader("int32", []int{length})
		for i := range length {
			tokens = append(tokens, int32(1000*(n+1)+i))
			file = binary.LittleEndian.AppendUint32(file, uint32(tokens[len(tokens)-1]))
		}
		files[key+".npy"] = file
	}
	return files, tokens
}

func numbersOf[T int32 | int64](t *testing.T, tensor Tensor) []T {
	numbers := make([]T, len(tensor.Data)/binary.Size(T(0)))
	_, err := binary.Decode(tensor.Data, binary.NativeEndian, numbers)
	check.NoError(t, err)
	return numbers
}

// readInLegs reads one epoch on each of the world sizes in turn, handing the state on after two steps.
func readInLegs(t *testing.T, source string, opts Options, worlds []int, visit func(*Batch)) (keys []string) {
	var state []byte
	for leg, world := range worlds {
		var saved []byte
		var planned int
		for opts.Rank, opts.WorldSize = 0, world; opts.Rank < world; opts.Rank++ {
			r, steps := open(t, source, opts), 0
			if state != nil {
				check.NoError(t, r.Restore(state))
			}
			if opts.Rank == 0 {
				planned = r.Steps()
			}
			check.Equal(t, r.Steps(), planned)
			for batch, err := range r.Epoch(t.Context()) {
				check.NoError(t, err)
				for _, sample := range batch.Valid() {
					keys = append(keys, sample.Key)
				}
				visit(batch)
				if leg < len(worlds)-1 && steps == 1 {
					break
				}
				steps++
			}
			own, err := r.State()
			check.True(t, err == nil && (saved == nil || string(own) == string(saved)), "rank %d saved %s, and another %s: %v", opts.Rank, own, saved, err)
			check.True(t, leg < len(worlds)-1 || steps == planned, "%d steps of %d", steps, planned)
			saved = own
			check.NoError(t, r.Close())
		}
		state = saved
	}
	slices.Sort(keys)
	return keys
}

var legs = [][]int{{1}, {3, 8, 6}, {2, 128}}

func TestPackedRowsHoldEveryTokenOnce(t *testing.T) {
	files, want := documents(400)
	source, _ := files.Pack(t, "", writer.Options{ShardSamples: 150})
	for _, worlds := range legs {
		var got []int32
		keys := readInLegs(t, source, Options{BatchSize: 4, Pack: map[string]int{"npy": 64}, PadValue: -1, Epochs: 1}, worlds, func(batch *Batch) {
			shape := batch.Tensors["npy"].Shape
			check.True(t, shape[0] <= 4 && shape[1] == 64 && len(batch.Valid()) == len(batch.Samples), "shape %v", shape)
			tokens, positions, segments := numbersOf[int32](t, batch.Tensors["npy"]), numbersOf[int64](t, batch.Tensors["npy.positions"]), numbersOf[int64](t, batch.Tensors["npy.segments"])
			for i, token := range tokens {
				segment := int64(1)
				if i%64 > 0 && token == tokens[i-1]+1 {
					segment = segments[i-1]
				} else if i%64 > 0 {
					segment = segments[i-1] + 1
				}
				if token == -1 {
					check.Equal(t, []int64{positions[i], segments[i]}, []int64{0, 0})
				} else {
					check.Equal(t, []int64{positions[i], segments[i]}, []int64{int64(token % 1000 % 64), segment})
					got = append(got, token)
				}
			}
		})
		check.Equal(t, keys, keysUpTo(400))
		check.Equal(t, slices.Sorted(slices.Values(got)), want)
	}
}

func TestABudgetBoundsThePaddedSize(t *testing.T) {
	files, _ := documents(400)
	source, _ := files.Pack(t, "", writer.Options{ShardSamples: 150})
	for _, worlds := range legs {
		keys := readInLegs(t, source, Options{BatchBudget: map[string]float64{"length": 140}, Decode: true, Epochs: 1}, worlds, func(batch *Batch) {
			shape := batch.Tensors["npy"].Shape
			check.True(t, shape[0]*shape[1] <= 140 || shape[0] == 1, "shape %v", shape)
		})
		check.Equal(t, keys, keysUpTo(400))
	}
	var log fixture.Log
	open(t, source, Options{BatchBudget: map[string]float64{"length": 140}, Logger: log.Logger()})
	check.Equal(t, log.Count("a batch of its own"), 1)
}

func TestBucketsKeepThePicturesProportions(t *testing.T) {
	files, shapes, shapeOf := fixture.Files{}, [][2]int{{64, 64}, {128, 32}, {48, 80}}, map[string][2]int{}
	for n, key := range keysUpTo(96) {
		shapeOf[key] = shapes[n%3]
		files[key+".jpg"] = pictures.JPEG(n, shapes[n%3][0]*3/2, shapes[n%3][1]*3/2)
	}
	source, _ := files.Pack(t, "", writer.Options{})
	opts := Options{BatchSize: 4, Image: "bucket=64:step=16,flip,normalize", Geometry: true, Epochs: 1}
	check.Equal(t, readInLegs(t, source, opts, []int{1}, func(batch *Batch) {
		geometry := numbersOf[int32](t, batch.Tensors["image.geometry"])
		for row, sample := range batch.Samples {
			own := geometry[7*row:]
			check.Equal(t, batch.Tensors["image"].Shape, []int{4, shapeOf[sample.Key][1], shapeOf[sample.Key][0], 3})
			check.Equal(t, own[2:6], []int32{0, 0, own[0], own[1]})
		}
	}), keysUpTo(96))
	check.Equal(t, readInLegs(t, source, opts, []int{3, 2, 128}, func(*Batch) {}), keysUpTo(96))
	for tail, samples := range map[Tail]int{TailDrop: 90, TailPad: 96} {
		opts.Tail, opts.BatchSize = tail, 5
		check.Equal(t, len(readInLegs(t, source, opts, []int{3}, func(batch *Batch) { check.Equal(t, len(batch.Samples), 5) })), samples)
	}
}

func TestPlannedBatchesResumeUnchangedOverRoundsAndEpochs(t *testing.T) {
	files, _ := documents(4500)
	source, _ := files.Pack(t, "", writer.Options{})
	opts := Options{BatchBudget: map[string]float64{"length": 9000}, Lanes: 1}
	r := open(t, source, opts)
	first, second := readEpoch(t, r, files), readEpoch(t, r, files)
	check.True(t, slices.Equal(sortedKeys(second), keysUpTo(4500)) && !slices.Equal(keysOf(first), keysOf(second)), "the second epoch is wrong")
	var state []byte
	for _, want := range append(first, second[0]) {
		r := open(t, source, opts)
		if state != nil {
			check.NoError(t, r.Restore(state))
		}
		got, err := tryRead(t, r, files, 1)
		check.NoError(t, err)
		check.Equal(t, got, []step{want})
		state, _ = r.State()
		check.NoError(t, r.Close())
	}
	check.ErrorContains(t, open(t, source, Options{Lanes: 1}).Restore(state), "planned in another way")
	opts.BatchBudget = map[string]float64{"npy.bytes": 9000}
	check.ErrorContains(t, open(t, source, opts).Restore(state), "planned in another way")
}

func TestPlannedRanksFetchTheirShareInAnyMemory(t *testing.T) {
	_, proxy := s3server.Fake(t)
	files := fixture.Random(8, 640, 40<<10)
	source, size := files.Pack(t, "s3://datasets/d", writer.Options{})
	opts := Options{BatchBudget: map[string]float64{"bin.bytes": 200 << 10}, CacheDir: CacheOff, Epochs: 1}
	check.Equal(t, readInLegs(t, source, opts, []int{6}, func(*Batch) {}), keysUpTo(640))
	check.True(t, proxy.ShardBytes.Load() < size*102/100, "fetched %d of %d bytes", proxy.ShardBytes.Load(), size)

	opts.Rank, opts.WorldSize = 1, 4
	want := readEpoch(t, open(t, source, opts), files)
	opts.CacheDir, opts.Memory = t.TempDir(), 4<<20
	r := open(t, source, opts)
	synced, err := r.Sync(t.Context(), SyncOptions{})
	check.True(t, err == nil && synced.Fetched < size*6/10 && r.source.BySample, "staged %d of %d bytes: %v", synced.Fetched, size, err)
	proxy.ShardBytes.Store(0)
	check.Equal(t, readEpoch(t, r, files), want)
	check.Equal(t, proxy.ShardBytes.Load(), 0)
}

func TestTheServiceIsToldThePlannedChunks(t *testing.T) {
	files := fixture.Random(9, 2000, 10<<10)
	dir, size := files.Pack(t, "", writer.Options{})
	service := served.Start(t, dir, hint.Options{})
	r := open(t, service.URL, Options{BatchBudget: map[string]float64{"bin.bytes": 1}, NoShuffle: true, CacheDir: CacheOff, ReadAhead: 1})
	_, err := tryRead(t, r, files, 1)
	check.NoError(t, err)
	served.Await(t, "a hinted load", func() bool { return service.Metric("prefetched_bytes_total") > size/20 })
}

func TestPlansRefuseWhatTheyCannotDo(t *testing.T) {
	files, _ := documents(10)
	source, _ := files.Pack(t, "", writer.Options{})
	pack := map[string]int{"npy": 8}
	for words, opts := range map[string]Options{
		"in one way":                {Pack: pack, BatchBudget: map[string]float64{"length": 9}},
		"number above 0":            {BatchBudget: map[string]float64{"length": 0}},
		"the columns are":           {BatchBudget: map[string]float64{"seconds": 9}},
		"Options.Tail \"pad\"":      {BatchBudget: map[string]float64{"length": 9}, Tail: TailPad},
		"Options.Fields leaves out": {Pack: pack, Fields: []string{"txt"}},
		"leaves no batch":           {Pack: pack, BatchSize: 999, Tail: TailDrop},
		"does not go with \"cen":    {Image: "bucket=64,center-crop=8"},
	} {
		_, err := Open(t.Context(), source, opts)
		check.ErrorContains(t, err, words)
	}
}

func TestDamagedStatesOfPlansAreRefused(t *testing.T) {
	files, _ := documents(50)
	source, _ := files.Pack(t, "", writer.Options{})
	r := open(t, source, Options{Pack: map[string]int{"npy": 64}, BatchSize: 2})
	_, err := tryRead(t, r, nil, 1)
	check.NoError(t, err)
	state, _ := r.State()
	for sound, damaged := range map[string]string{`size\":2`: `size\":0.5`, `steps\":1`: `steps\":999`, `ranks\":1`: `ranks\":0`, `legs\":[`: `legs\":`, `"offset":0`: `"offset":7`} {
		check.ErrorContains(t, r.Restore([]byte(strings.Replace(string(state), sound, damaged, 1))), "damaged")
	}
}

func TestABudgetTakesNoUnknownLengthForZero(t *testing.T) {
	files := fixture.Files{}
	for n, key := range keysUpTo(40) {
		files[key+".json"] = fmt.Appendf(nil, `{"n":%d}`, 1+n%7)
		if n%4 == 0 {
			files[key+".json"] = []byte("{}")
		}
	}
	source, _ := files.Pack(t, "", writer.Options{NoShuffle: true})
	opts := Options{BatchBudget: map[string]float64{"json.n": 12}}
	check.ErrorContains(t, epochError(t, open(t, source, opts)), "10 samples have no json.n", "number 0 of", "Options.Where 'json.n >= 0'")
	expectIsolated := func(r *Reader) {
		steps := readEpoch(t, r, nil)
		check.Equal(t, sortedKeys(steps), keysUpTo(40))
		for _, s := range steps {
			check.True(t, len(s.keys) == 1 || !slices.ContainsFunc(s.keys, func(key string) bool { return string(files[key+".json"]) == "{}" }), "%v share a batch", s.keys)
		}
	}

	// A state in which they counted as 0 has the same samples left.
	state, err := os.ReadFile(check.Root("testdata/v2/state-unknown-lengths.json"))
	check.NoError(t, err)
	r := open(t, source, opts)
	check.NoError(t, r.Restore(state))
	left, err := os.ReadFile(check.Root("testdata/v2/state-unknown-lengths-continues.txt"))
	check.NoError(t, err)
	check.Equal(t, sortedKeys(readEpoch(t, r, nil)), slices.Sorted(strings.FieldsSeq(string(left))))
	expectIsolated(r)

	opts.SkipBad = true
	expectIsolated(open(t, source, opts))
	check.Equal(t, readInLegs(t, source, opts, []int{2, 3, 1}, func(*Batch) {}), keysUpTo(40))
	negative, _ := fixture.Files{"0.json": []byte(`{"n":-1}`), "1.json": []byte(`{"n":0}`)}.Pack(t, "", writer.Options{})
	check.ErrorContains(t, epochError(t, open(t, negative, Options{BatchBudget: opts.BatchBudget})), "1 sample has no json.n, or a negative one")
}
