package view

import (
	"errors"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	codec "github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/tarshard"
)

const stripFrames, frameSide, maxVideos = 4, 160, 3

// film is a few frames of one video.
type film struct {
	Field, Note string
	Frames      []still
}

type still struct {
	*picture
	Seconds float64
}

// addVideo returns what the header says.
func (m cardMaker) addVideo(c *card, f tarshard.Field) (note string) {
	shown, err := filmOf(f)
	if errors.Is(err, ffmpeg.ErrNoVideo) {
		return m.addSound(c, f)
	} else if err != nil {
		c.addMediaFault(f, err)
		return ""
	}
	c.Films = append(c.Films, shown)
	m.addSound(c, f)
	return shown.Note
}

// filmOf takes the middle frame of each of stripFrames equal parts, since many videos begin and end in black.
func filmOf(f tarshard.Field) (film, error) {
	video, err := ffmpeg.OpenVideo(f.Data, nil)
	if err != nil {
		return film{}, err
	}
	defer video.Close()
	var numbers []int
	for part := range stripFrames {
		numbers = append(numbers, (2*part+1)*len(video.Times)/(2*stripFrames))
	}
	numbers = slices.Compact(numbers)
	steps, upright := asStored, video.Upright()
	if max(upright.Width, upright.Height) > frameSide {
		steps = steps.ShrunkTo(frameSide)
	}
	shape, err := steps.ShapeFor(video.Origin)
	if err != nil {
		return film{}, err
	}
	decoder, row := decode.NewDecoder(steps, nil), &decode.Row{Shape: shape, Pixels: make([]byte, steps.Bytes(shape))}
	if err := decoder.BeginClip(video.Origin, row, seeded.New()); err != nil {
		return film{}, err
	}
	shown := film{f.Name, fmt.Sprintf("%.2f s, %v, %d frames", video.Seconds(), upright, len(video.Times)), make([]still, len(numbers))}
	return shown, video.Read(numbers, func(place int, frame codec.Pixels) {
		decoder.RenderFrame(row.Pixels, frame)
		shown.Frames[place] = still{encode(paint(row, steps), f.Name, decode.Shape(upright)), video.Times[numbers[place]] - video.Times[0]}
	})
}
