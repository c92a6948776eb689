package decode

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image/jpeg"
	"image/png"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
)

func glob(t testing.TB, pattern ...string) []string {
	files, err := filepath.Glob(filepath.Join(pattern...))
	check.True(t, err == nil && len(files) > 0, "no files are %s: %v", pattern, err)
	return files
}

var kindsDir string

// kind is the path of a file that kinds.py wrote, once for all tests.
func kind(t testing.TB, name string) string {
	if kindsDir == "" {
		dir := filepath.Join(os.Getenv("SHARDCTL_CACHE"), "kinds") // check.Main removes it
		check.NoError(t, os.MkdirAll(dir, 0o777))
		check.Python(t, "internal/decode/testdata/kinds.py", dir)
		kindsDir = dir
	}
	return filepath.Join(kindsDir, name)
}

func allKinds(t testing.TB) []string {
	needTurbo(t)
	if !hasLibwebp() || !hasLibtiff() {
		check.Missing(t, "libwebp or libtiff")
	}
	return append(glob(t, kind(t, "*")), glob(t, "testdata", "cjpeg", "*.jpg")...)
}

// compareWithPillow allows Go's decoders their own limit, since they do not smooth colour; 0 leaves them out.
func compareWithPillow(t *testing.T, files []string, size, crop string, libraryLimit, goLimit float64) {
	want := check.Python(t, "internal/decode/testdata/pillow.py", append([]string{size, crop}, files...)...)
	decoders := []*Decoder{decoder(t, "decode"), decoder(t, "grey,background=204060"), decoder(t, "resize="+size+",center-crop="+crop)}
	for n, data := range readFiles(t, files) {
		name := filepath.Base(files[n])
		for _, d := range decoders {
			length := 0
			for _, d.useLibraries = range []bool{true, false} {
				limit := libraryLimit
				if !d.useLibraries {
					limit = goLimit
				}
				if limit == 0 || (!d.useLibraries && strings.Contains(name, ".lib")) {
					continue
				}
				got, _, err := d.run(data, 0)
				check.True(t, err == nil, "%s: %v", name, err)
				if length = len(got); meanDifference(got, want[:length]) > limit {
					t.Errorf("%s, %v, libraries %t: %.2f levels from Pillow", name, d.steps, d.useLibraries, meanDifference(got, want[:length]))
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
		compareWithPillow(t, glob(t, check.SharedData(t, "images"), "*", "*.*"), "256", "224", 1, 2)
	})
	t.Run("photos", func(t *testing.T) { compareWithPillow(t, photoFiles(t)[:40], "256", "224", 1, 0) })
}

func TestPlainPNGsTakeTheFastPathAndChangeNoPixel(t *testing.T) {
	if !hasCgo {
		t.Skip("this build has only Go's decoder")
	}
	fast, slow := decoder(t, "decode"), decoder(t, "decode")
	slow.useLibraries = false
	for _, data := range readFiles(t, glob(t, kind(t, "*-depth8-interlaced0.png"))) {
		picture, err := readHeader(data)
		check.NoError(t, err)
		whole, ok := fast.decodePlainPNG(data, picture)
		check.True(t, ok, "colour type %d was left to Go", data[pngColorsAt])
		check.Equal(t, fast.mustRun(t, data, 0), slow.mustRun(t, data, 0))
		size := whole.stride * picture.Height
		ours, theirs := make([]byte, size+1), make([]byte, size+1)
		for _, length := range []int{size - 1, size + 1, size} {
			check.Equal(t, inflateInGo(ours[:length], fast.compressed), length == size)
			check.Equal(t, inflate(theirs[:length], fast.compressed), length == size)
		}
		check.Equal(t, ours[:size], theirs[:size])
	}
}

func TestIgnoringEXIFGivesTheStoredPicture(t *testing.T) {
	d, plain := decoder(t, "ignore-exif"), readFiles(t, []string{kind(t, "RGB.bmp")})[0]
	for _, data := range readFiles(t, glob(t, kind(t, "turned?.[ptw]*"))) {
		check.Equal(t, d.mustRun(t, data, 0), d.mustRun(t, plain, 0))
	}
}

func TestCutAndDamagedFilesOfEveryKind(t *testing.T) {
	files, d, rng := allKinds(t), decoder(t, "center-crop=8"), seeded.New(1)
	for n, data := range readFiles(t, files) {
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
			if picture, err := readHeader(damaged); err == nil && picture.Width*picture.Height < 1<<20 {
				_, _, _ = d.run(damaged, 0)
			}
		}
	}
}

func TestThePixelLimitComesBeforeMemory(t *testing.T) {
	const side = 16000
	big, little := binary.BigEndian, binary.LittleEndian
	d := decoder(t, "center-crop=8")
	for name, enlarge := range map[string]func(data []byte){
		"RGB-0-0.jpg":          func(b []byte) { big.PutUint32(b[bytes.Index(b, []byte{0xff, 0xc0})+5:], side<<16|side) },
		"two-frames.png":       func(b []byte) { big.PutUint64(b[pngWidthAt:], side<<32|side) },
		"RGB-0.webp":           func(b []byte) { little.PutUint32(b[26:], side<<16|side) },
		"RGB-1.webp":           func(b []byte) { little.PutUint32(b[21:], side<<14|side) },
		"RGBA-0-animated.webp": func(b []byte) { little.PutUint16(b[24:], side); little.PutUint16(b[27:], side) },
		"clear.gif":            func(b []byte) { little.PutUint32(b[6:], side<<16|side) },
		"RGB.bmp":              func(b []byte) { little.PutUint64(b[18:], side<<32|side) },
		"planes.libtiff.tif":   func(b []byte) { big.PutUint32(b[18:], side); big.PutUint32(b[30:], side) },
	} {
		data := readFiles(t, []string{kind(t, name)})[0]
		enlarge(data)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		check.ErrorContains(t, d.Decode(make([]byte, 8*8*rgb), Shape{8, 8}, data, nil), "past the limit")
		check.ErrorContains(t, d.Mask(make([]byte, 8*8), Shape{8, 8}, data, Origin{}, nil), "past the limit")
		runtime.ReadMemStats(&after)
		check.True(t, after.TotalAlloc-before.TotalAlloc < 1<<20, "%s took %d bytes", name, after.TotalAlloc-before.TotalAlloc)
	}
	_, _, err := decoder(t, "resize=8192,center-crop=8").run(pictures.JPEG(0, 300, 1), 0)
	check.ErrorContains(t, err, "past the limit")
}

func TestEncodeJPEG(t *testing.T) {
	shape := Shape{77, 45}
	var file bytes.Buffer
	check.NoError(t, png.Encode(&file, pictures.Draw(1, shape.Width, shape.Height)))
	for _, steps := range []string{"decode", "grey"} {
		d := decoder(t, steps)
		pixels := d.mustRun(t, file.Bytes(), 0)
		for _, encode := range []func([]byte, Shape, int) ([]byte, error){EncodeJPEG, encodeInGo} {
			worse := 255.0
			for _, quality := range []int{30, 95} {
				data, err := encode(pixels, shape, quality)
				check.NoError(t, err)
				again, _ := encode(pixels, shape, quality)
				check.Equal(t, again, data)
				_, err = jpeg.Decode(bytes.NewReader(data))
				check.NoError(t, err)
				difference := meanDifference(d.mustRun(t, data, 0), pixels)
				check.True(t, difference < worse && (quality == 30 || difference < 5), "%s at %d: %.1f levels apart", steps, quality, difference)
				worse = difference
			}
		}
		for want, quality := range map[string]int{"quality": 0, fmt.Sprint(len(pixels)-1, " bytes"): 90} {
			_, err := EncodeJPEG(pixels[1:], shape, quality)
			check.ErrorContains(t, err, want)
		}
	}
}
