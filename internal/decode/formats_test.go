package decode

import (
	"bytes"
	"encoding/binary"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

// compareWithPillow allows Go's decoders their own limit, since they do not smooth colour; 0 leaves them out.
func compareWithPillow(t *testing.T, files []string, size, crop string, libraryLimit, goLimit float64) {
	want := check.Python(t, "internal/decode/testdata/pillow.py", append([]string{size, crop}, files...)...)
	decoders := []*Decoder{decoder(t, "decode"), decoder(t, "grey,background=204060"), decoder(t, "ignore-alpha"), decoder(t, "resize="+size+",center-crop="+crop)}
	for n, data := range corpus.Read(t, files) {
		name := filepath.Base(files[n])
		for _, d := range decoders {
			length := 0
			// libtiff multiplies the colours by their alpha, and so loses what is stored under it.
			losesColors := d.first().IgnoresAlpha && strings.Contains(name, ".libtiff")
			for _, d.files.Engine = range []picture.Engine{picture.Fastest, picture.GoOnly} {
				limit := libraryLimit
				if d.files.Engine == picture.GoOnly {
					limit = goLimit
				}
				if limit == 0 || (d.files.Engine == picture.GoOnly && strings.Contains(name, ".lib")) {
					continue
				}
				got, _, err := d.run(data, 0)
				check.True(t, err == nil, "%s: %v", name, err)
				length = len(got)
				if meanDifference(got, want[:length]) > limit && !losesColors {
					t.Errorf("%s, %v, engine %d: %.2f levels from Pillow", name, d.first(), d.files.Engine, meanDifference(got, want[:length]))
				}
			}
			want = want[length:]
		}
	}
	check.Equal(t, len(want), 0)
}

func TestMatchesPillow(t *testing.T) {
	needTurbo(t)
	t.Run("kinds", func(t *testing.T) { compareWithPillow(t, allKinds(t), "64", "56", 0.6, 2.5) })
	t.Run("images", func(t *testing.T) {
		compareWithPillow(t, corpus.Glob(t, check.SharedData(t, "images"), "*", "*.*"), "256", "224", 1, 2)
	})
	t.Run("photos", func(t *testing.T) { compareWithPillow(t, corpus.Photos(t)[:40], "256", "224", 1, 0) })
}

func TestIgnoringEXIFGivesTheStoredPicture(t *testing.T) {
	d, plain := decoder(t, "ignore-exif"), corpus.Read(t, []string{corpus.Kind(t, "RGB.bmp")})[0]
	for _, data := range corpus.Read(t, corpus.Glob(t, corpus.Kind(t, "turned?.[ptw]*"))) {
		check.Equal(t, d.mustRun(t, data, 0), d.mustRun(t, plain, 0))
	}
}

func TestCutAndDamagedFilesOfEveryKind(t *testing.T) {
	files, d, rng := allKinds(t), decoder(t, "center-crop=8"), seeded.New(1)
	for n, data := range corpus.Read(t, files) {
		for _, length := range []int{3, 13, 30, len(data) / 5} {
			_, _, err := d.run(data[:length:length], 0)
			isFirstFrameWhole := err == nil && bytes.Equal(d.mustRun(t, data[:length], 0), d.mustRun(t, data, 0)) && strings.Contains(files[n], "two-frames")
			if err == nil && !isFirstFrameWhole {
				t.Errorf("%s passes when cut to %d bytes", filepath.Base(files[n]), length)
			}
		}
		for range 6 { // either verdict will do, but no panic
			damaged := slices.Clone(data)
			damaged[rng.Below(min(200, int64(len(data))))] ^= 1 << rng.Below(8)
			if header, err := picture.ReadHeader(damaged); err == nil && header.Width*header.Height < 1<<20 {
				_, _, _ = d.run(damaged, 0)
			}
		}
	}
}

func TestThePixelLimitComesBeforeMemory(t *testing.T) {
	const side = 16000
	big, little := binary.BigEndian, binary.LittleEndian
	d, small := decoder(t, "center-crop=8"), pictures.JPEG(0, 8, 8)
	for name, enlarge := range map[string]func(data []byte){
		"RGB-0-0.jpg":          func(b []byte) { big.PutUint32(b[bytes.Index(b, []byte{0xff, 0xc0})+5:], side<<16|side) },
		"two-frames.png":       func(b []byte) { big.PutUint64(b[16:], side<<32|side) },
		"RGB-0.webp":           func(b []byte) { little.PutUint32(b[26:], side<<16|side) },
		"RGB-1.webp":           func(b []byte) { little.PutUint32(b[21:], side<<14|side) },
		"RGBA-0-animated.webp": func(b []byte) { little.PutUint16(b[24:], side); little.PutUint16(b[27:], side) },
		"clear.gif":            func(b []byte) { little.PutUint32(b[6:], side<<16|side) },
		"RGB.bmp":              func(b []byte) { little.PutUint64(b[18:], side<<32|side) },
		"planes.libtiff.tif":   func(b []byte) { big.PutUint32(b[18:], side); big.PutUint32(b[30:], side) },
	} {
		data := corpus.Read(t, []string{corpus.Kind(t, name)})[0]
		enlarge(data)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		check.ErrorContains(t, d.Decode(make([]byte, 8*8*rgb), Shape{Width: 8, Height: 8}, data, nil), "past the limit")
		rows, err := d.rowsFor(small, data)
		check.NoError(t, err)
		_, err = d.DecodeViews(rows, 0, nil)
		check.ErrorContains(t, err, "past the limit")
		runtime.ReadMemStats(&after)
		check.True(t, after.TotalAlloc-before.TotalAlloc < 1<<20, "%s took %d bytes", name, after.TotalAlloc-before.TotalAlloc)
	}
	_, _, err := decoder(t, "resize=8192,center-crop=8").run(pictures.JPEG(0, 300, 1), 0)
	check.ErrorContains(t, err, "past the limit")
}

func allKinds(t testing.TB) []string {
	if len(picture.Libraries()) < 3 {
		check.Missing(t, "libjpeg-turbo, libwebp or libtiff")
	}
	return corpus.Kinds(t)
}
