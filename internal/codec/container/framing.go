package container

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"regexp"
	"strconv"
)

// checkMatroska walks the outermost elements. FFmpeg reports damage within them, but may take a cut for the end.
func checkMatroska(data []byte) error {
	for len(data) >= 8 {
		size := elementSize(data)
		if size == 0 {
			break
		} else if size > uint64(len(data)) {
			return ErrCutShort
		}
		data = data[size:]
	}
	return nil
}

// elementSize is how far it is to the next outer element of a Matroska file, or 0 if that cannot be told. A live
// recording leaves the size of its segment open, and the elements inside it then count.
func elementSize(data []byte) uint64 {
	const idBytes, void = 4, 0xec
	at := idBytes
	if data[0] == void {
		at = 1
	} else if data[0]>>4 != 1 {
		return 0
	}
	width := bits.LeadingZeros8(data[at]) + 1
	if width > 8 || at+width > len(data) {
		return 0
	}
	var size uint64
	for _, b := range data[at : at+width] {
		size = size<<8 | uint64(b)
	}
	unknown := uint64(1)<<(7*width) - 1
	size &= unknown
	if size == unknown {
		size = 0
	}
	return uint64(at+width) + size
}

// checkAVI walks the chunks, also those within lists. What follows the last RIFF chunk is not the video's.
func checkAVI(data []byte) error {
	const headerBytes, listTypeBytes = 8, 4
	end := 0 // of the RIFF chunk. It is past the file's for one that was written to a pipe
	for at := 0; at < len(data) && (at < end || has(data, at, "RIFF")); {
		if len(data)-at < headerBytes {
			return ErrCutShort
		}
		size := int(binary.LittleEndian.Uint32(data[at+4:]))
		switch isList := has(data, at, "RIFF", "LIST"); {
		case bytes.ContainsFunc(data[at:at+4], func(r rune) bool { return r < ' ' || r > '~' }):
			return damaged("no chunk begins at byte %d", at)
		case size > len(data)-at-headerBytes && (!isList || size != math.MaxUint32):
			return ErrCutShort
		case isList:
			end, at = max(end, at+headerBytes+size), at+headerBytes+listTypeBytes
		default:
			at += headerBytes + size + size%2
		}
	}
	return nil
}

const transportPacketBytes, transportSync = 188, "G"

// transportPacketSize is 0 unless data begins as MPEG-TS. Cameras and Blu-ray put four bytes before each packet.
func transportPacketSize(data []byte) int {
	for _, prefix := range []int{0, 4} {
		size := prefix + transportPacketBytes
		if has(data, prefix, transportSync) && has(data, size+prefix, transportSync) && has(data, 2*size+prefix, transportSync) {
			return size
		}
	}
	return 0
}

func checkTransportStream(data []byte) error {
	size := transportPacketSize(data)
	if len(data)%size != 0 {
		return ErrCutShort
	}
	for at := size - transportPacketBytes; at < len(data); at += size {
		if data[at] != transportSync[0] {
			return damaged("no packet begins at byte %d", at)
		}
	}
	return nil
}

// checkGIF walks the blocks as far as the trailer.
func checkGIF(data []byte) error {
	const screenBytes, frameHeaderBytes = 13, 10
	paletteBytes := func(flagsAt int) int {
		if flagsAt >= len(data) || data[flagsAt]&0x80 == 0 {
			return 0
		}
		return 3 << (data[flagsAt]&7 + 1)
	}
	for at := screenBytes + paletteBytes(10); at < len(data); at++ {
		switch data[at] {
		case ';':
			return nil
		case '!':
			at += 2
		case ',':
			at += frameHeaderBytes + paletteBytes(at+9) + 1
		default:
			return damaged("no block begins at byte %d", at)
		}
		for at < len(data) && data[at] != 0 {
			at += 1 + int(data[at])
		}
	}
	return ErrCutShort
}

var sphereNumber = regexp.MustCompile(`(?m)^(sample_count|channel_count|sample_n_bytes) -[is]\d* (\d+)`)

// checkSphere holds the file's size against its header, which is lines of text.
func checkSphere(data []byte) error {
	const leastHeaderBytes = 1024
	header, _, isWhole := bytes.Cut(data, []byte("end_head"))
	if bytes.Contains(header, []byte("embedded-")) {
		return errors.New("it is a compressed SPHERE file, which is not supported (convert it to FLAC with ffmpeg)")
	}
	size := 1.0
	for _, match := range sphereNumber.FindAllSubmatch(header, 3) {
		factor, _ := strconv.ParseFloat(string(match[2]), 64)
		size *= factor
	}
	if !isWhole || leastHeaderBytes+size > float64(len(data)) {
		return ErrCutShort
	}
	return nil
}
