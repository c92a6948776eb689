package reader

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

func TestPackedFieldsLieSideBySide(t *testing.T) {
	files, all := documents(200)
	for name, file := range maps.Clone(files) {
		files[strings.Replace(name, ".", ".copy.", 1)] = file
	}
	source, _ := files.Pack(t, "", writer.Options{})
	negate := Map("npy", "labels", func(tokens []int32, _ *rand.Rand) (labels []int32, _ error) {
		for _, token := range tokens {
			labels = append(labels, -token)
		}
		return labels, nil
	})
	opts := Options{BatchSize: 4, Pack: map[string]int{"npy": 64, "copy.npy": 64, "labels": 64}, PackFirst: "npy", Stages: []Stage{negate}, PadValues: map[string]float64{"labels": -100}}
	_, err := Open(t.Context(), source, opts)
	check.ErrorContains(t, err, "documents are longer than a row of 64 tokens")

	for tooLong, isLost := range map[TooLong]func(token int32) bool{
		TooLongSplit:    func(int32) bool { return false },
		TooLongTruncate: func(token int32) bool { return token%1000 >= 64 },
		TooLongDrop:     func(token int32) bool { return slices.Contains(all, token/1000*1000+64) },
	} {
		var got []int32
		opts.TooLong = tooLong
		readInLegs(t, source, opts, []int{2, 3}, func(batch *Batch) {
			check.Equal(t, slices.Sorted(maps.Keys(batch.Tensors)), []string{"copy.npy", "labels", "npy", "npy.positions", "npy.segments"})
			tokens, labels := numbersOf[int32](t, batch.Tensors["npy"]), numbersOf[int32](t, batch.Tensors["labels"])
			check.Equal(t, numbersOf[int32](t, batch.Tensors["copy.npy"]), tokens)
			for i, token := range tokens {
				if token == 0 {
					check.Equal(t, labels[i], -100)
					continue
				}
				check.Equal(t, labels[i], -token)
				got = append(got, token)
			}
		})
		check.Equal(t, slices.Sorted(slices.Values(got)), slices.DeleteFunc(slices.Clone(all), isLost))
	}
}

func TestPackedFieldsMustBeEquallyLong(t *testing.T) {
	files, _ := documents(2)
	files["00000.labels.npy"], files["00001.labels.npy"] = files["00000.npy"], append(fields.NPYHeader("uint8", []int{2}), 1, 2)
	source, _ := files.Pack(t, "", writer.Options{})
	r := open(t, source, Options{Pack: map[string]int{"npy": 8, "labels.npy": 8}, PackFirst: "npy"})
	check.ErrorContains(t, epochError(t, r), `sample "00001": field labels.npy: it has 2 tokens, and the column npy.length says 0`)
}

func TestAPackedDocumentKeepsItsPictureAndIsFilteredWhole(t *testing.T) {
	files, all := documents(60)
	maps.Copy(files, photoFiles(60))
	source, _ := files.Pack(t, "", writer.Options{})
	isKept := func(key string) bool { return key[4] != '3' }
	opts := Options{BatchSize: 2, Pack: map[string]int{"npy": 32}, Image: "center-crop=8", Stages: []Stage{
		Filter("", func(s Sample, _ *rand.Rand) (bool, error) { return isKept(s.Key), nil }),
		Map("", "number", func(s Sample, _ *rand.Rand) (int64, error) { return strconv.ParseInt(s.Key, 10, 64) }),
	}}
	var got []int32
	keys := readInLegs(t, source, opts, []int{1}, func(batch *Batch) {
		check.Equal(t, batch.Tensors["image"].Shape, []int{len(batch.Samples), 8, 8, 3})
		for row, number := range numbersOf[int64](t, batch.Tensors["number"]) {
			check.Equal(t, batch.Samples[row].Key, keysUpTo(60)[number])
		}
		got = append(got, slices.DeleteFunc(numbersOf[int32](t, batch.Tensors["npy"]), func(token int32) bool { return token == 0 })...)
	})
	check.Equal(t, slices.Sorted(slices.Values(keys)), slices.DeleteFunc(keysUpTo(60), func(key string) bool { return !isKept(key) }))
	check.Equal(t, slices.Sorted(slices.Values(got)), slices.DeleteFunc(all, func(token int32) bool { return (token/1000-1)%10 == 3 }))
}

func TestTokensOfSeveralTypesArePackedAsInt64(t *testing.T) {
	files := fixture.Files{}
	for n, dtype := range []string{"uint16", "int32", "int8", "float32"} {
		token, _ := fields.EncodeNumber(dtype, []float64{65535, 70000, -3, 1}[n])
		files[fmt.Sprint(n, ".npy")] = slices.Concat(fields.NPYHeader(dtype, []int{2}), token, token)
	}
	source, _ := files.Pack(t, "", writer.Options{})
	opts := Options{BatchSize: 1, Pack: map[string]int{"npy": 8}}
	check.ErrorContains(t, epochError(t, open(t, source, opts)), `sample "3"`, "its tokens are float32")
	opts.SkipBad = true
	var got []int64
	for batch, err := range open(t, source, opts).Epoch(t.Context()) {
		check.NoError(t, err)
		got = append(got, numbersOf[int64](t, batch.Tensors["npy"])...)
	}
	check.Equal(t, slices.Sorted(slices.Values(got)), []int64{-3, -3, 0, 0, 65535, 65535, 70000, 70000})
}
