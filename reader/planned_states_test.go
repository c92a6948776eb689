package reader

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/writer"
)

// savedRun is a state that was saved in the second pass of a run, after a change of the world size.
type savedRun struct {
	State json.RawMessage
	// Rest is a digest of the keys and tokens that the pass had left. A mix has Seen: how often each sample had come.
	Rest string            `json:",omitempty"`
	Seen map[string]string `json:",omitempty"`
}

type runToSave struct {
	source string
	Options
}

func runsToSave(t *testing.T) map[string]runToSave {
	files, _ := documents(17000)
	docs, _ := files.Pack(t, "", writer.Options{NoFsync: true})
	files = fixture.Files{}
	for n, key := range keysUpTo(60) {
		files[key+".jpg"], files[key+".txt"] = pictures.JPEG(n, 24+n%7*8, 48), make([]byte, 10+n)
	}
	photos, _ := files.Pack(t, "", writer.Options{})
	a, b, pack := manyRounds(t, "a", 4500), manyRounds(t, "b", 2000), map[string]int{"npy": 64}
	return map[string]runToSave{
		"packed":         {docs, Options{Pack: pack, BatchSize: 300, Lanes: 1}},
		"truncated":      {docs, Options{Pack: pack, BatchSize: 300, TooLong: TooLongTruncate, Redeal: true}},
		"dropped":        {docs, Options{Pack: pack, BatchSize: 200, TooLong: TooLongDrop, Lanes: 2}},
		"budget":         {a, Options{BatchBudget: budgetInRounds.BatchBudget, Lanes: 1, Repeats: 2, Seed: 4}},
		"fixed epochs":   {a, Options{BatchBudget: budgetInRounds.BatchBudget, Lanes: 1, EpochSteps: 5}},
		"stored order":   {a, Options{BatchBudget: budgetInRounds.BatchBudget, NoShuffle: true}},
		"buckets":        {photos, Options{Image: "bucket=32:step=8", BatchSize: 4}},
		"buckets budget": {photos, Options{Image: "bucket=32:step=8", BatchBudget: map[string]float64{"txt.bytes": 150}}},
		"mix":            {a + "::" + b, Options{BatchBudget: budgetInRounds.BatchBudget, Lanes: 1, Weights: []float64{1, 2}}},
	}
}

// readOnRanks goes on from a state on each rank, until isDone. It returns the keys and tokens, and the state after them.
func readOnRanks(t *testing.T, run runToSave, world int, state []byte, isDone func(r *Reader, steps int) bool) (seen []string, after []byte) {
	for run.WorldSize = world; run.Rank < world; run.Rank++ {
		r := open(t, run.source, run.Options)
		if state != nil {
			check.NoError(t, r.Restore(state))
		}
		for steps := 0; !isDone(r, steps); {
			for batch, err := range r.Epoch(t.Context()) {
				check.NoError(t, err)
				for _, sample := range batch.Valid() {
					seen = append(seen, sample.Key)
				}
				if tensor, isPacked := batch.Tensors["npy"]; isPacked {
					for _, token := range numbersOf[int32](t, tensor) {
						if token > 0 && token%16 == 0 {
							seen = append(seen, fmt.Sprint("token ", token))
						}
					}
				}
				steps++
				break
			}
		}
		after = stateOf(t, r)
		check.NoError(t, r.Close())
	}
	return seen, after
}

func after(count int) func(*Reader, int) bool {
	return func(_ *Reader, steps int) bool { return steps == count }
}

func untilPass(pass int64) func(*Reader, int) bool {
	return func(r *Reader, _ int) bool { return r.at.Data.Epoch >= pass }
}

func digestOf(seen []string) string {
	slices.Sort(seen)
	return fmt.Sprintf("%d %.8x", len(seen), sha256.Sum256(fmt.Append(nil, seen)))
}

func TestSavedPlansResumeIntoWhatTheyHadNotSeen(t *testing.T) {
	runs := runsToSave(t)
	for _, file := range []string{"v2/planned-states.json", "v3/planned-states.json"} {
		var saved map[string]savedRun
		data, err := os.ReadFile(check.Root("testdata/" + file))
		check.NoError(t, errors.Join(err, json.Unmarshal(data, &saved)))
		for name, run := range runs {
			t.Run(file[:3]+name, func(t *testing.T) {
				first, state := readOnRanks(t, run, 2, saved[name].State, after(1))
				if saved[name].Seen == nil {
					rest, _ := readOnRanks(t, run, 5, state, untilPass(2))
					check.Equal(t, digestOf(append(first, rest...)), saved[name].Rest)
					return
				}
				rest, _ := readOnRanks(t, run, 1, state, untilRoundEnds(1))
				counts := map[byte][]byte{'a': []byte(saved[name].Seen["a"]), 'b': []byte(saved[name].Seen["b"])}
				for _, key := range append(first, rest...) {
					n, _ := strconv.Atoi(key[1:])
					counts[key[0]][n]++
				}
				for source, times := range counts {
					check.True(t, slices.Max(times)-slices.Min(times) <= 1, "the samples of %c come unequally often", source)
				}
			})
		}
	}
}

func untilRoundEnds(least int) func(*Reader, int) bool {
	return func(r *Reader, steps int) bool { return steps >= least && r.at.Round.Steps == 0 }
}
