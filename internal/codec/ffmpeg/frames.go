//go:build cgo

package ffmpeg

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

// Read decodes the frames of those numbers, which must rise, and hands each to use, with its place in numbers. The pixels
// are RGB, as they are stored and not upright, and lie in buffer until the next frame. A frame may come a second time, and
// then replaces the first.
func (v *Video) Read(numbers []int, buffer *[]byte, use func(place int, pixels picture.Pixels)) error {
	deliver := func(place int) error {
		pixels, err := v.scaler.convert(v.frame, v.Shape, buffer)
		if err == nil {
			use(place, pixels)
		}
		return err
	}
	if v.seekTo(numbers, deliver) == nil {
		return nil
	}
	// The file's times or key frames may be wrong. Counting what the decoder shows needs neither.
	return v.countTo(numbers[len(numbers)-1], func(number int) error {
		if err := v.checkFrame(number); err != nil {
			return err
		}
		if place, isWanted := slices.BinarySearch(numbers, number); isWanted {
			return deliver(place)
		}
		return nil
	})
}

var errMisled = errors.New("the file's times or key frames do not lead to the frame")

// seekTo decodes each frame from the key frame before it, and goes straight on where that is no more work.
func (v *Video) seekTo(numbers []int, deliver func(place int) error) error {
	if err := v.openDecoder(true); err != nil {
		return err
	}
	for place := 0; place < len(numbers); {
		first, last, wanted := max(0, int(v.packets[v.frames[numbers[place]]].key)), 0, []int{}
		for _, number := range numbers[place:] {
			frame := int(v.frames[number])
			if len(wanted) > 0 && int(v.packets[frame].key) > last+1 {
				break
			}
			last, wanted = max(last, frame), append(wanted, frame)
		}
		end := place + len(wanted)
		err := v.decodeRun(first, last, wanted, func(shown int) error {
			if v.isDamaged() && v.packets[shown].time >= v.packets[first].time {
				return errMisled
			}
			if place == end || shown != int(v.frames[numbers[place]]) {
				return nil
			}
			place++
			return deliver(place - 1)
		})
		if err != nil || place < end || (!v.isReordered && v.decoderReorders()) {
			return errMisled
		}
	}
	return nil
}

// decodeRun decodes the packets from first to last, and calls shown with the packet of each frame that comes out. Unless
// wanted is nil, it may leave out the frames that are not among those packets and that no other frame refers to.
func (v *Video) decodeRun(first, last int, wanted []int, shown func(packet int) error) error {
	defer v.flush()
	if err := v.readPacketAt(first); err != nil {
		return err
	}
	skips, skipOption := wanted != nil && v.isReordered && v.marksUnreferencedFrames(), text("skip_frame")
	// In an open group, FFmpeg before 7 drops the H.264 frames that it holds back, so later packets must push them out.
	mustPush := wanted != nil && v.hasOpenGroups && v.codec() == "h264"
	for i := first; i <= last+1; i++ {
		if mustPush && i < len(v.packets) {
			last = max(last, i)
		}
		packet := v.packet
		if i > last {
			packet = nil
		} else if i > first {
			if err := v.readPacket(); err != nil {
				return err
			}
		}
		if skips {
			level := C.int64_t(discardUnreferenced)
			if slices.Contains(wanted, i) {
				level = 0
			}
			C.ff_av_opt_set_int(v.decoder, skipOption, level, 0)
		}
		*member[int64](v.packet, packetPTS) = int64(i) // the frame comes out with it, and unlike a time it is never repeated
		if err := v.send(packet); err != nil && wanted != nil {
			return err
		}
		for {
			if hasFrame, err := v.receive(); err != nil && wanted != nil {
				return err
			} else if !hasFrame {
				break
			}
			from := int64At(v.frame, at.framePTS)
			if from < int64(first) || from > int64(last) {
				return errMisled
			}
			mustPush = mustPush && int(from) != wanted[len(wanted)-1]
			if err := shown(int(from)); err != nil {
				return err
			}
		}
	}
	return nil
}

// readPacketAt knows a packet by its place in the file, since a seek may end before or after it.
func (v *Video) readPacketAt(index int) error {
	want := v.packets[index]
	if index > 0 && v.seek(want.time) {
		for v.readPacket() == nil && int64At(v.packet, packetPosition) <= want.position {
			if int64At(v.packet, packetPosition) == want.position && int64At(v.packet, packetPTS) == want.time {
				return nil
			}
		}
	}
	err := v.rewind()
	for i := 0; i <= index && err == nil; i++ {
		err = v.readPacket()
	}
	return err
}

// countTo decodes from the start, and calls shown for each frame up to that number.
func (v *Video) countTo(last int, shown func(number int) error) error {
	err := v.rewind()
	if err == nil {
		err = v.openDecoder(!v.hasOrphans())
	}
	for number := 0; number <= last && err == nil; number++ {
		if err = v.nextFrame(); errors.Is(err, io.EOF) {
			return fmt.Errorf("%s: only %d of the video's %d frames can be decoded", damagedData, number, len(v.frames))
		} else if err == nil {
			err = shown(number)
		}
	}
	return err
}

func (v *Video) hasOrphans() bool {
	return slices.ContainsFunc(v.packets, func(p packet) bool { return p.key < 0 })
}

// isDamaged reports whether the decoder has painted over a part of its frame that it could not read.
func (v *Video) isDamaged() bool {
	return intAt(v.frame, at.frameErrors) != 0 || intAt(v.frame, at.frameFlags)&corruptFrame != 0
}

// checkFrame is for countTo. A frame that the decoder dropped would give all later ones wrong numbers.
func (v *Video) checkFrame(number int) error {
	isLate := v.isReordered && int64At(v.frame, at.framePTS) > v.packets[v.frames[number]].time
	if isLate || v.isDamaged() {
		return fmt.Errorf("%s at frame %d", damagedData, number)
	}
	return nil
}

func (v *Video) openDecoder(stopsAtErrors bool) error {
	options := map[string]string{"max_pixels": fmt.Sprint(2 * MaxSide * MaxSide)}
	if isH264 := v.codec() == "h264"; isH264 && v.isReordered {
		options["strict"] = "strict" // or it guesses how many frames to hold back, and drops one where it guessed too few
	} else if !isH264 && stopsAtErrors {
		options["err_detect"] = "explode" // H.264's marks its frames instead, and would stop at harmless things after a seek
	}
	return v.track.openDecoder(options)
}

// decoderReorders reports whether the codec has B-frames, whatever the times say.
func (v *Video) decoderReorders() bool {
	var heldBack C.int64_t
	C.ff_av_opt_get_int(v.decoder, text("has_b_frames"), 0, &heldBack)
	return heldBack > 0
}

// marksUnreferencedFrames is false for HEVC with temporal layers, where the mark holds only within a frame's own layer.
func (v *Video) marksUnreferencedFrames() bool {
	const layersAt = 21 // in an HEVC configuration record
	if v.codec() == "hevc" && intAt(v.parameters, parametersExtraSize) > layersAt {
		return *member[byte](pointerAt(v.parameters, parametersExtra), layersAt)>>3&7 == 1
	}
	return v.codec() == "h264"
}
