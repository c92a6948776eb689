package reader

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

// manyRounds has samples of 1 to 40 bytes.
func manyRounds(t *testing.T, prefix string, count int) string {
	files := fixture.Files{}
	for n, key := range keysUpTo(count) {
		files[prefix+key+".bin"] = make([]byte, 1+n%40)
	}
	source, _ := files.Pack(t, "", writer.Options{})
	return source
}

var budgetInRounds = Options{BatchBudget: map[string]float64{"bin.bytes": 6000}, Lanes: 1}

func readEpochs(t *testing.T, r *Reader, count int) (steps []step) {
	for range count {
		steps = append(steps, readEpoch(t, r, nil)...)
	}
	return steps
}

func TestFixedEpochsCutTheSamePlannedSteps(t *testing.T) {
	smallRounds(t, 2000)
	source, opts := manyRounds(t, "", 2000)+"::"+manyRounds(t, "b", 2200)+"::"+manyRounds(t, "c", 2300), budgetInRounds
	want := readEpochs(t, open(t, source, opts), 4)
	opts.EpochSteps = 7
	r := open(t, source, opts)
	check.Equal(t, readEpochs(t, r, 10), want[:70])
	_, err := tryRead(t, r, nil, 3)
	check.NoError(t, err)
	state, err := r.State()
	check.NoError(t, err)

	resumed := open(t, source, opts)
	check.NoError(t, resumed.Restore(state))
	check.Equal(t, []int{resumed.CurrentEpoch(), resumed.Steps(), resumed.StepsPerEpoch()}, []int{10, 4, 7})
	check.Equal(t, readEpochs(t, resumed, 2), want[73:84])
	for _, epoch := range []int{3, 9, 0, 12, 10, 6} { // to either side of the state, and across passes
		resumed.SetEpoch(epoch)
		check.Equal(t, readEpoch(t, resumed, nil), want[7*epoch:][:7])
	}
}

// Each dataset's samples must come once before any comes again, whichever weights the legs of a run have.
func TestAPlannedMixTakesNewWeightsAtAResume(t *testing.T) {
	sources := []string{manyRounds(t, "a", 4000), manyRounds(t, "b", 3000), manyRounds(t, "c", 2500)}
	smallRounds(t, 8000)
	counts, log := map[string]int{}, sha256.New()
	var state []byte
	for _, leg := range []struct {
		weights      []float64
		world, steps int
	}{{nil, 1, 9}, {[]float64{3, 1}, 2, 1}, {[]float64{1, 3}, 1, 2}, {[]float64{1, 3}, 3, 7}, {[]float64{1, 1, 8}, 1, 60}} {
		opts := budgetInRounds
		opts.Weights, opts.WorldSize, opts.EpochSteps = leg.weights, leg.world, 1000
		var saved []byte
		for opts.Rank = range leg.world {
			r := open(t, strings.Join(sources[:max(1, len(leg.weights))], "::"), opts)
			if state != nil {
				check.NoError(t, r.Restore(state))
			}
			steps, err := tryRead(t, r, nil, leg.steps)
			check.NoError(t, err)
			for len(leg.weights) == 3 && r.at.Round.Steps > 0 { // the run ends with a round
				more, err := tryRead(t, r, nil, 1)
				check.NoError(t, err)
				steps = append(steps, more...)
			}
			for _, key := range keysOf(steps) {
				counts[key]++
				fmt.Fprintln(log, key)
			}
			saved, err = r.State()
			check.NoError(t, err)
		}
		state = saved
	}
	for prefix, count := range map[string]int{"a": 4000, "b": 3000, "c": 2500} {
		var times []int
		for _, key := range keysUpTo(count) {
			times = append(times, counts[prefix+key])
		}
		check.True(t, slices.Max(times) > 0 && slices.Max(times)-slices.Min(times) <= 1, "the samples of %s come from %d to %d times", prefix, slices.Min(times), slices.Max(times))
	}
	check.Golden(t, "v3/planned-remix.txt", fmt.Appendf(nil, "%x\n", log.Sum(nil)))
}

func TestBucketsTakeABudgetAndRepeats(t *testing.T) {
	files := fixture.Files{}
	for n, key := range keysUpTo(40) {
		files[key+".jpg"], files[key+".txt"] = pictures.JPEG(n, 40+n%2*80, 120-n%2*80), make([]byte, 10+n)
	}
	source, _ := files.Pack(t, "", writer.Options{})
	opts := Options{Image: "bucket=32:step=8:crop=random", BatchBudget: map[string]float64{"txt.bytes": 200}, Repeats: 2}
	var order []byte
	keys := readInLegs(t, source, opts, []int{2, 3}, func(batch *Batch) {
		shape := batch.Tensors["image"].Shape
		for _, sample := range batch.Valid() {
			caption, _ := sample.Field("txt")
			check.True(t, len(caption)*shape[0] <= 200 && (shape[2] > shape[1]) == (len(caption)%2 == 1), "%s is in a batch of %v", sample.Key, shape)
			order = fmt.Append(order, sample.Key, " ")
		}
		order = fmt.Appendln(order, shape)
	})
	check.Equal(t, keys, slices.Sorted(slices.Values(slices.Repeat(keysUpTo(40), 2))))
	check.Golden(t, "v3/planned-buckets-budget-repeats.txt", order)
}

