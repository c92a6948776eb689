//go:build cgo

package ffmpeg

import (
	"errors"
	"fmt"
	"io"
	"math"
	"unsafe"
)

// Sound is an open sound track. It reads its file's bytes until Close.
type Sound struct {
	Rate, Channels int
	// Frames is the length in samples of each channel, or 0 where the header does not give it.
	Frames int64
	// Start is when the first sample plays, on the clock of Info.Times.
	Start float64

	*track
	firstTick int64
	place     int64 // of the first sample in the decoder's frame
	isSpent   bool  // the decoder has no frame, after the end or an error
}

// OpenSound opens the sound of an M4A file or a video. It decodes the first frame, since a header may give AAC half its
// rate or channels.
func OpenSound(data []byte) (*Sound, error) {
	t, err := openTrack(data, soundTrack)
	if err != nil {
		return nil, err
	}
	s := &Sound{track: t}
	if err = s.begin(); errors.Is(err, io.EOF) {
		err = errors.New("the sound track is empty")
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.Rate, s.Channels, s.firstTick = intAt(s.frame, at.frameRate), intAt(s.frame, at.frameChannels), int64At(s.frame, at.framePTS)
	if s.firstTick != noTime {
		s.Start = s.seconds(s.firstTick)
	}
	if ticks := int64At(s.stream, at.streamDuration); s.demuxer == "mov" && ticks > 0 {
		s.Frames = int64(math.Round(s.seconds(ticks) * float64(s.Rate)))
	}
	return s, nil
}

// Close frees all that FFmpeg holds.
func (s *Sound) Close() { s.close() }

func (s *Sound) begin() error {
	s.place, s.isSpent = 0, false
	if err := s.openDecoder(map[string]string{"err_detect": "explode"}); err != nil {
		return err
	}
	return s.nextFrame()
}

// Read fills dst with interleaved samples from the frame first on, and returns how many frames it wrote. Those are fewer
// than dst has room for only at the end of the sound.
func (s *Sound) Read(dst []float32, first int64) (frames int, err error) {
	wanted := int64(len(dst) / s.Channels)
	if s.Frames > 0 {
		wanted = min(wanted, s.Frames-first) // the rest is the encoder's padding
	}
	if wanted > 0 {
		err = s.moveBefore(first)
	}
	for err == nil && int64(frames) < wanted {
		if intAt(s.frame, at.frameRate) != s.Rate || intAt(s.frame, at.frameChannels) != s.Channels {
			return frames, errors.New("the sound changes its rate or its channels on the way")
		}
		length, from := int64(intAt(s.frame, frameSamples)), first+int64(frames)-s.place
		if from < length {
			count := int(min(length-from, wanted-int64(frames)))
			err = s.copySamples(dst[frames*s.Channels:][:count*s.Channels], int(from))
			frames += count
			continue
		}
		s.place += length
		err = s.nextFrame()
		s.isSpent = err != nil
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return frames, err
}

// moveBefore leaves the decoder at a frame that does not begin after that sample. It seeks only in MP4, whose times count
// samples, and there to a second earlier, which a decoder needs to settle.
func (s *Sound) moveBefore(sample int64) error {
	rate := int64(s.Rate)
	isAhead := s.isSpent || sample < s.place
	if s.demuxer == "mov" && s.timeBase == [2]int32{1, int32(rate)} && sample > 2*rate && (isAhead || sample > s.place+2*rate) {
		isAhead = true
		if s.flush(); s.seek(s.firstTick+sample-rate) && s.nextFrame() == nil {
			s.place, s.isSpent = int64At(s.frame, at.framePTS)-s.firstTick, false
			isAhead = s.place < 0 || s.place > sample-rate/2
		}
	}
	if !isAhead {
		return nil
	}
	if err := s.rewind(); err != nil {
		return err
	}
	return s.begin()
}

func (s *Sound) copySamples(dst []float32, from int) error {
	const planar = 5 // the formats from this one on repeat the first five, with a plane for each channel
	format := intAt(s.frame, frameFormat)
	if format >= 2*planar {
		return fmt.Errorf("the sound has samples of an unknown kind (%d)", format)
	}
	planes, step := s.Channels, s.Channels
	if format < planar {
		planes, step, from = 1, 1, from*s.Channels
	}
	for channel, plane := range unsafe.Slice(*member[*unsafe.Pointer](s.frame, framePlanes), planes) {
		switch out := dst[channel:]; format % planar {
		case 0:
			spread[uint8](out, step, plane, from, -128, 1.0/(1<<7))
		case 1:
			spread[int16](out, step, plane, from, 0, 1.0/(1<<15))
		case 2:
			spread[int32](out, step, plane, from, 0, 1.0/(1<<31))
		case 3:
			spread[float32](out, step, plane, from, 0, 1)
		default:
			spread[float64](out, step, plane, from, 0, 1)
		}
	}
	return nil
}

// spread writes a plane's samples to every step-th place of dst.
func spread[T uint8 | int16 | int32 | float32 | float64](dst []float32, step int, plane unsafe.Pointer, from int, shift, scale float32) {
	for i, sample := range unsafe.Slice((*T)(plane), from+(len(dst)+step-1)/step)[from:] {
		dst[i*step] = (float32(sample) + shift) * scale
	}
}
