// Package media cuts and converts sounds and videos, into files.
package media

import (
	"cmp"
	"encoding/binary"
	"math"
	"os"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Settings are those of writer.Options with the same names.
type Settings struct {
	VideoSize, VideoKeyframes, AudioRate int
	VideoFPS                             float64
}

// ChangesVideo reports whether a whole video would be encoded anew.
func (s Settings) ChangesVideo() bool { return s != Settings{} }

// Piece is a part of a recording, in seconds from its start, and the file that it is to become.
type Piece struct {
	From, To float64
	Path     string
}

// Sound is an open recording.
type Sound struct {
	*sound.Sound
	// IsLossy says that its samples are no whole numbers, so that only floats hold them without further loss.
	IsLossy bool
}

// Seconds is its length.
func (s Sound) Seconds() float64 { return float64(s.Frames) / float64(s.Rate) }

func (s Sound) frameAt(seconds float64) int64 {
	return min(int64(math.Round(seconds*float64(s.Rate))), s.Frames)
}

// Cut decodes the recording once, from its start, since a lossy decoder gives other values after a seek. It holds only the
// piece at hand. progressed is called as the file is read.
func (s Sound) Cut(pieces []Piece, rate int, progressed func() error) error {
	var held []float32 // the frames that end at next
	next, step := int64(0), int64(1<<20/s.Channels)
	for _, piece := range slices.SortedFunc(slices.Values(pieces), func(a, b Piece) int { return cmp.Compare(a.From, b.From) }) {
		first := min(s.frameAt(piece.From), s.Frames-1)
		end := max(first+1, s.frameAt(piece.To))
		if (end-first)*int64(s.Channels) > sound.MaxValues {
			return setting.Errorf("a sound of %.0f s is too long for one sample (pass {cut-every})", piece.To-piece.From)
		}
		for {
			held = slices.Delete(held, 0, len(held)-min(len(held), int(max(0, next-first))*s.Channels))
			if next >= end {
				break
			}
			count := int(min(step, end-next)) * s.Channels
			held = slices.Grow(held, count)[:len(held)+count]
			if err := cmp.Or(s.Read(held[len(held)-count:], next, false), progressed()); err != nil {
				return err
			}
			next += int64(count / s.Channels)
		}
		if err := s.write(piece.Path, held[:int(end-first)*s.Channels], cmp.Or(rate, s.Rate)); err != nil {
			return err
		}
	}
	return nil
}

// exactBits is 16 or 24 if samples of so many bits hold the values exactly, and otherwise 0.
func exactBits(values []float32) int {
	for _, bits := range []int{16, 24} {
		scale := float64(int(1) << (bits - 1))
		if !slices.ContainsFunc(values, func(v float32) bool { return v >= 1 || v < -1 || math.Trunc(float64(v)*scale) != float64(v)*scale }) {
			return bits
		}
	}
	return 0
}

// write stores FLAC, or else floats where that would lose something. A resampled sound keeps the depth that it had.
func (s Sound) write(path string, values []float32, rate int) error {
	const mostFLACChannels, mostFLACRate = 8, 655_350
	bits := 0
	if !s.IsLossy {
		bits = exactBits(values)
	}
	if rate != s.Rate {
		frames := max(1, int(math.Round(float64(len(values)/s.Channels)*float64(rate)/float64(s.Rate))))
		resampled := make([]float32, frames*s.Channels)
		if err := sound.Resample(resampled, values, s.Channels, int64(s.Rate), int64(rate)); err != nil {
			return err
		}
		values, bits = resampled, cmp.Or(bits, 24)
	}
	return publish(path, func(path string) error {
		if bits == 0 || s.Channels > mostFLACChannels || rate > mostFLACRate {
			return os.WriteFile(path, floatWAV(values, s.Channels, rate), 0o600)
		}
		return sound.WriteFLAC(path, values, s.Channels, rate, bits)
	})
}

func floatWAV(values []float32, channels, rate int) (file []byte) {
	const floats = 3
	size := uint32(4 * len(values))
	for _, part := range []any{
		[]byte("RIFF"), 36 + size, []byte("WAVEfmt "), uint32(16), []uint16{floats, uint16(channels)}, []uint32{uint32(rate), uint32(4 * channels * rate)},
		[]uint16{uint16(4 * channels), 32}, []byte("data"), size, values,
	} {
		file, _ = binary.Append(file, binary.LittleEndian, part) // each has a fixed size
	}
	return file
}

// publish gives a file its name only once it is whole on the disk, as a later run takes it as it is.
func publish(path string, write func(path string) error) error {
	unfinished := path + ".part"
	if err := write(unfinished); err != nil {
		return err
	}
	file, err := os.Open(unfinished)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(unfinished, path)
}
