package reader

import (
	"math/rand/v2"

	"github.com/shardctl/shardctl/internal/output/stage"
)

// Stage is a step of your own, which Map, Filter or Deterministic makes. Stages run on each sample in the order of
// Options.Stages, on many samples at once, and never change the order of samples or the number of steps.
//
// A stage reads what from names, as the type In:
//
//   - the result of an earlier stage;
//   - a field, as []byte or as Options.Decode would give it. A slice of numbers takes an array of that type, and any
//     type that encoding/json can fill takes a json field;
//   - "image" or "mask", or a view, as an Array of uint8, which the stage may change in place but must not keep. Stacked
//     views have their first axis;
//   - "", the whole Sample.
//
// An error or a panic makes the sample a bad one.
type Stage struct{ stage stage.Stage }

// Map sets Sample.Values[to]. A number, a slice of numbers or an Array also becomes a tensor of that name. rng
// depends on the seed, the epoch and the sample alone, so a resumed run draws the same numbers.
func Map[In, Out any](from, to string, do func(in In, rng *rand.Rand) (Out, error)) Stage {
	return Stage{stage.WithFunction(stage.Stage{Kind: stage.Map, From: from, To: to}, do)}
}

// Filter turns the samples that it does not keep into padding, so that all ranks still take the same steps. If In is an
// interface, a slice, a map or a pointer, keep gets nil for a sample that lacks the field.
func Filter[In any](from string, keep func(in In, rng *rand.Rand) (bool, error)) Stage {
	return Stage{stage.WithFunction(stage.Stage{Kind: stage.Filter, From: from}, keep)}
}

// Deterministic is a Map whose result depends on its input alone, and which Options.CacheDecoded therefore keeps.
// Change version whenever do changes. It reads a field, or the result of another Deterministic.
func Deterministic[In any, Out Cacheable](from, to, version string, do func(in In) (Out, error)) Stage {
	return Stage{stage.WithFunction(stage.Stage{Kind: stage.Deterministic, From: from, To: to, Version: version}, func(in In, _ *rand.Rand) (Out, error) { return do(in) })}
}

// Cacheable are the types that come back from the cache exactly as they went in.
type Cacheable interface {
	Array | string | bool | int | int32 | int64 | float32 | float64 |
		[]byte | []bool | []int | []int8 | []int16 | []int32 | []int64 | []uint16 | []uint32 | []uint64 | []float32 | []float64
}
