package order

import (
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestMain(m *testing.M) { check.Main(m) }

// id is a sample's identity, and the pass that it came in.
type id struct{ source, shard, sample, pass int }

func (o *Order) id(ref Ref) id {
	p := ref.Visit
	return id{p.Source, p.Shard, p.Chunk*o.sources[p.Source].shards[p.Shard].ChunkSamples + int(ref.Sample), int(ref.Pass)}
}

func sorted(ids []id) []id {
	return slices.SortedFunc(slices.Values(ids), func(a, b id) int {
		return slices.Compare([]int{a.pass, a.source, a.shard, a.sample}, []int{b.pass, b.source, b.shard, b.sample})
	})
}

func photos(samples int) []Source {
	var shards []Shard
	for ; samples > 0; samples -= 2300 {
		n := min(samples, 2300)
		shards = append(shards, Shard{Samples: n, ChunkSamples: 5, Bytes: int64(n) * 112000})
	}
	return []Source{{Shards: shards, Weight: 1}}
}

func mustNew(t check.T, config Config, sources []Source) *Order {
	t.Helper()
	o, err := New(config, sources)
	check.NoError(t, err)
	return o
}

func drawOrder(t *rapid.T, maxSources int) *Order {
	config := Config{
		Seed: rapid.Uint64().Draw(t, "seed"), Lanes: rapid.IntRange(0, 20).Draw(t, "lanes"),
		Window: rapid.IntRange(0, 3).Draw(t, "window"), Redeal: rapid.Bool().Draw(t, "redeal"),
	}
	sources := make([]Source, rapid.IntRange(1, maxSources).Draw(t, "sources"))
	config.NoShuffle = len(sources) == 1 && rapid.IntRange(0, 4).Draw(t, "stored") == 4
	for i := range sources {
		sources[i].Weight = rapid.Float64Range(0.2, 5).Draw(t, "weight")
		for _, samples := range append(rapid.SliceOfN(rapid.IntRange(0, 250), 0, 5).Draw(t, "shards"), 3) {
			size := rapid.SampledFrom([]int64{1 << 10, 1 << 17, 1 << 23}).Draw(t, "size")
			sources[i].Shards = append(sources[i].Shards, Shard{Samples: samples, ChunkSamples: rapid.IntRange(1, 30).Draw(t, "chunk"), Bytes: int64(samples) * size})
		}
		if rapid.IntRange(0, 3).Draw(t, "split") == 3 {
			narrow(sources[i].Shards, 5, 0.3, rapid.Bool().Draw(t, "rest"))
		}
	}
	return mustNew(t, config, sources)
}

// globalSteps walks all ranks together, checks what must hold of any step, and returns each step's samples.
func globalSteps(t check.T, o *Order, at Position, layout Layout, more func(Position, int) bool) (steps [][]id, end Position) {
	walkers, open := make([]*Walker, layout.World), map[*ChunkVisit]bool{}
	for rank := range walkers {
		layout.Rank = rank
		walkers[rank] = o.Walk(at, layout)
	}
	for end = at; more(end, len(steps)); {
		var ids []id
		var first Step
		for rank, walker := range walkers {
			step := walker.Next()
			if rank == 0 {
				first = step
			}
			check.Equal(t, []Position{step.Start, step.End}, []Position{first.Start, first.End})
			check.True(t, math.Abs(float64(len(step.Refs)-len(first.Refs))) <= 1 && len(step.Refs) <= layout.Batch, "uneven step: %d and %d", len(step.Refs), len(first.Refs))
			if layout.Tail == Keep {
				check.Equal(t, len(step.Refs)+step.Padding, max(1, len(step.Refs)))
			} else {
				check.Equal(t, len(step.Refs)+step.Padding, layout.Batch)
			}
			check.Equal(t, step.Filler.Visit != nil, len(step.Refs) == 0)
			for _, ref := range step.Refs {
				isOpen, known := open[ref.Visit]
				check.True(t, isOpen || !known, "a closed visit is used")
				check.True(t, slices.Contains(ref.Visit.Samples, ref.Sample), "a sample is not in its visit")
				open[ref.Visit] = true
				ids = append(ids, o.id(ref))
			}
			for _, visit := range step.Closed {
				isOpen, known := open[visit]
				check.True(t, isOpen || !known, "a visit is closed twice")
				open[visit] = false
			}
		}
		steps, end = append(steps, ids), first.End
	}
	for _, isOpen := range open {
		check.True(t, !isOpen || end.Offset > 0 || o.mix != nil, "a visit is open after the epoch")
	}
	return steps, end
}

func untilEpoch(epoch int64) func(Position, int) bool {
	return func(at Position, _ int) bool { return at.Epoch < epoch }
}

func everySample(s *source, pass int) (ids []id) {
	for i, shard := range s.shards {
		for n := range int32(shard.count()) {
			ids = append(ids, id{s.id, i, shard.stored(n), pass})
		}
	}
	return ids
}

func drawLayout(t *rapid.T) Layout {
	return Layout{Batch: rapid.IntRange(1, 40).Draw(t, "batch"), World: rapid.IntRange(1, 12).Draw(t, "world"), Tail: rapid.SampledFrom([]Tail{Keep, Pad}).Draw(t, "tail")}
}

func TestEachSampleOnceInEqualSteps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o, layout := drawOrder(t, 1), drawLayout(t)
		steps, _ := globalSteps(t, o, Position{}, layout, untilEpoch(2))
		check.Equal(t, int64(len(steps)), 2*o.Steps(0, layout))
		want := append(everySample(o.sources[0], 0), everySample(o.sources[0], 1)...)
		check.Equal(t, sorted(slices.Concat(steps...)), want)

		layout.Tail = Drop
		if o.Steps(0, layout) > 0 {
			dropped, _ := globalSteps(t, o, Position{}, layout, untilEpoch(1))
			check.Equal(t, dropped, steps[:o.length/int64(layout.Batch*layout.World)])
		}
	})
}

