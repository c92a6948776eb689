package container

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// See RFC 9639. The offsets are those of a file's STREAMINFO block, and of a frame's header.
const flacBlockSizeAt, flacTotalAt, flacTotalMask, flacNumberAt = 10, 18, 1<<36 - 1, 4

// ReadFLAC returns the numbers of a file's first sample and of the one after its last, as its frames give them. A header
// that was written to a pipe has no length, and that of a cut by "ffmpeg -c copy" has the whole recording's.
func ReadFLAC(data []byte) (first, end int64, err error) {
	frames := flacFrames(data)
	if len(frames) == 0 {
		return 0, 0, ErrCutShort
	}
	blockSize := int64(binary.BigEndian.Uint16(data[flacBlockSizeAt:]))
	first, isFrame := flacFirstSample(frames, blockSize)
	if !isFrame {
		return 0, 0, damaged("no frame follows its header")
	}
	var last []byte
	var lastFirst int64
	for at, isLast := len(frames), false; !isLast; { // it ends at the first frame, if not before
		at = bytes.LastIndex(frames[:at], frames[:2])
		last = frames[at:]
		lastFirst, isLast = flacFirstSample(last, blockSize)
		isLast = isLast && last[2]&15 == frames[2]&15 && last[3]&15 == frames[3]&15 // the rate and the depth
	}
	end = lastFirst + int64(flacSamples(last))
	if int64(binary.BigEndian.Uint64(data[flacTotalAt:])&flacTotalMask) == end && first < end {
		return first, end, nil
	}
	if tagAt := len(last) - id3v1Bytes; tagAt > 0 && has(last, tagAt, "TAG") {
		last = last[:tagAt]
	}
	if crc(last, 16, 0x8005) != 0 || end <= first || end > flacTotalMask {
		return 0, 0, damaged("its last frame is not whole")
	}
	return first, end, nil
}

// flacFrames is what follows the blocks of metadata.
func flacFrames(data []byte) []byte {
	for at := len("fLaC"); at+4 <= len(data) && len(data) >= flacTotalAt+8; {
		isLast := data[at]&0x80 != 0
		at += 4 + int(binary.BigEndian.Uint32(data[at:])&0xffffff)
		if isLast {
			return data[min(at, len(data)):]
		}
	}
	return nil
}

// flacFirstSample reads a frame's header, whose number is spelt as in UTF-8.
func flacFirstSample(frame []byte, blockSize int64) (first int64, isFrame bool) {
	if len(frame) <= flacNumberAt || frame[0] != 0xff || frame[1]&^1 != 0xf8 {
		return 0, false
	}
	ones := bits.LeadingZeros8(^frame[flacNumberAt])
	numberEnd := flacNumberAt + max(1, ones)
	end := numberEnd + [16]int{6: 1, 7: 2}[frame[2]>>4] + [16]int{12: 1, 13: 2, 14: 2}[frame[2]&15] + 1
	if end > len(frame) || crc(frame[:end], 8, 7) != 0 {
		return 0, false
	}
	first = int64(frame[flacNumberAt] & (0x7f >> ones))
	for _, b := range frame[flacNumberAt+1 : numberEnd] {
		first = first<<6 | int64(b&0x3f)
	}
	if countsFrames := frame[1]&1 == 0; countsFrames {
		first *= blockSize
	}
	return first, true
}

// flacSamples is the length of a frame.
func flacSamples(frame []byte) int {
	if len(frame) <= flacNumberAt || frame[0] != 0xff {
		return 0
	}
	switch code, sizeAt := frame[2]>>4, flacNumberAt+max(1, bits.LeadingZeros8(^frame[flacNumberAt])); {
	case code >= 8:
		return 1 << code
	case code == 1:
		return 192
	case code < 6:
		return 144 << code
	case sizeAt+2 > len(frame):
		return 0
	case code == 6:
		return int(frame[sizeAt]) + 1
	default:
		return int(binary.BigEndian.Uint16(frame[sizeAt:])) + 1
	}
}

// crc is 0 for bytes that end in their own checksum.
func crc(data []byte, width int, polynomial uint32) (sum uint32) {
	for _, b := range data {
		sum ^= uint32(b) << 24
		for range 8 {
			sum = sum<<1 ^ sum>>31*(polynomial<<(32-width))
		}
	}
	return sum
}
