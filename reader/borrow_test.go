package reader

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/writer"
)

// flawedPhotos has pictures that are cut short, and arrays that do not stack with the others.
func flawedPhotos(count int) fixture.Files {
	files := photoFiles(count)
	for n, key := range keysUpTo(count) {
		files[key+".npy"] = npyOf("|i1", fmt.Sprint(1+n%3, ","), 1+n%3)
		if n%11 == 0 {
			files[key+".jpg"] = files[key+".jpg"][:700]
		} else if n%43 == 0 {
			files[key+".npy"] = npyOf("<f8", "1,", 8)
		}
	}
	return files
}

type row struct {
	key       string
	isPadding bool
	pixels    uint32
}

// rowsOf reads an epoch, and holds each row's tensors against its key.
func rowsOf(t *testing.T, r *Reader) (steps [][]row, states [][]byte) {
	states = append(states, stateOf(t, r))
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		var rows []row
		for i, sample := range batch.Samples {
			class, pixels := valuesOf[int64](t, batch.Tensors["cls"])[i], batch.Tensors["image"].Data
			check.Equal(t, []any{fmt.Sprintf("%05d", class), valuesOf[int64](t, batch.Tensors["npy.lengths"])[i]}, []any{sample.Key, 1 + class%3})
			size := len(pixels) / len(batch.Samples)
			rows = append(rows, row{sample.Key, sample.Padding, crc32.ChecksumIEEE(pixels[i*size:][:size])})
		}
		steps, states = append(steps, rows), append(states, stateOf(t, r))
	}
	return steps, states
}

func TestPaddingIsOfSamplesThatNoRankHasInTheStep(t *testing.T) {
	files := flawedPhotos(203)
	source, _ := files.Pack(t, "", writer.Options{ShardSamples: 60})
	unindexed, _ := files.Pack(t, "", writer.Options{ShardSamples: 60})
	keepMost := Filter("cls", func(class int64, _ *rand.Rand) (bool, error) { return class%5 > 0, nil })
	for name, c := range map[string]struct {
		source string
		opts   Options
	}{
		"two ranks":    {source, Options{WorldSize: 2, Tail: TailDrop}},
		"spare lanes":  {source, Options{WorldSize: 3, Tail: TailPad, Redeal: true}},
		"a filler":     {source, Options{WorldSize: 5, Tail: TailPad}},
		"a filter":     {source, Options{WorldSize: 2, Tail: TailPad, Stages: []Stage{keepMost}, NoShuffle: true}},
		"buckets":      {source, Options{WorldSize: 2, Tail: TailPad, Image: "bucket=16:step=4"}},
		"fixed epochs": {source, Options{WorldSize: 2, Tail: TailDrop, EpochSteps: 15}},
		"little room":  {source, Options{WorldSize: 2, Tail: TailPad, Memory: 150 << 10, Lanes: 2}},
		"no index":     {withoutIndex(t, unindexed), Options{WorldSize: 1, Tail: TailPad}},
	} {
		t.Run(name, func(t *testing.T) {
			opts := c.opts
			opts.BatchSize, opts.SkipBad, opts.MaxBadShare, opts.Decode, opts.Epochs = 8, true, 0.5, true, 1
			opts.Image = cmp.Or(opts.Image, "random-resized-crop=8,flip,normalize")
			var global [][]string
			for ; opts.Rank < opts.WorldSize; opts.Rank++ {
				steps, states := rowsOf(t, open(t, c.source, opts))
				global = append(global, make([][]string, len(steps)-len(global))...)
				for number, rows := range steps {
					check.Equal(t, len(rows), 8)
					for _, row := range rows {
						check.True(t, !slices.Contains(global[number], row.key), "step %d has %s twice", number, row.key)
						global[number] = append(global[number], row.key)
					}
				}
				for _, number := range []int{3, len(steps) - 1} {
					opts.Workers = 1 + number%3
					resumed := open(t, c.source, opts)
					check.NoError(t, resumed.Restore(states[number]))
					rest, _ := rowsOf(t, resumed)
					check.Equal(t, rest, steps[number:])
				}
			}
		})
	}
}

func TestABorrowedRowHasItsOwnPicture(t *testing.T) {
	source, _ := flawedPhotos(60).Pack(t, "", writer.Options{})
	steps, _ := rowsOf(t, open(t, source, Options{BatchSize: 8, SkipBad: true, MaxBadShare: 0.5, Decode: true, Tail: TailPad, Image: "resize=8x8,normalize"}))
	pixels, borrowed := map[string]uint32{}, 0
	for _, row := range slices.Concat(steps...) {
		if row.isPadding {
			borrowed++
		}
		check.True(t, pixels[row.key] == 0 || pixels[row.key] == row.pixels, "%s has two pictures", row.key)
		pixels[row.key] = row.pixels
	}
	check.Equal(t, []int{len(pixels), borrowed}, []int{53, 11})
}

func TestABudgetLeavesOutWhatIsSkipped(t *testing.T) {
	source, _ := flawedPhotos(60).Pack(t, "", writer.Options{})
	r := open(t, source, Options{BatchBudget: map[string]float64{"length": 12}, SkipBad: true, MaxBadShare: 0.5, Decode: true, Image: "resize=8x8"})
	for _, s := range readEpoch(t, r, nil) {
		check.True(t, s.padding == 0 || (s.padding == 1 && s.keys == nil), "%v come with %d rows of padding", s.keys, s.padding)
	}
	check.Equal(t, r.Stats().Samples, 53)
}

func TestBorrowingFetchesLittleOfAnEpochThatNeverComes(t *testing.T) {
	s3server.Fake(t)
	source, size := fixture.Random(1, 801, 20<<10).Pack(t, "s3://datasets/d", writer.Options{})
	r := open(t, source, Options{BatchSize: 8, Tail: TailPad, Epochs: 1, CacheDir: CacheOff, NoShuffle: true})
	readEpoch(t, r, nil)
	check.NoError(t, r.Close())
	extra := r.pipeline.Meters.Traffic(1).Bytes
	check.True(t, extra > 0 && extra < size/3, "%d of %d bytes were fetched again", extra, size)
}
