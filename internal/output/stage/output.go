package stage

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Output implements output.Output and output.Cacher.
type Output struct {
	// Required are the fields that each sample must have if the filters keep it.
	Required []string
	// After has work of other outputs, by the number of the stage that it follows.
	After map[int]func(w *output.Worker, b *output.Batch, row int) error

	stages   []Stage
	decoders output.Decoders
	cache    *output.Results
}

// Inputs are what stages can read besides each other's results.
type Inputs struct {
	// Fields are those that are delivered, or nil for all.
	Fields  []string
	Tensors []string
	// Values are those that other outputs make, anew in each epoch.
	Values   []string
	Decoders output.Decoders
}

// New finds each stage's input, and refuses a stage that could not work or whose cached result could be stale.
func New(stages []Stage, inputs Inputs) (*Output, error) {
	o := &Output{decoders: inputs.Decoders}
	for i, s := range stages {
		var upstream Kind
		s.field = s.From
		if slices.Contains(inputs.Values, s.From) {
			s.source, upstream = fromStage, Map
		}
		for _, earlier := range o.stages {
			if earlier.Kind != Filter && earlier.To == s.From {
				s.source, upstream, s.field = fromStage, earlier.Kind, earlier.field
			}
		}
		if s.From == "" {
			s.source = fromSample
		} else if slices.Contains(inputs.Tensors, s.From) {
			s.source = fromTensor
		}
		if err := s.check(inputs, upstream); err != nil {
			return nil, fmt.Errorf("stage %d: %w", i, err)
		}
		o.stages = append(o.stages, s)
	}
	return o, nil
}

func (s *Stage) check(inputs Inputs, upstream Kind) error {
	switch {
	case s.Kind == 0:
		return errors.New("make it with Map, Filter or Deterministic")
	case s.Kind != Filter && (s.To == "" || slices.Contains(inputs.Tensors, s.To)):
		return fmt.Errorf("its result cannot be named %q", s.To)
	case (s.source == fromSample) != (s.in == reflect.TypeOf(output.Public.Sample(output.Sample{}))):
		return errors.New(`a stage takes a Sample exactly when it reads ""`)
	case s.source == fromField && inputs.Fields != nil && !slices.ContainsFunc(inputs.Fields, func(field string) bool { return output.IsPartOf(s.From, field) }):
		return fmt.Errorf("it reads %q, which is not among the fields %v", s.From, inputs.Fields)
	case s.Kind != Deterministic:
		return nil
	case s.Version == "":
		return errors.New("a deterministic stage needs a version")
	case s.source == fromTensor || s.source == fromSample || (s.source == fromStage && upstream != Deterministic):
		return fmt.Errorf("it reads %q, which may differ between epochs, so caching it would freeze that (read a field, or use Map)", s.From)
	case s.source == fromField && s.in != bytesType && inputs.Decoders.Has(s.From):
		return fmt.Errorf("the decoder registered for %q has no version, so a cached result could be stale (take []byte, and decode in the stage)", s.From)
	}
	return nil
}

// HasFilter reports whether a stage may turn samples away.
func (o *Output) HasFilter() bool {
	return slices.ContainsFunc(o.stages, func(s Stage) bool { return s.Kind == Filter })
}

// FilterSees reports whether a filter can tell that a sample lacks a field.
func (o *Output) FilterSees(field string) bool {
	return slices.ContainsFunc(o.stages, func(s Stage) bool {
		return s.Kind == Filter && (s.source == fromSample || output.IsPartOf(s.From, field))
	})
}

// CanCache implements output.Cacher.
func (o *Output) CanCache() (bool, error) {
	return slices.ContainsFunc(o.stages, func(s Stage) bool { return s.Kind == Deterministic }), nil
}

// UseCache implements output.Cacher.
func (o *Output) UseCache(cache *output.DecodedCache) {
	work := ""
	for i, s := range o.stages {
		if s.Kind == Deterministic {
			work += fmt.Sprintf("stage %d: %q (%v) to %q (%v), version %q; ", i, s.From, s.in, s.To, s.out, s.Version)
		}
	}
	o.cache = cache.Open(work, "")
}

