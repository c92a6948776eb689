package container

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// MP3 and bare AAC have no container: each frame begins with a header that gives its size.

// mostFrameBytes is the size of the largest frame of either.
const mostFrameBytes = 8 << 10

// mp3Bitrates are in kbit/s: of MPEG-1's layers III and II, and of MPEG-2.
var mp3Bitrates = [3][16]int{
	{0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320},
	{0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384},
	{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160},
}

// frameAt reads the header that data begins with. Layer I is left out, since it looks like UTF-16.
func frameAt(data []byte) (format Format, size int) {
	const layerIII, layerII, mpeg1, mpeg2, reservedVersion, aacHeaderBytes = 1, 2, 3, 2, 1, 7
	if len(data) < aacHeaderBytes || data[0] != 0xff || data[1] < 0xe0 {
		return Unknown, 0
	}
	version, layer := data[1]>>3&3, data[1]>>1&3
	size = int(binary.BigEndian.Uint32(data[2:]) >> 5 & 0x1fff)
	if data[1]&0xf6 == 0xf0 && size >= aacHeaderBytes {
		return AAC, size
	}
	rate, samples, table := [4]int{44100, 48000, 32000}[data[2]>>2&3], 1152, int(layer)-1
	if version != mpeg1 {
		rate, table = rate/2, 2
		if version != mpeg2 {
			rate /= 2
		}
		if layer == layerIII {
			samples = 576
		}
	}
	if rate == 0 || version == reservedVersion || (layer != layerIII && layer != layerII) || mp3Bitrates[table][data[2]>>4] == 0 {
		return Unknown, 0
	}
	return MP3, samples/8*1000*mp3Bitrates[table][data[2]>>4]/rate + int(data[2]>>1&1)
}

// findFrames returns where the first run of frames begins, which must be before limit, or else -1.
func findFrames(data []byte, limit int) int {
	const enough = 4 // so many headers do not follow each other by chance
	for at := range min(limit, len(data)) {
		first, size := frameAt(data[at:])
		for next, count := at+size, 1; size > 0 && next <= len(data); next, count = next+size, count+1 {
			if count == enough || (next == len(data) && count > 1) {
				return at
			}
			var format Format
			format, size = frameAt(data[next:])
			if format != first {
				break
			}
		}
	}
	return -1
}

// firstFrame allows for a recording of a stream, which begins within a frame.
func firstFrame(data []byte) (Format, []byte) {
	format, size := frameAt(data)
	if following, _ := frameAt(data[min(size, len(data)):]); size == 0 || following != format {
		data = data[max(0, findFrames(data, mostFrameBytes)):]
		format, _ = frameAt(data)
	}
	return format, data
}

// wholeFrames leaves out the tags at the end.
func wholeFrames(format Format, data []byte) ([]byte, error) {
	at, end := 0, 0
	for at < len(data) {
		found, size := frameAt(data[at:])
		if found == format {
			end = at + size
		} else {
			size = tagSize(data[at:])
		}
		if size == 0 {
			break
		}
		at += size
	}
	if end > len(data) {
		return nil, ErrCutShort
	}
	rest := data[min(at, len(data)):]
	if gap := findFrames(rest, len(rest)); gap >= 0 {
		return nil, damaged("%d bytes between its frames are no sound", gap)
	}
	isTag := has(rest, 0, "LYRICSBEGIN") || bytes.Contains(rest, []byte("APETAGEX"))
	if len(rest) > 0 && !isTag && !CountsItsFrames(data) {
		return nil, damaged("its last %d bytes are neither sound nor a tag", len(rest))
	}
	return data[:end], nil
}

const id3v1Bytes = 128

// tagSize is 0 unless data begins with a tag. Files that were joined with cat have them between their frames.
func tagSize(data []byte) int {
	const apeHeaderBytes = 32
	switch {
	case has(data, 0, "TAG"):
		return id3v1Bytes
	case has(data, 0, "APETAGEX") && len(data) >= apeHeaderBytes:
		return apeHeaderBytes + int(binary.LittleEndian.Uint32(data[12:]))
	}
	return len(data) - len(afterID3(data))
}

// CountsItsFrames reports whether an MP3 file begins with a Xing or Info frame that counts the others.
func CountsItsFrames(data []byte) bool {
	return slices.ContainsFunc([]int{13, 21, 36}, func(at int) bool {
		return len(data) >= at+8 && has(data, at, "Xing", "Info") && data[at+7]&1 != 0
	})
}
