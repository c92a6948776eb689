// Package ffmpeg decodes videos and their sound with the system's FFmpeg, which it loads at run time. FFmpeg sees only
// the bytes that it is handed, through a demuxer that is chosen for it, and can open no file or address.
package ffmpeg

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/container"
	"github.com/shardctl/shardctl/internal/codec/picture"
)

// The limits of a video.
const (
	MaxSide    = 8192
	MaxFrames  = 2_000_000
	MaxSeconds = 12 * 60 * 60
)

var (
	// ErrNoVideo is the error of a file that has only sound.
	ErrNoVideo = errors.New("the file has no video track")
	// ErrNoSound is the error of a silent video.
	ErrNoSound = errors.New("the file has no sound track")
)

// Info is what is known of a video without decoding it.
type Info struct {
	picture.Origin
	// Times has, for each frame, the second at which it is shown. End is when the last one ends.
	Times []float64
	End   float64
	// Zero is the time at which a sound file that was made from the video begins. Only MPEG-TS counts from elsewhere than 0.
	Zero float64
}

// Run is a stretch of a sound without a gap or an overlap in its times. It lasts until the next one's first sample.
type Run struct {
	First int64
	// Start is when that sample plays, on the clock of Info.Times.
	Start float64
}

// Reserve is told the memory that a video's decoder is going to take in all, before it is taken. It may wait or refuse.
type Reserve func(bytes int64) error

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
	return slices.Contains([]string{"mp4", "m4v", "mov", "mkv", "webm", "avi", "m2ts", "video"}, name[strings.LastIndexByte(name, '.')+1:])
}

// IsVideo reports whether a field is named like a video, or has a name that other things have too and holds one.
func IsVideo(name string, data []byte) bool {
	return IsVideoField(name) || (MayBeVideoField(name) && Recognizes(data))
}

// MayBeVideoField reports whether a field is named like MPEG-TS, or just as well like TypeScript or a timestamp.
func MayBeVideoField(name string) bool {
	return slices.Contains([]string{"ts", "mts"}, name[strings.LastIndexByte(name, '.')+1:])
}

// Recognizes reports whether a file begins as a video may.
func Recognizes(data []byte) bool {
	format, _ := container.Identify(data)
	return format.HoldsVideo()
}

// Probe reads a video's size and times, and decodes as a rule only its first frame. reserve may be nil.
func Probe(data []byte, reserve Reserve) (Info, error) {
	video, err := OpenVideo(data, reserve)
	if err != nil {
		return Info{}, err
	}
	defer video.Close()
	return video.Info, nil
}

func checkLimits(shape picture.Shape, frames int64, seconds float64) error {
	switch {
	case max(shape.Width, shape.Height) > MaxSide:
		return fmt.Errorf("a video of %v is past the limit of %d pixels a side", shape, MaxSide)
	case frames > MaxFrames || seconds > MaxSeconds:
		return fmt.Errorf("the video is past the limit of %d hours or %d frames; cut it into shorter ones", MaxSeconds/3600, MaxFrames)
	}
	return nil
}
