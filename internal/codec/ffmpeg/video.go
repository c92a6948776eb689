//go:build cgo

package ffmpeg

import (
	"cmp"
	"errors"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/container"
	"github.com/shardctl/shardctl/internal/codec/picture"
)

// Video is an open video, whose frames are numbered from 0 in the order in which they are shown. It reads its file's
// bytes until Close.
type Video struct {
	Info
	*track
	scaler  scaler
	memory  memory
	packets []packet // in the order in which they are decoded
	frames  []int32  // each frame's packet
	// isReordered says that the packets' times are out of order, as they are with B-frames.
	isReordered bool
	// hidesOrder says that there are B-frames though the times do not show it, as in AVI.
	hidesOrder bool
	// hasOpenGroups says that some frames are decoded after a key frame but shown before it.
	hasOpenGroups bool
	// isIrregular says that only decoding tells which packets give a frame.
	isIrregular bool
}

type packet struct {
	whereabouts
	duration int64
	flags    int32
	key      int32 // the packet from which decoding leads to this one
}

var errNoFrames = errors.New("the video has no frames")

// regularCodecs have one packet for each frame.
var regularCodecs = []string{"h264", "hevc", "vp8", "vp9", "av1", "mpeg1video", "mpeg2video", "mpeg4", "gif", "mjpeg", "prores", "ffv1"}

// OpenVideo lists the frames of a video. A header's count and rate are not enough for that: an edit list may hide frames,
// and the rate may vary. reserve may be nil.
func OpenVideo(data []byte, reserve Reserve) (*Video, error) {
	t, err := openTrack(data, videoTrack)
	if err != nil {
		return nil, err
	}
	v := &Video{track: t, memory: memory{reserve: reserve}, isIrregular: !slices.Contains(regularCodecs, t.codec)}
	for _, step := range []func() error{v.readHeader, v.listPackets, v.readFirstFrame, v.listFrames} {
		if err := step(); err != nil {
			v.Close()
			return nil, err
		}
	}
	return v, nil
}

// HasNoVideo reports whether a file's header is sound, and lists no video track.
func HasNoVideo(data []byte) bool {
	t, err := openTrack(data, videoTrack)
	if err == nil {
		t.Close()
	}
	return errors.Is(err, ErrNoVideo)
}

func (v *Video) readHeader() error {
	v.memory.largest = picture.Shape{Width: intAt(v.parameters, at.parametersWidth), Height: intAt(v.parameters, at.parametersHeight)}
	if v.container == container.AVI { // one that was written to a pipe claims a billion frames
		return checkLimits(v.memory.largest, 0, 0)
	}
	return checkLimits(v.memory.largest, int64At(v.stream, at.streamFrames), v.seconds(int64At(v.stream, at.streamDuration)))
}

// Close frees all that FFmpeg holds. Info stays valid.
func (v *Video) Close() {
	v.scaler.close()
	v.track.Close()
	v.memory.giveBack()
}

// describePacket also notes a packet that may give no frame.
func (v *Video) describePacket() packet {
	p := packet{whereabouts: v.whereabouts(), duration: int64At(v.packet, packetDuration), flags: int32(intAt(v.packet, packetFlags)), key: -1}
	const vp8IsShown, mostPlaceholderBytes = 0x10, 19
	switch content := v.content(); {
	case v.codec == "vp8" && content[0]&vp8IsShown == 0:
		p.flags |= hiddenFlag
	case v.codec == "gif" && len(v.packets) > 0: // each frame is painted over the last
		p.flags &^= keyFlag
	case v.codec == "mpeg4" && len(content) <= mostPlaceholderBytes: // DivX and Xvid write these for a frame that is dropped or lies elsewhere
		v.isIrregular = true
	}
	return p
}

func (v *Video) listPackets() error {
	var decodeTimes []int64
	latest := int64(noTime)
	err := v.eachPacket(func() error {
		v.packets = append(v.packets, v.describePacket())
		if v.container == container.MPEGTS {
			decoded := int64At(v.packet, packetDTS)
			if decoded != noTime && decoded < latest {
				return errors.New("the video's clock jumps back, as in files that were joined with cat; write it anew with ffmpeg -c copy")
			}
			decodeTimes, latest = append(decodeTimes, decoded), max(latest, decoded)
		}
		return checkLimits(v.Shape, int64(len(v.packets)), 0)
	})
	if err == nil && slices.ContainsFunc(v.packets, func(p packet) bool { return p.time == noTime }) {
		err = v.makeUpTimes(decodeTimes)
	}
	v.findKeys()
	return err
}

