package reader

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/writer"
)

func TestABatchOfPaddingHasTheUsualTensors(t *testing.T) {
	source, _ := photoFiles(40).Pack(t, "", writer.Options{NoShuffle: true})
	stages := []Stage{
		Filter("cls", func(class int64, _ *rand.Rand) (bool, error) { return class >= 14 && class < 19, nil }),
		Map("cls", "twice", func(class int64, _ *rand.Rand) ([]int32, error) { return []int32{int32(class), int32(class)}, nil }),
	}
	for _, padding := range []Padding{PaddingFill, PaddingDrop} {
		var log fixture.Log
		r := open(t, source, Options{BatchSize: 4, NoShuffle: true, Image: "center-crop=8", DType: "float32", Stages: stages, Padding: padding, Logger: log.Logger()})
		var classes []int64
		for batch, err := range r.Epoch(t.Context()) {
			check.NoError(t, err)
			rows := map[Padding]int{PaddingFill: 4, PaddingDrop: len(batch.Valid())}[padding]
			check.Equal(t, slices.Sorted(maps.Keys(batch.Tensors)), []string{"cls", "image", "twice", "twice.lengths"})
			image := batch.Tensors["image"]
			check.Equal(t, []any{len(batch.Samples), image.Shape, len(image.Data), batch.Tensors["twice"].Shape}, []any{rows, []int{rows, 8, 8, 3}, rows * 768, []int{rows, 2}})
			classes = append(classes, valuesOf[int64](t, batch.Tensors["cls"])[:len(batch.Valid())]...)
		}
		check.Equal(t, []any{classes, r.Stats().Batches, r.Stats().Filtered}, []any{[]int64{14, 15, 16, 17, 18}, int64(10), int64(35)})
		readEpoch(t, r, nil)
		check.Equal(t, log.Count("87% of the rows are padding"), map[Padding]int{PaddingFill: 1}[padding])
	}
}

func TestAFilterSeesThatAFieldIsMissing(t *testing.T) {
	files := noteFiles(6)
	delete(files, "00002.note")
	source, _ := files.Pack(t, "", writer.Options{})
	opts := Options{Fields: []string{"json", "note"}}
	check.ErrorContains(t, epochError(t, open(t, source, opts)), "field note: the sample does not have it")
	opts.Stages = []Stage{Filter("note", func(note []byte, _ *rand.Rand) (bool, error) { return note != nil, nil })}
	check.Equal(t, len(keysOf(readEpoch(t, open(t, source, opts), nil))), 5)
	opts.Stages = []Stage{Filter("note", func([]byte, *rand.Rand) (bool, error) { return true, nil })}
	check.ErrorContains(t, epochError(t, open(t, source, opts)), "field note: the sample does not have it")
}

func TestArraysArePaddedWithAValueAndMayBeEmpty(t *testing.T) {
	source, _ := fixture.Files{
		"0.npy": npyOf("<f8", "0,", 0), "1.npy": npyOf("|i1", "2, 2", 4), "2.npy": npyOf("|i1", "1, 2", 2), "3.npy": npyOf("<f8", "0,", 0),
	}.Pack(t, "", writer.Options{NoShuffle: true})
	opts := Options{BatchSize: 3, Decode: true, NoShuffle: true, PadValue: 7, PadValues: map[string]float64{"npy": -100}, Workers: 1}
	for batch, err := range open(t, source, opts).Epoch(t.Context()) {
		check.NoError(t, err)
		if boxes := batch.Tensors["npy"]; batch.Step == 0 {
			check.Equal(t, valuesOf[int8](t, boxes), []int8{-100, -100, -100, -100, 1, 1, 1, 1, 1, 1, -100, -100})
			check.Equal(t, valuesOf[int64](t, batch.Tensors["npy.lengths"]), []int64{0, 2, 1})
		} else {
			check.Equal(t, []any{boxes.DType, boxes.Shape}, []any{"int8", []int{1, 0, 2}})
		}
	}
	opts.PadValue, opts.PadValues = 200, nil
	check.ErrorContains(t, epochError(t, open(t, source, opts)), "npy is int8, which cannot be padded with 200")
}

func TestPadValuesMatchATensorAndLeaveSoundSilent(t *testing.T) {
	wav := func(frames byte) []byte {
		return fmt.Appendf(nil, "RIFF%c\x00\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00\x40\x1f\x00\x00\x80\x3e\x00\x00\x02\x00\x10\x00data%c\x00\x00\x00%s", 36+2*frames, 2*frames, strings.Repeat("\x00\x40", int(frames)))
	}
	source, _ := fixture.Files{
		"0.labels.npy": npyOf("|i1", "2,", 2), "0.wav": wav(2), "1.labels.npy": npyOf("|i1", "1,", 1), "1.wav": wav(1),
	}.Pack(t, "", writer.Options{NoShuffle: true, Stem: writer.FirstDot})
	for _, opts := range []Options{{PadValue: -100}, {PadValues: map[string]float64{"labels": -100}}, {PadValues: map[string]float64{"labels": 5, "labels.npy": -100}}} {
		opts.Decode, opts.NoShuffle = true, true
		for batch, err := range open(t, source, opts).Epoch(t.Context()) {
			check.NoError(t, err)
			check.Equal(t, []any{valuesOf[int8](t, batch.Tensors["labels.npy"]), valuesOf[float32](t, batch.Tensors["wav"])}, []any{[]int8{1, 1, 1, -100}, []float32{0.5, 0.5, 0.5, 0}})
		}
	}
	check.ErrorContains(t, epochError(t, open(t, source, Options{Decode: true, PadValues: map[string]float64{"label": -100}})), `names "label"`, "labels.npy")
	check.ErrorContains(t, epochError(t, open(t, source, Options{Decode: true, Fields: []string{"wav"}, PadValue: -1})), "does not apply to sound")
	check.ErrorContains(t, epochError(t, open(t, source, Options{Pack: map[string]int{"labels.npy": 4}, PadValues: map[string]float64{"npy": 1}})), `names "npy"`)
}

