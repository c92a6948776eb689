package decode

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"image"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
)

// releasedSteps lists the usual recipes, and every chain of up to three of the steps that the released commit
// 6788645 had.
func releasedSteps() []string {
	lists := []string{"decode", "random-resized-crop=224,flip,normalize", "resize=256,center-crop=224", "resize=256,random-resized-crop=224,flip",
		"gray,resize=9,background=102030,flip", "ignore-exif,center-crop=50,random-resized-crop=7"}
	names := []string{"flip", "resize=12", "resize=83", "center-crop=21", "center-crop=100", "random-resized-crop=10", "random-resized-crop=64"}
	for _, a := range names {
		for _, b := range names {
			for _, c := range append([]string{"decode"}, names...) {
				lists = append(lists, a+","+b+","+c)
			}
		}
	}
	return lists
}

func pngWithOrientation(file []byte, orientation byte) []byte {
	chunk := append([]byte("eXIfMM\x00*\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00"), orientation, 0, 0, 0, 0, 0, 0)
	chunk = binary.BigEndian.AppendUint32(chunk, crc32.ChecksumIEEE(chunk))
	return slices.Concat(file[:33], []byte{0, 0, 0, byte(len(chunk) - 8)}, chunk, file[33:])
}

// The golden files were written by the released code. Saved states must resume into the same crops, and decoded caches
// must keep their keys and their meaning.
func TestReleasedStepsKeepTheirPixelsMasksAndCacheKeys(t *testing.T) {
	drawn, mask := pictures.Draw(1, 131, 94), image.NewGray(image.Rect(0, 0, 131, 94))
	for i := range mask.Pix {
		mask.Pix[i], drawn.Pix[4*i+3] = byte(i*7), byte(min(255, i/3))
	}
	maskFile, png, jpeg := encodePNG(t, mask), encodePNG(t, (*image.NRGBA)(drawn)), pictures.JPEG(1, 131, 94)
	for format, turned := range map[string]func(orientation byte) []byte{
		"png":  func(n byte) []byte { return pngWithOrientation(png, n) },
		"jpeg": func(n byte) []byte { return pictures.WithOrientation(jpeg, n) },
	} {
		t.Run(format, func(t *testing.T) {
			if format == "jpeg" {
				needTurbo(t)
			}
			var lines bytes.Buffer
			sum := sha256.New()
			for n, text := range releasedSteps() {
				d := decoder(t, text)
				for seed := range uint64(4) {
					data := turned(byte(1 + (n+3*int(seed))%8))
					row := d.mustDecode(t, data, maskFile, seeded.New(seed, uint64(n)).Uint64(), nil)[0]
					sum.Write(row.MaskPixels)
					sum.Write(row.Pixels)
				}
				if kept, err := d.first().Split(); err == nil {
					fmt.Fprint(sum, kept)
				}
				if n < 6 || strings.HasSuffix(text, ",random-resized-crop=64") { // a line for each first two steps
					fmt.Fprintf(&lines, "%x up to %s\n", sum.Sum(nil)[:8], text)
					sum.Reset()
				}
			}
			check.Golden(t, "released-steps-"+format+".txt", lines.Bytes())
		})
	}
}
