// Package sound decodes and resamples sound, with libsndfile, mpg123, FFmpeg and soxr, which it loads at run time.
// A frame is one sample of each channel. Errors give the cause alone: the caller adds the shard, key and field.
package sound

import (
	"cmp"
	"errors"
	"fmt"
	"math"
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

// blockValues is how much is decoded in one call. Memory is taken block by block, so a header that lies costs none.
const blockValues = 1 << 15

var (
	// ErrTooLong is the fault of a sound that is past MaxValues.
	ErrTooLong = fmt.Errorf("more than %d samples would be in memory at once (take a part with crop= or random-crop=)", MaxValues)

	errEmpty       = errors.New("it holds no sound: the file is empty")
	errUnavailable = errors.New("a library is missing")
)

// LacksLibrary reports whether an error means that a library is missing, and not that the file is bad.
func LacksLibrary(err error) bool {
	return errors.Is(err, errUnavailable) || errors.Is(err, ffmpeg.ErrUnavailable)
}

// decoder is a library's open file.
type decoder interface {
	// Read decodes whole frames from number first on. It gives fewer than fit only at the end.
	Read(dst []float32, first int64) (frames int, err error)
	Close()
}

// Sound is an open file. It reads from the bytes that it was opened with, and serves one goroutine.
type Sound struct {
	Rate, Channels int
	// Frames is 0 where only decoding tells, until Select or Count has.
	Frames int64

	decoder decoder
	start   float64 // when the file's first frame plays, on its video's clock
	offset  int64   // the file's frame that is now number 0. It is negative where silence comes first
}

// Open reads a file's header. Close must follow.
func Open(data []byte) (*Sound, error) {
	s, err := open(data)
	switch {
	case err != nil:
		return nil, err
	case s.Channels < 1 || s.Channels > MaxChannels:
		err = fmt.Errorf("it has %d channels, and the limit is %d", s.Channels, MaxChannels)
	case s.Rate < MinRate || s.Rate > MaxRate:
		err = fmt.Errorf("its rate of %d Hz is outside the limits of %d to %d", s.Rate, MinRate, MaxRate)
	case s.Frames > s.mostFrames():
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

func (s *Sound) mostFrames() int64 { return MaxSeconds * int64(s.Rate) }

// Select narrows the sound to what plays between two times, in seconds, and makes Frames known. Where the header does
// not give the length, that takes decoding the selection, which is then kept.
func (s *Sound) Select(from, to float64) error {
	frameAt := func(seconds float64) int64 { return nearest(min(seconds-s.start, MaxSeconds) * float64(s.Rate)) }
	first, end := frameAt(from), frameAt(to)
	if s.Frames > 0 {
		end = min(end, s.Frames)
	} else {
		kept := &decoded{first: max(first, 0), channels: s.Channels}
		count, err := s.blocks(kept.first, end, func(block []float32) error {
			if len(kept.values)+len(block) > MaxValues {
				return fmt.Errorf("its header does not give its length, and it has more than %d samples (store it in shorter files)", MaxValues)
			}
			kept.values = append(kept.values, block...)
			return nil
		})
		if err != nil {
			return err
		}
		s.decoder.Close()
		s.decoder, end = kept, kept.first+count
	}
	if end <= max(first, 0) {
		return fmt.Errorf("it has no sound from %.3f s on", max(from, s.start))
	}
	s.offset, s.Frames = first, end-first
	return nil
}

// SelectAll is Select for the whole sound.
func (s *Sound) SelectAll() error { return s.Select(s.start, s.start+MaxSeconds) }

func nearest(value float64) int64 { return int64(math.Round(value)) }

// Append adds the frames from first up to end to dst, with their channels side by side or else averaged.
func (s *Sound) Append(dst []float32, first, end int64, isMono bool) ([]float32, error) {
	channels := s.Channels
	if isMono {
		channels = 1
	}
	if (end-first)*int64(channels) > MaxValues {
		return dst, ErrTooLong
	}
	first, end = first+s.offset, end+s.offset
	if silent := min(end, 0) - first; silent > 0 {
		dst, first = append(dst, make([]float32, int(silent)*channels)...), first+silent
	}
	count, err := s.blocks(first, end, func(block []float32) error {
		if channels < s.Channels {
			block = average(block, s.Channels)
		}
		dst = append(dst, block...)
		return nil
	})
	if err == nil && first+count < end {
		err = s.endsEarly(first + count)
	}
	return dst, err
}

func (s *Sound) endsEarly(frame int64) error {
	return fmt.Errorf("the file is cut short or damaged: its sound ends at %.3f s, before its header says", float64(frame)/float64(s.Rate))
}

// average mixes the channels down in place.
func average(block []float32, channels int) []float32 {
	frames := len(block) / channels
	if channels == 2 { // the usual case, without the inner loop
		for frame := range frames {
			block[frame] = (block[2*frame] + block[2*frame+1]) / 2
		}
		return block[:frames]
	}
	for frame := range frames {
		var sum float32
		for _, value := range block[frame*channels:][:channels] {
			sum += value
		}
		block[frame] = sum / float32(channels)
	}
	return block[:frames]
}

var blockPool = sync.Pool{New: func() any { return new([blockValues]float32) }}

// blocks decodes from first up to end, or to the end of the file, and returns the number of frames.
func (s *Sound) blocks(first, end int64, use func(block []float32) error) (count int64, err error) {
	block := blockPool.Get().(*[blockValues]float32)
	defer blockPool.Put(block)
	for first+count < end {
		wanted := int(min(end-first-count, int64(blockValues/s.Channels)))
		got, err := s.decoder.Read(block[:wanted*s.Channels], first+count)
		if err == nil {
			err = use(block[:got*s.Channels])
		}
		if count += int64(got); err != nil || got < wanted {
			return count, err
		}
	}
	return count, nil
}

// Count decodes the whole file without keeping it, which finds any damage, and sets Frames.
func (s *Sound) Count() error {
	count, err := s.blocks(0, cmp.Or(s.Frames, s.mostFrames()), func([]float32) error { return nil })
	switch {
	case err != nil:
		return err
	case count < s.Frames:
		return s.endsEarly(count)
	case count == 0:
		return errEmpty
	}
	s.Frames = count
	return nil
}

// Seconds is a file's length. It comes from the header, if that has it.
func Seconds(data []byte) (float64, error) {
	s, err := Open(data)
	if err != nil {
		return 0, err
	}
	defer s.Close()
	if s.Frames == 0 {
		err = s.Count()
	}
	return float64(s.Frames) / float64(s.Rate), err
}

// Check decodes a whole file.
func Check(data []byte) error {
	s, err := Open(data)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Count()
}

// decoded is a decoder whose frames from number first on are in memory.
type decoded struct {
	values   []float32
	first    int64
	channels int
}

func (d *decoded) Read(dst []float32, first int64) (int, error) {
	return copy(dst, d.values[int(first-d.first)*d.channels:]) / d.channels, nil
}

func (d *decoded) Close() {}
