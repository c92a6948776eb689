//go:build cgo

package reader

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/videos"
	"github.com/shardctl/shardctl/writer"
)

func needSound(t *testing.T) {
	if sound.LoadDecoder() != nil || sound.LoadResampler() != nil {
		check.Missing(t, "libsndfile or soxr")
	}
}

func floatsOf(data []byte) []float32 {
	values := make([]float32, len(data)/4)
	_, _ = binary.Decode(data, binary.LittleEndian, values)
	return values
}

// soundsOf returns the rows of "audio" without their padding.
func soundsOf(t *testing.T, batch *Batch) (rows [][]float32) {
	tensor := batch.Tensors["audio"]
	values, width := floatsOf(tensor.Data), tensor.Shape[2]
	for row, length := range valuesOf[int64](t, batch.Tensors["audio.lengths"]) {
		rows = append(rows, values[row*tensor.Shape[1]*width:][:int(length)*width])
	}
	return rows
}

// packSound makes a dataset of copies of a file, in a field whose name does not tell the format.
func packSound(t *testing.T, file []byte, copies int) string {
	files := fixture.Files{}
	for i := range copies {
		files[fmt.Sprintf("%05d.speech", i)] = file
	}
	source, _ := files.Pack(t, "", writer.Options{NoShuffle: true})
	return source
}

func decodeSound(t *testing.T, file []byte, steps string) []float32 {
	return soundsOf(t, firstBatch(t, packSound(t, file, 1), Options{Audio: steps}))[0]
}

// farthest is the largest difference between two runs of values. It stops at the first that is past limit.
func farthest(got, want []float32, limit float64) (most float64) {
	for i := 0; i < len(got) && most <= limit; i++ {
		most = max(most, math.Abs(float64(got[i]-want[i])))
	}
	return most
}

func checkNear(t *testing.T, got, want []float32, limit float64) {
	t.Helper()
	check.Equal(t, len(got), len(want))
	check.True(t, farthest(got, want, limit) <= limit, "a value is off by %g", farthest(got, want, math.Inf(1)))
}

// placeIn finds the frame at which a part lies in a whole.
func placeIn(t *testing.T, whole, part []float32, channels int, limit float64) int {
	t.Helper()
	for at := 0; at+len(part) <= len(whole); at += channels {
		if farthest(part, whole[at:], limit) <= limit {
			return at / channels
		}
	}
	t.Fatal("the crop is no part of the whole sound")
	return 0
}

func toleranceOf(name, steps string) float64 {
	switch {
	case strings.Contains(steps, "fbank"):
		return 0.01
	case strings.HasSuffix(name, ".opus"): // whose decoder only converges after a seek
		return 1e-3
	case strings.Contains(steps, "resample") || strings.Contains(steps, "speed") || strings.HasSuffix(name, ".mp3") || strings.HasSuffix(name, ".ogg"):
		return 1e-5
	}
	return 0
}

