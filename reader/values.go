package reader

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

const classField = "cls"

// decoderFor returns the registered decoder with the longest extension that fits, or nil.
func (o *Options) decoderFor(field string) func([]byte) (any, error) {
	for rest, more := field, len(o.Decoders) > 0; more; _, rest, more = strings.Cut(rest, ".") {
		if decoder := o.Decoders[rest]; decoder != nil {
			return decoder
		}
		if decoder := o.Decoders[strings.TrimSuffix(rest, ".gz")]; decoder != nil {
			return func(data []byte) (any, error) {
				data, err := fields.Inflate(field, data)
				if err != nil {
					return nil, err
				}
				return decoder(data)
			}
		}
	}
	return nil
}

// isPartOf reports whether a value of that name could come from the field, as "npz.depth" does from "npz".
func isPartOf(name, field string) bool { return name == field || strings.HasPrefix(name, field+".") }

func isNumeric(field string) bool {
	return slices.Contains([]fields.Kind{fields.Integer, fields.NPY, fields.NPZ, fields.Ten, fields.WAV}, fields.KindOf(field))
}

// requiredFields are those without which a sample is bad: the ones asked for, or else those that make tensors.
func (r *Reader) requiredFields() (required []string) {
	if r.opts.Fields != nil || !r.opts.Decode || r.opts.Collate != nil {
		return r.opts.Fields
	}
	for _, d := range r.datasets {
		for field, count := range d.Fields {
			if count > 0 && isNumeric(field) && r.opts.decoderFor(field) == nil {
				required = append(required, field)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(required)))
}

// wantsClasses says whether pictures come with the tensor "cls", which must not vary within a run. It goes by the
// settings, the manifests, or else the first sound sample.
func (p *pipeline) wantsClasses(sample *Sample) bool {
	switch r := p.reader; {
	case p.hasClasses != nil:
	case r.imaging == nil:
		p.hasClasses = new(false)
	case r.opts.Fields != nil:
		p.hasClasses = new(slices.Contains(r.opts.Fields, classField))
	case r.order != nil:
		p.hasClasses = new(!slices.ContainsFunc(r.datasets, func(d fetch.Dataset) bool { _, has := d.Fields[classField]; return !has }))
	case sample != nil:
		_, has := sample.Field(classField)
		p.hasClasses = &has
	}
	return p.hasClasses != nil && *p.hasClasses
}

// parse gives set each value of a field, and whether it may go in a tensor. No value shares the field's memory, which
// is reused.
func (o *Options) parse(field string, data []byte, set func(name string, value any, stacks bool)) error {
	if decoder := o.decoderFor(field); decoder != nil {
		value, err := callUser(func() (any, error) { return decoder(bytes.Clone(data)) })
		if err == nil {
			set(field, value, true)
		}
		return err
	}
	if kind := fields.KindOf(field); kind != fields.Integer && kind != fields.Text && kind != fields.JSON {
		data = bytes.Clone(data)
	}
	value, err := fields.Decode(field, data)
	if err != nil {
		return err
	}
	switch value := value.(type) {
	case fields.Array:
		set(field, Array(value), true)
	case fields.Audio:
		set(field, Array(value.Array), true)
		set(field+".rate", int64(value.SampleRate), true)
	case []fields.Array:
		for i, array := range value {
			set(fmt.Sprint(field, ".", i), Array(array), true)
		}
	case map[string]fields.Array:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			set(field+"."+name, Array(value[name]), true)
		}
	default:
		set(field, value, isNumeric(field))
	}
	return nil
}

func callUser(call func() (any, error)) (value any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return call()
}

// set gives a sample a value.
func (b *builder) set(row int, name string, value any, stacks bool) {
	sample := &b.batch.Samples[row]
	if sample.Values == nil {
		sample.Values = map[string]any{}
	}
	sample.Values[name] = value
	b.arrays[row] = slices.DeleteFunc(b.arrays[row], func(a namedArray) bool { return a.name == name })
	if array, ok := asArray(value); ok && stacks && b.reader.opts.Collate == nil {
		b.arrays[row] = append(b.arrays[row], namedArray{name, array})
	}
}