func TestGlobalBatchesDoNotDependOnTheWorldSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o, layout := drawOrder(t, 3), drawLayout(t)
		shared, _ := globalSteps(t, o, Position{}, layout, untilEpoch(2))
		alone, _ := globalSteps(t, o, Position{}, Layout{Batch: layout.Batch * layout.World, World: 1}, untilEpoch(2))
		check.Equal(t, len(shared), len(alone))
		for i := range alone {
			check.Equal(t, sorted(shared[i]), sorted(alone[i]))
		}
	})
}

func TestResumingContinuesTheSameOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOrder(t, 3)
		steps, _ := globalSteps(t, o, Position{}, Layout{Batch: 1000, World: 1}, untilEpoch(3))
		rest := slices.Concat(steps...)
		for at, stops := (Position{}), 0; at.Epoch < 3; stops++ {
			limit := rapid.IntRange(1, 30).Draw(t, "steps")
			steps, at = globalSteps(t, o, at, drawLayout(t), func(at Position, taken int) bool { return at.Epoch < 3 && (taken < limit || stops > 6) })
			for _, step := range steps {
				check.Equal(t, sorted(step), sorted(rest[:len(step)]))
				rest = rest[len(step):]
			}
		}
		check.Equal(t, len(rest), 0)
	})
}

func TestAMixGoesThroughEachSourceBeforeRepeatingIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOrder(t, 4)
		steps, _ := globalSteps(t, o, Position{}, Layout{Batch: 50, World: 1}, untilEpoch(3))
		for _, s := range o.sources {
			drawn := slices.DeleteFunc(slices.Concat(steps...), func(sample id) bool { return sample.source != s.id })
			for pass, ids := range slices.Collect(slices.Chunk(drawn, int(s.samples))) {
				ids = sorted(ids)
				if len(ids) == int(s.samples) {
					check.Equal(t, ids, everySample(s, pass))
				}
				check.Equal(t, len(slices.Compact(slices.Clone(ids))), len(ids))
			}
		}
	})
}

func TestAMixKeepsItsWeightsInEveryBatch(t *testing.T) {
	sources := append(photos(9000), photos(500)...)
	sources[0].Weight, sources[1].Weight = 7, 3
	steps, _ := globalSteps(t, mustNew(t, Config{}, sources), Position{}, Layout{Batch: 25, World: 4}, untilEpoch(1))
	total := 0
	for _, step := range steps {
		second := len(slices.DeleteFunc(step, func(sample id) bool { return sample.source == 0 }))
		check.True(t, second >= 24 && second <= 36, "%d of 100 samples have weight 0.3", second)
		total += second
	}
	check.True(t, math.Abs(float64(total)-0.3*9500) <= 10, "%d of 9500 samples have weight 0.3", total)
}

func TestEpochsAndSeedsDiffer(t *testing.T) {
	for _, samples := range []int{10, 50, 250, 5000} {
		var orders []string
		for seed := range uint64(2) {
			steps, _ := globalSteps(t, mustNew(t, Config{Seed: seed}, photos(samples)), Position{}, Layout{Batch: samples, World: 1}, untilEpoch(2))
			for _, step := range steps {
				for i := range step {
					step[i].pass = 0
				}
				orders = append(orders, fmt.Sprint(step))
			}
		}
		slices.Sort(orders)
		check.Equal(t, len(slices.Compact(orders)), 4)
	}
}

func TestNoShuffleIsStoredOrder(t *testing.T) {
	o := mustNew(t, Config{NoShuffle: true}, photos(5000))
	steps, _ := globalSteps(t, o, Position{}, Layout{Batch: 7, World: 3}, untilEpoch(1))
	check.Equal(t, slices.Concat(steps...), everySample(o.sources[0], 0))
}

// fetched counts the samples in the visits that ranks use, in epoch 1, and those new to the rank in epoch 2.
func fetched(o *Order, layout Layout) (first, second float64) {
	for layout.Rank = 0; layout.Rank < layout.World; layout.Rank++ {
		seen := map[sampleRange]bool{}
		for walker := o.Walk(Position{}, layout); walker.at.Epoch < 2; {
			step := walker.Next()
			for _, ref := range step.Refs {
				if sampleRange := ref.Visit.taken; !seen[sampleRange] {
					seen[sampleRange] = true
					*map[int64]*float64{0: &first, 1: &second}[step.Start.Epoch] += float64(sampleRange.len()) / float64(o.length)
				}
			}
		}
	}
	return first, second
}

