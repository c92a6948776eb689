//go:build cgo

package writer_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/videos"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/writer"
)

func samplesOf(t *testing.T, file []byte) (values []float32, rate int) {
	s, err := sound.Open(file)
	check.NoError(t, err)
	defer s.Close()
	values = make([]float32, s.Frames*int64(s.Channels))
	check.NoError(t, s.Read(values, 0, false))
	return values, s.Rate
}

func packedFiles(t *testing.T, source string, opts writer.Options) fixture.Files {
	opts.TempDir = t.TempDir()
	files, err := readBack(t, mustPack(t, source, opts).dest)
	check.NoError(t, err)
	left, err := os.ReadDir(opts.TempDir)
	check.True(t, err == nil && len(left) == 0, "%v is left behind", left)
	return files
}

func TestSoundIsCutToTheSampleWithoutLoss(t *testing.T) {
	f := videos.NewFolder(t)
	for name, stored := range map[string]string{"a.wav": "flac", "-sample_fmt s32 a.flac": "flac", "-c:a pcm_f32le a.wav": "wav", "a.mp3": "wav", "a.m4a": "wav", "a.opus": "wav"} {
		file := f.Make(videos.Tone + " -t 4 " + name)
		whole, rate := samplesOf(t, file)
		source := fixture.Files{"a" + filepath.Ext(name): file, "unused.wav": nil}.Write(t)
		table := saved(t, "t.csv", []byte("file,start,end,text\na,2.5,3.25,late\na,0:00.125,3,long\na,1,1.5,inner\n"))
		got := packedFiles(t, source, writer.Options{Labels: table, Segments: []string{"start", "end"}, CaptionColumn: "text"})
		check.Equal(t, len(got), 9)
		for number, span := range [][2]float64{{2.5, 3.25}, {0.125, 3}, {1, 1.5}} {
			piece, _ := samplesOf(t, got[fmt.Sprintf("a_%06d.%s", number, stored)])
			check.True(t, slices.Equal(piece, whole[2*int(span[0]*float64(rate)):2*int(span[1]*float64(rate))]), "%s differs in %v", name, span)
		}
		check.Equal(t, string(got["a_000002.txt"]), "inner")

		var joined []float32
		got = packedFiles(t, source, writer.Options{CutEvery: 1500 * time.Millisecond, KeepKeys: []string{"a"}})
		for number := range len(got) {
			piece, _ := samplesOf(t, got[fmt.Sprintf("a_%06d.%s", number, stored)])
			joined = append(joined, piece...)
		}
		check.True(t, len(got) == 3 && slices.Equal(joined, whole), "the %d pieces of %s do not make the whole", len(got), name)
	}
}

func TestKaldisFolderAndTheOtherFlags(t *testing.T) {
	voice := videos.NewFolder(t).Make(videos.Tone + " -t 3 a.wav")
	source := fixture.Files{"x.wav": voice, "y.wav": voice}.Write(t)
	data := texts("segments", "u1 rec 0.5 1\nu2 rec 1 -1\nu3 y 0 0.25\n", "wav.scp", "rec sox "+source+"/x.wav -t wav - |\n", "text", "u1 ONE TWO\nu2 THREE\nu3 X\n").Write(t)
	opts := writer.Options{Labels: filepath.Join(data, "segments"), CaptionColumn: "text", AudioRate: 16000, Where: "seconds > 0.3"}
	got := packedFiles(t, source, opts)
	second, rate := samplesOf(t, got["u2.flac"])
	check.Equal(t, []any{len(got), string(got["u1.txt"]), len(second), rate}, []any{6, "ONE TWO", 2 * 32000, 16000})

	opts.Where, opts.Parts = "", 2
	var counts []int64
	for opts.Part = range 2 {
		counts = append(counts, mustPack(t, source, opts).Samples)
	}
	check.Equal(t, counts, []int64{2, 1})
	check.Equal(t, mustPack(t, source, writer.Options{CutEvery: time.Second, DryRun: true}).Samples, 6)
	spoken := fixture.Files{"a.wav": voice, "a.txt": []byte("ONE TWO")}.Write(t)
	expectRefusal(t, spoken, writer.Options{CutEvery: time.Second, Check: true, TempDir: t.TempDir()}, "a.wav", "wrong for a transcript")
	check.Equal(t, mustPack(t, spoken, writer.Options{CutEvery: time.Second, Fields: []string{"wav", "txt"}}).Fields["txt"], 3)
	broken := fixture.Files{"a.wav": voice, "b.mp4": []byte("#EXTM3U\n")}.Write(t)
	expectRefusal(t, broken, writer.Options{VideoSize: 64, TempDir: t.TempDir()}, "b.mp4", "Options.Check")
	check.Equal(t, mustPack(t, broken, writer.Options{VideoSize: 64, Check: true}).Broken, []string{"b"})
}

// played is a video's frames at a small size, and its sound, as a reader gives them.
func played(t *testing.T, file []byte, hasSound bool) (info ffmpeg.Info, frames [][]byte, voice []float32) {
	info, err := ffmpeg.Probe(file, nil)
	check.NoError(t, err)
	source, _ := fixture.Files{"a.mp4": file}.Pack(t, "", writer.Options{})
	r, err := reader.Open(t.Context(), source, reader.Options{Video: fmt.Sprintf("spread=%d,resize=32x32", len(info.Times))})
	check.NoError(t, err)
	defer r.Close()
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		frames = slices.Collect(slices.Chunk(slices.Clone(batch.Tensors["video"].Data), 32*32*3))
	}
	if hasSound {
		s, err := sound.Open(file)
		check.NoError(t, err)
		defer s.Close()
		s.Select(info.Times[0], info.End)
		voice = make([]float32, s.Frames)
		check.NoError(t, s.Read(voice, 0, true))
	}
	return info, frames, voice
}

