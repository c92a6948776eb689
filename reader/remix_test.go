package reader

import (
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

func TestARunGoesOnWithOtherWeightsAndOneMoreDataset(t *testing.T) {
	var sources []string
	for _, prefix := range []string{"a", "b", "c"} {
		files := fixture.Files{}
		for name, data := range fixture.Random(1, 400, 10) {
			files[prefix+name] = data
		}
		source, _ := files.Pack(t, "", writer.Options{})
		sources = append(sources, source)
	}
	var state []byte
	var all []string
	for _, leg := range []struct {
		weights, want []float64
		warnings      int
	}{{nil, []float64{100, 0, 0}, 0}, {[]float64{1, 3}, []float64{25, 75, 0}, 1}, {[]float64{1, 3}, []float64{25, 75, 0}, 0}, {[]float64{3, 1}, []float64{75, 25, 0}, 1}, {[]float64{1, 1, 2}, []float64{25, 25, 50}, 1}} {
		var log fixture.Log
		r := open(t, strings.Join(sources[:max(1, len(leg.weights))], "::"), Options{Weights: leg.weights, BatchSize: 20, Lanes: 4, Logger: log.Logger()})
		if state != nil {
			check.NoError(t, r.Restore(state))
		}
		steps, err := tryRead(t, r, nil, 5)
		check.NoError(t, err)
		counts := make([]float64, 3)
		for _, key := range keysOf(steps) {
			counts[key[0]-'a']++
		}
		check.Equal(t, counts, leg.want)
		check.Equal(t, log.Count("goes on from where it was"), leg.warnings)
		all = append(all, keysOf(steps)...)
		state, _ = r.State()
	}
	check.Equal(t, len(slices.Compact(slices.Sorted(slices.Values(all)))), 500)
	check.ErrorContains(t, open(t, sources[0]+"::"+sources[1], Options{Weights: []float64{1, 1}, Lanes: 4}).Restore(state), "another dataset")
	check.ErrorContains(t, open(t, strings.Join(sources, "::"), Options{Weights: []float64{1, 1, 1}, Lanes: 4, DropKeys: []string{"a00001"}}).Restore(state), "another subset")
}
