package container

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

// Files that the ffmpeg command made are tested in package ffmpeg.

func TestMain(m *testing.M) { check.Main(m) }

func boxOf(name string, content ...[]byte) []byte {
	body := slices.Concat(content...)
	return slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(8+len(body))), []byte(name), body)
}

func words(values ...uint32) []byte {
	data, _ := binary.Append(nil, binary.BigEndian, values)
	return data
}

func TestTablesThatClaimMoreThanTheFileHoldsAreRefused(t *testing.T) {
	track := func(content ...[]byte) []byte { return boxOf("moov", boxOf("trak", boxOf("mdia", content...))) }
	sound := slices.Concat(boxOf("hdlr", words(0, 0), []byte("soun")), boxOf("stts", words(0, 1, 40_000_000, 1)), boxOf("stco", words(0, 10)))
	for name, file := range map[string][]byte{
		"sizes":      track(boxOf("stsz", words(0, 1, 40_000_000))),
		"times":      track(boxOf("ctts", words(0, 2, 300_000, 1, 300_000, 1))),
		"edits":      track(boxOf("stsz", words(0, 1, 100_000)), boxOf("edts", boxOf("elst", words(0, 200)))),
		"tracks":     bytes.Repeat(track(boxOf("stsz", words(0, 1, 100_000))), 20),
		"a fragment": slices.Concat(boxOf("moof", boxOf("traf", boxOf("trun", words(0, 40_000_000)))), boxOf("mdat")),
		"chunks":     track(sound, boxOf("stsc", words(0, 1, 1, 1<<30, 1))),
	} {
		t.Run(name, func(t *testing.T) { check.ErrorContains(t, checkMP4(file), "its tables list") })
	}
	check.NoError(t, checkMP4(track(sound, boxOf("stsc", words(0, 1, 1, 4_000_000, 1)))))
}

var mp3Frame = append([]byte{0xff, 0xfb, 0x10, 0}, make([]byte, 100)...)

func TestTagsAreNoDamage(t *testing.T) {
	frames := bytes.Repeat(mp3Frame, 5)
	old, ape := append([]byte("TAG"), make([]byte, 125)...), []byte("Title\x00aAPETAGEX")
	for _, file := range [][]byte{slices.Concat(frames, old), slices.Concat(frames, ape, old), slices.Concat([]byte("ID3\x04\x00\x00\x00\x00\x00\x01a\x00\x00"), frames)} {
		whole, err := Check(Identify(file))
		check.NoError(t, err)
		check.Equal(t, whole, frames)
	}
	joined := slices.Concat(frames, old, []byte("ID3\x04\x00\x00\x00\x00\x00\x01a"), frames)
	whole, err := Check(Identify(joined))
	check.True(t, err == nil && len(whole) == len(joined), "%d bytes: %v", len(whole), err)
}

func FuzzFraming(f *testing.F) {
	for _, start := range []string{"fLaC\x80\x00\x00\x22" + string(make([]byte, 34)) + "\xff\xf8\xc9\x08\x00\x95", "OggS", "RIFF0000WAVEfmt \x10\x00\x00\x00", "RIFF\x20\x00\x00\x00AVI LIST", "NIST_1A", "GIF89a", "\x1a\x45\xdf\xa3", "\x00\x00\x00\x30moov", string(mp3Frame), "\xff\xf1\x50\x80\x01\x1f"} {
		f.Add(append([]byte(start), make([]byte, 40)...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		original := bytes.Clone(data)
		switch format, start := Identify(data); format {
		case FLAC:
			first, end, err := ReadFLAC(start)
			check.True(t, err != nil || first < end, "from %d to %d", first, end)
		case Ogg:
			_, _ = ReadOgg(start)
		case WAV:
			_, _ = ReadWAV(start)
		default:
			_, _ = Check(format, start)
		}
		for _, codec := range []string{"opus", "vorbis", "flac", "alac"} {
			if samplesIn := SampleCounter(codec, data); samplesIn != nil {
				check.True(t, samplesIn(data) >= 0, "a negative length")
			}
		}
		check.Equal(t, data, original)
	})
}
