//go:build cgo

package reader

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"image"
	"image/png"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/videos"
	"github.com/shardctl/shardctl/writer"
)

// packVideos makes a sample of each, under its number.
func packVideos(t *testing.T, names ...string) string {
	files := fixture.Files{}
	for i, name := range names {
		data := []byte(name)
		if file := videos.All(t)[name]; file != nil {
			data = file.Data
		}
		files[fmt.Sprintf("%02d.mp4", i)] = data
	}
	source, _ := files.Pack(t, "", writer.Options{NoShuffle: true})
	return source
}

func TestClipsArePyAVsFrames(t *testing.T) {
	all := videos.All(t)
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return all[name].Times == nil })
	source := packVideos(t, names...)
	for _, steps := range []string{"clip=4:stride=3", "clip=5:fps=40", "spread=3", "clip=3:stride=45"} {
		row := 0
		for batch, err := range open(t, source, Options{Video: steps, BatchSize: 1, NoShuffle: true}).Epoch(t.Context()) {
			check.NoError(t, err)
			file, clip, numbers := all[names[row]], batch.Tensors["video"], valuesOf[int64](t, batch.Tensors["video.frames"])
			check.Equal(t, clip.Shape, []int{1, len(numbers), file.Height, file.Width, 3})
			for i, frame := range slices.Collect(slices.Chunk(clip.Data, len(file.Frame(0)))) {
				distance := videos.Distance(frame, file.Frame(int(numbers[i])))
				check.True(t, distance < 2, "%s, %s: frame %d of %v is %.1f levels from PyAV's", names[row], steps, i, numbers, distance)
			}
			if last := int64(len(file.Times) - 1); strings.HasSuffix(steps, "45") {
				check.Equal(t, numbers, []int64{0, last, last})
			}
			row++
		}
		check.Equal(t, row, len(names))
	}
}

func TestAFrameComesOutAsItsPictureWould(t *testing.T) {
	file := videos.All(t)["turned-90-False.mp4"]
	frame := image.NewRGBA(image.Rect(0, 0, file.Width, file.Height))
	for i, pixel := range slices.Collect(slices.Chunk(file.Frame(39), 3)) {
		copy(frame.Pix[4*i:], append(pixel, 255))
	}
	var picture bytes.Buffer
	check.NoError(t, png.Encode(&picture, frame))
	source, _ := fixture.Files{"a.png": picture.Bytes(), "a.movie": file.Data}.Pack(t, "", writer.Options{})
	for _, steps := range []string{"resize=40,center-crop=31,flip:p=1", "grey,center-crop=21x33,resize=16x16,blur=1", "resize=20x30,rotate=20,contrast=1.5,resize=9x9"} {
		tensors := firstBatch(t, source, Options{Image: steps, Video: "spread=2," + steps}).Tensors
		want := tensors["image"].Data
		distance := videos.Distance(tensors["video"].Data[len(want):], want)
		check.True(t, distance < 2, "%s: %.1f levels from the picture", steps, distance)
	}
	check.Equal(t, firstBatch(t, source, Options{Video: "clip=1,ignore-exif,ignore-alpha"}).Tensors["video"].Shape, []int{1, 1, 100, 64, 3})
	check.Equal(t, firstBatch(t, source, Options{Video: "clip=1,ignore-rotation"}).Tensors["video"].Shape, []int{1, 1, 64, 100, 3})
}

func TestStepsAreDrawnOnceAClip(t *testing.T) {
	source := packVideos(t, slices.Repeat([]string{"h264.mp4"}, 6)...)
	const steps = "clip=2:fps=1000,random-resized-crop=16,flip,color-jitter=0.4,erase:p=0.5" // one frame, twice
	batch, seen := firstBatch(t, source, Options{Video: steps}), map[string]bool{}
	for clip := range slices.Chunk(batch.Tensors["video"].Data, 2*768) {
		check.Equal(t, clip[:768], clip[768:])
		seen[string(clip)] = true
	}
	starts := slices.Compact(valuesOf[int64](t, batch.Tensors["video.frames"]))
	check.True(t, len(seen) == 6 && len(starts) > 3, "%d different clips, from the frames %v", len(seen), starts)
	check.Equal(t, firstBatch(t, source, Options{Video: steps, Workers: 1}).Tensors["video"].Data, batch.Tensors["video"].Data)
}

