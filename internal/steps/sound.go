package steps

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Sound is a parsed list of audio steps. It never changes, so goroutines may share it.
type Sound struct {
	Field string // that holds the sound; empty for the usual choice
	// IsMono averages the channels. No other step tells them apart, so that is done first wherever it is listed.
	IsMono bool
	// Features is "log-mel", "fbank" or empty. Scale is what fbank multiplies the samples by.
	Features string
	Bins     int
	Scale    float64
	// Masks is spec-augment, which follows the features. It is for the caller to draw, and String leaves it out.
	Masks SpecAugment

	steps []soundStep
}

// soundStep is a step that changes the sound's length, or adds noise.
type soundStep struct {
	name, text string
	rate       int
	duration   time.Duration
	speeds     []interval // to choose from, in thousandths
	noise      Noise
}

func (s soundStep) draws() bool {
	return s.name == "random-crop" || s.name == "add-noise" || len(s.speeds) > 1 || (len(s.speeds) == 1 && s.speeds[0].varies())
}

// soundExamples has every audio step. docs/audio.md describes them.
var soundExamples = []string{"decode", "mono", "resample=16000", "speed=0.9/1/1.1", "crop=10s", "random-crop=10s", "pad=30s", "add-noise=5..20", "log-mel=80", "fbank=80", "spec-augment", "from=clean.flac"}

// ParseSound reads a list such as "mono,resample=16000,log-mel=80".
func ParseSound(text string) (*Sound, error) {
	var names []string
	for _, example := range soundExamples {
		name, _, _ := strings.Cut(example, "=")
		names = append(names, name)
	}
	list, items := &Sound{}, strings.Split(text, ",")
	if len(items) > maxSoundSteps {
		return nil, fmt.Errorf("there are %d audio steps, and the limit is %d", len(items), maxSoundSteps)
	}
	for _, item := range items {
		item = strings.TrimSpace(item)
		parts := strings.Split(item, ":")
		name, value, hasValue := strings.Cut(parts[0], "=")
		at := slices.Index(names, name)
		switch {
		case at < 0:
			return nil, fmt.Errorf("unknown audio step %q (did you mean %s? The steps are %s)", item, nearest(name, names), strings.Join(names, ", "))
		case hasValue && soundExamples[at] == name:
			return nil, fmt.Errorf("audio step %q takes no value", item)
		case name == "spec-augment" && (list.Features == "" || list.Masks != SpecAugment{}):
			return nil, errors.New("audio step spec-augment comes once, after log-mel or fbank")
		case list.Features != "" && name != "from" && name != "decode" && name != "spec-augment":
			return nil, fmt.Errorf("audio step %q follows %s, which must be last but for spec-augment", item, list.Features)
		}
		if err := list.add(name, value); err != nil {
			return nil, fmt.Errorf("audio step %q %w, as in %s", item, err, soundExamples[at])
		}
		if err := list.setOptions(name, parts[1:]); err != nil {
			return nil, fmt.Errorf("audio step %q %w", item, err)
		}
	}
	return list, nil
}

const maxSoundSteps = 16

func (l *Sound) add(name, value string) (err error) {
	s, number := soundStep{name: name, text: name + "=" + value}, 0.0
	switch name {
	case "decode":
		return nil
	case "mono":
		l.IsMono = true
		return nil
	case "from":
		l.Field = value
		if value == "" {
			return errors.New("needs the name of a field")
		}
		return nil
	case "log-mel", "fbank":
		number, err = wholeNumbers(4, 256).number(value)
		l.Features, l.Bins, l.Scale = name, int(number), 1<<15 // Kaldi reads 16-bit samples as whole numbers
		return err
	case "spec-augment":
		l.Masks = SpecAugment{Bins: 27, Frames: 100, Count: 2}
		return nil
	case "add-noise":
		s.noise.chance = 1
		s.noise.decibels, err = limits{low: -60, high: 120}.interval(value)
	case "resample":
		number, err = wholeNumbers(1000, 768_000).number(value)
		s.rate = int(number)
	case "speed":
		for text := range strings.SplitSeq(value, "/") {
			speed, err := limits{low: 0.25, high: 4}.interval(text)
			if err != nil {
				return err
			}
			s.speeds = append(s.speeds, interval{math.Round(1000 * speed.low), math.Round(1000 * speed.high)})
		}
	default:
		if s.duration, err = time.ParseDuration(value); err != nil || s.duration < time.Millisecond || s.duration > time.Hour {
			err = errors.New("needs a duration from 1ms to 1h, with its unit")
		}
	}
	l.steps = append(l.steps, s)
	return err
}

