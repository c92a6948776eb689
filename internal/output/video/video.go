// Package video is the output that decodes a clip of each sample's video into the tensors "video" and "video.frames".
package video

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/convert"
	clips "github.com/shardctl/shardctl/internal/steps/video"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// Name is that of the tensor of frames.
const Name = "video"

// Config is the part of reader.Options that is about videos.
type Config struct {
	Steps string
	convert.Options
	Geometry bool
	// HasPictures says that pictures are decoded too, which Mean and Std may be meant for.
	HasPictures bool
	// IsSeen says that a stage reads the frames, so that no flip may be left to their conversion.
	IsSeen bool
	// OnHost says that tensors stay in the host's memory.
	OnHost bool
}

// Output implements output.Media and output.Cacher.
type Output struct {
	Config
	clip  clips.Clip
	steps *decode.Steps
	convert.Conversion
	cache *output.Results
	// opened counts the videos, and wasteful those of them that pack would make much faster to read.
	opened, wasteful atomic.Int64
}

// New returns nil where videos stay bytes.
func New(c Config) (output.Media, error) {
	if c.Steps == "" {
		return nil, nil
	}
	clip, pictureSteps, err := clips.Parse(c.Steps)
	if err != nil {
		return nil, err
	}
	steps, err := decode.ParseSteps(pictureSteps)
	if err != nil {
		return nil, setting.Errorf("{video}: %w", err)
	}
	if steps.IsUneven() || steps.Paired != nil {
		return nil, setting.Errorf("{video} takes one video of each sample, and no from=*, from=a+b, pad=largest or patches")
	}
	if _, isFixed := steps.FixedShape(); steps.DrawsShape() && !isFixed {
		return nil, errors.New("a video step that draws a size needs a crop after it")
	}
	steps.Kind = Name
	o := &Output{Config: c, clip: clip, steps: steps}
	if (c.Mean != nil || c.Std != nil) && !o.steps.Normalizes() && !c.HasPictures {
		return nil, errors.New("a mean and a deviation are for the step normalize, so add that to the video steps")
	}
	if clip.IgnoresRotation && o.steps.HasBucket() {
		return nil, errors.New("buckets are planned from the upright videos' sizes, so the step bucket does not go with ignore-rotation")
	}
	if o.Result, err = c.For(steps); err == nil {
		o.Conversion, err = convert.New(o.Result, steps.MaxErasures())
	}
	if err != nil {
		return nil, err
	}
	_, err = ffmpeg.Release()
	return o, err
}

// Tensors implements output.Media.
func (o *Output) Tensors() []string { return []string{Name} }

// Bucketed implements output.Bucketer.
func (o *Output) Bucketed() *decode.Steps { return o.steps }

// Cost implements output.Output. No video has been opened yet, so FFmpeg's own frames are guessed from the files' size, up
// to what 1920x1080 takes. Each decoder reserves its real need.
func (o *Output) Cost(sampleBytes int64) output.Cost {
	const bytesPerStoredByte, mostDecoderBytes = 4, 48 << 20
	shape, isFixed := o.steps.FixedShape()
	return output.Cost{Bytes: o.HostBytes(shape, o.OnHost) * int64(o.clip.Frames()), WorkerBytes: min(bytesPerStoredByte*sampleBytes, mostDecoderBytes), Varies: !isFixed, IsSlow: true}
}

// HasSeveralClips reports whether a sample has more than one span of time.
func (o *Output) HasSeveralClips() bool { return o.clip.Count > 1 }

func (o *Output) noteStored(video *ffmpeg.Video) {
	const mostKeyDistance = 64
	side := o.steps.NeededSide()
	o.opened.Add(1)
	if side > 0 && (2*min(video.Width, video.Height) > 3*side || video.KeyDistance() > mostKeyDistance) {
		o.wasteful.Add(1)
	}
}

// SizeToPack is the --video-size that would pay, or 0 unless most videos so far were much larger or had few key frames.
func (o *Output) SizeToPack() int {
	if 2*o.wasteful.Load() <= o.opened.Load() {
		return 0
	}
	return o.steps.NeededSide()
}

// LastClip is for a later output, on the worker that has just decoded a row.
func (o *Output) LastClip(shared *output.Worker) output.Span { return o.workerOf(shared).span }

// videoOf picks the field that the steps name, or else the first that is named like a video, or else begins like one.
func (o *Output) videoOf(sample *output.Sample) (tarshard.Field, error) {
	if o.steps.Field != "" {
		return output.FileIn(sample, o.steps.Field)
	}
	at := slices.IndexFunc(sample.Fields, func(f tarshard.Field) bool { return ffmpeg.IsVideo(f.Name, f.Data) })
	if at < 0 {
		at = slices.IndexFunc(sample.Fields, func(f tarshard.Field) bool { return ffmpeg.Recognizes(f.Data) && !ffmpeg.HasNoVideo(f.Data) })
	}
	if at < 0 {
		return tarshard.Field{}, errors.New("it has no video (a field such as mp4, mov, mkv, webm or avi)")
	}
	return sample.Fields[at], nil
}

func (o *Output) originOf(info *ffmpeg.Info) decode.Origin {
	if o.clip.IgnoresRotation {
		return decode.Origin{Shape: info.Shape}
	}
	return info.Origin
}