func TestClipsAreConvertedAndPadded(t *testing.T) {
	source := packVideos(t, "h264.mp4", "not a video at all", "vp9.webm", "", "av1.mp4")
	opts := Options{Video: "clip=3:stride=5,random-crop=8x6,flip", NoShuffle: true, SkipBad: true}
	plain := firstBatch(t, source, opts)
	pixels, numbers := plain.Tensors["video"].Data, valuesOf[int64](t, plain.Tensors["video.frames"])
	check.Equal(t, []any{pixels[3*432:], numbers[9:]}, []any{pixels[:2*432], numbers[:6]})

	opts.Video, opts.ChannelsFirst, opts.Mean, opts.Std = opts.Video+",normalize", true, []float32{0.5}, []float32{0.25}
	look := Filter("video", func(clip Array, _ *rand.Rand) (bool, error) { return bytes.Contains(pixels, clip.Data), nil })
	for _, opts.Stages = range [][]Stage{nil, {look}} {
		converted := firstBatch(t, source, opts).Tensors["video"]
		check.Equal(t, converted.Shape, []int{5, 3, 3, 6, 8})
		for i, got := range valuesOf[float32](t, converted) {
			want := (float32(pixels[i/144*144+i%48*3+i%144/48])/255 - 0.5) / 0.25
			check.True(t, max(got-want, want-got) < 1e-5, "value %d is %v, want %v", i, got, want)
		}
	}
	opts.Padding = PaddingDrop
	check.Equal(t, len(firstBatch(t, source, opts).Tensors["video"].Data), 3*432*4)
}

func TestTheSoundIsThatOfTheClip(t *testing.T) {
	for _, name := range []string{"h264.mp4", "h264.mkv", "h264.mov"} {
		file := videos.All(t)[name]
		whole := make([]float32, len(file.Sound)/4)
		_, err := binary.Decode(file.Sound, binary.NativeEndian, whole)
		check.NoError(t, err)
		tensors := firstBatch(t, packVideos(t, name, name, name), Options{Video: "clip=3:stride=4", Audio: "decode"}).Tensors
		const perFrame = 2 * 16000 / 25 // two channels
		check.Equal(t, tensors["audio"].Shape, []int{3, 9 * perFrame / 2, 2})
		numbers := valuesOf[int64](t, tensors["video.frames"])
		for i, got := range valuesOf[float32](t, tensors["audio"]) {
			want := whole[int(numbers[i/(9*perFrame)*3])*perFrame+i%(9*perFrame)]
			check.True(t, max(got-want, want-got) < 0.005, "%s: value %d is %v, want %v", name, i, got, want)
		}
	}
}

func TestVideosHaveBucketsAndGeometry(t *testing.T) {
	source := packVideos(t, slices.Repeat([]string{"h264.mp4", "turned-90-False.mp4"}, 3)...)
	var shapes []string
	for batch, err := range open(t, source, Options{Video: "clip=2,ignore-exif,bucket=64:step=16", Geometry: true, BatchSize: 3}).Epoch(t.Context()) {
		check.NoError(t, err)
		shapes = append(shapes, fmt.Sprint(batch.Tensors["video"].Shape, numbersOf[int32](t, batch.Tensors["video.geometry"])[14:16], batch.Tensors["video.matrix"].Shape))
	}
	slices.Sort(shapes)
	check.Equal(t, shapes, []string{"[3 2 48 80 3] [100 64] [3 2 3]", "[3 2 80 48 3] [64 100] [3 2 3]"})
}

func TestVideoMistakes(t *testing.T) {
	for want, second := range map[string]string{"is not MP4": "<html>not found</html>", "is empty": "", "no video track": "sound.m4a", "end the video steps with a crop": "turned-90-False.mp4"} {
		r := open(t, packVideos(t, "h264.mp4", second), Options{Video: "clip=2", NoShuffle: true})
		check.ErrorContains(t, epochError(t, r), `sample "01": field mp4`, want)
	}
	source := packVideos(t, "h264.mp4")
	check.ErrorContains(t, epochError(t, open(t, source, Options{Video: "clip=2,from=webm"})), "field webm")
	for want, opts := range map[string]Options{
		"begin them with clip": {Video: "resize=224"}, "did you mean flip": {Video: "clip=2,flop"}, "with ignore-rotation": {Video: "clip=2,ignore-rotation,bucket=256"},
		"add that to the video steps": {Video: "clip=2", Mean: []float32{1}}, "need Options.Image": {Video: "clip=2", Mask: "png"},
		"use clip=T:start=center": {Video: "clip=2,resize=8", CacheDecoded: true}, "whole decoded video": {Video: "spread=2,flip", CacheDecoded: true},
	} {
		_, err := Open(t.Context(), source, opts)
		check.ErrorContains(t, err, want)
	}
}

