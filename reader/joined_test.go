package reader

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

// named has so many samples under each prefix.
func named(count int, prefixes ...string) fixture.Files {
	files := fixture.Files{}
	for _, prefix := range prefixes {
		for _, key := range keysUpTo(count) {
			files[prefix+key+".txt"] = []byte(key)
		}
	}
	return files
}

func TestClassesAreJoinedByName(t *testing.T) {
	a, _ := named(5, "cat/", "dog/").Pack(t, "", writer.Options{Classes: true})
	b, _ := named(5, "dog/b", "fox/").Pack(t, "", writer.Options{Classes: true})
	for _, weights := range [][]float64{nil, {1, 1}} {
		r := open(t, a+"::"+b, Options{Decode: true, Weights: weights})
		check.Equal(t, r.Classes(), []string{"cat", "dog", "fox"})
		for batch, err := range r.Epoch(t.Context()) {
			check.NoError(t, err)
			for row, class := range valuesOf[int64](t, batch.Tensors["cls"]) {
				check.Equal(t, r.Classes()[class], batch.Samples[row].Key[:3])
			}
		}
		fox, err := r.Find(t.Context(), "fox/00001")
		check.NoError(t, err)
		class, _ := fox.Field("cls")
		check.Equal(t, string(class), "2")
	}
}

func TestJoinedDatasetsAreSplitEachByItself(t *testing.T) {
	a, _ := named(130, "a").Pack(t, "", writer.Options{ShardSamples: 70})
	b, _ := named(200, "b").Pack(t, "", writer.Options{ShardSamples: 100})
	side := func(source string, split Split) []string {
		return sortedKeys(readEpoch(t, open(t, source, Options{Split: split, SplitBy: SplitByPosition}), nil))
	}
	for _, split := range []Split{SplitTrain, SplitVal} {
		want := append(side(a, split), side(b, split)...)
		check.Equal(t, side(a+"::"+b, split), want)
		check.Equal(t, side(b+"/shard-000000.tar::"+b+"/shard-000001.tar::"+a, split), want)
	}
}

func TestAStateOfTheFirstReleaseResumesIntoItsOwnSplit(t *testing.T) {
	root := check.Root("testdata/v1/")
	state, err := os.ReadFile(root + "/state-joined-split.json")
	check.NoError(t, err)
	var log fixture.Log
	r := open(t, root+"/none::"+root+"/zstd", Options{BatchSize: 3, Split: SplitVal, ValShare: 0.4, Logger: log.Logger()})
	check.NoError(t, r.Restore(state))
	check.Equal(t, []any{string(stateOf(t, r)), log.Count("split joined datasets as one")}, []any{strings.TrimSpace(string(state)), 1})
	check.Golden(t, "v1/state-joined-split-continues.txt", fmt.Appendln(nil, strings.Join(keysOf(readEpoch(t, r, nil)), " ")))
}

func TestASplitByKeySurvivesAppendsAndRepacking(t *testing.T) {
	val := func(source string) []string {
		train := sortedKeys(readEpoch(t, open(t, source, Options{Split: SplitTrain}), nil))
		keys := sortedKeys(readEpoch(t, open(t, source, Options{Split: SplitVal}), nil))
		check.Equal(t, int64(len(slices.Compact(slices.Sorted(slices.Values(append(train, keys...)))))), open(t, source, Options{}).Len())
		check.Equal(t, int64(len(train)+len(keys)), open(t, source, Options{}).Len())
		return keys
	}
	source, _ := named(400, "a").Pack(t, "", writer.Options{})
	before := val(source)
	check.Golden(t, "v2/split-by-key.txt", fmt.Appendln(nil, before))
	check.True(t, len(before) > 25 && len(before) < 55, "val has %d of 400", len(before))
	named(100, "b").Pack(t, source, writer.Options{Append: true})
	repacked, _ := named(400, "a").Pack(t, "", writer.Options{Seed: 9, ShardSamples: 33})
	check.Equal(t, [][]string{val(source)[:len(before)], val(repacked)}, [][]string{before, before})
}

func TestAStateKeepsItsSplitByPosition(t *testing.T) {
	a, _ := named(300, "a").Pack(t, "", writer.Options{})
	b, _ := named(100, "b").Pack(t, "", writer.Options{})
	for name, c := range map[string]struct {
		source     string
		opts       Options
		newWeights []float64
	}{
		"plain":      {a, Options{BatchSize: 8}, nil},
		"planned":    {a, Options{BatchBudget: map[string]float64{"txt.bytes": 40}}, nil},
		"reweighted": {a + "::" + b, Options{BatchSize: 8, Weights: []float64{1, 1}}, []float64{3, 1}},
	} {
		c.opts.Split, c.opts.SplitBy = SplitTrain, SplitByPosition
		before := open(t, c.source, c.opts)
		_, err := tryRead(t, before, nil, 3)
		check.NoError(t, err)
		state := stateOf(t, before)
		c.opts.Weights = c.newWeights
		rest := func(by SplitBy) (*Reader, []step) {
			c.opts.SplitBy = by
			r := open(t, c.source, c.opts)
			check.NoError(t, r.Restore(state))
			check.NoError(t, r.Restore(stateOf(t, r)))
			return r, readEpoch(t, r, nil)
		}
		_, want := rest(SplitByPosition)
		resumed, got := rest("")
		check.True(t, slices.Equal(keysOf(got), keysOf(want)), "%s resumes elsewhere", name)

		val := open(t, a, Options{Split: SplitVal})
		check.ErrorContains(t, epochError(t, val), "would share samples", "Options.SplitBy \"position\"")
		readEpoch(t, open(t, a, Options{Split: SplitVal, SplitBy: SplitByPosition}), nil)
		check.NoError(t, resumed.Close())
		readEpoch(t, val, nil)
		c.opts.SplitBy = SplitByKey
		check.ErrorContains(t, open(t, c.source, c.opts).Restore(state), "another subset")
	}
}