// String parses to the same steps. The decoded cache has it in its keys, so what it gives must not change.
func (l *Sound) String() string {
	items := []string{"decode"}
	if l.Field != "" {
		items = append(items, "from="+l.Field)
	}
	if l.IsMono {
		items = append(items, "mono")
	}
	for _, s := range l.steps {
		items = append(items, s.text)
	}
	if l.Features == "fbank" {
		items = append(items, fmt.Sprintf("fbank=%d:scale=%g", l.Bins, l.Scale))
	} else if l.Features != "" {
		items = append(items, fmt.Sprint(l.Features, "=", l.Bins))
	}
	return strings.Join(items, ",")
}

// Split returns the steps before the first random one, whose result a cache may keep, and the rest.
func (l *Sound) Split() (fixed, rest *Sound) {
	first := slices.IndexFunc(l.steps, soundStep.draws)
	if first < 0 {
		return l, &Sound{}
	}
	return &Sound{Field: l.Field, IsMono: l.IsMono, steps: l.steps[:first]}, &Sound{Features: l.Features, Bins: l.Bins, Scale: l.Scale, steps: l.steps[first:]}
}

// Rate is the rate that the steps give every sound, or 0 where each keeps its own.
func (l *Sound) Rate() (rate int) {
	for _, s := range l.steps {
		if s.rate > 0 {
			rate = s.rate
		}
	}
	return rate
}

// Resamples reports whether any step does.
func (l *Sound) Resamples() bool {
	return slices.ContainsFunc(l.steps, func(s soundStep) bool { return s.duration == 0 })
}

// Longest is the most seconds that the steps can make of a sound of so many.
func (l *Sound) Longest(seconds float64) float64 {
	for _, s := range l.steps {
		switch s.name {
		case "speed":
			seconds *= 1000 / slices.MinFunc(s.speeds, func(a, b interval) int { return int(a.low - b.low) }).low
		case "crop", "random-crop":
			seconds = min(seconds, s.duration.Seconds())
		case "pad":
			seconds = max(seconds, s.duration.Seconds())
		}
	}
	return seconds
}

// SoundOp is one operation on a sound. It resamples by Up/Down, a fraction in lowest terms, or else takes the frames from
// Skip on. Where the result is longer than those, silence follows.
type SoundOp struct {
	Up, Down, Skip int64
	// From and To are the numbers of frames before and after.
	From, To int64
}

// Draw appends the operations for a sound of so many frames, and returns the rate after them. The fixed steps draw
// nothing, so the rest of a Split draws what the whole list would.
func (l *Sound) Draw(ops []SoundOp, frames int64, rate int, rng *seeded.Rand) ([]SoundOp, int) {
	for _, s := range l.steps {
		op := SoundOp{From: frames, To: frames}
		length := max(1, int64(math.Round(s.duration.Seconds()*float64(rate))))
		switch s.name {
		case "resample":
			op.Up, op.Down, rate = int64(s.rate), int64(rate), s.rate
		case "speed":
			op.Up, op.Down = 1000, int64(s.speeds[0].low)
			if s.draws() {
				speed := s.speeds[rng.Below(int64(len(s.speeds)))]
				op.Down = int64(speed.low) + rng.Below(int64(speed.high-speed.low)+1)
			}
		case "crop":
			op.To = min(frames, length)
		case "random-crop":
			op.To = min(frames, length)
			op.Skip = rng.Below(frames - op.To + 1)
		case "pad":
			op.To = max(frames, length)
		}
		if op.Up > 0 {
			common := greatestDivisor(op.Up, op.Down)
			op.Up, op.Down = op.Up/common, op.Down/common
			op.To = max(1, int64(math.Round(float64(frames)*float64(op.Up)/float64(op.Down))))
		}
		if op.Up != op.Down || op.To != frames {
			ops, frames = append(ops, op), op.To
		}
	}
	return ops, rate
}

func greatestDivisor(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
