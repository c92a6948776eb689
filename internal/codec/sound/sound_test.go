//go:build cgo

package sound

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/videos"
)

// The formats of libsndfile and mpg123 are held against soundfile in package reader.
func TestSoundTracksArePyAVs(t *testing.T) {
	for name, file := range videos.All(t) {
		if file.Rate == 0 {
			continue
		}
		t.Run(name, func(t *testing.T) {
			want := make([]float32, len(file.Sound)/4)
			_, err := binary.Decode(file.Sound, binary.NativeEndian, want)
			check.NoError(t, err)
			read := func(selection ...float64) (values []float32, start float64) {
				s, err := Open(file.Data)
				check.NoError(t, err)
				defer s.Close()
				if selection != nil {
					s.Select(selection[0], selection[1])
				}
				values = make([]float32, 2*s.Frames)
				check.NoError(t, s.Read(values, 0, false))
				return values, s.runs[0].Start
			}
			checkNear := func(got, want []float32) {
				t.Helper()
				for i := range got { // AAC fills some bands with noise of its own, which differs after a seek
					if !(math.Abs(float64(got[i]-want[i])) < 0.005) {
						t.Fatalf("value %d is %v, want %v", i, got[i], want[i])
					}
				}
			}
			whole, start := read()
			check.True(t, len(whole) <= len(want) && len(whole) > len(want)-2*1024, "%d values, want %d less the encoder's padding", len(whole), len(want))
			checkNear(whole, want)

			part, _ := read(start+2.5, start+3)
			check.Equal(t, len(part), file.Rate)
			checkNear(part, want[5*file.Rate:])
			early, _ := read(start-0.5, start+0.5)
			check.Equal(t, len(early), 2*file.Rate)
			checkNear(early, append(make([]float32, file.Rate), want...))

			late, _ := read(60, 61)
			check.Equal(t, late, make([]float32, 2*file.Rate))
			check.True(t, Check(file.Data[:len(file.Data)*2/3]) != nil, "it passes when it is cut short")
		})
	}
}

func TestNaNIsRefusedByEveryDecoderOfFloats(t *testing.T) {
	folder := videos.NewFolder(t)
	if LoadDecoder() != nil {
		check.Missing(t, "libsndfile")
	}
	for _, value := range []float64{0.5, math.NaN(), math.Inf(1)} {
		samples := make([]float32, 8000)
		samples[5000] = float32(value)
		raw, err := binary.Append(nil, binary.LittleEndian, samples)
		check.NoError(t, err)
		folder.Put("raw", raw)
		files := map[string][]byte{}
		for _, name := range []string{"a.wav", "a.mov", "a.mka"} {
			files[name] = folder.Make("-f f32le -ar 8000 -i raw -c:a pcm_f32le " + name)
		}
		const frameBytesAt = 32 // a header that misstates this is left to libsndfile
		files["irregular.wav"] = bytes.Clone(files["a.wav"])
		files["irregular.wav"][frameBytesAt] = 8
		for name, file := range files {
			t.Run(fmt.Sprint(value, " in ", name), func(t *testing.T) {
				if value == 0.5 {
					check.NoError(t, Check(file))
				} else {
					check.ErrorContains(t, Check(file), "NaN or infinite")
				}
			})
		}
	}
}