func TestEachRepeatOfAPlannedSampleHasItsOwnDraws(t *testing.T) {
	source, draws := manyRounds(t, "", 20), map[int64]bool{}
	opts := budgetInRounds
	opts.Repeats, opts.Stages = 3, []Stage{Map("bin", "draw", func(_ []byte, r *rand.Rand) (int64, error) { return r.Int64(), nil })}
	for _, draw := range numbersOf[int64](t, firstBatch(t, source, opts).Tensors["draw"]) {
		draws[draw] = true
	}
	check.Equal(t, len(draws), 60)
}

func TestJoinedFieldsAndColumnsAreFoundByKey(t *testing.T) {
	own, other := fixture.Files{}, fixture.Files{}
	for n, key := range keysUpTo(12) {
		own[key+".txt"] = make([]byte, n)
		if n != 3 {
			other[key+".json"], other[key+".txt"] = fmt.Appendf(nil, `{"id": %d, "name": "n%d"}`, 1<<60+n, n), []byte("joined")
		}
	}
	source, _ := own.Pack(t, "", writer.Options{NoShuffle: true})
	joined, _ := other.Pack(t, "", writer.Options{ShardSamples: 4})
	for test, want := range map[string]string{
		"json.id % 10 == 3": "00007", `json.name == "n10" or txt.bytes == 1`: "00010", // txt is the joined one
	} {
		check.Equal(t, strings.Join(sortedKeys(readEpoch(t, open(t, source, Options{Join: []string{joined}, Where: test}), nil)), " "), want)
	}
	_, err := Open(t.Context(), source, Options{Join: []string{joined}, Where: "json.score > 1"})
	check.ErrorContains(t, err, "json.score", "json.name")

	r := open(t, source, Options{Join: []string{joined}, SkipBad: true, Fields: []string{"json"}})
	sample, err := r.Find(t.Context(), "00005")
	check.NoError(t, err)
	check.Equal(t, sample.Fields, []tarshard.Field{{Name: "json", Data: other["00005.json"]}})
	_, err = r.Sample(t.Context(), 3)
	check.ErrorContains(t, err, `"00003"`, "its key is not in")
}

func TestAReplacedFieldBringsItsColumnsUnlessAStateTookTheOldOnes(t *testing.T) {
	own, other := fixture.Files{}, fixture.Files{}
	for n, key := range keysUpTo(12) {
		own[key+".jpg"], own[key+".txt"] = pictures.JPEG(n, 40, 8+n), make([]byte, 1+n)
		other[key+".depth.jpg"], other[key+".txt"] = pictures.JPEG(n, 8, 8), make([]byte, 12-n)
	}
	source, _ := own.Pack(t, "", writer.Options{})
	joined, _ := other.Pack(t, "", writer.Options{})
	tall, _ := fixture.Files{"00001.jpg": pictures.JPEG(1, 8, 40), "00002.jpg": pictures.JPEG(2, 40, 8)}.Pack(t, "", writer.Options{})
	for _, test := range []struct{ join, where, want string }{
		{joined, "txt.bytes > 10", "00000 00001"}, {joined, "height > 17", "00010 00011"}, {tall, "height > 30", "00001"},
	} {
		r := open(t, source, Options{Join: []string{test.join}, Where: test.where})
		check.Equal(t, strings.Join(sortedKeys(readEpoch(t, r, nil)), " "), test.want)
	}

	for _, opts := range []Options{{Where: "txt.bytes > 4", BatchSize: 2}, {BatchBudget: map[string]float64{"txt.bytes": 20}}} {
		// The join's version is all that a state has of it.
		before := open(t, source, opts)
		_, err := tryRead(t, before, nil, 1)
		check.NoError(t, err)
		opts.Join = []string{joined}
		r := open(t, source, opts)
		saved := before.supply.Save(before.at)
		saved.Joined = r.supply.Save(r.at).Joined
		data, err := saved.Encode()
		check.NoError(t, errors.Join(err, r.Restore(data)))
		check.Equal(t, keysOf(readEpoch(t, r, nil)), keysOf(readEpoch(t, before, nil)))
	}
}
