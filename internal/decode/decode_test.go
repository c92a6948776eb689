package decode

import (
	"bytes"
	"image"
	"image/gif"
	"image/png"
	"io"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jsummers/gobmp"
	"golang.org/x/image/tiff"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

func TestMain(m *testing.M) { check.Main(m) }

func decoder(t check.T, views ...string) *Decoder {
	var lists []*Steps
	for _, text := range views {
		list, err := ParseSteps(text)
		check.NoError(t, err)
		lists = append(lists, list)
	}
	return NewViews(lists...).NewDecoder(slog.New(slog.DiscardHandler))
}

func (d *Decoder) first() *Steps { return d.views.steps[0] }

// rowsFor makes a row for each view. mask may be nil.
func (d *Decoder) rowsFor(data, mask []byte) (rows []Row, err error) {
	for _, s := range d.views.steps {
		row := Row{Picture: File{Name: "picture", Data: data}, Mask: File{Name: "mask", Data: mask}}
		if row.Shape, err = s.ShapeOf(data); err != nil {
			return nil, err
		}
		row.Pixels = make([]byte, s.Bytes(row.Shape))
		if mask != nil {
			row.MaskPixels = make([]byte, row.Shape.Width*row.Shape.Height)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (d *Decoder) mustDecode(t check.T, data, mask []byte, seed uint64, cache Cache) []Row {
	t.Helper()
	rows, err := d.rowsFor(data, mask)
	check.NoError(t, err)
	_, err = d.DecodeViews(rows, seed, cache)
	check.NoError(t, err)
	return rows
}

func (d *Decoder) run(data []byte, seed uint64) ([]byte, Shape, error) {
	rows, err := d.rowsFor(data, nil)
	if err != nil {
		return nil, Shape{}, err
	}
	_, err = d.DecodeViews(rows, seed, nil)
	return rows[0].Pixels, rows[0].Shape, err
}

func (d *Decoder) mustRun(t check.T, data []byte, seed uint64) []byte {
	t.Helper()
	out, _, err := d.run(data, seed)
	check.NoError(t, err)
	return out
}

//go:norace
func meanDifference(a, b []byte) (total float64) {
	for i := range a {
		total += math.Abs(float64(a[i]) - float64(b[i]))
	}
	return total / float64(len(a))
}

func needTurbo(t testing.TB) {
	if !picture.HasTurbo() {
		check.Missing(t, "libjpeg-turbo")
	}
}

func asPNG(t check.T, rgb []byte, shape Shape) []byte {
	picture := pictures.Draw(0, shape.Width, shape.Height)
	for i := range shape.Width * shape.Height {
		copy(picture.Pix[4*i:], rgb[3*i:3*i+3])
	}
	var file bytes.Buffer
	check.NoError(t, (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&file, picture))
	return file.Bytes()
}

func TestDecodingOnlyTheCropChangesNoPixel(t *testing.T) {
	needTurbo(t)
	whole, cropping := decoder(t, "decode"), decoder(t, "random-resized-crop=900")
	for _, file := range corpus.Photos(t)[:25] {
		data, err := os.ReadFile(file)
		check.NoError(t, err)
		rgb, shape, err := whole.run(data, 0)
		check.NoError(t, err)
		seed := uint64(len(data))
		check.True(t, bytes.Equal(cropping.mustRun(t, data, seed), cropping.mustRun(t, asPNG(t, rgb, shape), seed)), "%s differs", file)
	}
}

func TestReducedAndPureGoDecodingAreClose(t *testing.T) {
	needTurbo(t)
	data := pictures.JPEG(1, 1001, 703)
	for _, steps := range []string{"random-resized-crop=224,flip", "resize=128", "resize=64,center-crop=50", "random-resized-crop=16", "resize=100:filter=bicubic", "resize=60:filter=lanczos"} {
		fast, slow := decoder(t, steps), decoder(t, steps)
		slow.files.Engine = picture.GoOnly
		difference := meanDifference(fast.mustRun(t, data, 3), slow.mustRun(t, data, 3))
		check.True(t, difference > 0 && difference < 1, "%s: %.2f levels apart", steps, difference)
	}
}

func TestFoldedStepsEqualOneAtATime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.SampledFrom([]string{
			"flip", "vertical-flip", "resize=20", "resize=33", "center-crop=11", "center-crop=40", "random-resized-crop=25", "resize=14x10:filter=nearest", "invert",
			"random-crop=13x30:pad=3/0/1/9:pad-if-needed=true", "pad=21x50:fill=123456", "center-crop=30:pad-mode=reflect", "random-resized-crop=17x9:filter=nearest",
		}), 1, 5).Draw(t, "steps")
		data := pictures.JPEG(0, rapid.IntRange(9, 60).Draw(t, "width"), rapid.IntRange(9, 60).Draw(t, "height"))
		data = pictures.WithOrientation(data, rapid.ByteRange(1, 8).Draw(t, "orientation"))
		seed := rapid.Uint64().Draw(t, "seed")
		folded, rng := decoder(t, strings.Join(names, ",")).mustRun(t, data, seed), seeded.New(seed)
		var rgb []byte
		for _, name := range append([]string{"decode"}, names...) {
			d := decoder(t, name)
			shape, err := d.first().ShapeOf(data)
			check.NoError(t, err)
			rgb = make([]byte, d.first().Bytes(shape))
			check.NoError(t, d.Decode(rgb, shape, data, rng))
			data = asPNG(t, rgb, shape)
		}
		check.Equal(t, len(folded), len(rgb))
		check.True(t, meanDifference(folded, rgb) < 0.4, "%.2f levels apart", meanDifference(folded, rgb)) // rounding, where the axes swap
	})
}

