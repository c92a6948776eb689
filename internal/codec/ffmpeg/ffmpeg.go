// Package ffmpeg decodes videos and their sound with the system's FFmpeg, which it loads at run time. FFmpeg sees only
// the bytes that it is handed, through one of three demuxers, and can open no file or address.
package ffmpeg

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

// The limits of a video.
const (
	MaxSide    = 8192
	MaxFrames  = 2_000_000
	MaxSeconds = 12 * 60 * 60
)

var (
	// ErrUnavailable means that FFmpeg cannot be loaded, which is no fault of a sample.
	ErrUnavailable = errors.New("videos and M4A sound need FFmpeg's libraries")
	// ErrNoVideo is the error of a file that has only sound.
	ErrNoVideo = errors.New("the file has no video track")
	// ErrNoSound is the error of a silent video.
	ErrNoSound = errors.New("the file has no sound track")

	errCutShort = errors.New("the file is cut short")
)

// Info is what is known of a video without decoding it.
type Info struct {
	picture.Origin
	// Times has, for each frame, the second at which it is shown. End is when the last one ends.
	Times []float64
	End   float64
}

// Seconds is how long the video plays.
func (i *Info) Seconds() float64 { return i.End - i.Times[0] }

// EndOf is when a frame gives way to the next.
func (i *Info) EndOf(frame int) float64 {
	if frame+1 < len(i.Times) {
		return i.Times[frame+1]
	}
	return i.End
}

// IsVideoField reports whether a field is named like a video.
func IsVideoField(name string) bool {
	return slices.Contains([]string{"mp4", "m4v", "mov", "mkv", "webm", "video"}, name[strings.LastIndexByte(name, '.')+1:])
}

// Recognizes reports whether a file begins as MP4, MOV, M4A, Matroska, WebM or bare AAC does.
func Recognizes(data []byte) bool { return demuxerFor(data) != "" }

func demuxerFor(data []byte) string {
	switch {
	case len(data) < 12:
		return ""
	case slices.Contains([]string{"ftyp", "moov", "mdat", "wide", "free", "skip"}, string(data[4:8])):
		return "mov"
	case bytes.HasPrefix(data, []byte("\x1a\x45\xdf\xa3")):
		return "matroska"
	case data[0] == 0xff && data[1]&0xf6 == 0xf0:
		return "aac"
	}
	return ""
}

// isCutShort reports whether a file ends inside one of its outermost parts. FFmpeg would take that for its end.
func isCutShort(demuxer string, data []byte) bool {
	for len(data) >= 8 {
		var size uint64
		switch demuxer {
		case "mov":
			if size = uint64(binary.BigEndian.Uint32(data)); size == 1 && len(data) >= 16 {
				size = binary.BigEndian.Uint64(data[8:])
			}
			if bytes.ContainsFunc(data[4:8], func(r rune) bool { return r < 'a' || r > 'z' }) {
				return false // some cameras append data of their own
			}
			if string(data[4:8]) == "moof" && size+8 > uint64(len(data)) {
				return true // a fragment's header, without its data
			}
		case "matroska":
			size = elementSize(data)
		default:
			if data[0] == 0xff {
				size = uint64(binary.BigEndian.Uint32(data[2:]) >> 5 & 0x1fff)
			}
		}
		if size == 0 || size > uint64(len(data)) {
			return size > 0
		}
		data = data[size:]
	}
	return false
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
	if size &= unknown; size == unknown {
		size = 0
	}
	return uint64(at+width) + size
}

// Probe reads a video's size and times, and decodes next to nothing.
func Probe(data []byte) (Info, error) {
	video, err := OpenVideo(data)
	if err != nil {
		return Info{}, err
	}
	defer video.Close()
	return video.Info, nil
}

func checkLimits(shape picture.Shape, frames int64, seconds float64) error {
	switch {
	case min(shape.Width, shape.Height) < 1:
		return errors.New("the video's header gives it no size")
	case max(shape.Width, shape.Height) > MaxSide:
		return fmt.Errorf("a video of %v is past the limit of %d pixels a side", shape, MaxSide)
	case frames > MaxFrames || seconds > MaxSeconds:
		return fmt.Errorf("the video is past the limit of %d hours or %d frames; cut it into shorter ones", MaxSeconds/3600, MaxFrames)
	}
	return nil
}