func TestARankFetchesOnlyItsShare(t *testing.T) {
	o := mustNew(t, Config{}, []Source{{Shards: []Shard{{Samples: 40000, ChunkSamples: 20, Bytes: 1 << 30}}}})
	for _, world := range []int{1, 2, 3, 4, 5, 6, 8, 64} {
		for _, batch := range []int{8, 10, 25, 64} {
			layout := Layout{Batch: batch, World: world}
			first, second := fetched(o, layout)
			check.True(t, first <= 1.1 && second < 0.01, "world %d, batch %d: %.3f in epoch 1, %.3f in epoch 2", world, batch, first, second)
		}
	}
	layout := Layout{Batch: 8, World: 24}
	first, _ := fetched(o, layout)
	check.True(t, first > 1.1 && math.Abs(o.Traffic(layout)-first) < 0.1, "24 ranks fetch %.2f, estimated %.2f", first, o.Traffic(layout))
	first, _ = fetched(mustNew(t, Config{Lanes: 72}, photos(20000)), layout)
	check.True(t, first < 1.001, "24 ranks on 72 lanes fetch %.3f", first)
	_, second := fetched(mustNew(t, Config{Redeal: true}, photos(20000)), Layout{Batch: 8, World: 4})
	check.True(t, second > 0.6, "a new deal moved only %.2f", second)
}

// classesInABatch is the mean over an epoch of 200,000 photos, stored in the order of their 100 classes.
func classesInABatch(config Config, layout Layout) float64 {
	o, _ := New(config, photos(200000))
	walker, steps, total := o.Walk(Position{}, layout), o.Steps(0, layout)-1, 0
	for range steps {
		classes := map[int]bool{}
		for _, ref := range walker.Next().Refs {
			sample := o.id(ref)
			classes[(sample.shard*2300+sample.sample)/2000] = true
		}
		total += len(classes)
	}
	return float64(total) / float64(steps)
}

// The figures in docs/order.md are this test's log.
func TestClassOrderedDataIsMixed(t *testing.T) {
	for window, least := range map[int]float64{1: 60, 4: 72, 16: 80, 64: 83} {
		config := Config{Window: window}
		global := classesInABatch(config, Layout{Batch: 192, World: 1})
		t.Logf("window %2d: %.0f classes in 192, %.0f in one of 8 ranks' 24", window, global, classesInABatch(config, Layout{Batch: 24, World: 8}))
		check.True(t, global >= least, "window %d: %.1f classes in a batch", window, global)
	}
}

func TestSplitIsExactAndDisjoint(t *testing.T) {
	held, rest := photos(5000), photos(5000)
	narrow(held[0].Shards, 3, 0.1, false)
	narrow(rest[0].Shards, 3, 0.1, true)
	small, large := newSource(0, held[0]), newSource(0, rest[0])
	check.Equal(t, small.samples, 500)
	check.Equal(t, sorted(append(everySample(small, 0), everySample(large, 0)...)), everySample(newSource(0, photos(5000)[0]), 0))
}

func billion() []Source {
	return []Source{{Shards: slices.Repeat([]Shard{{Samples: 10000, ChunkSamples: 5, Bytes: 10000 * 112000}}, 100000)}}
}

// Saved states resume into these orders. A failure here means that the change breaks them.
func TestTheOrderNeverChanges(t *testing.T) {
	split := photos(3000)
	narrow(split[0].Shards, 1, 0.25, true)
	var listing []byte
	for _, test := range []struct {
		name    string
		config  Config
		sources []Source
		at      Position
	}{
		{"default", Config{}, photos(20000), Position{}},
		{"small", Config{Seed: 1}, photos(100), Position{}},
		{"wide", Config{Seed: 2, Lanes: 24, Window: 5, Redeal: true}, photos(9000), Position{3, 8000}},
		{"split", Config{}, split, Position{}},
		{"mixed", Config{}, append(photos(3000), Source{photos(200)[0].Shards, 0.3}), Position{1, 0}},
		{"billion", Config{Lanes: 1024}, billion(), Position{0, 5e8}},
	} {
		steps, _ := globalSteps(t, mustNew(t, test.config, test.sources), test.at, Layout{Batch: 500, World: 1}, func(_ Position, n int) bool { return n < 10 })
		listing = fmt.Appendf(listing, "%s %v %x\n", test.name, steps[0][:3], sha256.Sum256(fmt.Append(nil, steps)))
	}
	check.Golden(t, "order/v1.txt", listing)
}

func narrow(shards []Shard, seed uint64, share float64, isTrain bool) {
	var all []*Shard
	for i := range shards {
		all = append(all, &shards[i])
	}
	(&Split{Seed: seed, ValShare: share, IsTrain: isTrain}).Narrow(all)
}
