package batching

import (
	"crypto/sha256"
	"fmt"
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestMain(m *testing.M) { check.Main(m) }

var buckets = Buckets{0.5, 0.75, 1, 4.0 / 3, 2}

// skewed has a median of 1 and a long tail. It uses no function that differs between processors.
func skewed(rng *seeded.Rand) float64 { return 1 / rng.Between(0.02, 1) * rng.Between(0.1, 1.1) }

func newPlanner(t check.T, rule Rule, config order.Config, shards, samples int, value func(*seeded.Rand) float64) *Planner {
	var source order.Source
	values, rng := make([][]float32, shards), seeded.New(7)
	for i := range values {
		source.Shards = append(source.Shards, order.Shard{Samples: samples, ChunkSamples: 10, Bytes: int64(samples) * 50_000})
		for range samples {
			values[i] = append(values[i], float32(value(rng)))
		}
	}
	made, err := order.New(config, []order.Source{source})
	check.NoError(t, err)
	return &Planner{Order: made, Config: config, Rule: rule, Values: [][][]float32{values}}
}

func tokens(rng *seeded.Rand) float64 { return math.Floor(20 * skewed(rng)) }

type piece struct{ shard, place, start int32 }

func TestEveryItemComesOnceThroughAnyResumes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule := rapid.SampledFrom([]Rule{buckets, Budget{}, Packing(64)}).Draw(t, "rule")
		config := order.Config{Seed: rapid.Uint64().Draw(t, "seed"), Lanes: rapid.SampledFrom([]int{1, 2, 64}).Draw(t, "lanes"), NoShuffle: rapid.IntRange(0, 5).Draw(t, "stored") == 0}
		p := newPlanner(t, rule, config, rapid.IntRange(1, 5).Draw(t, "shards"), rapid.SampledFrom([]int{1, 37, 1100}).Draw(t, "samples"), tokens)
		drawLayout := func() Layout {
			layout := Layout{World: rapid.SampledFrom([]int{1, 3, 6, 8, 128}).Draw(t, "world"), Size: float64(rapid.IntRange(1, 9).Draw(t, "size"))}
			if _, isBudget := rule.(Budget); isBudget {
				layout.Size *= 100
			}
			return layout
		}
		seen, want := map[piece]int{}, map[piece]int{}
		for shard, values := range p.Values[0] {
			for place, value := range values {
				for _, item := range rule.appendItems(nil, Item{Value: value}) {
					want[piece{int32(shard), int32(place), item.Start}] = 1
				}
			}
		}
		for at := (order.Position{Epoch: 1}); at.Offset < p.Order.Len(); at.Offset = p.RoundEnd(at) {
			var earlier []Taken
			for resumes := 0; ; resumes++ {
				layout := drawLayout()
				round := p.Plan(at, earlier, layout)
				steps := len(round.Batches[0])
				taken := steps
				if resumes < 2 {
					taken = rapid.IntRange(1, steps).Draw(t, "taken")
				}
				for _, batches := range round.Batches {
					check.Equal(t, len(batches), steps)
					for _, batch := range batches[:taken] {
						checkFits(t, rule, batch, layout.Size)
						for _, item := range batch.Items {
							seen[piece{int32(round.Blocks[item.Block].Shard), item.Place, item.Start}]++
						}
					}
				}
				if earlier = append(earlier, Taken{layout, taken}); taken == steps {
					break
				}
			}
		}
		check.Equal(t, seen, want)
	})
}

func checkFits(t check.T, rule Rule, batch Batch, size float64) {
	if _, isBudget := rule.(Budget); isBudget {
		for _, item := range batch.Items {
			check.True(t, len(batch.Items) == 1 || float64(item.Value)*float64(len(batch.Items)) <= size, "%d rows of %v", len(batch.Items), item.Value)
		}
		return
	}
	check.True(t, float64(batch.Rows()) <= size, "%d rows", batch.Rows())
	start := 0
	for _, end := range batch.RowEnds {
		var filled float32
		for _, item := range batch.Items[start:end] {
			filled += item.Value
		}
		check.True(t, filled <= 64 && end > start, "a row of %d items has %v tokens", end-start, filled)
		start = end
	}
	check.True(t, batch.RowEnds == nil || start == len(batch.Items), "items lie in no row")
}

