package reader

import (
	"fmt"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

func stateOf(t *testing.T, r *Reader) []byte {
	state, err := r.State()
	check.NoError(t, err)
	return state
}

func TestEpochsOfAFixedLengthRunOnThroughTheData(t *testing.T) {
	for _, isIndexed := range []bool{true, false} {
		source, _ := fixture.Random(1, 200, 30<<10).Pack(t, "", writer.Options{ShardSamples: 50})
		if !isIndexed {
			withoutIndex(t, source)
		}
		opts := Options{BatchSize: 5, EpochSteps: 6}
		r := open(t, source, opts)
		var all []step
		for range 14 {
			check.Equal(t, []int{r.Steps(), r.StepsPerEpoch()}, []int{6, 6})
			all = append(all, readEpoch(t, r, nil)...)
		}
		check.Equal(t, [][]string{sortedKeys(all[:40]), sortedKeys(all[40:80])}, [][]string{keysUpTo(200), keysUpTo(200)})
		check.True(t, !slices.Equal(keysOf(all[:40]), keysOf(all[40:80])), "both passes have one order")

		jumping := open(t, source, opts)
		for _, epoch := range []int{1, 3, 13, 6} {
			jumping.SetEpoch(epoch)
			steps, err := tryRead(t, jumping, nil, 2)
			check.NoError(t, err)
			check.Equal(t, steps, all[6*epoch:][:2])
		}
		resumed := open(t, source, opts)
		check.NoError(t, resumed.Restore(stateOf(t, jumping)))
		check.Equal(t, append(readEpoch(t, resumed, nil), readEpoch(t, resumed, nil)...), all[38:48])
		check.ErrorContains(t, open(t, source, Options{BatchSize: 5}).Restore(stateOf(t, jumping)), "Options.EpochSteps")
		check.Golden(t, fmt.Sprintf("v2/fixed-epochs-indexed-%t.txt", isIndexed), fmt.Appendln(nil, keysOf(all[36:44])))
	}
}

func TestEpochsOfAFixedLengthResumeOnOtherRanks(t *testing.T) {
	source, _ := fixture.Random(2, 100, 100).Pack(t, "", writer.Options{})
	first := open(t, source, Options{BatchSize: 7, EpochSteps: 4})
	seen := readEpoch(t, first, nil)
	begun, err := tryRead(t, first, nil, 2)
	check.NoError(t, err)
	seen = append(seen, begun...)
	for rank := range 3 {
		r := open(t, source, Options{BatchSize: 2, Rank: rank, WorldSize: 3, EpochSteps: 4})
		check.NoError(t, r.Restore(stateOf(t, first)))
		for epoch := 1; epoch < 4; epoch++ { // the 58 samples that are left take 10 steps
			r.SetEpoch(epoch + 1)
			r.SetEpoch(epoch)
			if epoch == 1 {
				check.NoError(t, r.Restore(stateOf(t, first)))
			}
			seen = append(seen, readEpoch(t, r, nil)...)
		}
	}
	check.Equal(t, sortedKeys(seen), keysUpTo(100))
}

func TestShardsWithoutAnIndexResume(t *testing.T) {
	source, _ := fixture.Random(3, 103, 20<<10).Pack(t, "", writer.Options{ShardSamples: 10})
	opts := Options{BatchSize: 10}
	r := open(t, withoutIndex(t, source), opts)
	readEpoch(t, r, nil)
	check.NoError(t, open(t, source, Options{BatchSize: 3}).Restore(stateOf(t, r))) // between epochs, any size will do
	_, err := tryRead(t, r, nil, 4)
	check.NoError(t, err)
	state, resumed := stateOf(t, r), open(t, source, Options{BatchSize: 10, Memory: 600 << 20})
	check.NoError(t, resumed.Restore(state))
	check.Equal(t, readEpoch(t, resumed, nil), readEpoch(t, r, nil))
	check.ErrorContains(t, open(t, source, Options{BatchSize: 3}).Restore(state), "batch size 10", "run shardctl index")
	check.ErrorContains(t, open(t, source, Options{BatchSize: 10, Memory: 8 << 20}).Restore(state), "raise it to")
}

func TestAStateOfFormat2(t *testing.T) {
	opts := Options{BatchSize: 3, EpochSteps: 4, Seed: 7}
	r := open(t, check.Root("testdata/v1/none"), opts)
	r.SetEpoch(5)
	_, err := tryRead(t, r, nil, 1)
	check.NoError(t, err)
	check.Golden(t, "v2/state.json", stateOf(t, r))
	resumed := open(t, check.Root("testdata/v1/none"), opts)
	check.NoError(t, resumed.Restore(stateOf(t, r)))
	check.Golden(t, "v2/state-continues.txt", fmt.Appendln(nil, keysOf(readEpoch(t, resumed, nil))))
}
