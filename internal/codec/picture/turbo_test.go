//go:build cgo

package picture

import (
	"bytes"
	"image"
	"image/jpeg"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

// compareHuffman decodes a random area both ways. Where ours succeeds, the library's must too, with the same pixels.
func compareHuffman(t *testing.T, decoder *turbo, data []byte, rng *seeded.Rand) (wasUsed bool) {
	picture, err := ReadHeader(data)
	if err != nil || picture.format != "JPEG" || picture.Width*picture.Height > 1<<23 {
		return false
	}
	reduction := 1 << max(0, rng.Below(6)-2)
	width, height := int64(picture.Width+reduction-1)/int64(reduction), int64(picture.Height+reduction-1)/int64(reduction)
	area := image.Rect(int(rng.Below(width)), int(rng.Below(height)), int(rng.Below(width)), int(rng.Below(height)))
	area.Max = area.Max.Add(image.Pt(1, 1))
	want := request{data, picture, area, Colors{Channels: 1 + 2*int(rng.Below(2))}}
	var ours, theirs []byte
	decoded, err := decoder.decodeWith(true, want, reduction, &ours)
	if err != nil || decoder.unitsDecoded == 0 {
		return false
	}
	if _, err := decoder.decodeWith(false, want, reduction, &theirs); err != nil {
		// Only a restart interval that was never walked can hide a fault.
		check.True(t, bytes.Contains(data, []byte{0xff, 0xdd}), "only the library fails: %v", err)
		return true
	}
	size := decoded.Stride * area.Dy()
	check.True(t, bytes.Equal(ours[:size], theirs[:size]), "%v at 1/%d differs", area, reduction)
	return true
}

func compareFiles(t *testing.T, files []string, areas int) (used int) {
	needTurbo(t)
	check.True(t, canReplaceHuffman(), "the library does not take our Huffman decoder")
	var decoder turbo
	rng := seeded.New(1)
	for _, file := range files {
		data, err := os.ReadFile(file)
		check.NoError(t, err)
		for range areas {
			if compareHuffman(t, &decoder, data, rng) {
				used++
			}
			damaged := slices.Clone(data)
			damaged[rng.Below(int64(len(data)))] ^= 1 << rng.Below(8)
			compareHuffman(t, &decoder, damaged, rng)
		}
	}
	return used
}

func TestOurHuffmanDecoderChangesNoPixel(t *testing.T) {
	t.Run("codings", func(t *testing.T) {
		dir := t.TempDir()
		check.Python(t, "internal/codec/picture/testdata/jpeg_variants.py", dir)
		files, err := filepath.Glob(filepath.Join(dir, "*.jpg"))
		check.NoError(t, err)
		check.Equal(t, compareFiles(t, files, 20), 72*20)
	})
	t.Run("photos", func(t *testing.T) {
		files := corpus.Photos(t)
		used := compareFiles(t, files, 2)
		check.True(t, used > 2*len(files)*9/10, "it decoded only %d areas", used)
	})
}

// Larger quantizers than a file was made with first saturate its colours, and then overflow the library's sums.
func TestExtremeCoefficientsChangeNoPixel(t *testing.T) {
	needTurbo(t)
	rng, noise := seeded.New(1), image.NewRGBA(image.Rect(0, 0, 70, 24))
	var decoder turbo
	for largest := range int64(255) {
		for i := range noise.Pix {
			noise.Pix[i] = byte(rng.Below(256))
		}
		var file bytes.Buffer
		check.NoError(t, jpeg.Encode(&file, noise, &jpeg.Options{Quality: 100}))
		data := file.Bytes()
		tables := data[bytes.Index(data, []byte{0xff, 0xdb})+4:]
		for i := range 64 {
			tables[1+i], tables[66+i] = byte(1+rng.Below(largest+1)), byte(1+rng.Below(largest+1))
		}
		header, err := ReadHeader(data)
		check.NoError(t, err)
		want := request{data, header, noise.Rect, Colors{Channels: rgb}}
		var ours, theirs []byte
		_, err = decoder.decode(Fastest, want, 1, &ours)
		check.NoError(t, err)
		_, err = decoder.decodeWith(false, want, 1, &theirs)
		check.NoError(t, err)
		check.True(t, bytes.Equal(ours, theirs), "quantizers up to %d give other pixels", largest+1)
	}
}

func FuzzHuffman(f *testing.F) {
	needTurbo(f)
	plain := pictures.JPEG(1, 40, 30)
	f.Add(plain, uint64(1))
	f.Add(slices.Concat(plain[:2], []byte("\xff\xdd\x00\x04\x00\x06"), plain[2:]), uint64(2))
	var decoder turbo
	f.Fuzz(func(t *testing.T, data []byte, seed uint64) { compareHuffman(t, &decoder, data, seeded.New(seed)) })
}
