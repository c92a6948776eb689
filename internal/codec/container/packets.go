package container

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// SampleCounter returns a function that tells, from the start of each packet of a stream in turn, how many samples of
// each channel it decodes to. It is nil for a codec whose packets do not tell. The codec is named as in FFmpeg, and header
// is its setup data.
func SampleCounter(codec string, header []byte) func(packet []byte) int {
	switch codec {
	case "opus":
		return opusSamples
	case "vorbis":
		return vorbisCounter(header)
	case "flac":
		return flacSamples
	case "alac":
		return alacCounter(header)
	}
	return nil
}

// opusSamples counts at 48 kHz. See RFC 6716, section 3.1.
func opusSamples(packet []byte) int {
	if len(packet) == 0 {
		return 0
	}
	config, frames := int(packet[0]>>3), [4]int{1, 2, 2}[packet[0]&3]
	if frames == 0 && len(packet) > 1 {
		frames = int(packet[1] & 0x3f)
	}
	switch {
	case config < 12:
		return frames * [4]int{480, 960, 1920, 2880}[config%4]
	case config < 16:
		return frames * 480 << (config % 2)
	}
	return frames * 120 << (config % 4)
}

// vorbisCounter takes the three header packets, end to end. A packet names one of the modes, each of which has a short or
// a long block, and gives the samples between the middles of the last block and its own.
func vorbisCounter(header []byte) func([]byte) int {
	const blockSizesAt = 28
	at, isLong := bytes.Index(header, []byte(oggVorbis)), vorbisModes(header)
	if at < 0 || at+blockSizesAt >= len(header) || isLong == nil {
		return nil
	}
	sizes, modeMask, last := header[at+blockSizesAt], 1<<bits.Len(uint(len(isLong)-1))-1, 0
	return func(packet []byte) int {
		if len(packet) == 0 || packet[0]&1 != 0 {
			return 0
		}
		before, mode := last, int(packet[0]>>1)&modeMask
		last = 1 << (sizes & 15)
		if mode < len(isLong) && isLong[mode] {
			last = 1 << (sizes >> 4)
		}
		if before == 0 {
			return 0
		}
		return (before + last) / 4
	}
}

// vorbisModes reads the modes from the end of the setup header, since only a whole decoder can get there from its start.
// Each is a bit for a long block, 32 zeros and a byte. Six bits before them give their number.
func vorbisModes(header []byte) (isLong []bool) {
	const modeBits, countBits = 41, 6
	header = bytes.TrimRight(header, "\x00")
	if len(header) == 0 {
		return nil
	}
	read := func(from, count int) (value uint64) {
		for i := range count {
			value |= uint64(header[(from+i)/8]>>((from+i)%8)&1) << i
		}
		return value
	}
	var modes []bool
	closingBit := 8*(len(header)-1) + bits.Len8(header[len(header)-1]) - 1
	for at := closingBit - modeBits; at >= countBits && len(modes) < 1<<countBits && read(at+1, 32) == 0; at -= modeBits {
		modes = append([]bool{read(at, 1) == 1}, modes...)
		if int(read(at-countBits, countBits))+1 == len(modes) {
			isLong = modes
		}
	}
	return isLong
}

// alacCounter takes the usual length from the header. A shorter packet gives its own.
func alacCounter(header []byte) func([]byte) int {
	const usualAt, hasLengthBit, lengthBit = 12, 19, 23
	if len(header) < usualAt+4 {
		return nil
	}
	usual := int(binary.BigEndian.Uint32(header[usualAt:]))
	return func(packet []byte) int {
		var start [8]byte
		copy(start[:], packet)
		if word := binary.BigEndian.Uint64(start[:]); word<<hasLengthBit>>63 == 1 {
			return int(word << lengthBit >> 32)
		}
		return usual
	}
}
