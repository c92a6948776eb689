package reader

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/shardctl/shardctl/internal/plan/order"
)

const (
	stateFormat   = 1
	maxStateBytes = 64 << 10
	maxEpoch      = 1 << 30
)

// state is all that decides the order, and a place in it.
type state struct {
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
}

func (r *Reader) state() (state, error) {
	if r.order == nil {
		return state{}, fmt.Errorf("a position can be saved and restored only in an exact order: %w", ErrNoIndex)
	}
	if r.version == "" { // it hashes every shard's name, and a loop may ask at each step
		var versions []string
		for _, d := range r.datasets {
			versions = append(versions, d.Version())
		}
		r.version = strings.Join(versions, "+")
	}
	o := &r.opts
	return state{stateFormat, r.version, r.selection, o.Seed, !o.NoShuffle, o.Lanes, o.Window, o.Redeal, r.at.Epoch, r.at.Offset}, nil
}

// State returns the position as a small JSON object, which is the same on every rank. It counts the batches that
// Epoch has yielded, the current one included.
func (r *Reader) State() ([]byte, error) {
	current, err := r.state()
	if err != nil {
		return nil, err
	}
	return json.Marshal(current)
}

// Restore moves to a position that State returned, at any batch size and world size. It refuses one from another
// dataset or order.
func (r *Reader) Restore(data []byte) error {
	current, err := r.state()
	if err != nil {
		return err
	}
	if len(data) > maxStateBytes {
		return fmt.Errorf("not a saved state: it is larger than the limit of %d KiB", maxStateBytes>>10)
	}
	saved := state{Epoch: -1, Offset: -1}
	err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &saved)
	switch {
	case saved.Format > stateFormat:
		return fmt.Errorf("the state has format %d, and this release reads up to %d (upgrade shardctl)", saved.Format, stateFormat)
	case err != nil:
		return fmt.Errorf("not a saved state: %w", err)
	case saved.Format < 1:
		return errors.New("not a saved state: it has no format version")
	case saved.Dataset != current.Dataset:
		return fmt.Errorf("the state is of another dataset, or another version of it (%.12s, and this is %.12s)", saved.Dataset, current.Dataset)
	case saved.Selection != current.Selection:
		return errors.New("the state was saved with another subset, split or weights")
	}
	for _, setting := range []struct {
		name           string
		saved, current any
	}{
		{"seed", saved.Seed, current.Seed}, {"shuffle", saved.Shuffle, current.Shuffle}, {"lanes", saved.Lanes, current.Lanes},
		{"window", saved.Window, current.Window}, {"redeal", saved.Redeal, current.Redeal},
	} {
		if setting.saved != setting.current {
			return fmt.Errorf("the state was saved with %[1]s %[2]v, and this run has %[1]s %[3]v, which is another order", setting.name, setting.saved, setting.current)
		}
	}
	if saved.Epoch < 0 || saved.Epoch > min(maxEpoch, 1<<60/r.order.Len()) || saved.Offset < 0 || saved.Offset >= r.order.Len() {
		return fmt.Errorf("the state is damaged: there is no sample %d in epoch %d", saved.Offset, saved.Epoch)
	}
	r.moveTo(order.Position{Epoch: saved.Epoch, Offset: saved.Offset})
	return nil
}