func TestClipsAreTheSameWithTheDecodedCacheOffColdOrWarm(t *testing.T) {
	needSound(t)
	f := videos.NewFolder(t)
	f.Make(videos.Scenes + " " + videos.Tone + " -t 2 -c:v libx264 -g 12 -bf 3 a.mp4")
	f.Put("list.txt", []byte("file a.mp4\nfile a.mp4\n"))
	source, _ := fixture.Files{
		"cut.mp4": f.Make("-ss 0.7 -i a.mp4 -t 1 -c copy cut.mp4"), "end.mkv": f.Make("-i a.mp4 -ss 0.4 -c copy end.mkv"),
		"joined.mp4": f.Make("-f concat -i list.txt -c copy joined.mp4"), "short.mp4": f.Make("-i a.mp4 -t 0.1 short.mp4"),
		"turned.mp4": f.Make("-i a.mp4 -c copy -bsf:v h264_metadata=display_orientation=insert:rotate=90 turned.mp4"),
		"dubbed.ts":  f.Make("-ss 0.7 -i a.mp4 -an -c copy dubbed.ts"), "dubbed.flac": f.Make("-i a.mp4 -vn dubbed.flac"),
		"broken.mp4": []byte("not a video"),
	}.Pack(t, "", writer.Options{})
	for _, opts := range []Options{
		{Video: "clip=4:stride=2:start=center," + keptSteps, Audio: "mono,resample=16000,random-crop=100ms", BatchSize: 3},
		{Video: "spread=5,grey,resize=20,center-crop=16,flip,normalize,erase", Audio: "random-crop=50ms", BatchSize: 3},
		{Video: "clip=3:fps=60:start=first,resize=24,color-jitter=0.4", Audio: "decode", BatchSize: 1},
		{Video: "clip=2:start=center,ignore-rotation,resize=24", BatchSize: 3},
	} {
		t.Run(opts.Video, func(t *testing.T) {
			opts.Geometry, opts.SkipBad, opts.MaxBadShare, opts.Padding, opts.Epochs = true, true, 1, PaddingDrop, 2
			plain := open(t, source, opts)
			want := [][]map[string]string{tensorsOf(t, plain), tensorsOf(t, plain)}
			results := int64(6) // all but the broken one
			if opts.Audio != "" {
				results *= 2
			}
			opts.CacheDecoded, opts.CacheDir = true, t.TempDir()
			for _, where := range []string{"cold", "warm", "memory"} {
				opts.DecodedMemory = map[string]int64{"memory": 64 << 20}[where]
				r := open(t, source, opts)
				for epoch := range want {
					check.True(t, reflect.DeepEqual(tensorsOf(t, r), want[epoch]), "%s: epoch %d differs", where, epoch)
					check.True(t, where != "warm" || r.Stats().DecodedHits == results, "%d hits in epoch %d", r.Stats().DecodedHits, epoch)
				}
				check.NoError(t, r.Close())
			}
		})
	}
}

func TestAKeptClipNeedsNoDecoder(t *testing.T) {
	large := videos.NewFolder(t).Make("-f lavfi -i color=s=7680x4320 -frames:v 2 -c:v libx264 -preset ultrafast large.ts")
	source, _ := fixture.Files{"a.video": large}.Pack(t, "", writer.Options{})
	opts := Options{Video: "clip=1:start=first,resize=9", BatchSize: 1, Epochs: 1, Memory: 128 << 20, CacheDecoded: true, CacheDir: t.TempDir()}
	check.ErrorContains(t, epochError(t, open(t, source, opts)), "too small for a decoder")
	roomy := opts
	roomy.Memory = 4 << 30
	want := tensorsOf(t, open(t, source, roomy))
	check.Equal(t, tensorsOf(t, open(t, source, opts)), want)
	for _, opts.Video = range []string{"clip=1:start=center,resize=9", "clip=1:start=first,resize=10", "clip=1:start=first,ignore-rotation,resize=9"} {
		check.ErrorContains(t, epochError(t, open(t, source, opts)), "too small for a decoder")
	}
}

func TestTheFormatOfAKeptClip(t *testing.T) {
	f := videos.NewFolder(t)
	f.Put("a.rgb", []byte("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-*/=<>()!"))
	source, _ := fixture.Files{"a.mov": f.Make("-f rawvideo -pix_fmt rgb24 -s 3x2 -r 4 -i a.rgb -c:v png a.mov")}.Pack(t, "", writer.Options{})
	cache := t.TempDir()
	tensorsOf(t, open(t, source, Options{Video: "clip=3:fps=8:start=center,center-crop=1x2,flip", Epochs: 1, CacheDecoded: true, CacheDir: cache}))
	paths, _ := keptEntries(t, cache)
	check.Equal(t, len(paths), 1)
	entry, err := os.ReadFile(paths[0])
	check.NoError(t, err)
	// The checksum covers the entry's name, which has FFmpeg's version.
	check.Golden(t, "cache/video-v1.txt", []byte(hex.Dump(entry[:len(entry)-4])))
}

func TestOnlyWastefulVideosGetTheAdviceToPackThem(t *testing.T) {
	folder := videos.NewFolder(t)
	for arguments, want := range map[string]int{"-s 64x64 -g 16": 0, "-s 64x64": 64, "-s 256x256 -g 16": 64} {
		source, _ := fixture.Files{"a.mp4": folder.Make(videos.Scenes + " -t 4 " + arguments + " a.mp4")}.Pack(t, "", writer.Options{})
		r := open(t, source, Options{Video: "clip=2,random-resized-crop=56"})
		readEpoch(t, r, nil)
		check.Equal(t, r.video.SizeToPack(), want)
	}
}
