//go:build cgo

package sound

import (
	"encoding/binary"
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
