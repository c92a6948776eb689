package output

import (
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// PadValues says what fills up the shorter arrays of a batch.
type PadValues struct {
	// Named goes by a tensor's name, or by its array's: "labels" for labels.npy or npz.labels.
	Named map[string]float64
	// Others is for the rest, but for sound, which is padded with silence.
	Others float64
}

func namesOf(tensor string) []string {
	return []string{tensor, strings.TrimSuffix(strings.TrimSuffix(tensor, ".gz"), ".npy"), strings.TrimPrefix(tensor, "npz.")}
}

func isSound(tensor string) bool { return tensor == "audio" || fields.KindOf(tensor) == fields.WAV }

// Of returns a tensor's value.
func (p PadValues) Of(tensor string) float64 {
	for _, name := range namesOf(tensor) {
		if value, isNamed := p.Named[name]; isNamed {
			return value
		}
	}
	if isSound(tensor) {
		return 0
	}
	return p.Others
}

// CheckUsed refuses a value that applies to none of the tensors which are padded.
func (p PadValues) CheckUsed(padded []string) error {
	for _, name := range slices.Sorted(maps.Keys(p.Named)) {
		if !slices.ContainsFunc(padded, func(tensor string) bool { return slices.Contains(namesOf(tensor), name) }) {
			return setting.Errorf("{pad-value} names %q, and the tensors that are padded are %q", name, padded)
		}
	}
	if p.Others != 0 && len(padded) > 0 && !slices.ContainsFunc(padded, func(tensor string) bool { return !isSound(tensor) }) {
		return setting.Errorf("one number as {pad-value} does not apply to sound, and nothing else is padded (give it under the name %q)", padded[0])
	}
	return nil
}

// Padded names the batch's tensors whose rows are padded: those that have lengths or shapes, or are packed.
func (b *Batch) Padded() (names []string) {
	for _, t := range b.Tensors {
		if b.Tensor(t.Name+".lengths") != nil || b.Tensor(t.Name+".shapes") != nil || (t.OwnRows > 0 && !strings.HasSuffix(t.Name, ".positions") && !strings.HasSuffix(t.Name, ".segments")) {
			names = append(names, t.Name)
		}
	}
	return names
}
