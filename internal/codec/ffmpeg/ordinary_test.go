//go:build cgo

package ffmpeg_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/videos"
)

// In these tests the ffmpeg command makes the files, and is the reference for what they hold.

func lastWord(command string) string { return command[strings.LastIndexByte(command, ' ')+1:] }

// noise is the root mean square of the difference.
func noise(got, want []float32) float64 {
	var sum float64
	for i := range got {
		sum += float64((got[i] - want[i]) * (got[i] - want[i]))
	}
	return math.Sqrt(sum / float64(len(got)))
}

// checkSound reads the whole, and then parts in any order. A shift by one sample would be a noise of 0.03.
func checkSound(t *testing.T, data []byte, want []float32, mostPadding int) {
	s, err := sound.Open(data)
	check.NoError(t, err)
	defer s.Close()
	got := make([]float32, int(s.Frames)*s.Channels)
	check.True(t, len(got) <= len(want) && len(got) >= len(want)-mostPadding*s.Channels, "%d frames, want %d", s.Frames, len(want)/s.Channels)
	check.NoError(t, s.Read(got, 0, false))
	const length = 3000
	settled := length * s.Channels // the first frames of a cut MP3 lack some of their bits, and mpg123 mutes more of them
	check.True(t, noise(got[settled:], want[settled:]) < 1e-4, "the whole differs by %v", noise(got[settled:], want[settled:]))
	random, last := rand.New(rand.NewPCG(1, 2)), s.Frames-length
	for _, first := range []int64{last, length, length + random.Int64N(last-length), length + random.Int64N(last-length), last * 3 / 4, last / 2, length + 1, last} {
		part := got[:length*s.Channels]
		check.NoError(t, s.Read(part, first, false))
		difference := noise(part, want[int(first)*s.Channels:])
		check.True(t, difference < 0.005, "the part from %d of %d differs by %v", first, s.Frames, difference)
	}
}

