// Package field is the output that parses fields into values: numbers, text, JSON and arrays.
package field

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tinylib/msgp/msgp"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/tarshard"
)

// Output implements output.Output.
type Output struct {
	// ParsesAll parses every field that has a known extension. Otherwise only those with a decoder are parsed.
	ParsesAll bool
	Decoders  output.Decoders
	// Except are the fields that other outputs decode.
	Except []string
	// KeepsApart leaves the fields out of the tensors, but for cls beside media and those that have a decoder.
	KeepsApart bool
	// Classes says whether cls is parsed even without ParsesAll, and every sample must have it. That must not vary
	// within a run, so while it is nil the first sound sample decides.
	Classes atomic.Pointer[bool]
	// FilterSeesClass leaves a sample without cls for a filter to judge.
	FilterSeesClass bool
	// HidesJSON says that the field json was not asked for, and is only fetched for a packed sequence's length.
	HidesJSON bool
	// RepacksJSON gives JSON as MessagePack, for a caller who makes its own objects of that.
	RepacksJSON bool
}

// Cost implements output.Output. The values are accounted for as they are made.
func (o *Output) Cost(int64) output.Cost { return output.Cost{} }

// ClassProbe is the output that settles Classes. It must see whole batches, in their order.
type ClassProbe struct{ *Output }

// Begin implements output.Output.
func (p ClassProbe) Begin(b *output.Batch) (output.Filler, error) {
	if p.Classes.Load() == nil {
		for _, sample := range b.Peek() {
			_, has := sample.Field(dataset.ClassField)
			p.Classes.Store(&has)
			break
		}
	}
	return output.Filler{}, nil
}

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (output.Filler, error) {
	classes := o.Classes.Load()
	return output.Filler{Row: func(w *output.Worker, row int) error { return o.parse(w, b, row, classes != nil && *classes) }}, nil
}

func (o *Output) parse(w *output.Worker, b *output.Batch, row int, withClass bool) error {
	sample := &b.Samples[row]
	if _, has := sample.Field(dataset.ClassField); withClass && !has && !o.FilterSeesClass {
		return output.Missing(dataset.ClassField)
	}
	description, _ := sample.Field("json")
	if o.HidesJSON {
		sample.Fields = slices.DeleteFunc(sample.Fields, func(f tarshard.Field) bool { return f.Name == "json" })
	}
	reserve := func(bytes int64) error { return b.Reserve(w, row, bytes) }
	for _, field := range sample.Fields {
		isAskedFor := o.Decoders.Has(field.Name) || (withClass && field.Name == dataset.ClassField)
		isWanted := isAskedFor || (o.ParsesAll && fields.KindOf(field.Name) != fields.Bytes)
		if !isWanted || field.Name == sample.Decoded || slices.Contains(o.Except, field.Name) {
			continue
		}
		set := func(name string, value any, stacks bool) {
			b.Set(row, name, value, stacks && (isAskedFor || !o.KeepsApart))
		}
		var err error
		if packed, isPacked := o.repack(field, isAskedFor); isPacked {
			err = reserve(int64(cap(packed)))
			set(field.Name, packed, false)
		} else {
			err = o.Decoders.Parse(field.Name, field.Data, b.Items[row].Seed, reserve, set)
		}
		if err != nil {
			return output.InField(field.Name, err)
		}
		if field.Name == "npy" && !o.KeepsApart && b.Arrays != nil && len(b.Arrays[row]) > 0 {
			tokens := &b.Arrays[row][len(b.Arrays[row])-1]
			tokens.Stuffing = stuffing(tokens.Array, description)
		}
	}
	return nil
}

func (o *Output) repack(field tarshard.Field, hasDecoder bool) (msgp.Raw, bool) {
	if !o.RepacksJSON || hasDecoder || len(field.Data) > fields.MaxDocument || !strings.HasSuffix("."+field.Name, ".json") {
		return nil, false
	}
	return text.RepackJSON(field.Data)
}

// stuffing counts the zeros that "pack --sequence-length" filled its last sequence up with. The field json of such a
// sample says where its documents end.
func stuffing(tokens output.Array, description []byte) int {
	if len(tokens.Shape) != 1 || !bytes.HasSuffix(tokens.Data, []byte{0}) || !bytes.Contains(description, []byte(`"boundaries"`)) {
		return 0
	}
	if len(bytes.Trim(tokens.Data[len(tokens.Data)-fields.ItemSize(tokens.DType):], "\x00")) > 0 {
		return 0
	}
	var sequence struct {
		Boundaries []int
		Documents  []string
	}
	if json.Unmarshal(description, &sequence) != nil || len(sequence.Documents) == 0 || len(sequence.Boundaries) != len(sequence.Documents)+1 {
		return 0
	}
	return tokens.Shape[0] - min(max(sequence.Boundaries[len(sequence.Documents)], 0), tokens.Shape[0])
}