func TestVectorResizingEqualsPortableCode(t *testing.T) {
	if bestVectors() == noVectors {
		t.Skip("this build or processor has no vector code")
	}
	source, result := newFenced(t), newFenced(t)
	rapid.Check(t, func(rt *rapid.T) {
		drawAxis := func() Axis {
			a := Axis{Start: rapid.IntRange(0, 9).Draw(rt, "start"), Length: rapid.IntRange(1, 150).Draw(rt, "length"), Scaled: rapid.IntRange(1, 70).Draw(rt, "scaled")}
			a.Offset, a.Out, a.Mirrored = rapid.IntRange(-3, a.Scaled-1).Draw(rt, "offset"), rapid.IntRange(1, 70).Draw(rt, "out"), rapid.Bool().Draw(rt, "mirrored")
			return a
		}
		r := resizer{channels: rapid.SampledFrom([]int{1, rgb}).Draw(rt, "channels"), x: new(filter), y: new(filter)}
		kind := rapid.SampledFrom([]steps.Filter{steps.Bilinear, steps.Bicubic, steps.Lanczos}).Draw(rt, "filter")
		r.x.set(drawAxis(), kind, rapid.SampledFrom([]int{1, 2, 8}).Draw(rt, "reduction"))
		r.y.set(drawAxis(), kind, 1)
		src, rng := picture.Pixels{Stride: (r.x.to - r.x.from) * r.channels, X: r.x.from, Y: r.y.from}, seeded.New(1)
		src.Data = source.last(src.Stride * (r.y.to - r.y.from))
		for i := range src.Data {
			src.Data[i] = byte(min(rng.Below(400), 255))
		}
		portable := make([]byte, len(r.x.first)*len(r.y.first)*r.channels)
		r.run(src, portable)
		for r.vectors = avx2; r.vectors <= bestVectors(); r.vectors++ {
			vector := result.last(len(portable))
			clear(vector)
			r.run(src, vector)
			check.Equal(rt, vector, portable)
		}
	})
}

// fenced is memory after which any access is a fault.
type fenced []byte

func newFenced(t *testing.T) fenced {
	const size = 1 << 20
	memory, err := unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	check.NoError(t, err)
	t.Cleanup(func() { check.NoError(t, unix.Munmap(memory)) })
	check.NoError(t, unix.Mprotect(memory[size:], unix.PROT_NONE))
	return memory[:size]
}

func (f fenced) last(n int) []byte { return f[len(f)-n:] }

func TestNormalizeIsLeftToTheCaller(t *testing.T) {
	data, plain, normalized := pictures.JPEG(1, 20, 10), decoder(t, "center-crop=8"), decoder(t, "center-crop=8,normalize")
	check.True(t, normalized.first().Normalizes() && !plain.first().Normalizes(), "only one of them normalizes")
	check.Equal(t, normalized.mustRun(t, data, 0), plain.mustRun(t, data, 0))
}

func TestBrokenPicturesNameTheCause(t *testing.T) {
	good, d := pictures.JPEG(1, 200, 200), decoder(t, "center-crop=8")
	huge := slices.Clone(good)
	copy(huge[bytes.Index(huge, []byte{0xff, 0xc0})+5:], "\xf0\x00\xf0\x00")
	whole := asPNG(t, make([]byte, 300), Shape{Width: 10, Height: 10})
	for want, data := range map[string][]byte{
		"truncated JPEG":  good[:len(good)-100], // below the crop
		"broken JPEG":     slices.Concat(good[:1500], good[len(good)-2:]),
		"broken PNG":      whole[:len(whole)-30],
		"past the limit":  huge,
		`begins "<html>"`: []byte("<html>"),
		"it has 0 bytes":  nil,
	} {
		_, _, err := d.run(data, 0)
		check.ErrorContains(t, err, want)
	}
	check.Equal(t, d.mustRun(t, append(slices.Clone(good), "trailing junk"...), 0), d.mustRun(t, good, 0))
	check.ErrorContains(t, decoder(t, "decode").Decode(make([]byte, 3), Shape{Width: 1, Height: 1}, good, nil), "200x200", "center-crop")
}

func FuzzDecode(f *testing.F) {
	f.Add(pictures.WithOrientation(pictures.JPEG(1, 40, 30), 6), uint64(1))
	f.Add(corpus.Read(f, []string{corpus.File("animated.webp")})[0], uint64(1))
	for _, encode := range []func(io.Writer, image.Image) error{
		png.Encode, gobmp.Encode,
		func(w io.Writer, m image.Image) error { return gif.Encode(w, m, nil) },
		func(w io.Writer, m image.Image) error { return tiff.Encode(w, m, nil) },
	} {
		var file bytes.Buffer
		check.NoError(f, encode(&file, pictures.Draw(1, 6, 5)))
		f.Add(file.Bytes(), uint64(1))
	}
	d := decoder(f, "random-resized-crop=8,flip")
	f.Fuzz(func(t *testing.T, data []byte, seed uint64) {
		if header, err := picture.ReadHeader(data); err != nil || header.Width*header.Height > 1<<18 {
			return
		}
		if first, _, err := d.run(data, seed); err == nil {
			check.Equal(t, decoder(t, "random-resized-crop=8,flip").mustRun(t, data, seed), first)
		}
	})
}
