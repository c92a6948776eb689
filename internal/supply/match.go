package supply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/tarshard"
)

// Match is the sample with an item's key in a joined dataset, whose bytes may still be on their way. Its methods go
// through the whole chain, and do nothing on nil.
type Match struct {
	Shard  *dataset.Shard
	Part   *fetch.Part
	Sample int32
	// Read, in place of a Part, reads the sample from a local copy.
	Read func() (tarshard.Sample, error)
	// Fault, in place of either, says why there is no such sample.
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

// AddTo gives a sample the matches' fields, each in place of any earlier one of its name. An error is this sample's alone,
// unless it is ErrUnreadable.
func (m *Match) AddTo(sample *tarshard.Sample) error {
	for ; m != nil; m = m.Next {
		if m.Fault != nil {
			return m.Fault
		}
		key, fields, err := m.sample()
		if err == nil && key != sample.Key {
			err = fmt.Errorf("%s has the key %q where this sample's should be", m.Shard.URL(), key)
		}
		if err == nil {
			err = m.Shard.RenumberClass(fields)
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

// ErrUnreadable marks a failure of a local copy, which is no reason to skip a sample.
var ErrUnreadable = errors.New("the joined fields cannot be read")

func (m *Match) sample() (key string, fields []tarshard.Field, err error) {
	if m.Read == nil {
		return m.Part.AppendFields(nil, m.Sample)
	}
	sample, err := m.Read()
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return sample.Key, sample.Fields, err
}

func (m *Match) release() {
	for ; m != nil; m = m.Next {
		if m.Part != nil {
			m.Part.Release()
		}
	}
}
