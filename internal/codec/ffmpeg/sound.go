//go:build cgo

package ffmpeg

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"unsafe"
)

// Sound is an open sound track. Its samples are numbered as they come out of the decoder, whatever their times. It reads
// its file's bytes until Close.
type Sound struct {
	Rate, Channels int
	// Frames is the length in samples of each channel.
	Frames int64
	// Runs say when the samples play.
	Runs []Run

	*track
	marks         []mark
	packetSamples int // where all have as many
	// These say where decoding stands.
	place, length int64 // of the decoder's frame
	nextMark      int
	isSettling    bool // after a seek, until the next mark
	hasEnded      bool // the packets have
}

// OpenSound opens the sound of an M4A file or a video.
func OpenSound(data []byte) (*Sound, error) {
	t, err := openTrack(data, soundTrack)
	if err != nil {
		return nil, err
	}
	s := &Sound{track: t, place: math.MaxInt64}
	if err := s.countSamples(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// fineTicks is the rate of the decoder's clock, which shows how much of a packet it has skipped.
const fineTicks = 1 << 24

func (s *Sound) openDecoder() error {
	checks := "explode"
	if slices.Contains([]string{"flac", "ac3", "eac3"}, s.codec) { // many encoders of MP3 get its checksum wrong
		checks += "+crccheck"
	}
	return s.track.openDecoder(map[string]string{"err_detect": checks, "pkt_timebase": fmt.Sprint("1/", fineTicks)})
}

// Read fills dst with interleaved samples from the frame first on, and returns how many frames it wrote. Those are fewer
// than dst has room for only at the end of the sound.
func (s *Sound) Read(dst []float32, first int64) (frames int, err error) {
	wanted := min(int64(len(dst)/s.Channels), s.Frames-first)
	if wanted > 0 {
		err = s.moveBefore(first)
	}
	for err == nil && int64(frames) < wanted {
		from := first + int64(frames) - s.place
		if from >= s.length {
			err = s.advance()
			continue
		}
		count := int(min(s.length-from, wanted-int64(frames)))
		err = s.copySamples(dst[frames*s.Channels:][:count*s.Channels], int(from))
		frames += count
	}
	if err != nil {
		s.place = math.MaxInt64
	}
	return frames, err
}

const heAACPacketSamples = 1920 // or 2048

// moveBefore leaves the decoder at a frame that does not begin after that sample. After a seek a decoder needs the
// stretch between two marks to settle. Opus and HE-AAC need a second more.
func (s *Sound) moveBefore(sample int64) (err error) {
	target := sample
	if s.codec == "opus" || s.packetSamples >= heAACPacketSamples {
		target -= int64(s.Rate)
	}
	settled, _ := slices.BinarySearchFunc(s.marks, target, func(m mark, sample int64) int { return cmp.Compare(m.sample, sample) })
	start := max(0, settled-2)
	if s.place <= sample && s.nextMark >= start {
		return nil
	}
	from := s.marks[start]
	s.place, s.length, s.nextMark, s.isSettling, s.hasEnded = from.sample, 0, start+1, start > 0, false
	if start == 0 { // only a new decoder skips the encoder's delay
		err = s.openDecoder()
	} else {
		s.flush()
	}
	if err == nil {
		err = s.readPacketAt(from.packet, from.whereabouts)
	}
	if err == nil {
		err = s.forgive(s.send(s.packet))
	}
	return err
}

// forgive lets the packets after a seek fail, which may draw on those before them.
func (s *Sound) forgive(err error) error {
	if s.isSettling && s.codec != "opus" {
		return nil
	}
	return err
}

// advance decodes the next frame.
func (s *Sound) advance() error {
	s.place, s.length = s.place+s.length, 0
	for {
		hasFrame, err := s.receive()
		if hasFrame {
			s.length = int64(intAt(s.frame, frameSamples))
			return cmp.Or(s.forgive(err), s.checkFormat())
		}
		if err = s.forgive(err); err == nil {
			err = s.sendNext()
		}
		if err != nil {
			return err
		}
	}
}

func (s *Sound) checkFormat() error {
	if intAt(s.frame, at.frameRate) != s.Rate || intAt(s.frame, at.frameChannels) != s.Channels {
		return s.forgive(errors.New("the sound changes its rate or its channels on the way"))
	}
	return nil
}

// sendNext holds the samples that were decoded against those that were counted, at each mark.
func (s *Sound) sendNext() error {
	const opusLag = 120 // its decoder holds back some samples, which it then gives later
	if s.nextMark < len(s.marks) && s.marks[s.nextMark].packet == s.next {
		counted := s.marks[s.nextMark].sample
		if s.isSettling && s.codec != "opus" {
			s.place = counted
		} else if s.place != counted && (s.codec != "opus" || s.place > counted || s.place < counted-opusLag) {
			return s.errMiscounted()
		}
		s.nextMark, s.isSettling = s.nextMark+1, false
	}
	switch err := s.readPacket(); {
	case err == nil:
		return s.forgive(s.send(s.packet))
	case !errors.Is(err, io.EOF):
		return err
	case s.hasEnded:
		return s.errMiscounted()
	}
	s.hasEnded = true
	return s.send(nil)
}

func (s *Sound) errMiscounted() error {
	return fmt.Errorf("%s: up to %.3f s its packets give other samples than they should", damagedData, float64(s.place)/float64(s.Rate))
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
			if step == 1 {
				copy(out, unsafe.Slice((*float32)(plane), from+len(out))[from:])
			} else {
				spread[float32](out, step, plane, from, 0, 1)
			}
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
