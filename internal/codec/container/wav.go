package container

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// The plain encodings of a WAV file.
const (
	WAVIntegers = 1
	WAVFloats   = 3
)

// Wave is a WAV file whose chunks have been found.
type Wave struct {
	Encoding, Channels, Rate, FrameBytes, Bits int
	Samples                                    []byte
	// IsStreamed says that the size of the samples was left open, as by a writer that cannot seek back.
	IsStreamed bool

	file []byte
}

// ReadWAV takes what Identify returns.
func ReadWAV(data []byte) (Wave, error) {
	const extensible, streamedSize = 0xfffe, 0x7fff0000 // an open size is nothing, or about 2 or 4 GiB
	le, w := binary.LittleEndian, Wave{file: data}
	isFinished := uint64(le.Uint32(data[4:])) == uint64(len(data)-8)
	var longSize uint64 // RF64 keeps the sound's size in a chunk of its own
	var format []byte
	for rest := data[12:]; format == nil || w.Samples == nil; {
		if len(rest) < 8 {
			return w, errors.New(`the WAV file lacks its "fmt " or "data" chunk`)
		}
		id, size := string(rest[:4]), uint64(le.Uint32(rest[4:]))
		rest = rest[8:]
		if id == "data" {
			if size == math.MaxUint32 && longSize > 0 {
				size = longSize
			}
			w.IsStreamed = (size == 0 && !isFinished) || (size >= streamedSize && size > uint64(len(rest)) && longSize == 0)
			if w.IsStreamed {
				size = uint64(len(rest))
			}
		}
		switch {
		case size > uint64(len(rest)):
			return w, fmt.Errorf("the WAV file is cut short: %d of the %d bytes of chunk %q are there", len(rest), size, id)
		case id == "fmt " && size >= 16:
			format = rest[:size]
		case id == "ds64" && size >= 16:
			longSize = le.Uint64(rest[8:])
		case id == "data":
			w.Samples = rest[:size]
		}
		rest = rest[min(size+size%2, uint64(len(rest))):]
	}
	w.Encoding, w.Channels, w.Rate = int(le.Uint16(format)), int(le.Uint16(format[2:])), int(le.Uint32(format[4:]))
	w.FrameBytes, w.Bits = int(le.Uint16(format[12:])), int(le.Uint16(format[14:]))
	if w.Encoding == extensible && len(format) >= 26 {
		w.Encoding = int(le.Uint16(format[24:]))
	}
	return w, nil
}

// IsMP3 reports whether the samples are those of an MP3 file, or of layer II.
func (w *Wave) IsMP3() bool { return w.Encoding == 0x55 || w.Encoding == 0x50 }

// Closed is the file with the size of its samples filled in, which libsndfile needs.
func (w *Wave) Closed() []byte {
	if !w.IsStreamed || len(w.Samples) > math.MaxUint32 {
		return w.file
	}
	file := bytes.Clone(w.file)
	binary.LittleEndian.PutUint32(file[len(file)-len(w.Samples)-4:], uint32(len(w.Samples)))
	return file
}
