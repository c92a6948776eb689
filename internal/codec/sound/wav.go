package sound

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/shardctl/shardctl/internal/codec/container"
)

// openWAV reads plain samples itself, which needs no library.
func openWAV(data []byte) (*Sound, error) {
	wave, err := container.ReadWAV(data)
	if err != nil {
		return nil, err
	}
	const gsm, gsmBlockBytes, gsmBlockFrames = 0x31, 65, 320
	width, isFloats := (wave.Bits+7)/8, wave.Encoding == container.WAVFloats
	convert := converters[[2]int{wave.Encoding, width}]
	switch {
	case wave.IsMP3():
		if format, frames := container.Identify(wave.Samples); format == container.MP3 {
			return openMP3(frames)
		}
		return nil, errors.New("the WAV file says that it holds MP3, and has no frame of that")
	case convert == nil || wave.Channels == 0 || wave.Rate == 0 || wave.FrameBytes != wave.Channels*width:
		s, err := openSndfile(wave.Closed(), seeks{})
		if err != nil {
			return nil, err
		}
		if wave.Encoding == gsm { // libsndfile takes the byte of padding for the start of one more block
			s.Frames = min(s.Frames, int64(len(wave.Samples)/gsmBlockBytes*gsmBlockFrames))
		}
		s.mayHoldNaN = isFloats
		return s, nil
	case len(wave.Samples)%wave.FrameBytes > 1 && !wave.IsStreamed: // some writers count the byte of padding
		return nil, errors.New("its sound ends within a frame")
	}
	return &Sound{Rate: wave.Rate, Channels: wave.Channels, Frames: int64(len(wave.Samples) / wave.FrameBytes), decoder: &plainWAV{wave, convert}, mayHoldNaN: isFloats}, nil
}

type plainWAV struct {
	container.Wave
	convert func(dst []float32, src []byte)
}

func (w *plainWAV) Read(dst []float32, first int64) (int, error) {
	w.convert(dst, w.Samples[int(first)*w.FrameBytes:])
	return len(dst) / w.Channels, nil
}

func (w *plainWAV) Close() {}

var le = binary.LittleEndian

// converters go by encoding and by the bytes in a sample. Narrower samples fill those from the top.
var converters = map[[2]int]func(dst []float32, src []byte){
	{container.WAVIntegers, 1}: func(dst []float32, src []byte) {
		for i := range dst {
			dst[i] = (float32(src[i]) - 128) / (1 << 7)
		}
	},
	{container.WAVIntegers, 2}: func(dst []float32, src []byte) {
		// The last bit of the float 384 is worth 2^-15, so an addition of integers converts, three times as fast.
		const offset, offsetBits = 384, 0x43c00000
		convert := func(sample uint64) float32 {
			return math.Float32frombits(uint32(offsetBits+int32(int16(sample)))) - offset
		}
		for ; len(dst) >= 4 && len(src) >= 8; dst, src = dst[4:], src[8:] {
			four := le.Uint64(src)
			dst[0], dst[1], dst[2], dst[3] = convert(four), convert(four>>16), convert(four>>32), convert(four>>48)
		}
		for i := range dst {
			dst[i] = convert(uint64(le.Uint16(src[2*i:])))
		}
	},
	{container.WAVIntegers, 3}: func(dst []float32, src []byte) {
		for i := range dst {
			dst[i] = float32(int32(int8(src[3*i+2]))<<16|int32(le.Uint16(src[3*i:3*i+2]))) / (1 << 23)
		}
	},
	{container.WAVIntegers, 4}: func(dst []float32, src []byte) {
		for i := range dst {
			dst[i] = float32(int32(le.Uint32(src[4*i:4*i+4]))) / (1 << 31)
		}
	},
	{container.WAVFloats, 4}: func(dst []float32, src []byte) {
		for i := range dst {
			dst[i] = math.Float32frombits(le.Uint32(src[4*i : 4*i+4]))
		}
	},
	{container.WAVFloats, 8}: func(dst []float32, src []byte) {
		for i := range dst {
			dst[i] = float32(math.Float64frombits(le.Uint64(src[8*i : 8*i+8])))
		}
	},
}
