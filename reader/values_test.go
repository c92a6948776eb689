package reader

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

func TestEveryKindOfFieldThatWebdatasetWrites(t *testing.T) {
	dir := t.TempDir()
	check.Python(t, "reader/testdata/every_field.py", dir)
	r := open(t, dir, Options{Decode: true, NoShuffle: true})
	var kept *Batch
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		batch.Retain()
		kept = batch
	}
	check.NoError(t, r.Close())
	defer kept.Release()
	tensors := kept.Tensors
	check.Equal(t, slices.Sorted(maps.Keys(tensors)), []string{"cls", "npy", "npy.lengths", "npz.a", "ten.0", "ten.0.lengths", "wav", "wav.lengths", "wav.rate"})
	check.Equal(t, [][]int{tensors["npy"].Shape, tensors["wav"].Shape, tensors["npz.a"].Shape}, [][]int{{3, 3, 2}, {3, 3, 1}, {3}})
	check.Equal(t, valuesOf[int32](t, tensors["npy"]), []int32{0, 1, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 0, 0})
	check.Equal(t, valuesOf[int64](t, tensors["npy.lengths"]), []int64{1, 3, 2})
	check.Equal(t, valuesOf[float32](t, tensors["wav"]), []float32{0.5, 0, 0, 0.5, 0.5, 0.5, 0.5, 0.5, 0})
	check.Equal(t, valuesOf[int64](t, tensors["wav.rate"]), []int64{8000, 8000, 8000})
	check.Equal(t, valuesOf[uint16](t, tensors["ten.0"]), []uint16{0, 0, 0, 0, 1, 2, 0, 1, 0})
	values := kept.Samples[2].Values
	check.Equal(t, []any{values["txt.gz"], values["json"], values["pkl"], values["ten.0"]},
		[]any{"éé", map[string]any{"n": json.Number("2")}, nil, Array{DType: "uint16", Shape: []int{2}, Data: []byte{0, 0, 1, 0}}})
}

func npyOf(descr, shape string, size int) []byte {
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }\n", descr, shape)
	return slices.Concat(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header))), []byte(header), bytes.Repeat([]byte{1}, size))
}

func TestAFieldThatCannotBeBatchedIsOneBadSample(t *testing.T) {
	for want, odd := range map[string][]byte{
		"uint8[2 5] cannot be batched with the others' uint8[": npyOf("|u1", "2, 5", 10),
		"int8[2 3] cannot be batched":                          npyOf("|i1", "2, 3", 6),
		"the sample does not have it":                          nil,
		"":                                                     []byte("not an array"),
	} {
		files := noteFiles(6)
		for i, key := range keysUpTo(6) {
			files[key+".npy"] = npyOf("|u1", fmt.Sprint(i, ", 3"), 3*i)
		}
		files["00000.npy"] = odd
		if odd == nil {
			delete(files, "00000.npy")
		}
		source, _ := files.Pack(t, "", writer.Options{NoShuffle: true})
		opts := Options{Decode: true, NoShuffle: true}
		check.ErrorContains(t, epochError(t, open(t, source, opts)), `shard-000000.tar: sample "00000": field npy: `+want)
		opts.SkipBad = true
		for batch, err := range open(t, withoutIndex(t, source), opts).Epoch(t.Context()) {
			check.NoError(t, err)
			check.Equal(t, []any{len(batch.Valid()), batch.Tensors["npy"].Shape}, []any{5, []int{6, 5, 3}})
			check.Equal(t, valuesOf[int64](t, batch.Tensors["npy.lengths"]), []int64{1, 2, 3, 4, 5, 1})
		}
	}
}

// maskedFiles have pictures whose red is 50 times their mask's value, under a name that does not say what they are.
func maskedFiles(t *testing.T, count int) fixture.Files {
	picture, mask := image.NewRGBA(image.Rect(0, 0, 64, 48)), image.NewPaletted(image.Rect(0, 0, 64, 48), slices.Repeat(color.Palette{color.White}, 5))
	for i := range mask.Pix {
		mask.Pix[i] = uint8(i%64/32 + 2*(i/64/24))
		picture.Set(i%64, i/64, color.RGBA{50 * mask.Pix[i], 9, 200, 255})
	}
	files := fixture.Files{}
	for field, m := range map[string]image.Image{".photo": picture, ".png": mask} {
		var file bytes.Buffer
		check.NoError(t, png.Encode(&file, m))
		for _, key := range keysUpTo(count) {
			files[key+field] = file.Bytes()
		}
	}
	return files
}

func TestMasksAndConversionsFollowThePicture(t *testing.T) {
	const rows, pixels = 24, 32 * 32
	files := maskedFiles(t, rows)
	files["00005.png"] = []byte("no mask")
	source, _ := files.Pack(t, "", writer.Options{})
	read := func(opts Options) (*Batch, Tensor) {
		opts.Mask, opts.SkipBad, opts.Image = "png", true, "resize=40,random-resized-crop=32,flip"+opts.Image
		for batch, err := range open(t, source, opts).Epoch(t.Context()) {
			check.NoError(t, err)
			batch.Retain()
			t.Cleanup(batch.Release)
			return batch, batch.Tensors["image"]
		}
		panic("no batch")
	}
	batch, plain := read(Options{})
	mask, apart := batch.Tensors["mask"], 0
	check.Equal(t, []any{len(batch.Valid()), mask.Shape}, []any{rows - 1, []int{rows, 32, 32}})
	for i, value := range mask.Data {
		if math.Abs(float64(plain.Data[3*i])-50*float64(value)) > 25 {
			apart++
		}
	}
	check.True(t, apart < len(mask.Data)/20, "%d of %d pixels differ from their mask", apart, len(mask.Data))

	mean, std := []float32{0.1, 0.2, 0.3}, []float32{0.5}
	batch, converted := read(Options{Image: ",normalize", ChannelsFirst: true, Mean: mean, Std: std, CacheDecoded: true, DecodedMemory: 1 << 20})
	check.Equal(t, []any{converted.Shape, batch.Tensors["mask"].Data}, []any{[]int{rows, 3, 32, 32}, mask.Data})
	for i, value := range valuesOf[float32](t, converted) {
		row, channel, pixel := i/(3*pixels), i/pixels%3, i%pixels
		check.True(t, value == (float32(plain.Data[(row*pixels+pixel)*3+channel])/255-mean[channel])/std[0], "value %d is %v", i, value)
	}
	_, halves := read(Options{Image: ",grey", DType: "float16"})
	check.Equal(t, []any{halves.DType, halves.Shape, len(halves.Data)}, []any{"float16", []int{rows, 32, 32, 1}, 2 * rows * pixels})

	for want, opts := range map[string]Options{
		"need Options.Image": {DType: "float16"},
		"unknown dtype":      {Image: "decode", DType: "half"},
		"not uint8":          {Image: "normalize", DType: "uint8"},
		"neither one number": {Image: "normalize", Mean: []float32{1, 2}},
		"above 0":            {Image: "normalize", Std: []float32{0}},
		"so add that":        {Image: "decode", Mean: mean},
	} {
		_, err := Open(t.Context(), source, opts)
		check.ErrorContains(t, err, ErrOptions.Error(), want)
	}
}
