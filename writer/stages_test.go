package writer_test

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"testing"

	"golang.org/x/image/bmp"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/writer"
)

func TestResizeShrinksAndCheckLeavesOut(t *testing.T) {
	stripes := image.NewGray(image.Rect(0, 0, 90, 60))
	for i := range stripes.Pix {
		stripes.Pix[i] = byte(i / 7 % 2 * 200)
	}
	var mask, bitmap bytes.Buffer
	check.NoError(t, png.Encode(&mask, stripes))
	check.NoError(t, bmp.Encode(&bitmap, pictures.Draw(0, 40, 80)))
	photo := pictures.JPEG(0, 90, 60)
	files := fixture.Files{"a.jpg": photo, "a.seg.png": mask.Bytes(), "small.jpg": pictures.JPEG(1, 50, 20), "b.bmp": bitmap.Bytes(), "cut.jpg": photo[:len(photo)/2], "cut.txt": nil, "torn.png": mask.Bytes()[:mask.Len()-30]}
	source := files.Write(t)
	expectRefusal(t, source, writer.Options{Resize: 20}, "cut.jpg: truncated JPEG", "Options.Check")

	checked := mustPack(t, source, writer.Options{Check: true})
	check.Equal(t, checked.Broken, []string{"cut", "torn"})
	checked.expectWarnings(t, "left out cut.jpg", "left out torn.png")
	expectContent(t, checked.dest, fixture.Files{"a.jpg": photo, "a.seg.png": mask.Bytes(), "small.jpg": files["small.jpg"], "b.bmp": bitmap.Bytes()})

	got, err := readBack(t, mustPack(t, source, writer.Options{Check: true, Resize: 20}).dest)
	check.NoError(t, err)
	check.Equal(t, got["small.jpg"], files["small.jpg"])
	shapes, decoded := map[string]string{}, map[string]image.Image{}
	for name, data := range got {
		picture, format, err := image.Decode(bytes.NewReader(data))
		check.NoError(t, err)
		shapes[name], decoded[name] = fmt.Sprint(format, picture.Bounds().Size()), picture
	}
	check.Equal(t, shapes, map[string]string{"a.jpg": "jpeg(30,20)", "a.seg.png": "png(30,20)", "small.jpg": "jpeg(50,20)", "b.jpg": "jpeg(20,40)"})
	check.Equal(t, len(bytes.Trim(decoded["a.seg.png"].(*image.Gray).Pix, "\x00\xc8")), 0)
	_, top, _, _ := decoded["a.jpg"].At(15, 1).RGBA()
	_, bottom, _, _ := decoded["a.jpg"].At(15, 18).RGBA()
	check.True(t, top>>8 < 60 && bottom>>8 > 170, "the green runs from %d to %d", top>>8, bottom>>8)
}

func TestRestartMarkersAreAdded(t *testing.T) {
	if err := decode.CanAddRestartMarkers(); err != nil {
		check.Missing(t, "libjpeg-turbo")
	}
	files := fixture.Files{"a.jpg": pictures.JPEG(0, 200, 100), "b.jpg": []byte("no picture")}
	source := files.Write(t)
	marked, err := decode.AddRestartMarkers(files["a.jpg"])
	check.True(t, err == nil && !bytes.Equal(marked, files["a.jpg"]), "no markers: %v", err)
	files["a.jpg"] = marked
	expectContent(t, mustPack(t, source, writer.Options{RestartMarkers: true}).dest, files)
}

func npy(dtype string, shape []int, data string) []byte {
	return append(fields.NPYHeader(dtype, shape), data...)
}

func TestDocumentsAreJoinedIntoSequences(t *testing.T) {
	files := fixture.Files{"a.npy": npy("uint8", []int{3}, "abc"), "b.npy": npy("uint8", []int{6}, "defghi"), "c.npy": npy("float64", []int{0}, ""), "d.npy": npy("uint8", []int{2, 1}, "jk"), "vocabulary.txt": nil}
	want := fixture.Files{
		"a-000000000.npy": npy("uint8", []int{4}, "abcd"), "a-000000000.json": []byte(`{"boundaries":[0,3,4],"documents":["a","b"],"offset":0}`),
		"b-000000001.npy": npy("uint8", []int{4}, "efgh"), "b-000000001.json": []byte(`{"boundaries":[0,4],"documents":["b"],"offset":1}`),
	}
	opts := writer.Options{SequenceLength: 4, Incomplete: writer.Skip}
	expectContent(t, mustPack(t, files.Write(t), opts).dest, want)

	opts.Incomplete = ""
	want["b-000000005.npy"], want["b-000000005.json"] = npy("uint8", []int{4}, "ijk\x00"), []byte(`{"boundaries":[0,1,2,3],"documents":["b","d/0","d/1"],"offset":5}`)
	got := mustPack(t, files.Write(t), opts)
	expectContent(t, got.dest, want)
	got.expectWarnings(t, "only 3 of 4 tokens", `"vocabulary.txt"`)
	check.Equal(t, mustPack(t, saved(t, "b.npy", files["b.npy"]), opts).Samples, 2)

	for want, data := range map[string][]byte{`those of "a" are uint8`: npy("uint16", []int{1}, "xy"), "this is float32": npy("float32", []int{1}, "wxyz"), "e.npy": npy("uint8", []int{9}, "cut")} {
		files["e.npy"] = data
		expectRefusal(t, files.Write(t), opts, want)
	}
}
