package order

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestEachSourceGoesOnThroughChangesOfTheMix(t *testing.T) {
	type draw struct {
		source, shard, place int
		pass                 int64
	}
	rapid.Check(t, func(t *rapid.T) {
		config := Config{Seed: rapid.Uint64().Draw(t, "seed"), Lanes: rapid.SampledFrom([]int{1, 4, 6}).Draw(t, "lanes"), Redeal: rapid.Bool().Draw(t, "redeal")}
		var sources []Source
		var mixes []Mix
		var at Position
		seen, latest := map[draw]bool{}, map[int]int64{}
		for leg := range 3 {
			for len(sources) <= leg || (len(sources) < 4 && rapid.Bool().Draw(t, "adds")) {
				samples := rapid.IntRange(25, 70).Draw(t, "samples")
				sources = append(sources, Source{Shards: []Shard{{Samples: samples, ChunkSamples: 3, Bytes: 9 << 20}, {Samples: 25, ChunkSamples: 4, Bytes: 100}}})
			}
			var weights []float64
			for i := range sources {
				sources[i].Weight = float64(rapid.IntRange(1, 5).Draw(t, "weight"))
				weights = append(weights, sources[i].Weight)
			}
			o, err := New(config, sources)
			check.NoError(t, err)
			o, err = o.After(mixes)
			check.NoError(t, err)
			world, steps, end := rapid.SampledFrom([]int{1, 2, 3, 8}).Draw(t, "world"), rapid.IntRange(1, 60).Draw(t, "steps"), at
			for rank := range world {
				walker := o.Walk(at, Layout{Batch: 5, Rank: rank, World: world})
				for range steps {
					step := walker.Next()
					for _, ref := range step.Refs {
						p := ref.Visit
						d := draw{p.Source, p.Shard, p.Chunk*sources[p.Source].Shards[p.Shard].ChunkSamples + int(ref.Sample), ref.Pass}
						check.True(t, !seen[d], "%+v came twice", d)
						seen[d], latest[p.Source] = true, max(latest[p.Source], ref.Pass)
					}
					end = step.End
				}
			}
			at, mixes = end, append(mixes, Mix{weights, end.Epoch, end.Offset})
		}
		// Lanes end a pass at slightly different times, so the last two may both be unfinished.
		for source, described := range sources {
			for pass := range latest[source] - 1 {
				for shard, shape := range described.Shards {
					for place := range shape.Samples {
						check.True(t, seen[draw{source, shard, place, pass}], "%+v never came", draw{source, shard, place, pass})
					}
				}
			}
		}
	})
}
