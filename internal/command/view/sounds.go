package view

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"html/template"
	"math"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/libfiles"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/tarshard"
)

const (
	// A larger file than maxSoundBytes is played as an excerpt of about that size.
	maxSoundBytes               = 320_000
	excerptSeconds, excerptRate = 10, 16_000
	maxSounds                   = 3
	// maxCardsWithSound bounds the size of a page, and its players: Chromium refuses more than a thousand.
	maxCardsWithSound = 200
)

// player plays one field.
type player struct {
	Field, Note string
	URL         template.URL
}

// addSound returns what the header says.
func (m cardMaker) addSound(c *card, f tarshard.Field) (note string) {
	p, err := playerOf(f)
	switch {
	case errors.Is(err, ffmpeg.ErrNoSound) && ffmpeg.IsVideo(f.Name, f.Data):
	case err != nil:
		c.addMediaFault(f, err)
	case !m.isMute:
		c.Sounds = append(c.Sounds, p)
	}
	return p.Note
}

func (c *card) addMediaFault(f tarshard.Field, err error) {
	fault := "does not decode"
	if errors.Is(err, libfiles.ErrMissing) {
		fault = "cannot be shown"
	}
	c.Faults = append(c.Faults, fmt.Sprintf("%s %s: %v", f.Name, fault, err))
}

func playerOf(f tarshard.Field) (player, error) {
	s, err := sound.Open(f.Data)
	if err != nil {
		return player{}, err
	}
	defer s.Close()
	if err := s.Check(); err != nil {
		return player{}, err
	}
	p := player{Field: f.Name, Note: fmt.Sprintf("%.2f s, %d Hz, %s", float64(s.Frames)/float64(s.Rate), s.Rate, english.Plural(s.Channels, "channel", ""))}
	file, mediaType := f.Data, sound.MediaType(f.Data)
	if len(file) > maxSoundBytes || mediaType == "" {
		file, err = excerptOf(s)
		mediaType = "audio/wav"
		if s.Frames > excerptSeconds*int64(s.Rate) {
			p.Note += fmt.Sprintf("; the first %d s are played", excerptSeconds)
		}
	}
	p.URL = template.URL("data:" + mediaType + ";base64," + base64.StdEncoding.EncodeToString(file)) //nolint:gosec // none of it is the user's text
	return p, err
}

// excerptOf gives a sound's start as a 16-bit WAV file of one channel.
func excerptOf(s *sound.Sound) ([]byte, error) {
	samples := make([]float32, min(s.Frames, excerptSeconds*int64(s.Rate)))
	err := s.Read(samples, 0, true)
	rate := min(s.Rate, excerptRate)
	if err == nil && rate < s.Rate {
		original := samples
		samples = make([]float32, len(original)*rate/s.Rate)
		err = sound.Resample(samples, original, 1, int64(s.Rate), int64(rate))
	}
	le, size := binary.LittleEndian, uint32(2*len(samples))
	file := append(le.AppendUint32([]byte("RIFF"), 36+size), "WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00"...)
	file = le.AppendUint32(le.AppendUint32(file, uint32(rate)), uint32(2*rate))
	file = le.AppendUint32(append(file, "\x02\x00\x10\x00data"...), size)
	for _, sample := range samples {
		file = le.AppendUint16(file, uint16(int16(min(max(sample*(1<<15), math.MinInt16), math.MaxInt16))))
	}
	return file, err
}
