// Package sound decodes and resamples sound, with libsndfile, mpg123, FFmpeg and soxr, which it loads at run time.
// A frame is one sample of each channel. Errors give the cause alone: the caller adds the shard, key and field.
package sound

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
)

// The limits. A file past them is refused from its header.
const (
	MaxChannels = 64
	MinRate     = 1000
	MaxRate     = 768_000
	MaxSeconds  = 24 * 60 * 60
	// MaxValues bounds frames times channels, for what is in memory at once.
	MaxValues = 1 << 28
)

// blockValues is how much is decoded in one call.
const blockValues = 1 << 15

var (
	// ErrTooLong is the fault of a sound that is past MaxValues.
	ErrTooLong = fmt.Errorf("more than %d samples would be in memory at once (take a part with crop= or random-crop=)", MaxValues)

	errEmpty = errors.New("it holds no sound: the file is empty")
)

// decoder is a library's open file.
type decoder interface {
	// Read decodes whole frames from number first on. They must be within the length that it has given, and
	// only damage makes them fewer than fit.
	Read(dst []float32, first int64) (frames int, err error)
	Close()
}

// Sound is an open file. It reads from the bytes that it was opened with, and serves one goroutine.
type Sound struct {
	Rate, Channels int
	Frames         int64

	decoder    decoder
	mayHoldNaN bool         // its samples may be stored as floats
	runs       []ffmpeg.Run // nil for a file without times
	// pieces make up a selection, and are nil for the whole. Where they overlap, the later one counts.
	pieces []piece
}

// piece puts the file's frames from first up to end at another place.
type piece struct{ first, end, place int64 }

// Open finds a file's length, and decodes next to nothing. Close must follow.
func Open(data []byte) (*Sound, error) {
	s, err := OpenAny(data)
	switch {
	case err != nil:
		return nil, err
	case s.Channels < 1 || s.Channels > MaxChannels:
		err = fmt.Errorf("it has %d channels, and the limit is %d", s.Channels, MaxChannels)
	case s.Rate < MinRate || s.Rate > MaxRate:
		err = fmt.Errorf("its rate of %d Hz is outside the limits of %d to %d", s.Rate, MinRate, MaxRate)
	case s.Frames == 0:
		err = errEmpty
	case s.Frames > MaxSeconds*int64(s.Rate):
		err = fmt.Errorf("it lasts %d seconds, and the limit is %d", s.Frames/int64(s.Rate), MaxSeconds)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close frees the decoder.
func (s *Sound) Close() { s.decoder.Close() }

// Select makes the sound what plays between two times, in seconds. That is silence wherever the file has nothing.
func (s *Sound) Select(from, to float64) {
	runs := s.runs
	if runs == nil {
		runs = []ffmpeg.Run{{}}
	}
	frameOf := func(seconds float64, run ffmpeg.Run) int64 {
		return int64(math.Round(min(max(seconds-run.Start, -MaxSeconds), 2*MaxSeconds) * float64(s.Rate)))
	}
	s.pieces = make([]piece, len(runs))
	for i, run := range runs {
		s.pieces[i] = piece{run.First, s.Frames, -frameOf(from, run)}
		if i > 0 {
			s.pieces[i-1].end = run.First
		}
	}
	s.Frames = max(1, frameOf(to, runs[0])-frameOf(from, runs[0]))
}

// Read fills dst with the frames from first on, with their channels side by side or else averaged.
func (s *Sound) Read(dst []float32, first int64, isMono bool) error {
	channels := int64(s.Channels)
	if isMono {
		channels = 1
	}
	if s.pieces == nil {
		return s.decode(dst, first, int(channels))
	}
	clear(dst)
	for _, p := range s.pieces {
		from, to := max(first, p.place), min(first+int64(len(dst))/channels, p.place+p.end-p.first)
		if from >= to {
			continue
		}
		if err := s.decode(dst[(from-first)*channels:(to-first)*channels], p.first+from-p.place, int(channels)); err != nil {
			return err
		}
	}
	return nil
}

var blockPool = sync.Pool{New: func() any { return new([blockValues]float32) }}

// decode is Read by the file's own numbers.
func (s *Sound) decode(dst []float32, first int64, channels int) error {
	unmixed := blockPool.Get().(*[blockValues]float32)
	defer blockPool.Put(unmixed)
	for part := range slices.Chunk(dst, max(1, blockValues/s.Channels)*channels) {
		block, frames := part, len(part)/channels
		if channels < s.Channels {
			block = unmixed[:frames*s.Channels]
		}
		got, err := s.decoder.Read(block, first)
		first += int64(got)
		if err == nil && got < frames {
			err = fmt.Errorf("the file is cut short or damaged: its sound ends at %.3f s, before its header says", float64(first)/float64(s.Rate))
		}
		if err != nil {
			return err
		}
		if s.mayHoldNaN && !areFinite(block) {
			return errors.New("some of its samples are NaN or infinite")
		}
		if channels < s.Channels {
			average(part, block, s.Channels)
		}
	}
	return nil
}

// areFinite sums four at a time. Any finite value times 0 is 0.
func areFinite(values []float32) bool {
	var a, b, c, d float32
	for ; len(values) >= 4; values = values[4:] {
		a, b, c, d = a+values[0]*0, b+values[1]*0, c+values[2]*0, d+values[3]*0
	}
	for _, value := range values {
		a += value * 0
	}
	return a+b+c+d == 0
}

// average mixes the channels down.
func average(dst, block []float32, channels int) {
	if channels == 2 { // the usual case, without the inner loop
		for frame := range dst {
			dst[frame] = (block[2*frame] + block[2*frame+1]) / 2
		}
		return
	}
	for frame := range dst {
		var sum float32
		for _, value := range block[frame*channels:][:channels] {
			sum += value
		}
		dst[frame] = sum / float32(channels)
	}
}

// Check decodes the whole sound without keeping it, which finds any damage.
func (s *Sound) Check() (err error) {
	block, step := make([]float32, blockValues), int64(blockValues/s.Channels)
	for first := int64(0); first < s.Frames && err == nil; first += step {
		err = s.Read(block[:int(min(step, s.Frames-first))*s.Channels], first, false)
	}
	return err
}

// Check decodes a whole file.
func Check(data []byte) error {
	s, err := Open(data)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Check()
}

// Seconds is a file's length.
func Seconds(data []byte) (float64, error) {
	s, err := OpenAny(data)
	if err != nil {
		return 0, err
	}
	defer s.Close()
	return float64(s.Frames) / float64(s.Rate), nil
}
