package steps

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Noise is the step add-noise.
type Noise struct {
	decibels interval
	chance   float64
}

// Draw gives how far the noise is to lie below the signal, if there is to be any.
func (n *Noise) Draw(rng *seeded.Rand) (decibels float64, isAdded bool) {
	return rng.Between(n.decibels.low, n.decibels.high), rng.Between(0, 1) < n.chance
}

// AroundNoise cuts the list at its first add-noise. noise is nil where it has none.
func (l *Sound) AroundNoise() (before *Sound, noise *Noise, after *Sound) {
	at := slices.IndexFunc(l.steps, func(s soundStep) bool { return s.name == "add-noise" })
	if at < 0 {
		return l, nil, nil
	}
	rest := *l
	rest.steps = l.steps[at+1:]
	return &Sound{steps: l.steps[:at]}, &l.steps[at].noise, &rest
}

// AroundFeatures returns the steps that give the waveform, and those that follow it.
func (l *Sound) AroundFeatures() (waveform, features *Sound) {
	return &Sound{Field: l.Field, IsMono: l.IsMono, steps: l.steps}, &Sound{Features: l.Features, Bins: l.Bins, Scale: l.Scale}
}

// SpecAugment zeroes Count bands of fewer than Bins, and as many of fewer than Frames, as torchaudio's masks do.
type SpecAugment struct{ Bins, Frames, Count float64 }

// Apply takes rows of so many bins.
func (m SpecAugment) Apply(features []float32, bins int, rng *seeded.Rand) {
	band := func(most float64, length int) (from, to int) {
		width := rng.Between(0, min(most, float64(length)))
		from = int(rng.Between(0, float64(length)-width))
		return from, from + int(width)
	}
	for range int(m.Count) {
		from, to := band(m.Bins, bins)
		for row := range slices.Chunk(features, bins) {
			clear(row[from:to])
		}
		from, to = band(m.Frames, len(features)/bins)
		clear(features[from*bins : to*bins])
	}
}

// setOptions is for the step that was added last.
func (l *Sound) setOptions(step string, given []string) (err error) {
	type option struct {
		value *float64
		limits
	}
	var options map[string]option
	switch step {
	case "fbank":
		options = map[string]option{"scale": {&l.Scale, limits{low: 1, high: 1 << 16}}}
	case "add-noise":
		options = map[string]option{"p": {&l.steps[len(l.steps)-1].noise.chance, shares}}
	case "spec-augment":
		options = map[string]option{"freq": {&l.Masks.Bins, wholeNumbers(0, 256)}, "time": {&l.Masks.Frames, wholeNumbers(0, 1e6)}, "masks": {&l.Masks.Count, wholeNumbers(1, 100)}}
	}
	for _, text := range given {
		name, value, _ := strings.Cut(text, "=")
		o, isKnown := options[name]
		if options == nil {
			return errors.New("takes no options")
		} else if !isKnown {
			return fmt.Errorf("takes only the option %s", strings.Join(slices.Sorted(maps.Keys(options)), " or "))
		}
		*o.value, err = o.number(value)
		if err != nil {
			return fmt.Errorf("%w as its option %s", err, name)
		}
	}
	return nil
}
