package measure

import (
	"errors"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/codec/libfiles"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/dataset/columns"
)

func isSoundOrVideo(name string) bool {
	return sound.IsField(name) || ffmpeg.IsVideoField(name) || ffmpeg.MayBeVideoField(name) || fields.KindOf(name) == fields.WAV
}

func (b *Builder) sound(f *field, data []byte) {
	duration, err := sound.Seconds(data)
	if err == nil {
		b.setDimension(f, seconds, duration)
	} else if errors.Is(err, libfiles.ErrMissing) {
		b.leaveOut(f, err, seconds)
	}
}

func (b *Builder) video(f *field, data []byte) {
	if !ffmpeg.Recognizes(data) { // then a missing FFmpeg is not the reason
		b.sound(f, data)
		return
	}
	switch info, err := ffmpeg.Probe(data, nil); {
	case err == nil:
		b.setDimension(f, width, float64(info.Upright().Width))
		b.setDimension(f, height, float64(info.Upright().Height))
		b.setDimension(f, seconds, info.Seconds())
	case errors.Is(err, ffmpeg.ErrNoVideo):
		b.sound(f, data)
	case errors.Is(err, libfiles.ErrMissing):
		b.leaveOut(f, err, width, height, seconds)
	}
}

// leaveOut notes the columns that a missing library leaves incomplete, so that no filter takes their gaps for damaged
// samples. Packing itself needs no library.
func (b *Builder) leaveOut(f *field, reason error, lacking ...int) {
	if b.Unmeasured == nil {
		b.Unmeasured = map[string]string{}
	}
	for _, dimension := range lacking {
		b.Unmeasured[f.name+"."+columns.Dimensions[dimension]] = reason.Error()
		b.setPlain(f, dimension, plainValue{unmeasured: reason.Error()})
	}
}