// Cost implements output.Output.
func (o *Output) Cost(int64) output.Cost { return output.Cost{} }

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (output.Filler, error) {
	return output.Filler{Row: func(w *output.Worker, row int) error { return o.runStages(w, b, row) }}, nil
}

func (o *Output) runStages(w *output.Worker, b *output.Batch, row int) error {
	for i := range o.stages {
		s := &o.stages[i]
		result, err := o.cachedResult(w, b, row, i)
		switch {
		case err != nil:
			return output.InField(s.From, fmt.Errorf("stage %d: %w", i, err))
		case s.Kind != Filter:
			if array, ok := output.Public.AsArray(result); ok && s.source == fromTensor {
				array.Data = bytes.Clone(array.Data) // it may be a view of the row
				result = output.Public.Array(array)
			}
			b.Set(row, s.To, result, true)
		case !result.(bool) && !b.IsStandIn(): // which was kept once, and must be again
			return output.ErrFiltered
		}
		if work := o.After[i]; work != nil {
			if err := work(w, b, row); err != nil {
				return err
			}
		}
	}
	return output.Require(&b.Samples[row], o.Required)
}

// cachedResult is result, from the decoded cache where the stage is deterministic.
func (o *Output) cachedResult(w *output.Worker, b *output.Batch, row, number int) (any, error) {
	s := &o.stages[number]
	field, data, has := output.Source(&b.Samples[row], s.field)
	if o.cache == nil || s.Kind != Deterministic || !has || b.IsStandIn() {
		return o.result(w, b, row, number)
	}
	entry := o.cache.Entry(b.Items[row], number, field, data, true)
	result, err := parseResult(entry.Get(w, &w.Scratch), s.out)
	if err == nil {
		return result, nil
	}
	result, err = o.result(w, b, row, number)
	if array, ok := output.Public.AsArray(result); ok && err == nil {
		err = output.CheckArray(array)
	}
	if err == nil {
		w.Scratch = appendResult(w.Scratch[:0], result)
		entry.Put(w, w.Scratch)
	}
	return result, err
}

func (o *Output) result(w *output.Worker, b *output.Batch, row, number int) (any, error) {
	s := &o.stages[number]
	input, err := o.input(w, b, row, s)
	if err != nil && (s.Kind != Filter || !canBeNil(s.in) || !errors.Is(err, output.ErrMissing)) {
		return nil, err
	}
	rng := rand.New(seeded.New(b.Items[row].Seed, uint64(number))) //nolint:gosec // it must repeat
	if s.source == fromTensor {
		pixels, _ := output.AsArray(input)
		defer b.HostRows(s.From).SetHostRow(row, pixels)
	}
	return output.CallUser(func() (any, error) { return s.run(input, rng) })
}

func (o *Output) input(w *output.Worker, b *output.Batch, row int, s *Stage) (input any, err error) {
	sample := &b.Samples[row]
	switch s.source {
	case fromStage:
		return sample.Values[s.From], nil
	case fromSample:
		return output.Public.Sample(output.Clone(sample)), nil
	case fromTensor:
		return output.Public.Array(b.HostRows(s.From).HostRowOf(row)), nil
	}
	field, data, has := output.Source(sample, s.From)
	value, isParsed := sample.Values[s.From]
	reserve := fields.Reserve(func(bytes int64) error { return b.Reserve(w, row, bytes) })
	switch {
	case !has:
		return nil, output.ErrMissing
	case s.in == bytesType && field == s.From:
		return bytes.Clone(data), nil
	case fields.KindOf(field) == fields.JSON && !o.decoders.Has(field) && s.in.Kind() != reflect.Interface:
		data, err := reserve.Inflate(field, data)
		return jsonText(bytes.TrimPrefix(data, []byte("\ufeff"))), err
	case isParsed && s.Kind != Deterministic: // an earlier stage may have changed it in place
		return value, nil
	}
	has = false
	if err = o.decoders.Parse(field, data, b.Items[row].Seed, reserve, func(name string, value any, _ bool) {
		if name == s.From {
			input, has = value, true
		}
	}); err == nil && !has {
		err = output.ErrMissing
	}
	return input, err
}
