//go:build cgo

package ffmpeg_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/videos"
)

func upright(pixels picture.Pixels, origin picture.Origin) (rgb []byte) {
	shape := origin.Upright()
	mirrorsX, mirrorsY := origin.Mirrors()
	for at := range shape.Width * shape.Height {
		x, y := at%shape.Width, at/shape.Width
		if mirrorsX {
			x = shape.Width - 1 - x
		}
		if mirrorsY {
			y = shape.Height - 1 - y
		}
		if origin.Transposed() {
			x, y = y, x
		}
		rgb = append(rgb, pixels.Data[y*pixels.Stride+3*x:][:3]...)
	}
	return rgb
}

func TestFramesArePyAVs(t *testing.T) {
	for name, file := range videos.All(t) {
		if file.Times == nil {
			continue
		}
		t.Run(name, func(t *testing.T) {
			video, err := ffmpeg.OpenVideo(file.Data, nil)
			check.NoError(t, err)
			defer video.Close()
			check.Equal(t, video.Upright(), picture.Shape{Width: file.Width, Height: file.Height})
			check.Equal(t, len(video.Times), len(file.Times))
			for number, time := range slices.Sorted(slices.Values(file.Times)) {
				check.True(t, math.Abs(video.Times[number]-time) < 1e-6, "frame %d is at %v, want %v", number, video.Times[number], time)
			}
			check.NoError(t, ffmpeg.Check(file.Data))

			read := video.Seek // a sound file must not need the slow way
			if name == "no-order.mp4" || name == "refresh.mp4" {
				read = video.Read
			}
			for first := range file.Times {
				for _, stride := range []int{1 + first%4, 15} {
					var numbers []int
					for number := first; number < len(file.Times) && len(numbers) < 4; number += stride {
						numbers = append(numbers, number)
					}
					got := make([][]byte, len(numbers))
					err := read(numbers, func(place int, pixels picture.Pixels) { got[place] = upright(pixels, video.Origin) })
					check.True(t, err == nil, "frames %v: %v", numbers, err)
					for place, number := range numbers {
						distance := videos.Distance(got[place], file.Frame(number))
						check.True(t, distance < 2, "frame %d of %v is %.1f levels from PyAV's", number, numbers, distance)
					}
				}
			}
		})
	}
}

// Without this, the test above would prove little.
func TestWrongFramesAndColorsWouldShow(t *testing.T) {
	all := videos.All(t)
	plain := all["h264.mp4"]
	for name, frame := range map[string][]byte{"the next frame": plain.Frame(1), "BT.709": all["bt709.mp4"].Frame(0)} {
		check.True(t, videos.Distance(plain.Frame(0), frame) > 4, "%s looks the same", name)
	}
	check.Equal(t, len(all["edit-list.mp4"].Times), len(plain.Times)-5)
}

func TestSoundIsPyAVsFromAnyPlace(t *testing.T) {
	for name, file := range videos.All(t) {
		if file.Rate == 0 {
			continue
		}
		t.Run(name, func(t *testing.T) {
			want := make([]float32, len(file.Sound)/4)
			_, err := binary.Decode(file.Sound, binary.NativeEndian, want)
			check.NoError(t, err)
			sound, err := ffmpeg.OpenSound(file.Data)
			check.NoError(t, err)
			defer sound.Close()
			check.Equal(t, [2]int{sound.Rate, sound.Channels}, [2]int{file.Rate, 2})
			check.True(t, math.Abs(sound.Runs[0].Start) < 0.01, "it starts at %v", sound.Runs[0].Start)
			length := len(want) / 2
			if written, isMP4 := map[string]int{"h264.mp4": 96160, "h264.mov": 96160, "sound.m4a": 220941}[name]; isMP4 {
				check.True(t, math.Abs(float64(int(sound.Frames)-written)) <= float64(file.Rate)/1000, "%d frames, want %d", sound.Frames, written)
				length = int(sound.Frames)
			}
			got := make([]float32, 2*3000)
			for _, first := range []int{length * 4 / 5, 0, 3000, 777, length - 1000, length / 2, length + 5, length*2/3 + 1} {
				frames, err := sound.Read(got, int64(first))
				check.NoError(t, err)
				check.Equal(t, frames, min(3000, max(0, length-first)))
				for i, sample := range got[:2*frames] {
					check.True(t, math.Abs(float64(sample-want[2*first+i])) < 0.005, "sample %d from %d is %v, want %v", i, first, sample, want[2*first+i])
				}
			}
		})
	}
}

