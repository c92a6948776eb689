//go:build cgo

package reader

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/videos"
	"github.com/shardctl/shardctl/writer"
)

// secondsOf tells from its pitch when the middle of a part of sin(2000 t + 2000 t²) played, or gives 0 for silence.
func secondsOf(part []float32) float64 {
	var rises []int
	for i := 1; i < len(part); i++ {
		if part[i-1] < 0 && part[i] >= 0 {
			rises = append(rises, i)
		}
	}
	if slices.Max(part) < 0.01 {
		return 0
	}
	return (2*math.Pi*16000*float64(len(rises)-1)/float64(rises[len(rises)-1]-rises[0]) - 2000) / 4000
}

func TestAClipsSoundIsPlacedByItsTimes(t *testing.T) {
	needSound(t)
	f := videos.NewFolder(t)
	const inputs, coding = videos.Scenes + " -f lavfi -i aevalsrc=sin(2000*t+2000*t*t)/2:s=16000 ", " -c:v libx264 -g 10 -c:a aac -b:a 64k "
	const withGap = "-t 6 -af aselect='not(between(t,1,1.5))'"
	f.Make(inputs + "-t 1" + coding + "part.mp4")
	f.Put("parts.txt", bytes.Repeat([]byte("file part.mp4\n"), 10))
	for name, c := range map[string]struct {
		arguments        string
		silentFrom, ends float64 // the silence ends at that time, and a joined video's sound begins anew every 25 frames
	}{
		"gap.mp4":    {inputs + withGap + coding, 1, 1.5},
		"gap.ts":     {inputs + withGap + coding, 1, 1.5},
		"gap.webm":   {inputs + withGap + " -c:v libvpx -c:a libopus ", 1, 1.5},
		"gap.mkv":    {inputs + withGap + " -c:v libx264 -c:a pcm_s16le ", 1, 1.5},
		"late.mkv":   {inputs + "-t 6 -af atrim=2 -c:v libx264 -c:a flac ", -1, 2},
		"short.mp4":  {inputs + "-t 6 -af atrim=0:2" + coding, 2, 7},
		"plain.avi":  {inputs + "-t 6 -c:v mpeg4 -c:a pcm_s16le ", -1, -1},
		"joined.mp4": {"-f concat -i parts.txt -c copy ", -1, -1},
		"joined.mkv": {"-f concat -i parts.txt -c copy ", -1, -1},
	} {
		t.Run(name, func(t *testing.T) {
			data, files := f.Make(c.arguments+name), fixture.Files{}
			for i := range 24 {
				files[fmt.Sprint(i, name[strings.LastIndexByte(name, '.'):])] = data
			}
			source, _ := files.Pack(t, "", writer.Options{})
			batch := firstBatch(t, source, Options{Video: "clip=3,resize=8", Audio: "resample=16000", BatchSize: 24})
			numbers, checked := valuesOf[int64](t, batch.Tensors["video.frames"]), 0
			for row, clip := range soundsOf(t, batch) {
				first := numbers[3*row]
				if strings.HasPrefix(name, "joined") {
					first %= 25
				}
				middle := (float64(first) + 1.5) / 25
				if slices.ContainsFunc([]float64{0, 1, c.silentFrom, c.ends}, func(edge float64) bool { return math.Abs(middle-edge) < 0.12 }) {
					continue
				}
				if middle > c.silentFrom && middle < c.ends {
					middle = 0
				}
				check.True(t, math.Abs(float64(len(clip))-3*640) <= 16, "%d samples", len(clip))
				check.True(t, math.Abs(secondsOf(clip)-middle) < 0.02, "frame %d has the sound of %.3f s, want %.3f", numbers[3*row], secondsOf(clip), middle)
				checked++
			}
			check.True(t, checked > 10, "only %d clips were checked", checked)
		})
	}
}

func TestWhatCannotFitInMemoryIsABadSample(t *testing.T) {
	needSound(t)
	f := videos.NewFolder(t)
	const silence = "-f lavfi -i anullsrc=r=8000:cl=mono"
	claims := f.Make(videos.Scenes + " -t 0.1 small.mp4")
	small := bytes.Clone(claims)
	binary.BigEndian.PutUint64(claims[bytes.Index(claims, []byte("stsz"))+8:], 1<<32|40_000_000) // one byte each
	large := f.Make("-f lavfi -i color=s=7680x4320 -frames:v 2 -c:v libx264 -preset ultrafast large.ts")
	grows := f.Make(videos.Scenes + " -frames:v 2 -c:v libx264 -preset ultrafast small.ts")
	f.Put("list.txt", []byte("file small.ts\nfile large.ts\n"))
	for name, c := range map[string]struct {
		good, bad []byte
		opts      Options
		cause     string
	}{
		"sound":        {f.Make(silence + " -t 1 short.flac"), f.Make(silence + " -t 1500 long.flac"), Options{Audio: "decode"}, "too small for a value of 46 MiB"},
		"a table":      {small, claims, Options{Video: "clip=2,resize=8x8"}, "list 40000000 packets"},
		"frames":       {small, large, Options{Video: "clip=2,resize=8x8"}, "too small for a decoder"},
		"later frames": {grows, f.Make("-f concat -i list.txt -c copy grows.ts"), Options{Video: "spread=2,resize=8x8"}, "too small for a decoder"},
	} {
		t.Run(name, func(t *testing.T) {
			source, _ := fixture.Files{"a.video": c.good, "b.video": c.bad}.Pack(t, "", writer.Options{})
			opts := c.opts
			opts.Memory, opts.BatchSize, opts.Padding, opts.MaxBadShare = 128<<20, 2, PaddingDrop, 1
			check.ErrorContains(t, epochError(t, open(t, source, opts)), `sample "b"`, c.cause)
			opts.SkipBad = true
			check.Equal(t, len(firstBatch(t, source, opts).Samples), 1)
			opts.Memory = 4 << 30
			if name != "a table" {
				check.Equal(t, len(firstBatch(t, source, opts).Samples), 2)
			}
		})
	}
}
