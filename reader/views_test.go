package reader

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/writer"
)

func firstBatch(t *testing.T, source string, opts Options) *Batch {
	for batch, err := range open(t, source, opts).Epoch(t.Context()) {
		check.NoError(t, err)
		batch.Retain()
		t.Cleanup(batch.Release)
		return batch
	}
	panic("no batch")
}

func TestViewsTheirMasksAndTheirGeometry(t *testing.T) {
	files := maskedFiles(t, 6)
	files["00001.photo"] = []byte("broken")
	source, _ := files.Pack(t, "", writer.Options{NoShuffle: true})
	const steps = "resize=40,random-resized-crop=16,flip"
	opts := Options{NoShuffle: true, SkipBad: true, Mask: "png", Geometry: true, Image: steps, Views: []View{{Name: "local", Steps: slices.Repeat([]string{steps}, 3)}}}
	batch := firstBatch(t, source, opts)
	shapes := map[string][]int{}
	for name, tensor := range batch.Tensors {
		shapes[name] = tensor.Shape
	}
	check.Equal(t, shapes, map[string][]int{
		"image": {6, 16, 16, 3}, "mask": {6, 16, 16}, "image.geometry": {6, 7}, "image.matrix": {6, 2, 3},
		"local": {3, 6, 16, 16, 3}, "local.mask": {3, 6, 16, 16}, "local.geometry": {3, 6, 7}, "local.matrix": {3, 6, 2, 3},
	})
	check.Equal(t, batch.Tensors["image"].Data, firstBatch(t, source, Options{NoShuffle: true, SkipBad: true, Mask: "png", Image: steps}).Tensors["image"].Data)

	// The mask's value tells the quarter of the picture that a pixel came from, and so must the matrix.
	masks, matrices, seen := batch.Tensors["local.mask"].Data, valuesOf[float32](t, batch.Tensors["local.matrix"]), map[byte]bool{}
	for place := range 18 {
		for quarter, center := range [][2]float32{{24, 18}, {40, 18}, {24, 30}, {40, 30}} {
			m := matrices[6*place:]
			if x, y := m[0]*center[0]+m[1]*center[1]+m[2], m[3]*center[0]+m[4]*center[1]+m[5]; min(x, y) >= 0 && max(x, y) < 16 {
				seen[byte(quarter)] = true
				check.Equal(t, masks[place*256+int(y)*16+int(x)], byte(quarter))
			}
		}
	}
	check.Equal(t, []any{len(seen), valuesOf[int32](t, batch.Tensors["local.geometry"])[:2]}, []any{4, []int32{64, 48}})

	opts.Padding, opts.CacheDecoded, opts.DecodedMemory = PaddingDrop, true, 1<<20
	dropped := firstBatch(t, source, opts).Tensors["local"]
	var want []byte
	for view := range slices.Chunk(batch.Tensors["local"].Data, 6*768) {
		want = append(want, view[:5*768]...)
	}
	check.Equal(t, []any{dropped.Shape, dropped.Data}, []any{[]int{3, 5, 16, 16, 3}, want})

	for want, opts := range map[string]Options{
		"cannot share a tensor":        {Views: []View{{Name: "a", Steps: []string{"center-crop=8", "center-crop=9"}}}},
		`two views are named`:          {Image: steps, Views: []View{{Name: "image", Steps: []string{steps}}}},
		`view "a": `:                   {Views: []View{{Name: "a", Steps: []string{"flop"}}}},
		"has its own mean":             {Image: "normalize:mean=0.5", Mean: []float32{0.5}},
		"need Options.Image or a view": {Geometry: true},
	} {
		_, err := Open(t.Context(), source, opts)
		check.ErrorContains(t, err, ErrOptions.Error(), want)
	}
}

func TestTheStepsThatTheReaderCarriesOut(t *testing.T) {
	source, _ := maskedFiles(t, 4).Pack(t, "", writer.Options{})
	image := func(steps string) Tensor { return firstBatch(t, source, Options{Image: steps}).Tensors["image"] }
	check.Equal(t, [][]byte{image("from=photo").Data[:3], image("from=png").Data[:3]}, [][]byte{{0, 9, 200}, {255, 255, 255}})
	check.Equal(t, valuesOf[float32](t, image("from=png,normalize:mean=0.5:std=0.25"))[0], 2)
	for erased := range slices.Chunk(image("from=png,erase:p=1").Data, 64*48*3) {
		check.True(t, bytes.Count(erased, []byte{255}) < len(erased), "nothing is erased")
	}
}

func TestRepeats(t *testing.T) {
	a, _ := photoFiles(75).Pack(t, "", writer.Options{ShardSamples: 20})
	b, _ := photoFiles(75).Pack(t, "", writer.Options{ShardSamples: 30})
	unindexed, _ := photoFiles(75).Pack(t, "", writer.Options{ShardSamples: 20})
	crops := func(steps []step) (crops []string) {
		for _, s := range steps {
			for i, key := range s.keys {
				crops = append(crops, fmt.Sprint(key, s.sums[i]))
			}
		}
		return slices.Sorted(slices.Values(crops))
	}
	for _, source := range []string{a, withoutIndex(t, unindexed)} {
		steps := readEpoch(t, open(t, source, Options{BatchSize: 24, Repeats: 3, Lanes: 8, Image: "random-resized-crop=8,brightness=0.5..1"}), nil)
		check.Equal(t, sortedKeys(steps), slices.Sorted(slices.Values(slices.Repeat(keysUpTo(75), 3))))
		check.Equal(t, []int{len(slices.Compact(crops(steps))), len(slices.Compact(sortedKeys(steps[:1])))}, []int{225, 8})
	}
	rapid.Check(t, func(t *rapid.T) {
		source, opts := a, Options{Repeats: rapid.IntRange(2, 4).Draw(t, "repeats"), Lanes: rapid.IntRange(1, 9).Draw(t, "lanes"), BatchSize: rapid.IntRange(9, 40).Draw(t, "batch")}
		opts.Stages = []Stage{Map("cls", "draw", func(_ int64, rng *rand.Rand) (uint64, error) { return rng.Uint64(), nil })}
		opts.NoShuffle = rapid.Bool().Draw(t, "stored")
		if !opts.NoShuffle && rapid.Bool().Draw(t, "mixed") {
			source, opts.Weights = a+"::"+b, []float64{2, 1}
		}
		draws := func(r *Reader, into map[any]bool, limit int) {
			for batch, err := range r.Epoch(t.Context()) {
				check.NoError(t, err)
				for _, sample := range batch.Valid() {
					check.True(t, !into[sample.Values["draw"]], "a copy of %s came twice", sample.Key)
					into[sample.Values["draw"]] = true
				}
				if batch.Step+1 == limit {
					break
				}
			}
		}
		whole, first, want, got := open(t, source, opts), open(t, source, opts), map[any]bool{}, map[any]bool{}
		whole.SetEpoch(1)
		first.SetEpoch(1)
		draws(whole, want, -1)
		draws(first, got, rapid.IntRange(1, 3).Draw(t, "steps"))
		state, err := first.State()
		check.NoError(t, err)
		opts.WorldSize, opts.BatchSize = rapid.IntRange(1, 5).Draw(t, "world"), rapid.IntRange(1, 20).Draw(t, "new batch")
		for opts.Rank = range opts.WorldSize {
			r := open(t, source, opts)
			check.NoError(t, r.Restore(state))
			draws(r, got, -1)
		}
		check.True(t, int64(len(want)) == whole.Len() && maps.Equal(got, want), "%d of %d draws came, and %d after resuming", len(want), whole.Len(), len(got))
	})
}
