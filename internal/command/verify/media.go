package verify

import (
	"errors"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/libfiles"
	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// decodeChunk notes the fields that do not decode. It fails only where a library is missing.
func (v *verifier) decodeChunk(chunk *fetch.Part, pictures *pictureDecoder) error {
	for n := range int32(chunk.Len()) {
		sample, data, err := chunk.Sample(n)
		if err != nil {
			continue // checkChunk has noted it
		}
		for _, member := range sample.Members {
			file := data[member.Offset:][:member.Size]
			var kind string
			var check func([]byte) error
			switch {
			case decode.IsImageField(member.Field):
				kind, check = brokenImage, pictures.check
			case ffmpeg.IsVideo(member.Field, file):
				kind, check = brokenVideo, checkVideo
			case sound.IsField(member.Field):
				kind, check = brokenSound, sound.Check
			default:
				continue
			}
			err := routine.Recover(func() error { return check(file) })
			if errors.Is(err, libfiles.ErrMissing) {
				return err
			} else if errors.Is(err, picture.ErrUnsupported) {
				kind = unsupportedImage
			}
			if err != nil {
				v.note(kind, 1, "%s: sample %q: field %s: %v", chunk.Shard.Name, sample.Key, member.Field, err)
			}
		}
	}
	return nil
}

// checkVideo decodes the frames and the sound. A file may lack one of them.
func checkVideo(file []byte) error {
	framesErr := ffmpeg.Check(file)
	if framesErr != nil && !errors.Is(framesErr, ffmpeg.ErrNoVideo) {
		return framesErr
	}
	if err := sound.Check(file); !errors.Is(err, ffmpeg.ErrNoSound) {
		return err
	}
	return framesErr
}

type pictureDecoder struct {
	steps   *decode.Steps
	decoder *decode.Decoder
	pixels  []byte
}

func (p *pictureDecoder) check(file []byte) error {
	shape, err := p.steps.ShapeOf(file)
	if err != nil {
		return err
	}
	p.pixels = slices.Grow(p.pixels[:0], p.steps.Bytes(shape))[:p.steps.Bytes(shape)]
	return p.decoder.Decode(p.pixels, shape, file, nil)
}
