package supply

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/tarshard"
)

// Match is the sample with an item's key in a joined dataset, whose bytes may still be on their way. Its methods go
// through the whole chain, and do nothing on nil.
type Match struct {
	Part   *fetch.Part
	Sample int32
	// Fault, in place of a Part, says why there is no such sample.
	Fault error
	// Next is the match in the next joined dataset.
	Next *Match
}

// Wait returns when the bytes have come.
func (m *Match) Wait(ctx context.Context) error {
	for ; m != nil; m = m.Next {
		if m.Part == nil {
			continue
		}
		if err := m.Part.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// AddTo gives a sample the matches' fields, each in place of any earlier one of its name. An error is this sample's alone.
func (m *Match) AddTo(sample *tarshard.Sample) error {
	for ; m != nil; m = m.Next {
		if m.Fault != nil {
			return m.Fault
		}
		key, fields, err := m.Part.AppendFields(nil, m.Sample)
		if err == nil && key != sample.Key {
			err = fmt.Errorf("%s has the key %q where this sample's should be", m.Part.Shard.URL(), key)
		}
		if err == nil {
			err = m.Part.Shard.RenumberClass(fields)
		}
		if err != nil {
			return err
		}
		isReplaced := func(own tarshard.Field) bool {
			return slices.ContainsFunc(fields, func(field tarshard.Field) bool { return field.Name == own.Name })
		}
		sample.Fields = append(slices.DeleteFunc(sample.Fields, isReplaced), fields...)
	}
	return nil
}

func (m *Match) release() {
	for ; m != nil; m = m.Next {
		if m.Part != nil {
			m.Part.Release()
		}
	}
}
