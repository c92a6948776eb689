package supply

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

const (
	// PlannedFormat is that of a state of planned batches, and the latest.
	PlannedFormat = 3
	maxStateBytes = 64 << 10
	maxEpoch      = 1 << 30
)

// State is all that decides the order, and a place in it. docs/order.md describes the JSON.
type State struct {
	Format    int    `json:"format"`
	Dataset   string `json:"dataset"`
	Selection string `json:"selection,omitempty"`
	Seed      uint64 `json:"seed"`
	Shuffle   bool   `json:"shuffle"`
	Lanes     int    `json:"lanes"`
	Window    int    `json:"window"`
	Redeal    bool   `json:"redeal"`
	Epoch     int64  `json:"epoch"`
	Offset    int64  `json:"offset"`
	// Weights let a later run go on with other ones.
	Weights []float64 `json:"weights,omitempty"`
	// Mixes are the weights that the run had before. They need format 2.
	Mixes []order.Mix `json:"mixes,omitempty"`
	Additions
}

// Additions are what format 2 adds. A state that needs none of them is saved in format 1.
type Additions struct {
	EpochSteps int `json:"epoch_steps,omitempty"`
	// Repeats is 0 for 1.
	Repeats int   `json:"repeats,omitempty"`
	Step    int64 `json:"step,omitempty"`
	// Pass is the pass through the data that Offset lies in, where epochs have a fixed length.
	Pass int64 `json:"pass,omitempty"`

	// Joined identifies the content of the joined datasets.
	Joined string `json:"joined,omitempty"`
	// Plan names the rule of planned batches, and has a hash of each column that it uses. Offset is then the start of a
	// round, and Round says how far that has come. Format 2 had Taken for that.
	Plan  string `json:"plan,omitempty"`
	Round string `json:"round,omitempty"`
	Taken string `json:"taken,omitempty"`

	// The order of shards without an index depends on these too.
	BatchSize int    `json:"batch_size,omitempty"`
	WorldSize int    `json:"world_size,omitempty"`
	Memory    int64  `json:"memory,omitempty"`
	Fields    string `json:"fields,omitempty"`
}

// NewState returns the part of a state that all supplies share. It hashes every shard's name, so keep the result.
func (c *Config) NewState() State {
	var versions []string
	for _, d := range c.Datasets {
		versions = append(versions, d.Version())
	}
	o := c.Order
	if o.Repeats == 1 {
		o.Repeats = 0
	}
	return State{Dataset: strings.Join(versions, "+"), Seed: o.Seed, Shuffle: !o.NoShuffle, Additions: Additions{EpochSteps: c.EpochSteps, Repeats: o.Repeats, Joined: c.JoinedVersions}}
}

// StateKeys names every member that a state's JSON can have.
func StateKeys() (keys []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[State]()) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

// Encode returns the state as JSON.
func (s State) Encode() ([]byte, error) {
	switch {
	case s.Plan != "":
		s.Format = PlannedFormat
	case s.Additions != (Additions{}) || len(s.Mixes) > 0:
		s.Format = 2
	default:
		s.Format = 1
	}
	return json.Marshal(s)
}

// ParseState undoes Encode.
func ParseState(data []byte) (State, error) {
	if len(data) > maxStateBytes {
		return State{}, fmt.Errorf("not a saved state: it is larger than the limit of %d KiB", maxStateBytes>>10)
	}
	s := State{Epoch: -1, Offset: -1}
	err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &s)
	switch {
	case s.Format > PlannedFormat:
		return s, fmt.Errorf("the state has format %d, and this release reads up to %d (upgrade shardctl)", s.Format, PlannedFormat)
	case err != nil:
		return s, fmt.Errorf("not a saved state: %w", err)
	case s.Format < 1:
		return s, errors.New("not a saved state: it has no format version")
	}
	return s, nil
}

// CheckAgainst says why a saved state cannot be resumed by a run whose own state is current.
func (s State) CheckAgainst(current State) error {
	switch {
	case s.Dataset != current.Dataset:
		return fmt.Errorf("the state is of another dataset, or another version of it (%.12s, and this is %.12s)", s.Dataset, current.Dataset)
	case s.Selection != current.Selection:
		return errors.New("the state was saved with another subset, split or weights")
	case s.Joined != current.Joined:
		return errors.New("the state was saved with other joined datasets, or one of them has changed since")
	case s.Plan != current.Plan:
		return fmt.Errorf("the state's batches were planned in another way, or from a column that has changed since (%q, and this run has %q)", s.Plan, current.Plan)
	case (s.EpochSteps > 0) != (current.EpochSteps > 0):
		return setting.Errorf("either the state or this run has {epoch-steps}, and the other does not")
	}
	for _, setting := range []struct {
		name           string
		saved, current any
	}{
		{"seed", s.Seed, current.Seed}, {"shuffle", s.Shuffle, current.Shuffle}, {"lanes", s.Lanes, current.Lanes},
		{"window", s.Window, current.Window}, {"redeal", s.Redeal, current.Redeal}, {"repeats", max(1, s.Repeats), max(1, current.Repeats)},
	} {
		if setting.saved != setting.current {
			return fmt.Errorf("the state was saved with %[1]s %[2]v, and this run has %[1]s %[3]v, which is another order", setting.name, setting.saved, setting.current)
		}
	}
	if min(s.Epoch, s.Offset, s.Step, s.Pass) < 0 || max(s.Epoch, s.Step, s.Pass) > maxEpoch {
		return s.Damaged()
	}
	return nil
}

// Damaged is the refusal of a position that the data does not have.
func (s State) Damaged() error {
	return fmt.Errorf("the state is damaged: there is no sample %d in epoch %d", s.Offset, s.Epoch)
}
