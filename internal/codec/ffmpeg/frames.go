//go:build cgo

package ffmpeg

// #include "library.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

// Read decodes the frames of those numbers, which must rise, and hands each to use, with its place in numbers. The pixels
// are RGB, as they are stored and not upright, and last until the next frame. A frame may come a second time, and then
// replaces the first.
func (v *Video) Read(numbers []int, use func(place int, pixels picture.Pixels)) error {
	if !v.hidesOrder && v.withDecoder(seeking, func() error { return v.seekTo(numbers, use) }) == nil {
		return nil
	}
	// The file's times or key frames may be wrong. Counting what the decoder shows needs neither.
	return v.countTo(numbers[len(numbers)-1], func(number int) error {
		if place, isWanted := slices.BinarySearch(numbers, number); isWanted {
			return v.deliver(place, use)
		}
		return nil
	})
}

func (v *Video) deliver(place int, use func(place int, pixels picture.Pixels)) error {
	pixels, err := v.scaler.convert(v.frame)
	if err == nil {
		use(place, pixels)
	}
	return err
}

// errEnough ends a run of frames early.
var errEnough = errors.New("no more frames are needed")

var errMisled = errors.New("the file's times or key frames do not lead to the frame")

// seekTo decodes each frame from the key frame before it, and goes straight on where that is no more work.
func (v *Video) seekTo(numbers []int, use func(place int, pixels picture.Pixels)) error {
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
			return v.deliver(place-1, use)
		})
		if err != nil || place < end || (!v.isReordered && v.option("has_b_frames") > 0) {
			return errMisled
		}
	}
	return nil
}

// decodeRun decodes the packets from first to last, and calls shown with the packet of each frame that comes out. Unless
// wanted is nil, it may leave out the frames that are not among those packets and that no other frame refers to. A packet
// that follows no key frame may fail, and then gives no frame.
func (v *Video) decodeRun(first, last int, wanted []int, shown func(packet int) error) error {
	defer v.flush()
	if err := v.readPacketAt(first, v.packets[first].whereabouts); err != nil {
		return err
	}
	skips, skipOption := wanted != nil && v.isReordered && v.marksUnreferencedFrames(), text("skip_frame")
	// In an open group, FFmpeg before 7 drops the H.264 frames that it holds back, so later packets must push them out.
	mustPush := wanted != nil && v.hasOpenGroups && v.codec == "h264"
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
		var shownErr error
		err := v.decode(packet, func() error {
			from := int64At(v.frame, at.framePTS)
			shownErr = errMisled
			if from >= int64(first) && from <= int64(last) {
				mustPush = mustPush && int(from) != wanted[len(wanted)-1]
				shownErr = shown(int(from))
			}
			return shownErr
		})
		if shownErr != nil || (err != nil && (wanted != nil || v.packets[min(i, last)].key >= 0)) {
			return err
		}
	}
	return nil
}

// countTo decodes from the start, and calls shown for each frame up to that number.
func (v *Video) countTo(last int, shown func(number int) error) error {
	return v.withDecoder(counting, func() error {
		number := 0
		err := v.decodeRun(0, len(v.packets)-1, nil, func(packet int) error {
			// A frame that the decoder dropped would give all later ones wrong numbers.
			if isLate := v.isReordered && v.packets[packet].time > v.packets[v.frames[number]].time; isLate || v.isDamaged() {
				return fmt.Errorf("%s at frame %d", damagedData, number)
			}
			err := shown(number)
			number++
			if err == nil && number > last {
				return errEnough
			}
			return err
		})
		if errors.Is(err, errEnough) {
			return nil
		}
		return cmp.Or(err, fmt.Errorf("%s: only %d of the video's %d frames can be decoded", damagedData, number, len(v.frames)))
	})
}

// isDamaged reports whether the decoder has painted over a part of its frame that it could not read.
func (v *Video) isDamaged() bool {
	return intAt(v.frame, at.frameErrors) != 0 || intAt(v.frame, at.frameFlags)&corruptFrame != 0
}

// marksUnreferencedFrames is false for HEVC with temporal layers, where the mark holds only within a frame's own layer.
func (v *Video) marksUnreferencedFrames() bool {
	const layersAt = 21 // in an HEVC configuration record
	if setup := v.setup(); v.codec == "hevc" && len(setup) > layersAt {
		return setup[0] == 1 && setup[layersAt]>>3&7 == 1
	}
	return v.codec == "h264"
}