// makeUpTimes is for MPEG-TS, which need not give each packet its times. The frames are then counted from the start, and
// spread evenly between the times of decoding that are given.
func (v *Video) makeUpTimes(decodeTimes []int64) error {
	var known []int
	for i, time := range decodeTimes {
		if time != noTime {
			known = append(known, i)
		}
	}
	if len(known) < 2 {
		return errors.New("the video has frames without a time; write it anew with ffmpeg -fflags +genpts")
	}
	delay := v.packets[known[0]].time - decodeTimes[known[0]]
	for i := range v.packets {
		if len(known) > 2 && i >= known[1] {
			known = known[1:]
		}
		from, to := known[0], known[1]
		v.packets[i].time = delay + decodeTimes[from] + (decodeTimes[to]-decodeTimes[from])*int64(i-from)/int64(to-from)
	}
	v.hidesOrder, v.isIrregular = true, true
	return nil
}

func (v *Video) findKeys() {
	var keys []int32
	for i := range v.packets {
		p := &v.packets[i]
		if p.flags&keyFlag != 0 {
			keys = append(keys[max(0, len(keys)-1):], int32(i))
		}
		// A frame that follows a key frame but is shown before it may refer to earlier ones.
		for _, key := range slices.Backward(keys) {
			if v.packets[key].time <= p.time {
				p.key = key
				break
			}
		}
		v.hasOpenGroups = v.hasOpenGroups || (len(keys) > 0 && p.key != keys[len(keys)-1])
		v.isReordered = v.isReordered || (i > 0 && p.time < v.packets[i-1].time)
	}
}

// isDoubtful says that only the decoder knows whether a packet gives a frame. A video that was cut without being encoded
// anew may begin with some that follow no key frame.
func (v *Video) isDoubtful(p packet) bool {
	return p.flags&hiddenFlag == 0 && (p.key < 0 || v.isIrregular)
}

func (v *Video) listFrames() error {
	lastDoubtful := -1
	for i, p := range v.packets {
		if v.isDoubtful(p) {
			lastDoubtful = i
		} else if p.flags&hiddenFlag == 0 {
			v.frames = append(v.frames, int32(i))
		}
	}
	if certain := len(v.frames); lastDoubtful >= 0 {
		err := v.withDecoder(counting, func() error {
			v.frames = v.frames[:certain]
			return v.decodeRun(0, lastDoubtful, nil, func(shown int) error {
				if v.isDoubtful(v.packets[shown]) {
					v.frames = append(v.frames, int32(shown))
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	if len(v.frames) == 0 {
		return errNoFrames
	}
	slices.SortStableFunc(v.frames, func(a, b int32) int { return cmp.Compare(v.packets[a].time, v.packets[b].time) })
	v.Times = make([]float64, len(v.frames))
	for i, frame := range v.frames {
		v.Times[i] = v.seconds(v.packets[frame].time)
	}
	last := len(v.frames) - 1
	v.End = v.Times[last] + v.seconds(max(0, v.packets[v.frames[last]].duration))
	if v.End == v.Times[last] && last > 0 {
		v.End += v.Times[last] - v.Times[last-1]
	}
	if v.container == container.MPEGTS {
		v.Zero = v.Times[0]
	}
	return checkLimits(v.Shape, 0, v.Seconds())
}

// Check decodes every frame of a video.
func Check(data []byte) error {
	v, err := OpenVideo(data, nil)
	if err != nil {
		return err
	}
	defer v.Close()
	return v.countTo(len(v.frames)-1, func(int) error { return nil })
}

// KeyDistance is the mean number of frames from one key frame to the next.
func (v *Video) KeyDistance() int {
	keys := 0
	for _, p := range v.packets {
		if p.flags&keyFlag != 0 {
			keys++
		}
	}
	return len(v.packets) / max(1, keys)
}
