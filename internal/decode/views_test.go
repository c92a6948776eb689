package decode

import (
	"bytes"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

var someSteps = []string{"resize=5", "resize=20", "resize=33", "center-crop=11", "center-crop=40", "flip", "random-resized-crop=25", "random-resized-crop=4", "grey", "ignore-exif", "background=102030"}

func (d *Decoder) mustKeep(t check.T, data []byte) ([]byte, Shape) {
	kept, err := d.steps.Split()
	check.NoError(t, err)
	shape, err := kept.ShapeOf(data)
	check.NoError(t, err)
	pixels := make([]byte, kept.Bytes(shape))
	check.NoError(t, d.Keep(pixels, shape, data))
	return pixels, shape
}

func TestKeepAndFinishEqualDecode(t *testing.T) {
	t.Run("sizes", func(t *testing.T) {
		checkSplit(t, rapid.Custom(func(t *rapid.T) []byte {
			data := pictures.JPEG(0, rapid.IntRange(1, 200).Draw(t, "width"), rapid.IntRange(1, 200).Draw(t, "height"))
			return withOrientation(data, rapid.ByteRange(1, 8).Draw(t, "orientation"))
		}))
	})
	t.Run("kinds", func(t *testing.T) {
		files := allKinds(t)
		memory := newFenced(t)
		for n, data := range corpus.Read(t, files) {
			for i, steps := range []string{"resize=40,random-resized-crop=25,flip", "resize=12,random-resized-crop=9", "center-crop=50,flip,random-resized-crop=7,grey", "resize=70,center-crop=64"} {
				check.True(t, splitIsExact(t, memory, decoder(t, steps), data, uint64(4*n+i)), "%s differs with %s", files[n], steps)
			}
		}
		checkSplit(t, rapid.SampledFrom(corpus.Read(t, files)))
	})
	t.Run("photos", func(t *testing.T) { checkSplit(t, rapid.SampledFrom(corpus.Read(t, corpus.Photos(t)))) })
}

func checkSplit(t *testing.T, files *rapid.Generator[[]byte]) {
	memory := newFenced(t)
	rapid.Check(t, func(t *rapid.T) {
		names := append([]string{rapid.SampledFrom(someSteps[:5]).Draw(t, "first")}, rapid.SliceOfN(rapid.SampledFrom(someSteps), 0, 4).Draw(t, "steps")...)
		check.True(t, splitIsExact(t, memory, decoder(t, strings.Join(names, ",")), files.Draw(t, "file"), rapid.Uint64().Draw(t, "seed")), "the pixels differ")
	})
}

// splitIsExact leaves the final flip of half the seeds to itself.
func splitIsExact(t check.T, memory fenced, d *Decoder, data []byte, seed uint64) bool {
	want, shape, err := d.run(data, seed)
	check.NoError(t, err)
	kept, keptShape := d.mustKeep(t, data)
	if len(kept) <= len(memory) {
		kept = append(memory.last(len(kept))[:0], kept...)
	}
	if seed/4%2 == 0 {
		d.LeaveFlip()
	}
	got := make([]byte, len(want))
	check.NoError(t, d.Finish(got, shape, kept, keptShape, seeded.New(seed)))
	if d.OwesFlip() {
		for row := range slices.Chunk(got, len(got)/shape.Height) {
			slices.Reverse(row)
			for pixel := range slices.Chunk(row, d.steps.Channels()) {
				slices.Reverse(pixel)
			}
		}
	}
	return bytes.Equal(got, want)
}

func TestSplit(t *testing.T) {
	for text, want := range map[string]string{
		"resize=256,random-resized-crop=224,flip,normalize":        "decode,resize=256",
		"resize=0256, decode,flip,center-crop=9,background=FFFFFF": "decode,resize=256",
		"resize=8,center-crop=7,flip,background=#0A0b0c,gray":      "decode,grey,background=0a0b0c,resize=8,center-crop=7",
		"center-crop=7,ignore-exif":                                "decode,ignore-exif,center-crop=7",
	} {
		kept, err := decoder(t, text).steps.Split()
		check.NoError(t, err)
		check.Equal(t, kept.String(), want)
		check.Equal(t, decoder(t, want).steps, kept)
	}
	for _, text := range []string{"decode", "grey", "random-resized-crop=224,flip", "flip,resize=256"} {
		_, err := decoder(t, text).steps.Split()
		check.ErrorContains(t, err, "put a resize first")
	}
	check.Equal(t, decoder(t, "resize=256").steps.TypicalBytes(), 341*256*rgb)
	check.ErrorContains(t, decoder(t, "resize=2").Finish(make([]byte, 12), Shape{Width: 2, Height: 2}, make([]byte, 11), Shape{Width: 2, Height: 2}, nil), "11 bytes")
}

// A cache would go on serving the old pixels. Where this fails, raise revision and add its line.
func TestPixelsChangeOnlyWithTheRevision(t *testing.T) {
	sum, data := crc32.NewIEEE(), encodePNG(t, pictures.Draw(1, 120, 90))
	for _, steps := range []string{"resize=256", "resize=70,center-crop=64", "grey,resize=9"} {
		sum.Write(decoder(t, steps).mustRun(t, data, 0))
	}
	check.Equal(t, sum.Sum32(), map[int]uint32{2: 924956355}[revision])
	check.Equal(t, strings.Contains(Identity(), "libjpeg-turbo"), picture.HasTurbo())
}