func TestOrdinarySoundsAreFFmpegs(t *testing.T) {
	t.Parallel()
	f := videos.NewFolder(t)
	f.Make(videos.Tone + " -t 6.01 a.wav")
	commands := []string{
		"-i a.wav -ar 44100 a.m4a", "-i a.m4a again.m4a", "-i a.wav -c:a ac3 ac3.mp4", "-i a.wav -c:a eac3 eac3.mp4", "-i a.wav -c:a alac alac.m4a",
		"-i a.wav a.mp3", "-i a.wav -ar 16000 -write_xing 0 bare.mp3", "-i a.wav -ar 8000 -q:a 5 slow.mp3", "-i a.wav a.mp2", "-i a.mp3 -c copy mp3.wav",
		"-i a.wav a.flac", "-i a.wav -f flac - piped.flac", "-i a.wav -c:a flac flac.oga",
		"-i a.wav -c:a libvorbis a.ogg", "-i a.wav -c:a libopus a.opus", "-i a.wav -c:a libopus -frame_duration 2.5 short.webm",
		"-i a.wav -c:a libopus opus.webm", "-i a.wav -c:a libopus -application voip -b:a 12k -ac 1 silk.webm", "-i a.wav -c:a libopus -f webm - live.webm",
		"-i a.wav -ar 44100 -c:a libvorbis vorbis.mka", "-i a.wav -c:a flac flac.mka", "-i a.m4a -c copy aac.mka", "-i a.mp3 -c copy mp3.mka",
		"-i a.wav -c:a pcm_s24le pcm.mka", "-i a.wav -c:a wavpack wavpack.mka", "-i alac.m4a -c copy alac.mka", "-i a.mp3 -c copy mp3.mp4",
		"-i opus.webm -c copy from-webm.opus", "-i opus.webm -c copy from-webm.mp4", "-i opus.webm -c copy from-webm.mka", "-i opus.webm -c:a libopus converted.opus",
		"-i vorbis.mka -c copy from-mka.ogg", "-i vorbis.mka -c:a libvorbis converted.ogg", "-i a.opus -c copy from-ogg.webm",
		"-i a.m4a -c copy a.aac", "-i a.m4a -c copy -write_id3v2 1 -write_apetag 1 -metadata title=a tagged.aac", "-i a.m4a -c copy aac.ts", "-i a.wav mp2.ts",
		"-i a.wav -c:a ac3 -mpegts_m2ts_mode 1 ac3.m2ts", "-i a.mp3 -c copy mp3.avi", "-i a.wav -c copy pcm.avi", "-i a.wav -c copy pcm.mov",
		"-i a.wav -ar 8000 -ac 1 -c:a libgsm_ms gsm.wav", "-i a.wav -ar 8000 -c:a pcm_mulaw mulaw.wav", "-i a.wav -f wav - piped.wav",
		"-i a.m4a -c copy -movflags frag_keyframe+empty_moov -frag_duration 1000000 fragments.m4a",
		videos.Scenes + " -i a.ogg -shortest -c:v libtheora -c:a copy with-picture.ogg",
	}
	for _, name := range []string{"a.m4a", "ac3.mp4", "a.ogg", "a.opus", "a.flac", "flac.oga", "a.mp3", "opus.webm", "vorbis.mka"} {
		f.Put(name+".txt", fmt.Appendf(nil, "file %s\nfile %[1]s\nfile %[1]s\n", name))
		commands = append(commands, "-ss 1.3 -i "+name+" -t 3 -c copy cut-"+name, "-i "+name+" -ss 1.3 -c copy end-"+name)
		if !strings.Contains(name, "flac") {
			commands = append(commands, "-f concat -i "+name+".txt -c copy joined-"+name)
		}
	}
	files := map[string][]byte{}
	for _, command := range commands {
		files[lastWord(command)] = f.Make(command)
	}
	files["within-a-frame.mp3"] = f.Put("within-a-frame.mp3", files["bare.mp3"][1000:])
	samples, _ := f.Run("-i a.wav -f s16be -")
	header := fmt.Sprintf("NIST_1A\n   1024\nchannel_count -i 2\nsample_count -i %d\nsample_rate -i 48000\nsample_n_bytes -i 2\nsample_byte_format -s2 10\nend_head\n", len(samples)/4)
	files["timit.wav"] = f.Put("timit.wav", append(fmt.Appendf(nil, "%-1024s", header), samples...))

	for _, name := range []string{"a.ogg", "a.opus"} {
		t.Run("a chain of "+name, func(t *testing.T) {
			checkSound(t, slices.Repeat(files[name], 3), slices.Repeat(f.Sound(name, ""), 3), 0)
		})
	}
	for name, data := range files {
		t.Run(name, func(t *testing.T) {
			mostPadding := 0
			if bytes.Contains(data[:12], []byte("ftyp")) { // the command leaves it in
				mostPadding = 1536
			}
			checkSound(t, data, f.Sound(name, "-vn"), mostPadding)
			for _, size := range []int{len(data)/2 | 1, len(data) - 201} {
				check.True(t, name == "piped.wav" || sound.Check(data[:size]) != nil, "it passes with %d of %d bytes", size, len(data))
			}
		})
	}
}

func checkFrames(t *testing.T, data, want []byte, shape picture.Shape, levels float64) {
	video, err := ffmpeg.OpenVideo(data, nil)
	check.NoError(t, err)
	defer video.Close()
	size := 3 * shape.Width * shape.Height
	check.Equal(t, video.Upright(), shape)
	check.Equal(t, len(video.Times), len(want)/size)
	check.NoError(t, ffmpeg.Check(data))
	for first := range video.Times {
		numbers := slices.Compact([]int{first, min(first+3, len(video.Times)-1)})
		got := make([][]byte, len(numbers))
		err := video.Read(numbers, func(place int, pixels picture.Pixels) { got[place] = upright(pixels, video.Origin) })
		check.True(t, err == nil, "frames %v: %v", numbers, err)
		for place, number := range numbers {
			distance := videos.Distance(got[place], want[number*size:])
			check.True(t, distance < levels, "frame %d of %v is %.1f levels from the command's", number, numbers, distance)
		}
	}
}

const (
	x264 = " -c:v libx264 -g 12 -bf 3 "
	x265 = " -c:v libx265 -x265-params keyint=12:min-keyint=12:log-level=none:pools=none "
)

