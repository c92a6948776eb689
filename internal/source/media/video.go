package media

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"sort"
	"strings"
	"sync"

	"github.com/shardctl/shardctl/internal/codec/container"
	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/libfiles"
)

// Video is a recording in a file.
type Video struct {
	ffmpeg.Info
	Path   string
	Format container.Format
}

// Seconds is when it ends, counted as a Piece counts.
func (v *Video) Seconds() float64 { return v.End - v.Zero }

// Frames are the numbers of the frames that begin within a piece.
func (v *Video) Frames(piece Piece) (first, end int) {
	const rounding = 0.001 // Matroska rounds times to milliseconds, and so do tables
	at := func(seconds float64) int { return sort.SearchFloat64s(v.Times, v.Zero+seconds-rounding) }
	if piece.From > 0 {
		first = at(piece.From)
	}
	return first, at(piece.To)
}

// keepTimesFlag is the name that the installed command has for leaving each frame its time.
var keepTimesFlag = sync.OnceValues(func() (string, error) {
	help, err := exec.Command("ffmpeg", "-hide_banner", "-h", "long").Output()
	if err != nil {
		return "", fmt.Errorf("%w: converting videos needs the command ffmpeg, with libx264: %w", libfiles.ErrMissing, err)
	}
	if strings.Contains(string(help), "-vsync") && !strings.Contains(string(help), "-fps_mode") {
		return "-vsync", nil
	}
	return "-fps_mode", nil
})

// Convert stores a piece as upright H.264 that decodes fast. The result is checked, as seeking misleads in some files.
func (v *Video) Convert(ctx context.Context, piece Piece, settings Settings) (err error) {
	first, end := v.Frames(piece)
	first = min(first, len(v.Times)-1)
	c := conversion{v, settings, first, max(end, first+1)}
	for _, isCareful := range []bool{false, true} {
		err = publish(piece.Path, func(path string) error { return c.run(ctx, path, isCareful) })
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return cmp.Or(ctx.Err(), err)
}

type conversion struct {
	*Video
	Settings
	first, end int
}

// shape never enlarges. H.264's usual colour format needs even sides.
func (c conversion) shape() (width, height int) {
	upright := c.Upright()
	short := min(upright.Width, upright.Height)
	if c.VideoSize == 0 || c.VideoSize >= short {
		return upright.Width, upright.Height
	}
	scaled := func(side int) int {
		if side == short {
			return c.VideoSize
		}
		return 2 * int(math.Round(float64(side*c.VideoSize)/float64(2*short)))
	}
	return scaled(upright.Width), scaled(upright.Height)
}

// arguments with isCareful count the frames from the start, and copy no sound that MP4 might not take.
func (c conversion) arguments(keepTimes string, isCareful bool) (input, output []string) {
	const seekMargin = 0.5                // so that a lossy sound has settled
	hasTimes := c.Format != container.AVI // to whose frames the command gives other ones than a reader does
	isWhole, start := hasTimes && c.first == 0 && c.end == len(c.Times), c.Times[c.first]
	input = []string{"-threads", "1", "-protocol_whitelist", "file", "-f", string(c.Format)}
	var frames, sound []string
	if !isWhole {
		input = append(input, "-copyts")
		trim := fmt.Sprintf("trim=start_frame=%d:end_frame=%d", c.first, c.end)
		if hasTimes && !isCareful && start-c.Times[0] > seekMargin {
			input = append(input, "-noaccurate_seek", "-seek_timestamp", "1", "-ss", fmt.Sprintf("%f", start-seekMargin))
			trim = fmt.Sprintf("trim=start=%f:end=%f", (c.Times[c.first-1]+start)/2, (c.Times[c.end-1]+c.EndOf(c.end-1))/2)
		}
		frames = []string{trim, "setpts=PTS-STARTPTS"}
		sound = []string{fmt.Sprintf("atrim=start=%f:end=%f,asetpts=PTS-(%[1]f)/TB,aresample=async=1:first_pts=0", start, c.EndOf(c.end-1))}
	}
	if c.VideoFPS > 0 {
		frames = append(frames, fmt.Sprintf("fps=%g:eof_action=pass", c.VideoFPS))
	}
	if c.AudioRate > 0 {
		sound = append(sound, fmt.Sprint("aresample=", c.AudioRate))
	}
	width, height := c.shape()
	format := map[bool]string{true: "yuv420p", false: "yuv444p"}[width%2+height%2 == 0]
	frames = append(frames, fmt.Sprintf("scale=%d:%d:flags=bicubic:out_range=tv,setsar=1,format=%s", width, height, format))
	output = append(strings.Fields(fmt.Sprintf(
		"-sn -dn -map_metadata -1 -map_chapters -1 -filter_threads 1 -threads 1 %s passthrough -enc_time_base:v 1:90000 -color_range tv -c:v libx264 %s -g %d",
		keepTimes, encoderFlags, cmp.Or(c.VideoKeyframes, 16),
	)), "-vf", strings.Join(frames, ","))
	switch {
	case sound != nil:
		output = append(output, "-af", strings.Join(sound, ","), "-c:a", "alac")
	case isCareful:
		output = append(output, "-c:a", "alac")
	default:
		output = append(output, "-c:a", "copy")
	}
	return input, output
}

// encoderFlags make three frames of four ones that no other refers to, and that a reader may so leave out. docs/benchmarks.md
// has what they cost and gain.
const encoderFlags = "-preset veryfast -tune fastdecode -crf 20 -sc_threshold 0 -bf 3 -b_strategy 0 -b-pyramid none"

func (c conversion) run(ctx context.Context, path string, isCareful bool) error {
	keepTimes, err := keepTimesFlag()
	if err != nil {
		return err
	}
	input, output := c.arguments(keepTimes, isCareful)
	arguments := append(append(strings.Fields("-nostdin -y -v error -xerror"), input...), "-i", "file:"+c.Path)
	arguments = append(append(arguments, output...), "-fflags", "+bitexact", "-f", "mp4", "file:"+path)
	if complaints, err := exec.CommandContext(ctx, "ffmpeg", arguments...).CombinedOutput(); err != nil {
		return fmt.Errorf("ffmpeg cannot convert it (%w): %.400s", err, strings.Join(strings.Fields(string(complaints)), " "))
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	made, err := ffmpeg.Probe(data, nil)
	if err == nil && c.VideoFPS == 0 && len(made.Times) != c.end-c.first {
		err = fmt.Errorf("ffmpeg gives %d of its %d frames", len(made.Times), c.end-c.first)
	}
	if err == nil && made.Orientation > 1 {
		err = errors.New("ffmpeg has left it turned")
	}
	return err
}
