//go:build cgo

package libshardctl

import (
	"bytes"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/tarshard"
)

// rawFields yields the fields of a sample that nothing was made of.
func rawFields(sample *reader.Sample, opts *reader.Options) iter.Seq[tarshard.Field] {
	return func(yield func(tarshard.Field) bool) {
		for _, field := range sample.Fields {
			if _, hasValue := sample.Values[field.Name]; hasValue || field.Name == sample.Decoded || strings.EqualFold(field.Name, opts.Mask) {
				continue
			}
			if isParsed := opts.Decode && fields.KindOf(field.Name) != fields.Bytes; !isParsed && !yield(field) {
				return
			}
		}
	}
}

// values yields a sample's values. A json field goes as its text, which keeps the order of its members.
func values(sample *reader.Sample) iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		for name, value := range sample.Values {
			switch value.(type) {
			case map[string]any, []any: // neither comes from a function of Python's
				if data, has := sample.Field(name); has && fields.KindOf(name) == fields.JSON {
					if text, err := fields.Inflate(name, data); err == nil && utf8.Valid(text) {
						value = fields.JSONText{Text: bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))}
					}
				}
			}
			if !yield(name, value) {
				return
			}
		}
	}
}

// valueColumns has a list for each value that is in no tensor, with nil where a sample lacks it. The tensors of a collate
// function take the place of the numbers and arrays, and of all that a transform has made for it.
func valueColumns(batch *reader.Batch, functions *output.External) map[string]any {
	columns, isCollated := map[string]any{}, functions.Collate != nil
	if isCollated && functions.Transform != nil {
		return columns
	}
	for row := range batch.Samples {
		for name, value := range values(&batch.Samples[row]) {
			if _, isTensor := batch.Tensors[name]; isTensor || (isCollated && isNumbers(value)) {
				continue
			}
			if columns[name] == nil {
				columns[name] = make([]any, len(batch.Samples))
			}
			columns[name].([]any)[row] = value
		}
	}
	return columns
}

func isNumbers(value any) bool {
	switch value.(type) {
	case reader.Array, output.LaidOut, int64:
		return true
	}
	return false
}