func TestOrdinaryVideosAreFFmpegs(t *testing.T) {
	t.Parallel()
	f := videos.NewFolder(t)
	f.Make(videos.Scenes + " " + videos.Tone + " -t 2" + x264 + "a.mp4")
	f.Put("list.txt", []byte("file a.mp4\nfile a.mp4\n"))
	for _, command := range []string{
		"-i a.mp4 -c:v mpeg4 -vtag XVID -c:a libmp3lame ucf101.avi", "-i a.mp4 -c:v mpeg4 -bf 2 b-frames.avi", "-i a.mp4" + x264 + "h264.avi", "-i a.mp4 -c:v mjpeg mjpeg.avi",
		"-i a.mp4 -c:v msmpeg4 divx3.avi", "-i a.mp4 -c:v mpeg4 -f avi - piped.avi", "-i a.mp4 -c:v rawvideo -pix_fmt bgr24 raw.avi",
		"-i a.mp4 -c:v libxvid -bf 2 packed.avi", "-i a.mp4 a.gif", "-i a.mp4 -c:v libvpx -g 12 vp8.webm",
		"-i a.mp4 -c:v libvpx -pass 1 first-pass.webm", "-i a.mp4 -c:v libvpx -pass 2 -auto-alt-ref 1 -lag-in-frames 16 -b:v 50k hidden-frames.webm",
		"-i a.mp4 -c copy h264.ts", "-i a.mp4 -c:v mpeg2video -bf 2 mpeg2.ts", "-i a.mp4" + x265 + "hevc.ts", "-i a.mp4 -c copy -mpegts_m2ts_mode 1 camera.m2ts",
		"-i a.mp4" + x265 + "hevc.mp4", "-ss 0.7 -i hevc.mp4 -t 1 -c copy cut-hevc.mkv", "-i hevc.mp4 -ss 0.7 -t 0.9 -c copy end-hevc.mkv", "-ss 0.7 -i hevc.mp4 -t 1 -c copy cut-hevc.mp4",
		"-ss 0.7 -i a.mp4 -t 1 -c copy cut.mp4", "-ss 0.7 -i a.mp4 -t 1 -c copy cut.mkv", "-ss 0.7 -i h264.ts -t 1 -c copy cut.ts",
		"-f concat -i list.txt -c copy joined.mp4", "-f concat -i list.txt -c copy joined.mkv",
	} {
		name, data := lastWord(command), f.Make(command)
		if strings.Contains(command, "-pass 1") {
			continue
		}
		t.Run(name, func(t *testing.T) {
			checkFrames(t, data, f.Frames(name, "null"), picture.Shape{Width: 128, Height: 96}, 1)
			if name != "a.gif" {
				check.NoError(t, sound.Check(data))
			}
			_, err := ffmpeg.Probe(data[:len(data)/2|1], nil)
			check.ErrorContains(t, err, "cut short")
		})
	}

	stream, frames := f.Make("-i a.mp4 -an -c copy silent.ts"), f.Frames("a.mp4", "null")
	_, err := ffmpeg.Probe(slices.Repeat(stream, 2), nil)
	check.True(t, err != nil, "the frames of two streams were mixed")
	for number, header := range bytes.SplitAfter(stream, []byte("\x00\x00\x01\xe0"))[1:] {
		if number%3 != 0 {
			header[3] = 0 // the packet has no times
		}
	}
	checkFrames(t, stream, frames, picture.Shape{Width: 128, Height: 96}, 1)
	info, err := ffmpeg.Probe(stream, nil)
	check.True(t, err == nil && math.Abs(info.Seconds()-2) < 0.01, "%v s: %v", info.End, err)
}