// parseFields names the field that is at fault.
func (b *builder) parseFields(row int, withClass bool) (string, error) {
	opts, sample := &b.reader.opts, &b.batch.Samples[row]
	if _, has := sample.Field(classField); withClass && !has {
		return classField, errMissing
	}
	for _, field := range sample.Fields {
		wanted := opts.decoderFor(field.Name) != nil || (withClass && field.Name == classField) || (opts.Decode && fields.KindOf(field.Name) != fields.Bytes)
		if !wanted || field.Name == sample.Decoded || field.Name == opts.Mask {
			continue
		}
		if err := opts.parse(field.Name, field.Data, func(name string, value any, stacks bool) { b.set(row, name, value, stacks) }); err != nil {
			return field.Name, err
		}
	}
	return "", nil
}

// runStages names the field that is at fault. A sample that a filter turns away gets errFiltered.
func (w *worker) runStages(b *builder, row int) (string, error) {
	for i := range w.reader.stages {
		stage := &w.reader.stages[i]
		run := func() (any, error) {
			input, err := b.inputOf(row, stage)
			if err != nil {
				return nil, err
			}
			rng := rand.New(seeded.New(b.plan.items[row].seed, uint64(i))) //nolint:gosec // it must repeat
			return callUser(func() (any, error) { return stage.run(input, rng) })
		}
		result, err := w.keptResult(b, row, i, run)
		switch {
		case err != nil:
			return stage.from, fmt.Errorf("stage %d: %w", i, err)
		case stage.kind != filtering:
			if array, ok := result.(Array); ok && stage.source == fromTensor {
				result = Array{array.DType, array.Shape, bytes.Clone(array.Data)} // it may be a view of the row
			}
			b.set(row, stage.to, result, true)
		case !result.(bool):
			return "", errFiltered
		}
	}
	return "", nil
}

func (b *builder) inputOf(row int, stage *boundStage) (input any, err error) {
	sample, opts := &b.batch.Samples[row], &b.reader.opts
	switch stage.source {
	case fromStage:
		return sample.Values[stage.from], nil
	case fromSample:
		return sample.clone(), nil
	case fromTensor:
		if stage.from == maskTensor {
			return Array{"uint8", []int{b.shape.Height, b.shape.Width}, b.mask.row(row)}, nil
		}
		return Array{"uint8", []int{b.shape.Height, b.shape.Width, b.reader.imaging.result.Channels}, b.image.row(row)}, nil
	}
	field, data, has := sample.fieldOf(stage.from)
	value, isParsed := sample.Values[stage.from]
	switch {
	case !has:
		return nil, errMissing
	case stage.in == bytesType && field == stage.from:
		return bytes.Clone(data), nil
	case fields.KindOf(field) == fields.JSON && opts.decoderFor(field) == nil && stage.in.Kind() != reflect.Interface:
		data, err := fields.Inflate(field, data)
		return jsonText(bytes.TrimPrefix(data, []byte("\ufeff"))), err
	case isParsed && stage.kind != deterministic: // an earlier stage may have changed it in place
		return value, nil
	}
	has = false
	if err = opts.parse(field, data, func(name string, value any, _ bool) {
		if name == stage.from {
			input, has = value, true
		}
	}); err == nil && !has {
		err = errMissing
	}
	return input, err
}

// fieldOf finds the field that a value of that name comes from.
func (s *Sample) fieldOf(name string) (field string, data []byte, has bool) {
	for _, f := range s.Fields {
		if isPartOf(name, f.Name) && len(f.Name) > len(field) {
			field, data, has = f.Name, f.Data, true
		}
	}
	return field, data, has
}

func (s *Sample) clone() Sample {
	clone := *s
	clone.Fields, clone.Values = slices.Clone(s.Fields), maps.Clone(s.Values)
	for i, field := range s.Fields {
		clone.Fields[i].Data = bytes.Clone(field.Data)
	}
	return clone
}