func TestABatchOfEmptyArraysHasOneTypeWhicheverBatchIsSlow(t *testing.T) {
	source, _ := fixture.Files{
		"0.npy": npyOf("<f8", "0,", 0), "1.npy": npyOf("|i1", "1, 2", 2), "2.npy": npyOf("<f8", "0,", 0), "3.npy": npyOf("<f8", "0,", 0),
	}.Pack(t, "", writer.Options{NoShuffle: true})
	for _, slow := range []string{"0", "1", "2"} {
		delay := Filter("", func(s Sample, _ *rand.Rand) (bool, error) {
			if s.Key == slow {
				time.Sleep(30 * time.Millisecond)
			}
			return true, nil
		})
		var types []string
		for batch, err := range open(t, source, Options{BatchSize: 1, Decode: true, NoShuffle: true, Workers: 4, Stages: []Stage{delay}}).Epoch(t.Context()) {
			check.NoError(t, err)
			types = append(types, batch.Tensors["npy"].DType)
		}
		check.Equal(t, types, []string{"float64", "int8", "int8", "int8"})
	}
}

func TestTheLastPackedSequenceHasItsTrueLength(t *testing.T) {
	source, _ := fixture.Files{"a.npy": npyOf("|u1", "6,", 6)}.Pack(t, "", writer.Options{SequenceLength: 4, NoShuffle: true})
	for _, fields := range [][]string{nil, {"npy"}} {
		for batch, err := range open(t, source, Options{Decode: true, NoShuffle: true, PadValue: 9, Fields: fields}).Epoch(t.Context()) {
			check.NoError(t, err)
			check.Equal(t, []any{valuesOf[int64](t, batch.Tensors["npy.lengths"]), batch.Tensors["npy"].Data}, []any{[]int64{4, 2}, []byte{1, 1, 1, 1, 1, 1, 9, 9}})
			check.Equal(t, len(batch.Samples[1].Fields), 2-len(fields))
		}
	}
}

func TestSoundSamplesAreNotAdvisedAway(t *testing.T) {
	source, _ := fixture.Files{"0.jpg": pictures.JPEG(0, 40, 30), "1.jpg": pictures.JPEG(1, 30, 40)}.Pack(t, "", writer.Options{})
	err := epochError(t, open(t, source, Options{Image: "decode"}))
	check.ErrorContains(t, err, "center-crop")
	check.True(t, !strings.Contains(err.Error(), "skip"), "got %v", err)
}

func TestATensorLivesByItself(t *testing.T) {
	source, _ := photoFiles(40).Pack(t, "", writer.Options{NoShuffle: true})
	r := open(t, source, Options{BatchSize: 2, NoShuffle: true, Image: "center-crop=64"})
	var classes []Tensor
	images := map[uintptr]bool{}
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		batch.Tensors["cls"].Retain()
		classes, images[batch.Tensors["image"].Pointer] = append(classes, batch.Tensors["cls"]), true
	}
	check.NoError(t, r.Close())
	check.True(t, len(images) <= int(r.pipeline.Budget.InFlight())+1, "20 batches took %d buffers for pictures", len(images))
	for step, tensor := range classes {
		check.Equal(t, valuesOf[int64](t, tensor), []int64{int64(2 * step), int64(2*step + 1)})
		tensor.Release()
	}
}

func TestDecodedValuesCountInTheBudget(t *testing.T) {
	zipped := func(text string) []byte {
		var file bytes.Buffer
		w := gzip.NewWriter(&file)
		fmt.Fprint(w, text)
		check.NoError(t, w.Close())
		return file.Bytes()
	}
	texts, megabyte := fixture.Files{}, zipped(strings.Repeat("a", 1<<20))
	for _, key := range keysUpTo(12) {
		texts[key+".txt.gz"] = megabyte
	}
	for _, files := range []fixture.Files{texts, {"a.json.gz": zipped("[" + strings.Repeat("{},", 100_000) + "{}]")}} {
		source, _ := files.Pack(t, "", writer.Options{})
		opts := Options{Decode: true, Memory: 16 << 20, SkipBad: true}
		check.ErrorContains(t, epochError(t, open(t, source, opts)), "Options.Memory 16 MiB is too small for batches whose fields decode to", "raise it to")
		opts.Memory = 256 << 20
		check.Equal(t, len(keysOf(readEpoch(t, open(t, source, opts), nil))), len(files))
	}
	// Batches that fit one at a time wait their turn.
	source, _ := texts.Pack(t, "", writer.Options{})
	check.Equal(t, sortedKeys(readEpoch(t, open(t, source, Options{BatchSize: 3, Decode: true, Memory: 16 << 20, Workers: 4}), nil)), keysUpTo(12))
}