func TestAudio(t *testing.T) {
	needSound(t)
	dir := t.TempDir()
	check.Python(t, "reader/testdata/sounds.py", dir)
	files, wanted := fixture.Read(t, filepath.Join(dir, "files")), fixture.Read(t, filepath.Join(dir, "want"))
	check.True(t, len(wanted) > 25, "only %d cases", len(wanted))

	for title, want := range wanted {
		t.Run(title, func(t *testing.T) {
			name, steps, _ := strings.Cut(title, " ")
			checkNear(t, decodeSound(t, files[name], steps), floatsOf(want), toleranceOf(name, steps))
			if strings.Contains(steps, "fbank") || strings.Contains(steps, "pad") {
				return
			}
			batch := firstBatch(t, packSound(t, files[name], 8), Options{Audio: steps + ",random-crop=250ms"})
			rate, shape, places := valuesOf[int64](t, batch.Tensors["audio.rate"])[0], batch.Tensors["audio"].Shape, map[int]bool{}
			check.Equal(t, shape[:2], []int{8, int(rate+2) / 4})
			for _, crop := range soundsOf(t, batch) {
				places[placeIn(t, floatsOf(want), crop, shape[2], toleranceOf(name, steps))] = true
			}
			check.True(t, len(places) > 4, "the crops begin at %v", places)
		})
	}

	t.Run("cut and damaged files are bad samples", func(t *testing.T) {
		for name, file := range files {
			for _, size := range []int{0, 3, 20, 60, len(file)/2 + 9, len(file) - 100} {
				check.True(t, sound.Check(file[:size]) != nil, "%s passes with %d of %d bytes", name, size, len(file))
			}
			rng := rand.New(rand.NewPCG(1, uint64(len(file))))
			for range 10 { // any answer will do, but a crash or a hang
				damaged := bytes.Clone(file)
				damaged[rng.IntN(100)], damaged[rng.IntN(len(file))] = byte(rng.Uint32()), byte(rng.Uint32())
				_ = sound.Check(damaged)
			}
		}
		for _, name := range []string{"speech.flac", "vorbis.ogg", "opus.opus"} { // which have checksums
			damaged := bytes.Clone(files[name])
			damaged[len(damaged)/2]++
			check.True(t, sound.Check(damaged) != nil, "damaged %s passes", name)
		}
		blocks := bytes.Split(files["speech.flac"], []byte("\xff\xf8\xc5\x08")) // what each of them begins with
		check.True(t, len(blocks) > 10, "only %d blocks", len(blocks))
		gap, _ := sound.Open(bytes.Join(slices.Delete(blocks, 4, 5), []byte("\xff\xf8\xc5\x08")))
		check.ErrorContains(t, gap.Read(make([]float32, 20_000), 0, false), "cut short or damaged")
		gap.Close()
		nan := append(bytes.Clone(files["float.wav"][:len(files["float.wav"])-4]), 0, 0, 0xc0, 0x7f)
		check.ErrorContains(t, sound.Check(nan), "NaN")
		check.ErrorContains(t, sound.Check(slices.Concat(files["vorbis.ogg"], files["opus.opus"])), "rate or channels change")
		check.ErrorContains(t, sound.Check(slices.Concat(files["speech.flac"], []byte("\xff\xf8\xc5\x08"), bytes.Join(blocks[1:4], []byte("\xff\xf8\xc5\x08")))), "cut short or damaged")

		speech := files["speech.flac"]
		source, _ := fixture.Files{"a.flac": speech[:len(speech)/2], "b.flac": []byte("<html>"), "c.wav": speech, "d.flac": {}, "e.txt": {'a'}}.Pack(t, "", writer.Options{NoShuffle: true})
		check.ErrorContains(t, epochError(t, open(t, source, Options{Audio: "decode", NoShuffle: true})), `sample "a": field flac: the file is cut short`, "Options.SkipBad")
		batch := firstBatch(t, source, Options{Audio: "decode", Decode: true, SkipBad: true, Padding: PaddingDrop})
		check.Equal(t, soundsOf(t, batch), [][]float32{floatsOf(wanted["speech.flac decode"])})
	})

	t.Run("files that do not state their length", func(t *testing.T) {
		piped := bytes.Clone(files["speech.flac"])
		clear(piped[22:26])
		checkNear(t, decodeSound(t, piped, "decode"), floatsOf(wanted["speech.flac decode"]), 0)
		seconds, err := sound.Seconds(piped)
		check.Equal(t, []any{seconds, err}, []any{3.01, nil})
		check.True(t, sound.Check(piped[:len(piped)-100]) != nil, "it passes though it is cut within a block")
		for _, size := range []uint32{0, math.MaxUint32} {
			piped = bytes.Clone(files["phone.wav"])
			binary.LittleEndian.PutUint32(piped[4:], size)
			binary.LittleEndian.PutUint32(piped[40:], size)
			checkNear(t, decodeSound(t, piped, "decode"), floatsOf(wanted["phone.wav decode"]), 0)
		}
		// Without its first frame, which counts the others, an MP3 file keeps the encoder's delay and padding.
		bare := files["music.mp3"][4:]
		_, frames, _ := bytes.Cut(bare, []byte{0xff, 0xfb})
		bare = slices.Concat([]byte("ID3\x04\x00\x00\x00\x00\x00\x02ab\xff\xfb"), frames, []byte("TAG"), make([]byte, 125))
		check.Equal(t, placeIn(t, decodeSound(t, bare, "decode"), floatsOf(wanted["music.mp3 decode"]), 2, 1e-5), 1105)
	})

	t.Run("a sound that does not suit the steps names the cure", func(t *testing.T) {
		source, _ := fixture.Files{"a.flac": files["speech.flac"], "b.flac": files["music.flac"]}.Pack(t, "", writer.Options{NoShuffle: true})
		for steps, cure := range map[string]string{
			"decode": "step mono", "fbank=80": "step mono", "mono,log-mel=80": "resample=16000", "mono,crop=5ms,fbank=80": "pad=25ms",
			"from=wav": "does not have it", "resample=768000,pad=1h": "crop=",
		} {
			check.ErrorContains(t, epochError(t, open(t, source, Options{Audio: steps, BatchSize: 2})), cure)
		}
		batch := firstBatch(t, source, Options{Audio: "mono", NoShuffle: true})
		check.Equal(t, valuesOf[int64](t, batch.Tensors["audio.rate"]), []int64{16000, 44100})
		check.Equal(t, batch.Tensors["audio"].Shape, []int{2, 132741, 1})
	})

	t.Run("the decoded cache changes no draw", func(t *testing.T) {
		source := packSound(t, files["music.flac"], 12)
		for _, steps := range []string{"mono,resample=16000,speed=0.9/1/1.1,random-crop=3s", "random-crop=1s", "mono,resample=16000,log-mel=80"} {
			plain, cached := open(t, source, Options{Audio: steps}), open(t, source, Options{Audio: steps, CacheDecoded: true, CacheDir: t.TempDir()})
			epoch := func(r *Reader) (rows [][]float32) {
				for batch, err := range r.Epoch(t.Context()) {
					check.NoError(t, err)
					rows = append(rows, soundsOf(t, batch)...)
				}
				return rows
			}
			lengths := map[int]bool{}
			for range 3 {
				want := epoch(plain)
				for row, got := range epoch(cached) {
					checkNear(t, got, want[row], 1e-5)
					lengths[len(got)] = true
				}
			}
			check.True(t, cached.Stats().DecodedHits >= 12, "%d hits", cached.Stats().DecodedHits)
			if strings.Contains(steps, "speed") {
				check.Equal(t, lengths, map[int]bool{48000: true, 43782: true})
			}
		}
	})

	t.Run("a stage changes the sound", func(t *testing.T) {
		halve := Map("audio", "audio", func(a Array, _ *rand.Rand) (Array, error) {
			return Array{DType: a.DType, Shape: []int{a.Shape[0] / 2, 1}, Data: a.Data[:len(a.Data)/2]}, nil
		})
		batch := firstBatch(t, packSound(t, files["speech.flac"], 1), Options{Audio: "crop=1s", Fields: []string{"speech"}, Stages: []Stage{halve}})
		checkNear(t, soundsOf(t, batch)[0], floatsOf(wanted["speech.flac decode"])[:8000], 0)
	})
}

