//go:build cgo

package ffmpeg

// #include "library.h"
import "C"

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

// readFirstFrame settles how the video looks. The stream itself may crop, turn or stretch its frames, or make them HDR,
// and no header need say so.
func (v *Video) readFirstFrame() error {
	if len(v.packets) == 0 {
		return errNoFrames
	}
	key := max(0, slices.IndexFunc(v.packets, func(p packet) bool { return p.key >= 0 }))
	return v.withDecoder(looking, func() error {
		var result error
		look := func() error {
			result = v.readAppearance()
			return errEnough
		}
		err := v.glanceAt(key, look)
		if !errors.Is(err, errEnough) {
			err = v.decodeRun(0, len(v.packets)-1, nil, func(int) error { return look() })
		}
		if errors.Is(err, errEnough) {
			return result
		}
		return cmp.Or(err, errors.New(damagedData+": no frame can be decoded"))
	})
}

// glanceAt decodes one key frame by itself, and of H.264 and HEVC little more than the headers.
func (v *Video) glanceAt(key int, look func() error) error {
	defer v.flush()
	if err := v.readPacketAt(key, v.packets[key].whereabouts); err != nil {
		return err
	}
	*member[int32](v.packet, packetFlags) &^= hiddenFlag
	if v.codec == "h264" || v.codec == "hevc" {
		C.ff_av_shrink_packet(v.packet, C.int(cutFirstSlice(v.content(), v.codec == "hevc")))
	}
	if err := v.decode(v.packet, look); errors.Is(err, errEnough) {
		return err
	}
	return v.decode(nil, look)
}

// cutFirstSlice returns how much of a packet to keep. It takes only units that begin with four bytes of length, as in MP4
// and Matroska, and corrects that of the last one.
func cutFirstSlice(packet []byte, isHEVC bool) int {
	const keptBytes = 256
	for at := 0; at+4 < len(packet); {
		size, kind := int(binary.BigEndian.Uint32(packet[at:])), packet[at+4]
		if size < 2 || size > len(packet)-at-4 {
			break
		}
		if isSlice := (isHEVC && kind>>1 < 32) || (!isHEVC && kind&31 <= 5); isSlice && size > keptBytes {
			binary.BigEndian.PutUint32(packet[at:], keptBytes)
			return at + 4 + keptBytes
		}
		at += 4 + size
	}
	return len(packet)
}

func (v *Video) readAppearance() error {
	stored := picture.Shape{Width: intAt(v.frame, frameWidth), Height: intAt(v.frame, frameHeight)}
	stretch := 1.0
	if ratio := C.ff_av_guess_sample_aspect_ratio(v.file.format, v.stream, v.frame); ratio.above > 0 && ratio.below > 0 {
		stretch = float64(ratio.above) / float64(ratio.below)
	}
	if math.Abs(stretch-1) <= max(0.01, 2/float64(stored.Width)) { // ffmpeg's scale leaves such a ratio where it rounds a size
		stretch = 1
	}
	stretched := func(columns int) int { return int(math.Round(float64(columns) * stretch)) }
	type margins struct{ top, bottom, left, right uint32 }
	var crop margins
	if data := v.sideData(cropping); data != nil {
		crop = *(*margins)(data)
	}
	s := &v.scaler
	s.whole, s.left, s.top = picture.Shape{Width: stretched(stored.Width), Height: stored.Height}, stretched(int(crop.left)), int(crop.top)
	v.Width, v.Height = stretched(stored.Width-int(crop.right))-s.left, stored.Height-int(crop.bottom)-s.top

	v.Orientation = orientationOf(v.sideData(displayMatrix))
	if own := C.ff_av_frame_get_side_data(v.frame, frameDisplayMatrix); own != nil {
		v.Orientation = orientationOf(pointerAt(own, frameSideDataContent))
		if opposite, isTurned := map[int]int{6: 8, 8: 6}[v.Orientation]; isTurned && at.avformat == 58 { // 4.4 has the sign wrong
			v.Orientation = opposite
		}
	}

	frameBytes := C.ff_av_image_get_buffer_size(C.int(intAt(v.frame, frameFormat)), C.int(stored.Width), C.int(stored.Height), 1)
	v.memory.largest, v.memory.bytesPerPixel, v.memory.frames = stored, float64(frameBytes)/float64(stored.Width*stored.Height), v.framesHeld()
	v.hidesOrder = v.hidesOrder || (!v.isReordered && v.option("has_b_frames") > 0)

	isDolbyVision := slices.Contains([]string{"dvh1", "dvhe"}, string(member[[4]byte](v.parameters, parametersTag)[:]))
	switch {
	case isDolbyVision || isHDR(v.frame):
		return errHDR
	case min(v.Width, v.Height) < 1:
		return errors.New("the video's header gives it no size")
	}
	return cmp.Or(checkLimits(stored, 0, 0), checkLimits(s.whole, 0, 0))
}

var errHDR = errors.New("the video is HDR, whose colours would come out wrong; convert it with ffmpeg -vf " +
	"zscale=t=linear,format=gbrpf32le,zscale=p=bt709,tonemap=hable,zscale=t=bt709:m=bt709:r=tv,format=yuv420p")

func isHDR(frame unsafe.Pointer) bool {
	transfer := intAt(frame, at.frameRange+transferAfterRange)
	return transfer == transferPQ || transfer == transferHLG
}

// sideData is what the container says of the track, or nil.
func (t *track) sideData(kind C.int) unsafe.Pointer {
	if at.parametersSideData == 0 {
		return C.ff_av_stream_get_side_data(t.stream, kind, nil)
	}
	entry := C.ff_av_packet_side_data_get(pointerAt(t.parameters, at.parametersSideData), C.int(intAt(t.parameters, at.parametersSideDataCount)), kind)
	if entry == nil {
		return nil
	}
	return pointerAt(entry, 0)
}

// orientationOf is the EXIF orientation that is nearest to a display matrix.
func orientationOf(data unsafe.Pointer) int {
	if data == nil {
		return 0
	}
	matrix := (*[9]int32)(data)
	// A stored point (x, y) is shown at (a x + c y, b x + d y).
	a, b, c, d := matrix[0], matrix[1], matrix[3], matrix[4]
	first, across, down := 1, a, d
	if max(b, -b) > max(a, -a) {
		first, across, down = 5, c, b
	}
	return first + slices.Index([][2]bool{{false, false}, {true, false}, {true, true}, {false, true}}, [2]bool{across < 0, down < 0})
}
