//go:build cgo

package ffmpeg

// #include "library.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"unsafe"
)

// Video is an open video, whose frames are numbered from 0 in the order in which they are shown. It reads its file's
// bytes until Close.
type Video struct {
	Info
	*track
	scaler  scaler
	packets []packet // in the order in which they are decoded
	frames  []int32  // each frame's packet
	// isReordered says that the packets' times are out of order, as they are with B-frames.
	isReordered bool
	// hasOpenGroups says that some frames are decoded after a key frame but shown before it.
	hasOpenGroups bool
}

type packet struct {
	time, duration, position int64
	flags                    int32
	key                      int32 // the packet from which decoding leads to this one
}

// codecs have one packet for each frame, which the numbering relies on.
var codecs = []string{"h264", "hevc", "vp9", "av1", "mpeg4"}

// OpenVideo lists the frames of a video. A header's count and rate are not enough for that: an edit list may hide frames,
// and the rate may vary.
func OpenVideo(data []byte) (*Video, error) {
	t, err := openTrack(data, videoTrack)
	if err != nil {
		return nil, err
	}
	v := &Video{track: t}
	for _, step := range []func() error{v.readHeader, v.listPackets, v.listFrames} {
		if err := step(); err != nil {
			v.Close()
			return nil, err
		}
	}
	return v, nil
}

func (v *Video) readHeader() (err error) {
	if !slices.Contains(codecs, v.codec()) {
		return fmt.Errorf("the video's codec is %q; convert it to H.264, HEVC, VP9 or AV1", v.codec())
	}
	v.Width, v.Height, v.Orientation = intAt(v.parameters, at.parametersWidth), intAt(v.parameters, at.parametersHeight), v.orientation()
	if v.Width == 0 { // FFmpeg leaves the size of MPEG-4 Part 2 to the decoder
		if err = v.openDecoder(true); err == nil && v.nextFrame() == nil {
			v.Width, v.Height = intAt(v.frame, frameWidth), intAt(v.frame, frameHeight)
			err = v.rewind()
		}
	}
	if err != nil {
		return err
	}
	return checkLimits(v.Shape, int64At(v.stream, at.streamFrames), v.seconds(int64At(v.stream, at.streamDuration)))
}

// Close frees all that FFmpeg holds. Info stays valid.
func (v *Video) Close() {
	v.scaler.close()
	v.close()
}

// orientation is the EXIF orientation that is nearest to the track's display matrix.
func (t *track) orientation() int {
	var data unsafe.Pointer
	if at.parametersSideData == 0 {
		data = C.ff_av_stream_get_side_data(t.stream, displayMatrix, nil)
	} else if entry := C.ff_av_packet_side_data_get(pointerAt(t.parameters, at.parametersSideData), C.int(intAt(t.parameters, at.parametersSideDataCount)), displayMatrix); entry != nil {
		data = pointerAt(entry, 0)
	}
	if data == nil {
		return 0
	}
	// A stored point (x, y) is shown at (a x + c y, b x + d y).
	matrix := (*[9]int32)(data)
	a, b, c, d := matrix[0], matrix[1], matrix[3], matrix[4]
	first, across, down := 1, a, d
	if max(b, -b) > max(a, -a) {
		first, across, down = 5, c, b
	}
	return first + slices.Index([][2]bool{{false, false}, {true, false}, {true, true}, {false, true}}, [2]bool{across < 0, down < 0})
}

func (v *Video) listPackets() error {
	var keys []int32
	for len(v.packets) <= MaxFrames {
		if err := v.readPacket(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		p := packet{time: int64At(v.packet, packetPTS), duration: int64At(v.packet, packetDuration), position: int64At(v.packet, packetPosition), flags: int32(intAt(v.packet, packetFlags)), key: -1}
		if p.time == noTime {
			return errors.New("the video has frames without a time; write it anew with ffmpeg -fflags +genpts")
		}
		if p.flags&keyFlag != 0 {
			keys = append(keys, int32(len(v.packets)))
		}
		// A frame that follows a key frame but is shown before it may refer to earlier ones.
		for _, key := range slices.Backward(keys[max(0, len(keys)-2):]) {
			if int(key) == len(v.packets) || v.packets[key].time <= p.time {
				p.key = key
				break
			}
		}
		v.hasOpenGroups = v.hasOpenGroups || (len(keys) > 0 && p.key != keys[len(keys)-1])
		v.isReordered = v.isReordered || (len(v.packets) > 0 && p.time < v.packets[len(v.packets)-1].time)
		v.packets = append(v.packets, p)
	}
	return checkLimits(v.Shape, int64(len(v.packets)), 0)
}

func (v *Video) listFrames() error {
	lastOrphan := -1
	for i, p := range v.packets {
		if p.flags&hiddenFlag == 0 && p.key < 0 {
			lastOrphan = i
		} else if p.flags&hiddenFlag == 0 {
			v.frames = append(v.frames, int32(i))
		}
	}
	// A video that was cut without being encoded anew may begin with frames that follow no key frame. Only the decoder
	// knows which of them it can show.
	if lastOrphan >= 0 {
		if err := v.openDecoder(false); err != nil {
			return err
		}
		_ = v.decodeRun(0, lastOrphan, nil, func(shown int) error { // those that fail are no frames
			if v.packets[shown].key < 0 {
				v.frames = append(v.frames, int32(shown))
			}
			return nil
		})
		v.closeDecoder()
	}
	if len(v.frames) == 0 {
		return errors.New("the video has no frames")
	}
	slices.SortStableFunc(v.frames, func(a, b int32) int { return cmp.Compare(v.packets[a].time, v.packets[b].time) })
	v.Times = make([]float64, len(v.frames))
	for i, frame := range v.frames {
		v.Times[i] = v.seconds(v.packets[frame].time)
	}
	last := len(v.frames) - 1
	if v.End = v.Times[last] + v.seconds(max(0, v.packets[v.frames[last]].duration)); v.End == v.Times[last] && last > 0 {
		v.End += v.Times[last] - v.Times[last-1]
	}
	return checkLimits(v.Shape, 0, v.Seconds())
}

// Check decodes every frame of a video.
func Check(data []byte) error {
	v, err := OpenVideo(data)
	if err != nil {
		return err
	}
	defer v.Close()
	return v.countTo(len(v.frames)-1, v.checkFrame)
}
