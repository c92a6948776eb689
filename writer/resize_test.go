package writer_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/writer"
)

// quarters draws a picture whose quarters have the greys 0 and 80 above, and 160 and 240 below.
func quarters(width, height int) *image.Paletted {
	picture := image.NewPaletted(image.Rect(0, 0, width, height), color.Palette{color.Gray{0}, color.Gray{80}, color.Gray{160}, color.Gray{240}})
	for i := range picture.Pix {
		picture.Pix[i] = byte(i%width*2/width + i/width*2/height*2)
	}
	return picture
}

func TestResizeTurnsPicturesAndTheirMasksUpright(t *testing.T) {
	var photo, mask, uprightMask bytes.Buffer
	check.NoError(t, jpeg.Encode(&photo, quarters(96, 64), nil))
	check.NoError(t, png.Encode(&mask, quarters(96, 64)))
	check.NoError(t, png.Encode(&uprightMask, quarters(64, 96)))
	// The stored quarters in the order in which each EXIF orientation shows them.
	for orientation, order := range map[byte]string{1: "0123", 2: "1032", 3: "3210", 4: "2301", 5: "0213", 6: "2031", 7: "3120", 8: "1302"} {
		exif := append([]byte("MM\x00*\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00"), orientation, 0, 0)
		chunk := append([]byte("eXIf"), exif...)
		taggedPNG := slices.Concat(mask.Bytes()[:33], []byte{0, 0, 0, byte(len(exif))}, binary.BigEndian.AppendUint32(chunk, crc32.ChecksumIEEE(chunk)), mask.Bytes()[33:])
		taggedJPEG := slices.Concat(photo.Bytes()[:2], []byte("\xff\xe1\x00\x1eExif\x00\x00"), exif, photo.Bytes()[2:])
		files := fixture.Files{"alone.png": taggedPNG, "a.jpg": taggedJPEG, "a.seg.png": mask.Bytes(), "a.depth.jpg": photo.Bytes(), "a.upright.png": uprightMask.Bytes()}
		got, err := readBack(t, mustPack(t, files.Write(t), writer.Options{Resize: 32, Stem: writer.FirstDot}).dest)
		check.True(t, err == nil && len(got) == len(files), "%d files: %v", len(got), err)
		for name, data := range got {
			picture, _, err := image.Decode(bytes.NewReader(data))
			check.NoError(t, err)
			size, seen := picture.Bounds().Size(), ""
			for i := range 4 {
				grey, _, _, _ := picture.At(size.X/4+i%2*size.X/2, size.Y/4+i/2*size.Y/2).RGBA()
				seen += string(rune('0' + (grey>>8+40)/80))
			}
			want, wantSize := order, image.Pt(48, 32)
			if name == "a.upright.png" {
				want = "0123"
			}
			if name == "a.upright.png" || orientation >= 5 {
				wantSize = image.Pt(32, 48)
			}
			check.True(t, seen == want && size == wantSize, "orientation %d: %s is %v and shows %s, want %s", orientation, name, size, seen, want)
		}
	}
}

func TestResizeRefusesCoordinatesInPixels(t *testing.T) {
	large, box := pictures.JPEG(0, 90, 60), `{"objects": [{"bbox": [1, 2, 30, 40]}]}`
	files := fixture.Files{
		"small.jpg": pictures.JPEG(0, 20, 20), "small.json": []byte(box),
		"caption.jpg": large, "caption.json": []byte(`{"text": "a \"box\"", "points": 5, "boxes": [], "width": 90, "x": 7}`),
		"shares.jpg": large, "shares.json": []byte(`{"face_bboxes": [[0.1, 0.2, 0.9, 1.01]]}`),
	}
	check.Equal(t, mustPack(t, files.Write(t), writer.Options{Resize: 20}).Samples, 3)
	for _, labels := range [][2]string{
		{"json", box}, {"json", `[{"xmin": 3, "ymin": 4}]`}, {"json", `{"score": NaN, "x": 30, "y": 0}`}, {"boxes.json", "[[1, 2, 30, 40]]"},
		{"xml", "<bndbox><xmin>3</xmin></bndbox>"}, {"keypoints.npy", ""},
	} {
		source := fixture.Files{"a.jpg": large, "a." + labels[0]: []byte(labels[1])}.Write(t)
		expectRefusal(t, source, writer.Options{Resize: 20}, "a."+labels[0]+" has boxes or points", "Options.KeepCoordinates")
		check.Equal(t, mustPack(t, source, writer.Options{Resize: 20, KeepCoordinates: true}).Samples, 1)
	}
}

func TestResizeSmoothsAListOfPicturesAndNoMask(t *testing.T) {
	grey := image.NewGray(image.Rect(0, 0, 100, 100))
	for i := range grey.Pix {
		grey.Pix[i] = byte((i + i/100) % 2 * 255)
	}
	colour := image.NewRGBA(grey.Rect)
	draw.Draw(colour, grey.Rect, grey, image.Point{}, draw.Src)
	var mask, photo bytes.Buffer
	check.NoError(t, errors.Join(png.Encode(&mask, grey), png.Encode(&photo, colour)))
	files := fixture.Files{"chat.0.png": photo.Bytes(), "chat.1.png": photo.Bytes(), "masked.0.png": photo.Bytes(), "masked.1.png": mask.Bytes()}
	got, err := readBack(t, mustPack(t, files.Write(t), writer.Options{Resize: 37, Stem: writer.FirstDot}).dest)
	check.NoError(t, err)
	for name, isSmooth := range map[string]bool{"chat.1.png": true, "masked.1.png": false} {
		picture, err := png.Decode(bytes.NewReader(got[name]))
		check.NoError(t, err)
		level, _, _, _ := picture.At(9, 9).RGBA()
		check.Equal(t, level%0xffff != 0, isSmooth)
	}
}
