//go:build cgo

package ffmpeg

// #include "library.h"
import "C"

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/container"
)

// mark is a packet at which decoding can begin, with the number of its first sample.
type mark struct {
	whereabouts
	packet int
	sample int64
}

// evenCodecs have as many samples in each packet as in the first.
var evenCodecs = []string{"aac", "aac_latm", "ac3", "eac3", "mp1", "mp2", "mp3"}

// counter finds a sound's length and times. Headers will not do for that: they count the gaps between the parts of a joined
// file, round to milliseconds, or are missing. So it adds up the packets, and decodes only those whose size does not show.
type counter struct {
	*Sound
	samplesIn func(packet []byte) int // nil while packets must be decoded
	toSkip    int64                   // of the coming samples
	lastKept  int64                   // the samples of the latest packet that gave any
}

func (s *Sound) countSamples() error {
	if err := s.openDecoder(); err != nil {
		return err
	}
	c := &counter{Sound: s, samplesIn: container.SampleCounter(s.codec, s.setup())}
	if strings.HasPrefix(s.codec, "pcm_") && C.ff_av_get_audio_frame_duration2(s.parameters, 1<<16) > 0 {
		c.samplesIn = func(packet []byte) int {
			return int(C.ff_av_get_audio_frame_duration2(s.parameters, C.int(len(packet))))
		}
	}
	err := s.eachPacket(c.add)
	if err == nil && (c.samplesIn == nil || s.Rate == 0) {
		err = s.decode(nil, func() error {
			s.Frames += int64(intAt(s.frame, frameSamples))
			return nil
		})
	}
	if err != nil {
		return err
	}
	if s.Frames == 0 || s.Rate == 0 {
		return errors.New("the sound track is empty")
	}
	c.dropPadding()
	return nil
}

// add counts the packet that has just been read.
func (c *counter) add() error {
	here, total := mark{c.whereabouts(), c.next - 1, c.Frames}, int64(0)
	if c.samplesIn != nil {
		total = int64(c.samplesIn(c.content()))
	}
	var ends [2]uint32 // the samples to skip at the packet's start and at its end
	if data := C.ff_av_packet_get_side_data(c.packet, skipSamples, nil); data != nil {
		ends = *(*[2]uint32)(data)
		c.toSkip = int64(ends[0])
	}
	skipped := min(c.toSkip, total)
	kept := total - skipped
	c.toSkip -= skipped
	if intAt(c.packet, packetFlags)&hiddenFlag != 0 {
		kept = 0
	}
	// The first samples are always decoded, since a header may give AAC half its rate or channels.
	if c.Rate == 0 || c.samplesIn == nil {
		var decoded int64
		var err error
		if skipped, decoded, err = c.decodePacket(); err != nil {
			return err
		}
		kept, c.toSkip = decoded, 0
		if decoded > 0 && c.codec == "opus" { // whose decoder holds some back
			kept = total - skipped
		} else {
			ends[1] = 0
		}
		if decoded > 0 && slices.Contains(evenCodecs, c.codec) {
			c.packetSamples, c.samplesIn = int(skipped+decoded), func([]byte) int { return c.packetSamples }
		}
	}
	if int64(ends[1]) <= kept {
		kept -= int64(ends[1])
	}
	if kept > 0 {
		c.noteTime(here.time, skipped)
		c.Frames, c.lastKept = c.Frames+kept, kept
	}
	const marksPerSecond = 4
	if last := len(c.marks) - 1; last < 0 || (kept > 0 && skipped == 0 && here.sample > c.marks[last].sample+int64(c.Rate/marksPerSecond)) {
		c.marks = append(c.marks, here)
	}
	return nil
}

// decodePacket returns how many samples the decoder left out at the packet's start, and how many it gave.
func (c *counter) decodePacket() (skipped, decoded int64, err error) {
	*member[int64](c.packet, packetPTS) = 0
	err = c.decode(c.packet, func() error {
		if c.Rate == 0 {
			c.Rate, c.Channels = intAt(c.frame, at.frameRate), intAt(c.frame, at.frameChannels)
			skipped = int64(math.Round(float64(max(0, int64At(c.frame, at.framePTS))) / fineTicks * float64(c.Rate)))
		}
		decoded += int64(intAt(c.frame, frameSamples))
		return c.checkFormat()
	})
	return skipped, decoded, err
}

// noteTime begins a new run where a packet's time is not the one that its samples have led up to.
func (c *counter) noteTime(ticks, skipped int64) {
	const jitter = 0.012 // seconds, which recorders' clocks may be off by
	start := float64(skipped) / float64(c.Rate)
	if ticks != noTime {
		start += c.seconds(ticks)
	}
	if len(c.Runs) == 0 || (ticks != noTime && math.Abs(start-c.end()) > max(jitter, c.seconds(1))) {
		c.Runs = append(c.Runs, Run{c.Frames, start})
	}
}

// end is when the samples so far end.
func (c *counter) end() float64 {
	last := c.Runs[len(c.Runs)-1]
	return last.Start + float64(c.Frames-last.First)/float64(c.Rate)
}

// dropPadding takes off what the encoder filled the last packet with, which MP4 tells by the track's duration.
func (c *counter) dropPadding() {
	if ticks := int64At(c.stream, at.streamDuration); c.container == container.MP4 && ticks > 0 {
		padding := int64(math.Round((c.end() - c.Runs[0].Start - c.seconds(ticks)) * float64(c.Rate)))
		if padding > 0 && padding < c.lastKept {
			c.Frames -= padding
		}
	}
}
