//go:build cgo

package view

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/tarshard"
)

func TestSmallSoundsPlayWholeAndLargeOnesInPart(t *testing.T) {
	if sound.LoadDecoder() != nil || sound.LoadResampler() != nil {
		check.Missing(t, "libsndfile or soxr")
	}
	voice, err := os.ReadFile(check.Root("reader/testdata/whisper/voice.flac"))
	check.NoError(t, err)
	long := "RIFF\xff\xff\xff\xffWAVEfmt \x10\x00\x00\x00\x01\x00\x02\x00\x80\xbb\x00\x00\x00\xee\x02\x00\x04\x00\x10\x00data\xff\xff\xff\xff" +
		strings.Repeat("\x00\x40\x00\x00", 12*48000) // a half on the left, and nothing on the right
	c := cardOf(t, Options{}, tarshard.Sample{Fields: []tarshard.Field{{Name: "flac", Data: voice}, {Name: "wav", Data: []byte(long)}, {Name: "cut.flac", Data: voice[:5000]}}})
	check.True(t, len(c.Faults) == 1 && strings.HasPrefix(c.Faults[0], "cut.flac does not decode"), "%q", c.Faults)
	check.Equal(t, string(c.Sounds[0].URL), "data:audio/flac;base64,"+base64.StdEncoding.EncodeToString(voice))
	check.Equal(t, c.Sounds[1].Note, "12.00 s, 48000 Hz, 2 channels; the first 10 s are played")

	excerpt, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(string(c.Sounds[1].URL), "data:audio/wav;base64,"))
	check.NoError(t, err)
	s, err := sound.Open(excerpt)
	check.NoError(t, err)
	defer s.Close()
	middle := []float32{0}
	err = s.Read(middle, 80_000, false)
	check.True(t, err == nil && s.Frames == 160_000 && s.Rate == 16_000 && middle[0] > 0.249 && middle[0] < 0.251, "%+v has %v: %v", s, middle, err)
}