func TestMissingTracks(t *testing.T) {
	all := videos.All(t)
	_, err := ffmpeg.OpenSound(all["av1.mp4"].Data)
	check.True(t, errors.Is(err, ffmpeg.ErrNoSound), "got %v", err)
	_, err = ffmpeg.Probe(all["sound.m4a"].Data, nil)
	check.True(t, errors.Is(err, ffmpeg.ErrNoVideo), "got %v", err)
}

func TestCutFilesAreRefused(t *testing.T) {
	for name, file := range videos.All(t) {
		for _, size := range []int{0, 5, 30, len(file.Data) / 3, len(file.Data) * 9 / 10, len(file.Data) - 1} {
			_, err := ffmpeg.Probe(file.Data[:size], nil)
			if file.Times == nil {
				_, err = ffmpeg.OpenSound(file.Data[:size])
			}
			check.True(t, err != nil, "%d bytes of the %d of %s pass", size, len(file.Data), name)
		}
	}
}

func TestDamageIsReported(t *testing.T) {
	for _, name := range []string{"bt709.mp4", "hevc.mp4", "av1.mp4", "mpeg4.mp4"} {
		data := bytes.Clone(videos.All(t)[name].Data)
		from, to := bytes.Index(data, []byte("mdat")), bytes.Index(data, []byte("moov"))
		clear(data[(from+to)/2 : to-100])
		check.ErrorContains(t, ffmpeg.Check(data), "damaged")
		video, err := ffmpeg.OpenVideo(data, nil)
		check.NoError(t, err)
		check.ErrorContains(t, video.Read([]int{30, 33}, func(int, picture.Pixels) {}), "damaged")
		video.Close()
	}
}

// A changed byte may be harmless, so this asks only that a read either fails or gives every frame.
func TestChangedBytesLoseNoFrame(t *testing.T) {
	all, random := videos.All(t), rand.New(rand.NewPCG(1, 2))
	for _, name := range []string{"h264.mp4", "h264.mkv", "hevc.mp4", "vp9.webm", "av1.mp4", "fragments.mp4", "cut-anywhere.mkv"} {
		for range 60 {
			data := bytes.Clone(all[name].Data)
			for _, reach := range []int{1500, len(data), len(data)} {
				data[random.IntN(reach)] = byte(random.Uint32())
			}
			if sound, err := ffmpeg.OpenSound(data); err == nil {
				_, _ = sound.Read(make([]float32, 4000), 50000)
				sound.Close()
			}
			video, err := ffmpeg.OpenVideo(data, nil)
			if err != nil {
				continue
			}
			numbers := slices.Compact([]int{0, len(video.Times) / 2, len(video.Times) - 1})
			seen := make([]bool, len(numbers))
			err = video.Read(numbers, func(place int, _ picture.Pixels) { seen[place] = true })
			check.True(t, err != nil || !slices.Contains(seen, false), "%s: of frames %v came %v", name, numbers, seen)
			video.Close()
		}
	}
}

func TestLimitsAreReadFromTheHeader(t *testing.T) {
	plain := videos.All(t)["bt709.mp4"].Data
	wide := bytes.Clone(plain)
	binary.BigEndian.PutUint16(wide[bytes.LastIndex(wide, []byte("avc1"))+28:], 9000)
	_, err := ffmpeg.Probe(wide, nil)
	check.ErrorContains(t, err, "9000x64", "8192")

	slow := bytes.Clone(plain)
	binary.BigEndian.PutUint32(slow[bytes.Index(slow, []byte("stts"))+16:], 1<<26)
	slow = bytes.Replace(slow, []byte("edts"), []byte("free"), 1)
	_, err = ffmpeg.Probe(slow, nil)
	check.ErrorContains(t, err, "12 hours")
}

func TestPlaylistsOpenNothing(t *testing.T) {
	data := videos.All(t)["h264.mp4"].Data
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("FFmpeg made a request") }))
	defer server.Close()
	path := filepath.Join(t.TempDir(), "a.mp4")
	check.NoError(t, os.WriteFile(path, data, 0o666))
	for _, list := range []string{"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nPLACE\n#EXT-X-ENDLIST\n", "ffconcat version 1.0\nfile 'PLACE'\n"} {
		for _, place := range []string{server.URL + "/a.mp4", path} {
			_, err := ffmpeg.Probe([]byte(strings.Replace(list, "PLACE", place, 1)), nil)
			check.ErrorContains(t, err, "not MP4")
		}
	}
}
