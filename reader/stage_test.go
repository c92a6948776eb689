package reader

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

func noteFiles(count int) fixture.Files {
	files := fixture.Files{}
	for i, key := range keysUpTo(count) {
		files[key+".json"], files[key+".note"] = fmt.Appendf(nil, `{"number": %d}`, i), []byte(key)
	}
	return files
}

type note struct{ Number int }

func valuesOf[T any](t *testing.T, tensor Tensor) []T {
	t.Helper()
	values, ok := output.FromArray(output.Array{DType: tensor.DType, Shape: tensor.Shape, Data: tensor.Data}, reflect.TypeFor[[]T]())
	check.True(t, ok, "the tensor is %s", tensor.DType)
	return values.([]T)
}

func TestStagesKeepTheOrderAndTheSteps(t *testing.T) {
	source, _ := noteFiles(101).Pack(t, "", writer.Options{})
	stages := []Stage{
		Map("json", "number", func(n note, _ *rand.Rand) (int, error) { return n.Number, nil }),
		Filter("number", func(n int, _ *rand.Rand) (bool, error) { return n%3 == 0, nil }),
		Map("", "draw", func(_ Sample, rng *rand.Rand) (float64, error) { return rng.Float64(), nil }),
	}
	draws := func(world, workers, epoch int) map[string]float64 {
		draws := map[string]float64{}
		for rank := range world {
			opts := Options{BatchSize: 4, Rank: rank, WorldSize: world, Workers: workers}
			plain := open(t, source, opts)
			opts.Stages = stages
			r := open(t, source, opts)
			plain.SetEpoch(epoch)
			r.SetEpoch(epoch)
			want := readEpoch(t, plain, nil)
			for batch, err := range r.Epoch(t.Context()) {
				check.NoError(t, err)
				keys := slices.DeleteFunc(want[batch.Step].keys, func(key string) bool { return (key[2]+key[3]+key[4])%3 != 0 })
				check.Equal(t, len(batch.Valid()), len(keys))
				for row, sample := range batch.Valid() {
					check.Equal(t, []string{sample.Key, fmt.Sprintf("%05d", valuesOf[int64](t, batch.Tensors["number"])[row])}, []string{keys[row], keys[row]})
					draws[sample.Key] = sample.Values["draw"].(float64)
				}
			}
			stats := r.Stats()
			check.Equal(t, []int64{stats.Batches, stats.Samples + stats.Filtered, stats.Skipped}, []int64{int64(len(want)), plain.Stats().Samples, 0})
		}
		return draws
	}
	want := draws(1, 1, 0)
	check.Equal(t, len(want), 34)
	check.Equal(t, draws(3, 5, 0), want)
	check.True(t, draws(1, 1, 1)["00003"] != want["00003"] && want["00003"] != want["00006"], "draws repeat")
}

func TestAStagesFailureIsOneBadSample(t *testing.T) {
	source, _ := noteFiles(30).Pack(t, "", writer.Options{})
	failing := func(fail func() error) Stage {
		return Map("note", "out", func(text []byte, _ *rand.Rand) (string, error) {
			if string(text) == "00004" {
				return "", fail()
			}
			return "", nil
		})
	}
	for want, stage := range map[string]Stage{
		"no good":     failing(func() error { return errors.New("no good") }),
		"panic: oops": failing(func() error { panic("oops") }),
	} {
		check.ErrorContains(t, epochError(t, open(t, source, Options{Stages: []Stage{stage}})), `shard-000000.tar: sample "00004": field note: stage 0: `+want)
		check.Equal(t, len(keysOf(readEpoch(t, open(t, source, Options{Stages: []Stage{stage}, SkipBad: true}), nil))), 29)
	}
	wrongType := Filter("note", func([]int32, *rand.Rand) (bool, error) { return true, nil })
	check.ErrorContains(t, epochError(t, open(t, source, Options{Stages: []Stage{wrongType}})), "it is []uint8, and the stage takes []int32")
}

func TestStagesThatCouldGoStaleAreRefused(t *testing.T) {
	source, _ := photoFiles(2).Pack(t, "", writer.Options{})
	random := Map("cls", "noise", func(_ int64, rng *rand.Rand) (int, error) { return rng.Int(), nil })
	cached := func(from, version string) Stage {
		return Deterministic(from, "out", version, func(any) (int, error) { return 0, nil })
	}
	for want, opts := range map[string]Options{
		`stage 1: it reads "noise", which may differ between epochs`: {Stages: []Stage{random, cached("noise", "1")}},
		`it reads "image", which may differ`:                         {Image: "center-crop=4", Stages: []Stage{cached("image", "1")}},
		"needs a version":                                            {Stages: []Stage{cached("cls", "")}},
		"has no version":                                             {Decoders: map[string]func([]byte) (any, error){"cls": func([]byte) (any, error) { return 0, nil }}, Stages: []Stage{cached("cls", "1")}},
		"not among the fields":                                       {Fields: []string{"jpg"}, Stages: []Stage{random}},
		"make it with Map":                                           {Stages: []Stage{{}}},
	} {
		_, err := Open(t.Context(), source, opts)
		check.ErrorContains(t, err, ErrOptions.Error(), want)
	}
}

func TestDecodersAndCollate(t *testing.T) {
	source, _ := noteFiles(5).Pack(t, "", writer.Options{NoShuffle: true})
	r := open(t, source, Options{
		NoShuffle: true,
		Decoders:  map[string]func([]byte) (any, error){".NOTE": func(data []byte) (any, error) { return data[4:], nil }},
		Collate: func(samples []Sample) (map[string]Array, error) {
			joined := Array{DType: "uint8", Shape: []int{len(samples)}}
			for _, sample := range samples {
				joined.Data = append(joined.Data, sample.Values["note"].([]byte)...)
			}
			return map[string]Array{"joined": joined}, nil
		},
	})
	check.Equal(t, tensorsOf(t, r), []map[string]string{{"keys": "00000 00001 00002 00003 00004 ", "joined": "uint8[5]01234"}})

	r = open(t, source, Options{Collate: func([]Sample) (map[string]Array, error) {
		return map[string]Array{"short": {DType: "int32", Shape: []int{2}}}, nil
	}})
	check.ErrorContains(t, epochError(t, r), "collating step 0 of epoch 0: short: an array of int32[2] cannot have 0 bytes")
}

func TestAStageChangesThePictureBeforeItIsConverted(t *testing.T) {
	source, _ := photoFiles(20).Pack(t, "", writer.Options{})
	opts := Options{Image: "center-crop=8,flip", DType: "float32"}
	var want []float32
	for batch, err := range open(t, source, opts).Epoch(t.Context()) {
		check.NoError(t, err)
		want = valuesOf[float32](t, batch.Tensors["image"])
	}
	opts.Stages = []Stage{Filter("image", func(picture Array, _ *rand.Rand) (bool, error) { picture.Data[0] = 255; return true, nil })}
	for batch, err := range open(t, source, opts).Epoch(t.Context()) {
		check.NoError(t, err)
		for row := range batch.Samples {
			want[row*8*8*3] = 1
		}
		check.Equal(t, valuesOf[float32](t, batch.Tensors["image"]), want)
	}
}
