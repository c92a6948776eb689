package sound

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/fields"
)

// IsField reports whether a field's name says that it is sound.
func IsField(name string) bool {
	return slices.Contains([]string{"flac", "wav", "wave", "mp3", "ogg", "oga", "opus", "m4a", "aac", "mka", "audio"}, name[strings.LastIndexByte(name, '.')+1:])
}

// MediaType tells the format from the content, as a browser names it. It is empty for what is left to FFmpeg.
func MediaType(data []byte) string {
	start := afterTags(data)
	has := func(at int, text string) bool { return len(start) > at && bytes.HasPrefix(start[at:], []byte(text)) }
	switch {
	case has(0, "fLaC"):
		return flac
	case has(0, "OggS"):
		return ogg
	case (has(0, "RIFF") || has(0, "RF64")) && has(8, "WAVE"):
		return wav
	case len(start) > 2 && start[0] == 0xff && start[1]&0xe0 == 0xe0 && start[1]&6 != 0 && start[1]&6 != 6: // layer II or III; layer I looks like UTF-16
		return mp3
	}
	return ""
}

const (
	flac = "audio/flac"
	ogg  = "audio/ogg"
	wav  = "audio/wav"
	mp3  = "audio/mpeg"
)

// afterTags skips ID3v2 tags, and the zeros that some programs pad them with.
func afterTags(data []byte) []byte {
	for len(data) >= 10 && string(data[:3]) == "ID3" {
		size := 10 + int(data[6])<<21 + int(data[7])<<14 + int(data[8])<<7 + int(data[9])
		if hasFooter := data[5]&0x10 != 0; hasFooter {
			size += 10
		}
		data = bytes.TrimLeft(data[min(size, len(data)):], "\x00")
	}
	return data
}

// open chooses the library by the content, so that none of them guesses at what is not sound.
func open(data []byte) (*Sound, error) {
	switch start := afterTags(data); MediaType(data) {
	case flac:
		return openSndfile(start)
	case wav:
		whole, err := fields.WholeWAV(start)
		if err != nil {
			return nil, err
		}
		return openSndfile(whole)
	case ogg:
		if err := checkOgg(start); err != nil {
			return nil, err
		}
		return openSndfile(start)
	case mp3:
		return openMP3(start)
	}
	if ffmpeg.Recognizes(data) {
		track, err := ffmpeg.OpenSound(data)
		if err != nil {
			return nil, err
		}
		return &Sound{Rate: track.Rate, Channels: track.Channels, Frames: track.Frames, start: track.Start, decoder: track}, nil
	}
	if len(data) == 0 {
		return nil, errEmpty
	}
	return nil, fmt.Errorf("it is not FLAC, MP3, Ogg, WAV, M4A or a video: it begins with %.12q", data)
}

// checkOgg walks the pages, since libsndfile takes a file that lacks some for a shorter sound, and reads only the first
// of several streams.
func checkOgg(data []byte) error {
	const headerBytes, isLastPage = 27, 4
	if len(data) > headerBytes && bytes.HasPrefix(data[headerBytes+1:], []byte("\x7fFLAC")) {
		return errors.New("it is FLAC inside Ogg, which is not supported (convert it to plain FLAC)")
	}
	first, hasEnded := data, false
	for page := uint32(0); len(data) >= headerBytes && string(data[:4]) == "OggS"; page++ {
		segments := data[headerBytes:min(headerBytes+int(data[26]), len(data))]
		size := headerBytes + int(data[26])
		for _, length := range segments {
			size += int(length)
		}
		switch {
		case size > len(data):
			return errors.New("the Ogg file is cut short within a page")
		case hasEnded || !bytes.Equal(data[14:18], first[14:18]):
			return errors.New("the Ogg file holds several streams (store each in a file of its own)")
		case page > 2 && binary.LittleEndian.Uint32(data[18:]) != page:
			return fmt.Errorf("the Ogg file lacks its page %d", page)
		}
		data, hasEnded = data[size:], data[5]&isLastPage != 0
	}
	if !hasEnded {
		return errors.New("the Ogg file is cut short or damaged: its last page was not found")
	}
	return nil
}

// statesLength reports whether an MP3 file begins with a Xing or Info frame that counts the others.
func statesLength(data []byte) bool {
	return slices.ContainsFunc([]int{13, 21, 36}, func(at int) bool {
		return len(data) >= at+8 && (string(data[at:at+4]) == "Xing" || string(data[at:at+4]) == "Info") && data[at+7]&1 != 0
	})
}

// Recognizes reports whether a file begins as one that Open takes.
func Recognizes(data []byte) bool { return MediaType(data) != "" || ffmpeg.Recognizes(data) }
