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
	// mostKeptValues bounds each buffer that a worker keeps for its next sample, and the part of a sound that is resampled
	// at once.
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
	read           func(dst []float32, first int64) error
}

func fileSource(s *sound.Sound, isMono bool) source {
	from := source{s.Frames, s.Channels, s.Rate, func(dst []float32, first int64) error { return s.Read(dst, first, isMono) }}
	if isMono {
		from.channels = 1
	}
	return from
}

func (s signal) source() source {
	return source{int64(len(s.values) / s.width), s.width, s.rate, func(dst []float32, first int64) error {
		copy(dst, s.values[int(first)*s.width:])
		return nil
	}}
}

// remembering serves parts that overlap without going back in the file, which would make a lossy decoder settle anew.
func (s source) remembering() source {
	var last []float32
	lastFirst, read := int64(0), s.read
	s.read = func(dst []float32, first int64) error {
		known := 0
		if skip := int(first-lastFirst) * s.channels; skip >= 0 && skip < len(last) {
			known = copy(dst, last[skip:])
		}
		err := read(dst[known:], first+int64(known/s.channels))
		last, lastFirst = append(last[:0], dst...), first
		return err
	}
	return s
}

// renderer runs steps, and keeps its buffers from sample to sample.
type renderer struct {
	ops                       []steps.SoundOp
	inputs                    [][]float32 // a buffer for each operation that resamples
	resampled, samples, spare []float32
	extractor                 *mel.Extractor
	extractorFor              int // the rate
	mixer                     *mixer
}

// run returns the result of the steps, which the caller owns. It tells reserve how many values that takes before it
// decodes any.
func (r *renderer) run(list *steps.Sound, from source, rng *seeded.Rand, reserve func(values int64) error) (result signal, err error) {
	if before, noise, after := list.AroundNoise(); noise != nil {
		clean, err := r.run(before, from, rng, reserve)
		if err == nil {
			err = r.mixer.add(clean, noise, rng)
		}
		if err != nil {
			return result, err
		}
		return r.run(after, clean.source(), rng, reserve)
	}
	defer r.shrink()
	r.ops, result.rate = list.Draw(r.ops[:0], from.frames, from.rate, rng)
	frames := from.frames
	if len(r.ops) > 0 {
		frames = r.ops[len(r.ops)-1].To
	}
	if err := r.prepare(list, from.channels, result.rate); err != nil {
		return result, err
	}
	if frames > sound.MaxValues/int64(from.channels) {
		return result, sound.ErrTooLong
	}
	samples := int(frames) * from.channels
	count, besides := samples, 0
	result.width = from.channels
	if list.Features != "" {
		count, result.width = r.extractor.Frames(samples)*list.Bins, list.Bins
		if samples > mostKeptValues {
			besides = 2 * samples // the extractor pads a copy
		}
	}
	switch {
	case count == 0:
		return result, fmt.Errorf("its %d samples are too few for one frame of %s (lengthen them with pad=25ms)", samples, list.Features)
	case count > sound.MaxValues:
		return result, sound.ErrTooLong
	}
	if err := reserve(int64(count + besides)); err != nil {
		return result, err
	}
	result.values = make([]float32, count)
	if list.Features == "" {
		return result, r.renderInParts(result.values, from)
	}
	if err = r.renderInParts(resized(&r.samples, samples), from); err == nil {
		r.extractor.Extract(result.values, r.samples, &r.spare)
	}
	return result, err
}

func resized(buffer *[]float32, count int) []float32 {
	*buffer = slices.Grow((*buffer)[:0], count)[:count]
	return *buffer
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

// renderInParts keeps the buffers small, however long the sound is.
func (r *renderer) renderInParts(dst []float32, from source) error {
	widest, ratio := 1.0, 1.0 // an operation's frames for each of the result's
	for _, op := range slices.Backward(r.ops) {
		if op.Up > 0 {
			ratio *= float64(op.Down) / float64(op.Up)
			widest = max(widest, ratio)
		}
	}
	partFrames := len(dst) / from.channels
	if slices.ContainsFunc(r.ops, func(op steps.SoundOp) bool { return op.Up > 0 }) && widest*float64(len(dst)) > mostKeptValues {
		partFrames, from = max(1, int(mostKeptValues/4/widest)/from.channels), from.remembering()
	}
	r.inputs = append(r.inputs, make([][]float32, max(0, len(r.ops)-len(r.inputs)))...)
	for first := 0; first*from.channels < len(dst); first += partFrames {
		part := dst[first*from.channels : min(len(dst), (first+partFrames)*from.channels)]
		if err := r.render(part, from, r.ops, int64(first)); err != nil {
			return err
		}
	}
	return nil
}

// render fills dst with the frames from first on of what the operations give. Each operation asks those before it only
// for the frames that it needs, so a crop decodes and resamples little more than its own part.
func (r *renderer) render(dst []float32, from source, ops []steps.SoundOp, first int64) error {
	if len(dst) == 0 {
		return nil
	} else if len(ops) == 0 {
		return from.read(dst, first)
	}
	op, earlier, end := ops[len(ops)-1], ops[:len(ops)-1], first+int64(len(dst)/from.channels)
	if op.Up == 0 {
		sounding := int(max(0, min(end, op.From-op.Skip)-first)) * from.channels
		clear(dst[sounding:])
		return r.render(dst[:sounding], from, earlier, first+op.Skip)
	}
	// Begin where a frame of the input and one of the output coincide, so that the part equals that of the whole.
	reach := filterReach * max(1, (op.Up+op.Down-1)/op.Down)
	period := max(0, first-reach) / op.Up
	input := resized(&r.inputs[len(earlier)], int(min(op.From, ((end+reach)/op.Up+1)*op.Down)-period*op.Down)*from.channels)
	if err := r.render(input, from, earlier, period*op.Down); err != nil {
		return err
	}
	skipped := int(first-period*op.Up) * from.channels
	if skipped == 0 {
		return sound.Resample(dst, input, from.channels, op.Down, op.Up)
	}
	err := sound.Resample(resized(&r.resampled, skipped+len(dst)), input, from.channels, op.Down, op.Up)
	copy(dst, r.resampled[skipped:])
	return err
}

func (r *renderer) shrink() {
	if max(cap(r.samples), cap(r.spare)) > mostKeptValues {
		r.samples, r.spare = nil, nil
	}
}
