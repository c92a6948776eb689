package sound

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/container"
	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
)

// IsField reports whether a field's name says that it is sound.
func IsField(name string) bool {
	return slices.Contains([]string{"flac", "wav", "wave", "sph", "mp3", "ogg", "oga", "opus", "m4a", "aac", "mka", "audio"}, name[strings.LastIndexByte(name, '.')+1:])
}

// MediaType is what a browser calls the file, or empty where not all of them play it.
func MediaType(data []byte) string {
	format, _ := container.Identify(data)
	return map[container.Format]string{container.FLAC: "audio/flac", container.Ogg: "audio/ogg", container.MP3: "audio/mpeg"}[format]
}

// Recognizes reports whether a file begins as one that may hold sound.
func Recognizes(data []byte) bool {
	format, _ := container.Identify(data)
	return format != container.Unknown && format != container.GIF
}

// NeedsMiddle reports whether Seconds may look at more of a file than its two ends.
func NeedsMiddle(data []byte) bool {
	format, start := container.Identify(data)
	if format != container.WAV {
		return true
	}
	wave, err := container.ReadWAV(start)
	return err != nil || wave.IsMP3()
}

// OpenAny is Open without the limits, and takes an empty sound too. It chooses the library by the content, so that none of
// them guesses at what is not sound.
func OpenAny(data []byte) (*Sound, error) {
	switch format, start := container.Identify(data); format {
	case container.FLAC:
		return openFLAC(start)
	case container.Ogg:
		return openOgg(start)
	case container.WAV:
		return openWAV(start)
	case container.MP3:
		return openMP3(start)
	case container.Sphere:
		if _, err := container.Check(format, start); err != nil {
			return nil, err
		}
		return openSndfile(start, seeks{})
	case container.Unknown:
		if len(data) == 0 {
			return nil, errEmpty
		}
		return nil, fmt.Errorf("it is not FLAC, MP3, Ogg, WAV, SPHERE, M4A or a video: it begins with %.12q", data)
	}
	track, err := ffmpeg.OpenSound(data)
	if err != nil {
		return nil, err
	}
	return &Sound{Rate: track.Rate, Channels: track.Channels, Frames: track.Frames, runs: track.Runs, decoder: track, mayHoldNaN: true}, nil
}

// seeks says how to get to a frame with libsndfile.
type seeks struct {
	first, end int64 // a FLAC file's numbers for its first frame, and for the one after its last
	// For Vorbis, a seek lands at a wrong place on the last page, and sometimes where it follows a read. So it is made in a
	// fresh decoder and not past latest, and decoding does the rest.
	isVorbis bool
	latest   int64
}

func openFLAC(data []byte) (*Sound, error) {
	first, end, err := container.ReadFLAC(data)
	if err != nil {
		return nil, err
	}
	return openSndfile(data, seeks{first: first, end: end})
}
