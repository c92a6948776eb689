package audio

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// A noise of up to wholeSeconds is decoded whole, whether it is kept or not, since a lossy file's parts differ a little.
const wholeSeconds = 30

// Noises is the dataset that add-noise draws from. Goroutines may share it.
type Noises struct {
	Count int64
	// Sample fetches one. Room is the memory in which the first that are drawn are kept.
	Sample func(b *output.Batch, position int64) (tarshard.Sample, error)
	Room   atomic.Int64

	kept sync.Map // of noise, by noiseID
}

type noiseID struct {
	position int64
	rate     int
}

// noise is one channel at the rate that is wanted, or else a long sound's file.
type noise struct {
	values []float32
	file   []byte
	key    string
}

// mixer is a worker's state for adding noise to one sample.
type mixer struct {
	*Noises
	batch    *output.Batch
	renderer renderer
	part     []float32
}

func (m *mixer) find(id noiseID) (n noise, err error) {
	if kept, isKept := m.kept.Load(id); isKept {
		return kept.(noise), nil
	}
	sample, err := m.Sample(m.batch, id.position)
	if err != nil {
		return n, err
	}
	field, err := soundOf(sample.Fields, "")
	n = noise{file: field.Data, key: sample.Key}
	if err != nil {
		return n, err
	}
	if seconds, _ := sound.Seconds(n.file); seconds <= wholeSeconds { // a fault comes again
		n.values, err = m.decode(n.file, id.rate, func(frames int64) (int64, int64) { return 0, frames })
		n.file = nil
	}
	if err == nil && m.Room.Add(-int64(len(n.file)+4*len(n.values))) >= 0 {
		m.kept.Store(id, n)
	}
	return n, err
}

// decode gives the part of a file that choose picks among its frames at that rate.
func (m *mixer) decode(file []byte, rate int, choose func(frames int64) (first, count int64)) ([]float32, error) {
	s, err := sound.Open(file)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	list, err := steps.ParseSound(fmt.Sprint("resample=", rate))
	if err != nil {
		return nil, err
	}
	r, frames := &m.renderer, s.Frames
	r.ops, _ = list.Draw(r.ops[:0], s.Frames, s.Rate, nil)
	if len(r.ops) > 0 {
		frames = r.ops[0].To
	}
	first, count := choose(frames)
	r.ops = append(r.ops, steps.SoundOp{Skip: first, From: frames, To: count})
	values := make([]float32, count)
	return values, r.renderInParts(values, fileSource(s, true))
}

// add mixes a random part of a random noise into every channel. One that is too short is repeated.
func (m *mixer) add(to signal, step *steps.Noise, rng *seeded.Rand) error {
	decibels, isAdded := step.Draw(rng)
	id, place, frames := noiseID{rng.Below(m.Count), to.rate}, rng.Between(0, 1), len(to.values)/to.width
	if !isAdded {
		return nil
	}
	startIn := func(length int) int {
		if length < frames {
			return int(place * float64(length))
		}
		return int(place * float64(length-frames+1))
	}
	n, err := m.find(id)
	if err == nil && n.file != nil {
		n.values, err = m.decode(n.file, id.rate, func(length int64) (int64, int64) {
			if length < int64(frames) {
				return 0, length
			}
			return int64(startIn(int(length))), int64(frames)
		})
	}
	if err != nil { // it is not the fault of the sample at hand
		return setting.Errorf("%w: {noise}: sample %q: %w", output.ErrFatal, n.key, err)
	}
	part := resized(&m.part, frames)
	for filled := copy(part, n.values[startIn(len(n.values)):]); filled < frames; {
		filled += copy(part[filled:], n.values)
	}
	if own := power(part); own > 0 {
		gain := float32(math.Sqrt(power(to.values) / own / math.Pow(10, decibels/10)))
		if to.width == 1 { // twice as fast
			for frame, value := range part[:len(to.values)] {
				to.values[frame] += gain * value
			}
			return nil
		}
		for channel := range to.width {
			for frame, value := range part {
				to.values[frame*to.width+channel] += gain * value
			}
		}
	}
	return nil
}

// power keeps four sums, as each addition would otherwise wait for the last.
func power(values []float32) float64 {
	var a, b, c, d float64
	rest := values
	for ; len(rest) >= 4; rest = rest[4:] {
		a, b, c, d = a+float64(rest[0]*rest[0]), b+float64(rest[1]*rest[1]), c+float64(rest[2]*rest[2]), d+float64(rest[3]*rest[3])
	}
	for _, value := range rest {
		a += float64(value * value)
	}
	return (a + b + c + d) / float64(len(values))
}
