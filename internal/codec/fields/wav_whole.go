package fields

import (
	"bytes"
	"math"
)

// WholeWAV prepares a WAV file for libsndfile, which would take one that is cut short for a shorter sound, and one whose
// size was left at 0 for an empty one. It refuses the first, and returns a copy of the second that reads to its end.
func WholeWAV(data []byte) ([]byte, error) {
	_, samples, streamed, err := wavChunks(data)
	if at := len(data) - len(samples) - 4; err == nil && streamed && len(samples) <= math.MaxUint32 {
		data = bytes.Clone(data)
		le.PutUint32(data[at:], uint32(len(samples)))
	}
	return data, err
}
