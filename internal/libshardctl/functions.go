//go:build cgo

package libshardctl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/reader"
)

// function describes one of Python's, which goes by its place in the request.
type function struct {
	Kind, Source, Target, Version, Returns, Steps string
}

// caller calls one function in the pool.
type caller func(seed uint64, argument any) (any, error)

// connect puts Python's functions in the options.
func connect(pool *workerPool, functions []function, opts *reader.Options) {
	external := &opts.External
	external.Decoders = output.Decoders{}
	external.Started = func(ctx context.Context) { pool.wanted.Store(&ctx) }
	for number, f := range functions {
		call := caller(func(seed uint64, argument any) (any, error) { return pool.call(number, seed, argument) })
		switch f.Kind {
		case "decoder":
			external.Decoders[f.Source] = func(data []byte, seed uint64) (any, error) { return call(seed, data) }
		case "picture":
			finish := func(pixels output.Array, seed uint64) (map[string]any, error) {
				return ask[map[string]any](call, seed, reader.Array(pixels))
			}
			external.Pictures = append(external.Pictures, output.ExternalPicture{Name: f.Target, Steps: f.Steps, Finish: finish})
		case "transform":
			external.Transform = func(sample *output.Sample, seed uint64) (map[string]any, error) {
				return ask[map[string]any](call, seed, sampleAsDict((*reader.Sample)(sample), opts))
			}
		case "collate":
			external.Collate = func(samples []output.Sample, seed uint64) (map[string]output.Array, error) {
				return collate(call, samples, seed, opts)
			}
		default:
			opts.Stages, external.HasStages = append(opts.Stages, stageOf(call, f, opts)), true
		}
	}
}

func stageOf(call caller, f function, opts *reader.Options) reader.Stage {
	switch {
	case f.Kind == "map" && f.Source == f.Target && isPicture(f.Source, opts):
		return repaint(call, f)
	case f.Source == "" && f.Kind != "deterministic":
		return stage(call, f, func(sample reader.Sample) any { return sampleAsDict(&sample, opts) })
	}
	return stage(call, f, func(value any) any { return value })
}

func isPicture(name string, opts *reader.Options) bool {
	if (opts.Video != "" && name == "video") || (opts.Image != "" && (name == "image" || (name == "mask" && opts.Mask != ""))) {
		return true
	}
	return slices.ContainsFunc(opts.Views, func(view reader.View) bool {
		return name == view.Name || (name == view.Name+".mask" && opts.Mask != "")
	})
}

func sampleAsDict(sample *reader.Sample, opts *reader.Options) map[string]any {
	dict := map[string]any{"__key__": sample.Key}
	for field := range rawFields(sample, opts) {
		dict[field.Name] = field.Data
	}
	maps.Insert(dict, values(sample))
	return dict
}

func stage[In any](call caller, f function, view func(In) any) reader.Stage {
	switch {
	case f.Kind == "map":
		return reader.Map(f.Source, f.Target, func(in In, rng *rand.Rand) (any, error) { return call(rng.Uint64(), view(in)) })
	case f.Kind == "filter":
		return reader.Filter(f.Source, func(in In, rng *rand.Rand) (bool, error) { return ask[bool](call, rng.Uint64(), view(in)) })
	case f.Returns == "str":
		return deterministic[string](call, f)
	case f.Returns == "bytes":
		return deterministic[[]byte](call, f)
	}
	return deterministic[reader.Array](call, f)
}

func deterministic[Out reader.Cacheable](call caller, f function) reader.Stage {
	return reader.Deterministic(f.Source, f.Target, f.Version, func(in any) (Out, error) { return ask[Out](call, 0, in) })
}

// repaint does what a stage in Go does by changing a picture in place.
func repaint(call caller, f function) reader.Stage {
	return reader.Filter(f.Source, func(picture reader.Array, rng *rand.Rand) (bool, error) {
		result, err := ask[reader.Array](call, rng.Uint64(), picture)
		if err != nil {
			return false, err
		}
		if result.DType != picture.DType || !slices.Equal(result.Shape, picture.Shape) {
			return false, fmt.Errorf("the function returned %v, and must keep the picture %v", result, picture)
		}
		copy(picture.Data, result.Data)
		return true, nil
	})
}

// collatedName is that of a value of a batch's first sample. It holds collate's result, with nil for each tensor.
const collatedName = "__collated__"

func collate(call caller, samples []output.Sample, seed uint64, opts *reader.Options) (map[string]output.Array, error) {
	tensors := map[string]output.Array{}
	if len(samples) == 0 || samples[0].Key == "" {
		return tensors, nil
	}
	dicts := make([]any, len(samples))
	for row := range samples {
		sample := reader.Sample(samples[row])
		if opts.External.Transform != nil { // which has returned all that is wanted
			sample.Fields = nil
		}
		dict := sampleAsDict(&sample, opts)
		dict["__padding__"], dicts[row] = samples[row].Padding, dict
	}
	result, err := ask[map[string]any](call, seed, dicts)
	if err != nil {
		return nil, fmt.Errorf("the batch of sample %q: %w", samples[0].Key, err)
	}
	for name, value := range result {
		if array, isArray := value.(reader.Array); isArray {
			tensors[name], result[name] = output.Array(array), nil
		}
	}
	if samples[0].Values == nil {
		samples[0].Values = map[string]any{}
	}
	samples[0].Values[collatedName] = result
	return tensors, nil
}

// ask calls a function whose result must have a certain type.
func ask[Out any](call caller, seed uint64, argument any) (out Out, err error) {
	result, err := call(seed, argument)
	if err != nil {
		return out, err
	}
	out, fits := result.(Out)
	if !fits {
		return out, errors.New("the function must return numbers or an array, or else what its stage's returns= says")
	}
	return out, nil
}
