package fields

import (
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/sound"
)

// Audio is sound as a float32 array of [frames, channels], in which whole-number samples run from -1 to 1.
type Audio struct {
	Array
	SampleRate int
}

func parseWAV(data []byte, reserve Reserve) (Audio, error) {
	s, err := sound.OpenAny(data)
	if err != nil {
		return Audio{}, err
	}
	defer s.Close()
	count := s.Frames * int64(s.Channels)
	if count > sound.MaxValues {
		return Audio{}, sound.ErrTooLong
	}
	if err := reserve(4 * count); err != nil {
		return Audio{}, err
	}
	values := make([]float32, count)
	floats := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*count)
	return Audio{Array{DType: "float32", Shape: []int{int(s.Frames), s.Channels}, Data: floats}, s.Rate}, s.Read(values, 0, false)
}
