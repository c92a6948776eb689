package reader_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/writer"
)

func TestWhereIsLikeAListOfItsKeys(t *testing.T) {
	source, _ := fixture.Random(1, 200, 10).Pack(t, "", writer.Options{ShardSamples: 70})
	var passing []string
	for i := range 200 {
		if i%10 < 3 {
			passing = append(passing, fmt.Sprintf("%05d", i))
		}
	}
	keysOf := func(opts reader.Options) (keys []string) {
		r, err := reader.Open(t.Context(), source, opts)
		check.NoError(t, err)
		defer r.Close()
		for batch, err := range r.Epoch(t.Context()) {
			check.NoError(t, err)
			for _, sample := range batch.Samples {
				keys = append(keys, string([]byte(sample.Key)))
			}
		}
		return keys
	}
	check.Equal(t, slices.Sorted(slices.Values(keysOf(reader.Options{Where: "cls < 3"}))), passing)
	for _, opts := range []reader.Options{
		{BatchSize: 4, Rank: 1, WorldSize: 3}, {Split: reader.SplitVal, ValShare: 0.4}, {Split: reader.SplitTrain, SplitBy: reader.SplitByKey}, {DropKeys: []string{"00001", "00009"}},
	} {
		listed := opts
		opts.Where, listed.KeepKeys = "cls < 3", passing
		check.Equal(t, keysOf(opts), keysOf(listed))
	}
}