func TestWhatAStreamSaysOfItsFramesIsObeyed(t *testing.T) {
	t.Parallel()
	f := videos.NewFolder(t)
	f.Make(videos.Scenes + " -t 1" + x264 + "a.mp4")
	for _, c := range []struct {
		options, filters string
		width, height    int
	}{
		{"-bsf:v h264_metadata=display_orientation=insert:rotate=90 turned.mp4", "format=rgb24,transpose=cclock", 96, 128},
		{"-bsf:v h264_metadata=display_orientation=insert:rotate=180 turned.mkv", "hflip,vflip", 128, 96},
		{"-bsf:v h264_metadata=crop_left=20:crop_bottom=16 cropped.mp4", "crop=108:80:20:0", 108, 80},
		{"-bsf:v h264_metadata=sample_aspect_ratio=3/2 wide.ts", "scale=192:96:flags=bilinear", 192, 96},
		{"-aspect 129:96 rounded.mp4", "null", 128, 96},
		{"-aspect 1:1 narrow.mp4", "scale=96:96:flags=bilinear", 96, 96},
		{"-aspect 2:1 wide.mkv", "scale=192:96:flags=bilinear", 192, 96},
	} {
		t.Run(lastWord(c.options), func(t *testing.T) {
			checkFrames(t, f.Make("-i a.mp4 -c copy "+c.options), f.Frames("a.mp4", c.filters), picture.Shape{Width: c.width, Height: c.height}, 3) // versions scale differently
		})
	}
	const displayUnit, cropLeft = "\x54\xb2\x81\x04", "\x54\xcc\x81\x14" // Matroska's elements
	if plain := f.Make("-i a.mp4 -c:v libx264 -qp 0 -vf setsar=0 plain.mkv"); ffmpeg.ReadsCropping() {
		checkFrames(t, bytes.Replace(plain, []byte(displayUnit), []byte(cropLeft), 1), f.Frames("a.mp4", "crop=108:96:20:0"), picture.Shape{Width: 108, Height: 96}, 1)
	}
	for _, options := range []string{
		"-c copy -bsf:v h264_metadata=transfer_characteristics=16 pq.ts",
		"-vf setparams=color_trc=arib-std-b67 -pix_fmt yuv420p10le" + x265 + "hlg.mov",
		"-vf setparams=color_trc=smpte2084 -c:v libvpx-vp9 pq.webm",
	} {
		_, err := ffmpeg.Probe(f.Make("-i a.mp4 "+options), nil)
		check.ErrorContains(t, err, "HDR", "tonemap")
	}
}

// Each kind must show when the file is opened, whichever part would be read.
func TestDamagedFramingIsFoundAtOnce(t *testing.T) {
	t.Parallel()
	f := videos.NewFolder(t)
	f.Make(videos.Scenes + " " + videos.Tone + " -t 3" + x264 + "a.mp4")
	for _, options := range []string{
		"-c:v libvpx-vp9 -b:v 40k -cpu-used 8 a.webm", "-vn -c:a libopus a.mka", "-vn -c:a libopus -f webm - live.mka", "-vn -c:a libvorbis a.ogg", "-vn -c:a libopus a.opus",
		"-vn -write_xing 0 a.mp3", "-vn -c copy a.aac", "-c copy a.ts", "-vn -c:a libmp3lame a.avi", "-vn -c:a libmp3lame a.wav",
	} {
		name, data := lastWord(options), f.Make("-i a.mp4 "+options)
		damages := map[string]func([]byte){
			"a zeroed tail": func(d []byte) { clear(d[len(d)*2/3:]) },
			"a hole":        func(d []byte) { clear(d[len(d)/2:][:1500]) },
		}
		if bytes.HasPrefix(data, []byte("OggS")) {
			damages["a bit of the first page"] = func(d []byte) { d[bytes.Index(d[len(d)/4:], []byte("OggS"))+len(d)/4-50] ^= 1 }
			damages["a bit of the last page"] = func(d []byte) { d[len(d)-20] ^= 1 }
		}
		for kind, damage := range damages {
			t.Run(name+" with "+kind, func(t *testing.T) {
				damaged := bytes.Clone(data)
				damage(damaged)
				_, err := sound.Open(damaged)
				check.ErrorContains(t, err, "cut short or damaged")
				if name == "a.webm" || name == "a.ts" {
					_, err = ffmpeg.Probe(damaged, nil)
					check.ErrorContains(t, err, "cut short or damaged")
				}
			})
		}
	}
}

func TestDamageThatADecoderHidesIsFound(t *testing.T) {
	t.Parallel()
	f := videos.NewFolder(t)
	for command, decode := range map[string]func([]byte) error{
		videos.Tone + " -t 1 -c:a ac3 a.mp4": sound.Check, videos.Tone + " -t 1 -c:a flac a.mka": sound.Check, videos.Scenes + " -t 1 a.gif": ffmpeg.Check,
	} {
		data, complaints := f.Make(command), 0
		for at := len(data) / 3; at < len(data)*2/3; at += len(data) / 24 {
			damaged := bytes.Clone(data)
			clear(damaged[at:][:40])
			f.Put(lastWord(command), damaged)
			if _, complaint := f.Run("-err_detect crccheck -i " + lastWord(command) + " -f null -"); complaint != "" {
				check.ErrorContains(t, decode(damaged), "damaged")
				complaints++
			}
		}
		check.True(t, complaints > 0, "the damage to %s was harmless", lastWord(command))
	}
}
