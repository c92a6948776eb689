package fields

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// Audio is sound as a float32 array of [frames, channels], in which whole-number samples run from -1 to 1.
type Audio struct {
	Array
	SampleRate int
}

const (
	wavPCM        = 1
	wavFloat      = 3
	wavExtensible = 0xfffe

	// A writer that cannot seek back leaves a size of nothing, or of about 2 or 4 GiB.
	streamedSize = 0x7fff0000
)

var le = binary.LittleEndian

// sampleReaders go by format and by the bytes in a sample. Narrower samples fill those from the top.
var sampleReaders = map[[2]int]func([]byte) float32{
	{wavPCM, 1}:   func(b []byte) float32 { return (float32(b[0]) - 128) / (1 << 7) },
	{wavPCM, 2}:   func(b []byte) float32 { return float32(int16(le.Uint16(b))) / (1 << 15) },
	{wavPCM, 3}:   func(b []byte) float32 { return float32(int32(int8(b[2]))<<16|int32(le.Uint16(b))) / (1 << 23) },
	{wavPCM, 4}:   func(b []byte) float32 { return float32(int32(le.Uint32(b))) / (1 << 31) },
	{wavFloat, 4}: func(b []byte) float32 { return math.Float32frombits(le.Uint32(b)) },
	{wavFloat, 8}: func(b []byte) float32 { return float32(math.Float64frombits(le.Uint64(b))) },
}

func parseWAV(data []byte) (Audio, error) {
	format, samples, streamed, err := wavChunks(data)
	if err != nil {
		return Audio{}, err
	}
	tag, channels, rate, bits := int(le.Uint16(format)), int(le.Uint16(format[2:])), int(le.Uint32(format[4:])), int(le.Uint16(format[14:]))
	if tag == wavExtensible && len(format) >= 26 {
		tag = int(le.Uint16(format[24:]))
	}
	width := (bits + 7) / 8
	read := sampleReaders[[2]int{tag, width}]
	switch frame := int(le.Uint16(format[12:])); {
	case read == nil:
		return Audio{}, fmt.Errorf("WAV format %#x with %d bits is not supported: only PCM and floats are", tag, bits)
	case channels == 0 || rate == 0 || frame != channels*width:
		return Audio{}, fmt.Errorf("its WAV header is damaged: %d channels of %d bits in frames of %d bytes, at %d Hz", channels, bits, frame, rate)
	case len(samples)%frame > 1 && !streamed: // some writers count the byte of padding
		return Audio{}, errors.New("its sound ends within a frame")
	}
	frames := len(samples) / (channels * width)
	floats := make([]byte, 4*frames*channels)
	for i := range frames * channels {
		binary.NativeEndian.PutUint32(floats[4*i:], math.Float32bits(read(samples[i*width:])))
	}
	return Audio{Array{DType: "float32", Shape: []int{frames, channels}, Data: floats}, rate}, nil
}

// wavChunks finds the "fmt " and "data" chunks, and says whether the latter's size was left open.
func wavChunks(data []byte) (format, samples []byte, streamed bool, err error) {
	if len(data) < 12 || string(data[8:12]) != "WAVE" || string(data[:4]) != "RIFF" && string(data[:4]) != "RF64" {
		return nil, nil, false, fmt.Errorf("not a WAV file: it begins with %.12q", data)
	}
	finished := uint64(le.Uint32(data[4:])) == uint64(len(data)-8)
	var longSize uint64 // RF64 keeps the sound's size in a chunk of its own
	for rest := data[12:]; len(rest) >= 8; {
		id, size := string(rest[:4]), uint64(le.Uint32(rest[4:]))
		if rest = rest[8:]; id == "data" {
			if size == math.MaxUint32 && longSize > 0 {
				size = longSize
			}
			if streamed = size == 0 && !finished || size >= streamedSize && size > uint64(len(rest)) && longSize == 0; streamed {
				size = uint64(len(rest))
			}
		}
		if size > uint64(len(rest)) {
			return nil, nil, false, fmt.Errorf("the WAV file is cut short: %d of the %d bytes of chunk %q are there", len(rest), size, id)
		}
		switch {
		case id == "fmt " && size >= 16:
			format = rest[:size]
		case id == "ds64" && size >= 16:
			longSize = le.Uint64(rest[8:])
		case id == "data":
			samples = rest[:size]
		}
		if format != nil && samples != nil {
			return format, samples, streamed, nil
		}
		rest = rest[min(size+size%2, uint64(len(rest))):]
	}
	return nil, nil, false, errors.New(`the WAV file lacks its "fmt " or "data" chunk`)
}
