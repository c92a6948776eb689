package audio

import (
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/mel"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

const (
	// filterReach is more than the frames, at the lower rate, that soxr's filter draws on to either side of a result.
	filterReach = 512
	// mostKeptValues bounds each buffer that a worker keeps for its next sample.
	mostKeptValues = 4 << 20
)

// signal is a sound or its features: rows of width values.
type signal struct {
	values      []float32
	width, rate int
}

// source gives the frames that the steps begin with.
type source struct {
	frames         int64
	channels, rate int
	appendTo       func(dst []float32, first, end int64) ([]float32, error)
}

func fileSource(s *sound.Sound, isMono bool) source {
	from := source{s.Frames, s.Channels, s.Rate, func(dst []float32, first, end int64) ([]float32, error) { return s.Append(dst, first, end, isMono) }}
	if isMono {
		from.channels = 1
	}
	return from
}

func (s signal) source() source {
	return source{int64(len(s.values) / s.width), s.width, s.rate, func(dst []float32, first, end int64) ([]float32, error) {
		return append(dst, s.values[int(first)*s.width:int(end)*s.width]...), nil
	}}
}

// renderer runs steps, and keeps its buffers from sample to sample.
type renderer struct {
	ops          []steps.SoundOp
	buffer       []float32 // holds the latest result
	spare        []float32
	extractor    *mel.Extractor
	extractorFor int // the rate
}

// run returns the result of the steps, which the caller owns.
func (r *renderer) run(list *steps.Sound, from source, rng *seeded.Rand) (result signal, err error) {
	defer r.shrink()
	r.ops, result.rate = list.Draw(r.ops[:0], from.frames, from.rate, rng)
	frames := from.frames
	if len(r.ops) > 0 {
		frames = r.ops[len(r.ops)-1].To
	}
	if err := r.prepare(list, from.channels, result.rate); err != nil {
		return result, err
	}
	samples, err := r.render(from, r.ops, 0, frames)
	if err != nil || list.Features == "" {
		result.values, result.width = slices.Clone(samples), from.channels
		return result, err
	}
	rows := r.extractor.Frames(len(samples))
	if rows == 0 {
		return result, fmt.Errorf("its %d samples are too few for one frame of %s (lengthen them with pad=25ms)", len(samples), list.Features)
	} else if rows*list.Bins > sound.MaxValues {
		return result, sound.ErrTooLong
	}
	result.values, result.width = make([]float32, rows*list.Bins), list.Bins
	r.extractor.Extract(result.values, samples, &r.spare)
	return result, nil
}

// prepare checks that a sound suits the features, and makes their tables.
func (r *renderer) prepare(list *steps.Sound, channels, rate int) error {
	switch {
	case list.Features == "":
	case channels > 1:
		return output.Mismatchf("%s needs one channel, and it has %d (add the audio step mono)", list.Features, channels)
	case list.Features == "log-mel" && rate != mel.WhisperRate:
		return output.Mismatchf("log-mel needs %d Hz, and it has %d (add the audio step resample=%[1]d)", mel.WhisperRate, rate)
	case rate == r.extractorFor:
	case list.Features == "log-mel":
		r.extractor, r.extractorFor = mel.Whisper(list.Bins), rate
	default:
		r.extractor, r.extractorFor = mel.Kaldi(list.Bins, rate, list.Scale), rate
	}
	return nil
}

// render returns the frames from first up to end of what the operations give. Each operation asks those before it only
// for the frames that it needs, so a crop decodes and resamples little more than its own part.
func (r *renderer) render(from source, ops []steps.SoundOp, first, end int64) (values []float32, err error) {
	count := int(end-first) * from.channels
	if end-first > sound.MaxValues || count > sound.MaxValues {
		return nil, sound.ErrTooLong
	}
	if len(ops) == 0 {
		r.buffer, err = from.appendTo(r.buffer[:0], first, end)
		return r.buffer, err
	}
	op, earlier := ops[len(ops)-1], ops[:len(ops)-1]
	if op.Up == 0 {
		if first+op.Skip < op.From {
			values, err = r.render(from, earlier, first+op.Skip, min(end+op.Skip, op.From))
		}
		r.buffer = append(values, make([]float32, count-len(values))...) //nolint:gocritic // values lies in the buffer
		return r.buffer, err
	}
	// Begin where a frame of the input and one of the output coincide, so that the part equals that of the whole.
	reach := filterReach * max(1, (op.Up+op.Down-1)/op.Down)
	period := max(0, first-reach) / op.Up
	if values, err = r.render(from, earlier, period*op.Down, min(op.From, ((end+reach)/op.Up+1)*op.Down)); err != nil {
		return nil, err
	}
	skipped := int(first-period*op.Up) * from.channels
	r.buffer, r.spare = slices.Grow(r.spare[:0], skipped+count)[:skipped+count], r.buffer
	return r.buffer[skipped:], sound.Resample(r.buffer, values, from.channels, op.Down, op.Up)
}

func (r *renderer) shrink() {
	if max(cap(r.buffer), cap(r.spare)) > mostKeptValues {
		r.buffer, r.spare = nil, nil
	}
}