func TestLogMelIsWhispers(t *testing.T) {
	needSound(t)
	files := fixture.Read(t, "testdata/whisper")
	for _, bins := range []string{"80", "128"} {
		checkNear(t, decodeSound(t, files["voice.flac"], "log-mel="+bins), floatsOf(files["log-mel-"+bins+".f32"]), 1e-3)
	}
}

func TestABudgetAllowsForSlowerSpeech(t *testing.T) {
	needSound(t)
	const rate = 1000
	files := fixture.Files{}
	for n, key := range keysUpTo(60) {
		size := uint32(2 * (200 + 30*n))
		header, _ := binary.Append([]byte("RIFF"), binary.LittleEndian, 36+size)
		header, _ = binary.Append(append(header, "WAVEfmt "...), binary.LittleEndian, []uint32{16, 1<<16 | 1, rate, 2 * rate, 16<<16 | 2})
		files[key+".wav"] = append(binary.LittleEndian.AppendUint32(append(header, "data"...), size), make([]byte, size)...)
	}
	source, _ := files.Pack(t, "", writer.Options{})
	opts := Options{BatchBudget: map[string]float64{"seconds": 10}, Audio: "speed=0.5"}
	check.Equal(t, readInLegs(t, source, opts, []int{1}, func(batch *Batch) {
		shape := batch.Tensors["audio"].Shape
		check.True(t, shape[0]*shape[1] <= 10*rate, "shape %v", shape)
	}), keysUpTo(60))

	state, err := open(t, source, opts).State()
	check.NoError(t, err)
	r := open(t, source, Options{BatchBudget: opts.BatchBudget, Audio: "decode"})
	check.ErrorContains(t, r.Restore(state), "planned in another way")
}

func TestALongSoundIsResampledInPartsAsIfWhole(t *testing.T) {
	needSound(t)
	f := videos.NewFolder(t)
	file := f.Make(videos.Tone + " -t 50 -c:a libopus -compression_level 0 a.opus")
	whole := decodeSound(t, file, "decode")
	want := make([]float32, len(whole)/3)
	check.NoError(t, sound.Resample(want, whole, 2, 3, 1))
	checkNear(t, decodeSound(t, file, "resample=16000"), want, 1e-5)
}

func TestAWAVFieldIsReadAsItsSoundIs(t *testing.T) {
	needSound(t)
	f := videos.NewFolder(t)
	for _, coding := range []string{"-c:a pcm_s24le", "-c:a pcm_mulaw", "-c:a libmp3lame", "-f flac"} {
		file := f.Make(videos.Tone + " -t 0.2 " + coding + " a.wav")
		source, _ := fixture.Files{"a.wav": file}.Pack(t, "", writer.Options{})
		checkNear(t, floatsOf(firstBatch(t, source, Options{Decode: true}).Tensors["wav"].Data), f.Sound("a.wav", ""), 1e-4)
	}
}

func TestPaddingKeepsToTheMemory(t *testing.T) {
	needSound(t)
	f := videos.NewFolder(t)
	short := f.Make("-f lavfi -i anullsrc=r=8000:cl=mono -t 1 short.flac")
	files := fixture.Files{"a.flac": short, "b.flac": short, "c.flac": short, "d.flac": f.Make("-f lavfi -i anullsrc=r=8000:cl=mono -t 400 long.flac")}
	source, _ := files.Pack(t, "", writer.Options{})
	opts := Options{Audio: "decode", BatchSize: 4, Memory: 128 << 20}
	check.ErrorContains(t, epochError(t, open(t, source, opts)), "padded to [3200000 1]", "raise it to 175 MiB")
	opts.Memory = 175 << 20
	check.NoError(t, epochError(t, open(t, source, opts)))
}