func normal(rng *seeded.Rand) float64 {
	return math.Sqrt(-2*math.Log(1-rng.Between(0, 1))) * math.Cos(rng.Between(0, 2*math.Pi))
}

func TestLittleIsWastedAndRanksKeepToTheirLanes(t *testing.T) {
	for _, c := range []struct {
		rule        Rule
		size, waste float64
		value       func(*seeded.Rand) float64
		// use is what a batch holds, and what it has room for.
		use func(b Batch) (used, room float64)
	}{
		{Packing(4096), 8, 0.03, func(rng *seeded.Rand) float64 { return math.Ceil(500 * math.Exp(1.2*normal(rng))) }, func(b Batch) (used, room float64) {
			for _, item := range b.Items {
				used += float64(item.Value)
			}
			return used, 8 * 4096
		}},
		{Budget{}, 300, 0.05, func(rng *seeded.Rand) float64 { return min(35, 7*math.Exp(0.7*normal(rng))) }, func(b Batch) (used, room float64) {
			for _, item := range b.Items {
				used, room = used+float64(item.Value), max(room, float64(item.Value)*float64(len(b.Items)))
			}
			return used, room
		}},
		{buckets, 32, 0.03, func(rng *seeded.Rand) float64 { return float64(buckets[rng.Below(5)]) }, func(b Batch) (used, room float64) {
			for _, item := range b.Items {
				used += float64(min(item.Value/buckets[b.Bucket], buckets[b.Bucket]/item.Value))
			}
			return used, 32
		}},
	} {
		for _, world := range []int{1, 8} {
			p := newPlanner(t, c.rule, order.Config{}, 8, 2560, c.value)
			round := p.Plan(order.Position{}, nil, Layout{World: world, Size: c.size})
			var used, room float64
			touched := 0
			for rank, batches := range round.Batches {
				share, chunks := p.Rounds().Share(p.LanesOf(rank, rank+1, world)), map[order.ChunkID]bool{}
				for _, batch := range batches {
					batchUsed, batchRoom := c.use(batch)
					used, room = used+batchUsed, room+batchRoom
					for _, item := range batch.Items {
						chunk := order.ChunkID{Shard: round.Blocks[item.Block].Shard, Chunk: int(item.Place / 10)}
						chunks[chunk] = true
						check.True(t, world == 1 || share[chunk], "rank %d reads a chunk that sync would not stage", rank)
					}
				}
				touched += len(chunks)
			}
			check.True(t, 1-used/room < c.waste && touched < 2048*103/100, "%T on %d ranks wastes %.3f, and fetches %d of 2048 chunks", c.rule, world, 1-used/room, touched)
		}
	}
}

func TestPlansNeverChange(t *testing.T) {
	var text []byte
	for _, rule := range []Rule{buckets, Budget{}, Packing(64)} {
		p := newPlanner(t, rule, order.Config{Seed: 5, Lanes: 2}, 4, 3000, tokens)
		round, hash := p.Plan(order.Position{Epoch: 1}, []Taken{{Layout{World: 3, Size: 40}, 2}}, Layout{World: 2, Size: 70}), sha256.New()
		for _, batches := range round.Batches {
			for _, batch := range batches {
				for _, item := range batch.Items {
					fmt.Fprint(hash, round.Blocks[item.Block].Shard, item.Place, item.Start, ",")
				}
				fmt.Fprintln(hash, batch.RowEnds, batch.Bucket)
			}
		}
		text = fmt.Appendf(text, "%T: %d steps, %x\n", rule, len(round.Batches[0]), hash.Sum(nil))
	}
	check.Golden(t, "batching/v1.txt", text)
}
