// Package container tells the format of a sound or video file from its content, and checks its framing without decoding
// it. Decoders skip what they cannot find their way through, and would give a damaged file as a shorter one.
package container

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// Format is named as FFmpeg names its demuxer.
type Format string

// The formats. Unknown is any other.
const (
	Unknown  Format = ""
	AAC      Format = "aac"
	AVI      Format = "avi"
	FLAC     Format = "flac"
	GIF      Format = "gif"
	Matroska Format = "matroska"
	MP3      Format = "mp3"
	MP4      Format = "mov"
	MPEGTS   Format = "mpegts"
	Ogg      Format = "ogg"
	Sphere   Format = "nistsphere"
	WAV      Format = "wav"
)

// ErrCutShort is the fault of a file that ends before it should.
var ErrCutShort = errors.New("the file is cut short")

func damaged(format string, args ...any) error {
	return fmt.Errorf("the file is cut short or damaged: "+format, args...)
}

// HoldsVideo reports whether a file of the format can have a video track.
func (f Format) HoldsVideo() bool {
	return slices.Contains([]Format{MP4, Matroska, AVI, MPEGTS, GIF}, f)
}

// Identify returns a file's format, and the file from where that begins.
func Identify(data []byte) (Format, []byte) {
	data = afterID3(data)
	switch {
	case has(data, 0, "fLaC"):
		return FLAC, data
	case has(data, 0, "OggS"):
		return Ogg, data
	case has(data, 0, "RIFF", "RF64") && has(data, 8, "WAVE"):
		return WAV, data
	case has(data, 0, "RIFF") && has(data, 8, "AVI "):
		return AVI, data
	case has(data, 0, "NIST_1A"):
		return Sphere, data
	case has(data, 0, "GIF87a", "GIF89a"):
		return GIF, data
	case has(data, 0, "\x1a\x45\xdf\xa3"):
		return Matroska, data
	case has(data, 4, "ftyp", "moov", "mdat", "wide", "free", "skip"):
		return MP4, data
	case transportPacketSize(data) > 0:
		return MPEGTS, data
	}
	return firstFrame(data)
}

// Check returns a file as its decoder should see it, or says how its framing is broken. It takes what Identify returns.
// FLAC, Ogg and WAV have readers of their own.
func Check(format Format, data []byte) ([]byte, error) {
	switch format {
	case MP3, AAC:
		return wholeFrames(format, data)
	case MP4:
		return data, checkMP4(data)
	case Matroska:
		return data, checkMatroska(data)
	case AVI:
		return data, checkAVI(data)
	case MPEGTS:
		return data, checkTransportStream(data)
	case GIF:
		return data, checkGIF(data)
	case Sphere:
		return data, checkSphere(data)
	}
	return data, nil
}

// has reports whether one of the texts stands at an offset.
func has(data []byte, at int, texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return len(data) >= at+len(text) && string(data[at:at+len(text)]) == text })
}

// afterID3 skips ID3v2 tags, and the zeros that some programs pad them with.
func afterID3(data []byte) []byte {
	for len(data) >= 10 && has(data, 0, "ID3") {
		size := 10 + int(data[6])<<21 + int(data[7])<<14 + int(data[8])<<7 + int(data[9])
		if hasFooter := data[5]&0x10 != 0; hasFooter {
			size += 10
		}
		data = bytes.TrimLeft(data[min(size, len(data)):], "\x00")
	}
	return data
}