func TestVideosKeepTheirFramesColoursTimesAndSound(t *testing.T) {
	f := videos.NewFolder(t)
	const both = videos.Scenes + " " + videos.Tone + " -t 4 "
	f.Make(both + "plain.mp4")
	for _, arguments := range []string{
		both + "-g 20 a.mp4", both + "-g 20 a.ts", both + "-c:a libvorbis a.mkv", both + "-c:v mpeg4 -q:v 2 -bf 2 -c:a pcm_s16le a.avi",
		"-i plain.mp4 -c copy -metadata:s:v rotate=90 a.mp4", "-ss 0.5 -i plain.mp4 -c copy a.mp4",
		both + "-vf scale=out_color_matrix=bt709 -colorspace bt709 a.mp4", both + "-pix_fmt yuvj420p a.mp4", both + "-vf setsar=3/2 a.mp4",
		both + "-vf select=lt(mod(n\\,10)\\,3) -vsync vfr a.mp4",
	} {
		file := f.Make(arguments)
		t.Run(strings.TrimPrefix(arguments, both), func(t *testing.T) {
			t.Parallel()
			before, frames, voice := played(t, file, true)
			source, first := fixture.Files{"a" + filepath.Ext(arguments): file}.Write(t), 0
			compare := func(made []byte) {
				after, own, ownVoice := played(t, made, true)
				wanted := before.Upright()
				check.Equal(t, min(after.Width, after.Height), 64)
				check.True(t, math.Abs(float64(after.Width*wanted.Height)/float64(after.Height*wanted.Width)-1) < 0.02, "%v became %v", wanted, after.Shape)
				for i, frame := range own {
					late := (after.Times[i] - after.Times[0]) - (before.Times[first+i] - before.Times[first])
					// Colour at half the size costs up to 5 levels. Another matrix or range costs 8 or more.
					distance := videos.Distance(frame, frames[first+i])
					check.True(t, distance < 6 && math.Abs(late) < 0.002, "frame %d is %.1f levels off, and %.3f s late", first+i, distance, late)
				}
				for _, shift := range []int{-1, 1} {
					right, wrong := 0.0, 0.0
					for i := 1; i+1 < len(own); i++ {
						right, wrong = right+videos.Distance(own[i], frames[first+i]), wrong+videos.Distance(own[i], frames[first+i+shift])
					}
					check.True(t, right <= wrong, "the piece at frame %d is shifted by %d", first, shift)
				}
				off := delay(ownVoice, voice[int((before.Times[first]-before.Times[0])*48000):])
				check.True(t, off < 96, "the sound at frame %d is off by %d samples", first, off)
				first += len(own)
			}
			compare(packedFiles(t, source, writer.Options{VideoSize: 64})["a.mp4"])
			first = 0
			pieces := packedFiles(t, source, writer.Options{VideoSize: 64, CutEvery: 1300 * time.Millisecond})
			for number := range len(pieces) {
				compare(pieces[fmt.Sprintf("a_%06d.mp4", number)])
			}
			check.True(t, first == len(frames) && len(pieces) >= 3, "%d pieces have %d of %d frames", len(pieces), first, len(frames))
		})
	}
}

// delay is how many samples two sounds lie apart, up to 50 ms.
func delay(a, b []float32) (samples int) {
	const reach = 2400
	best := math.Inf(1)
	for shift := 0; shift < reach; shift += 4 {
		for _, pair := range [][2][]float32{{a, b}, {b, a}} {
			sum := 0.0
			for i := 0; i+reach < min(len(a), len(b), 12000); i += 7 {
				sum += math.Abs(float64(pair[0][i] - pair[1][i+shift]))
			}
			if sum < best {
				best, samples = sum, shift
			}
		}
	}
	return samples
}

func TestAStoppedPackKeepsWhatItHasConverted(t *testing.T) {
	clip := videos.NewFolder(t).Make(videos.Scenes + " -t 2 a.mp4")
	source, dest := fixture.Files{"a.mp4": clip, "b.mp4": clip}.Write(t), t.TempDir()
	ctx, stop := context.WithCancel(t.Context())
	opts := writer.Options{VideoFPS: 10, VideoKeyframes: 5, TempDir: t.TempDir(), Progress: func(int64, int64) { stop() }}
	_, err := writer.Pack(ctx, source, dest, opts)
	check.ErrorContains(t, err, "cancel")
	t.Setenv("PATH", "") // ffmpeg is no longer needed
	_, err = writer.Pack(t.Context(), source, dest, opts)
	check.NoError(t, err)
	got, err := readBack(t, dest)
	check.NoError(t, err)
	info, err := ffmpeg.Probe(got["b.mp4"], nil)
	check.True(t, err == nil && len(info.Times) == 20 && info.Width == 128, "%+v, %v", info, err)
}

func TestAShortWAVGetsTheFieldOfThePiecesOfALongOne(t *testing.T) {
	f := videos.NewFolder(t)
	source := fixture.Files{"long.wav": f.Make(videos.Tone + " -t 2 a.wav"), "short.wav": f.Make(videos.Tone + " -t 0.5 b.wav")}.Write(t)
	got := packedFiles(t, source, writer.Options{CutEvery: time.Second})
	check.Equal(t, slices.Sorted(maps.Keys(got)), []string{"long_000000.flac", "long_000001.flac", "short.flac"})
}
