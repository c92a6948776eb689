package batching

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestMain(m *testing.M) { check.Main(m) }

var buckets = Buckets{1, 4.0 / 3, 0.75, 2, 0.5, 3, 1.0 / 3}

// skewed has a median of 1 and a long tail. It uses no function that differs between processors.
func skewed(rng *seeded.Rand) float64 { return 1 / rng.Between(0.02, 1) * rng.Between(0.1, 1.1) }

func tokens(rng *seeded.Rand) float64 { return math.Floor(20 * skewed(rng)) }

func logNormal(rng *seeded.Rand, median, sigma float64) float64 {
	return median * math.Exp(sigma*math.Sqrt(-2*math.Log(1-rng.Between(0, 1)))*math.Cos(rng.Between(0, 2*math.Pi)))
}

// newRound has blocks of 800 samples in chunks of 100. fill gives each its value and its kind.
func newRound(rules Rules, samples, group int, fill func(n int, item *Item, rng *seeded.Rand)) Round {
	rules.Repeats = 1
	round, rng := Round{Rules: &rules, Sources: 1, GroupSamples: group}, seeded.New(7)
	for n := range samples {
		if n%800 == 0 {
			round.Blocks = append(round.Blocks, order.Block{ChunkSamples: 100})
		}
		item := Item{Block: int32(n / 800), Place: int32(n)}
		fill(n, &item, rng)
		item.Whole = item.Value
		round.Items = append(round.Items, item)
	}
	return round
}

func checkFits(t check.T, p *Plan, batch Batch) {
	for _, id := range batch.Items {
		item, count := p.Items[id], int32(max(1, len(p.Buckets)))
		check.True(t, !p.IsBudget || len(batch.Items) == 1 || float64(item.Value)*float64(len(batch.Items)) <= p.Size, "%d rows of %v", len(batch.Items), item.Value)
		check.True(t, item.Kind == batch.Kind || (p.MovesPictures && item.Kind/count == batch.Kind/count), "kind %d is in a batch of %d", item.Kind, batch.Kind)
		if p.Buckets != nil {
			sorted := slices.Sorted(slices.Values(p.Buckets))
			moved := slices.Index(sorted, p.Buckets[item.Kind%count]) - slices.Index(sorted, p.Buckets[batch.Kind%count])
			check.True(t, moved >= -1 && moved <= 1, "a picture is %d buckets from its own", moved)
		}
	}
	check.True(t, p.IsBudget || float64(batch.Rows()) <= p.Size, "%d rows", batch.Rows())
	rows := batch.packedRows()
	for _, row := range rows {
		check.True(t, len(row) > 0 && p.costOf(row) <= float64(p.RowTokens), "a row of %d items has %v tokens", len(row), p.costOf(row))
	}
	check.True(t, p.RowTokens == 0 || len(slices.Concat(rows...)) == len(batch.Items), "items lie in no row")
}

func TestEveryTokenComesOnceThroughAnyResumes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit, kinds := rapid.SampledFrom([]string{"rows", "budget", "pack"}).Draw(t, "limit"), rapid.SampledFrom([]int64{1, 5}).Draw(t, "kinds")
		rules := Rules{IsBudget: limit == "budget", NoShuffle: rapid.IntRange(0, 5).Draw(t, "stored") == 0}
		if rapid.Bool().Draw(t, "buckets") {
			rules.Buckets, rules.MovesPictures = buckets, rapid.Bool().Draw(t, "moves")
		}
		round := newRound(rules, rapid.SampledFrom([]int{1, 37, 2500}).Draw(t, "samples"), rapid.SampledFrom([]int{100, 9999}).Draw(t, "group"), func(_ int, item *Item, rng *seeded.Rand) {
			item.Value, item.Kind = float32(tokens(rng)), int32(rng.Below(kinds*int64(max(1, len(rules.Buckets)))))
		})
		if !rules.NoShuffle && rapid.Bool().Draw(t, "mixed") {
			round.Sources, round.Blocks[0].Source = 2, 1
		}
		want, seen := map[[2]int32]int{}, map[[2]int32]int{}
		// Every seventh token stands for those around it.
		note := func(counts map[[2]int32]int, item Item) {
			counts[[2]int32{item.Place, item.Start}]++
			for token := int32(1); limit == "pack" && token < int32(item.Value); token++ {
				if (item.Start+token)%7 == 0 {
					counts[[2]int32{item.Place, item.Start + token}]++
				}
			}
			if item.Start%7 != 0 {
				delete(counts, [2]int32{item.Place, item.Start})
			}
		}
		for _, item := range round.Items {
			note(want, item)
		}
		for resumes := 0; len(round.Items) > 0; resumes++ {
			layout := Layout{World: rapid.SampledFrom([]int{1, 3, 8, 128}).Draw(t, "world"), Size: float64(rapid.IntRange(1, 9).Draw(t, "size"))}
			layout.Tail = rapid.SampledFrom([]order.Tail{order.Keep, order.Pad, order.Drop}[:3-min(1, resumes/2)]).Draw(t, "tail")
			switch limit {
			case "budget":
				layout.Size, layout.Tail = 100*layout.Size, order.Keep
			case "pack":
				layout.RowTokens = rapid.SampledFrom([]int{50, 64, 200}).Draw(t, "row")
			}
			p, seed := Share(round, layout, rapid.Uint64().Draw(t, "seed")), rapid.Uint64Range(0, 2).Draw(t, "pass")
			taken := p.Steps
			if resumes < 2 {
				taken = rapid.IntRange(0, p.Steps).Draw(t, "taken")
			}
			for rank, batches := range p.All(seed) {
				check.Equal(t, len(batches), p.Steps)
				check.True(t, rank > 0 || fmt.Sprint(batches) == fmt.Sprint(p.Batches(0, seed)), "the ranks disagree")
				for _, batch := range batches[:taken] {
					checkFits(t, p, batch)
					check.True(t, layout.Tail != order.Drop || !p.isShort(batch), "a short batch is kept")
					for _, id := range batch.Items {
						note(seen, p.Items[id])
					}
				}
			}
			round.Items = p.Left(seed, taken)
		}
		check.Equal(t, seen, want)
	})
}

func delivered(p *Plan, seed uint64) (cost float64, full int) {
	for _, batches := range p.All(seed) {
		for _, batch := range batches {
			cost += p.costOf(batch.Items)
			if !p.isShort(batch) {
				full++
			}
		}
	}
	return cost, full
}

func TestUnlikeSourcesFillEveryRank(t *testing.T) {
	for _, world := range []int{8, 64, 256} {
		for name, length := range map[string]func(isLong bool, rng *seeded.Rand) float64{
			"fixed": func(isLong bool, _ *seeded.Rand) float64 { return map[bool]float64{false: 512, true: 4096}[isLong] },
			"varied": func(isLong bool, rng *seeded.Rand) float64 {
				return math.Ceil(logNormal(rng, map[bool]float64{false: 350, true: 2800}[isLong], 0.9))
			},
		} {
			samples := world * 800
			round := newRound(Rules{}, samples, 8192, func(n int, item *Item, rng *seeded.Rand) { item.Value = float32(length(n >= samples*6/7, rng)) })
			layout := Layout{World: world, Size: 4, RowTokens: 2048}
			kept, step := Share(round, layout, 1), float64(world)*layout.Room()
			layout.Tail = order.Drop
			dropping := Share(round, layout, 1)
			for pass := range uint64(2) {
				total, _ := delivered(kept, pass)
				part, _ := delivered(dropping, pass)
				check.True(t, kept.Steps >= 100 && total/step/float64(kept.Steps) > 0.97, "%s on %d ranks fills %.3f of %d steps", name, world, total/step/float64(kept.Steps), kept.Steps)
				check.True(t, total-part <= step, "%s on %d ranks drops %.2f steps", name, world, (total-part)/step)
			}
		}
	}
}

func TestBatchesOfOneValueAreFull(t *testing.T) {
	p := Share(newRound(Rules{}, 200_000, 1024, func(_ int, item *Item, rng *seeded.Rand) { item.Kind = int32(30 * math.Pow(rng.Between(0, 1), 3)) }), Layout{World: 8, Size: 64}, 1)
	for pass := range uint64(2) {
		_, full := delivered(p, pass)
		check.True(t, float64(full) > 0.98*float64(8*p.Steps), "%d of %d batches are full", full, 8*p.Steps)
	}
}

func TestEachPassHasNewBatchesAndWastesLittle(t *testing.T) {
	for name, c := range map[string]struct {
		Rules
		Layout
	}{
		"pack": {Rules{}, Layout{Size: 8, RowTokens: 128}}, "budget": {Rules{IsBudget: true}, Layout{Size: 300}}, "buckets": {Rules{Buckets: buckets, MovesPictures: true}, Layout{Size: 32}},
	} {
		for _, size := range [][3]int{{1, 1500, 9999}, {1, 30000, 2048}, {8, 30000, 2048}, {8, 30000, 1024}} {
			c.World = size[0]
			p := Share(newRound(c.Rules, size[1], size[2], func(_ int, item *Item, rng *seeded.Rand) {
				item.Value = float32(min(35, logNormal(rng, 7, 0.7)))
				if c.RowTokens > 0 {
					item.Value = float32(int(4 * item.Value))
				}
				item.Kind = int32(rng.Below(int64(max(1, len(c.Buckets)))))
			}), c.Layout, 1)
			seen, count := map[string]bool{}, 0
			for pass := range uint64(4) {
				for _, batch := range slices.Concat(p.All(pass)...) {
					seen[fmt.Sprint(slices.Sorted(slices.Values(batch.Items)))], count = true, count+1
				}
			}
			cost, _ := delivered(p, 1)
			fill := cost / p.Room() / float64(c.World*(p.Steps-2))
			check.True(t, len(seen) > count*8/10 && fill > 0.92, "%s %v: %d of %d batches differ, and they are filled to %.3f", name, size, len(seen), count, fill)
		}
	}
}

func TestPlansNeverChange(t *testing.T) {
	var text []byte
	for _, c := range []struct {
		Rules
		rowTokens, sources int
	}{{Rules{Buckets: buckets, MovesPictures: true}, 0, 1}, {Rules{IsBudget: true}, 0, 1}, {Rules{}, 64, 1}, {Rules{}, 64, 2}} {
		round := newRound(c.Rules, 12000, 1024, func(_ int, item *Item, rng *seeded.Rand) {
			item.Value, item.Kind = float32(tokens(rng)), int32(rng.Below(int64(max(1, len(c.Buckets)))))
		})
		round.Sources, round.Blocks[3].Source = c.sources, c.sources-1
		round.Items = Share(round, Layout{World: 3, Size: 40, RowTokens: c.rowTokens}, 5).Left(1, 2)
		p := Share(round, Layout{World: 2, Size: 70, RowTokens: c.rowTokens}, 6)
		text = fmt.Appendf(text, "%d steps, %x\n", p.Steps, sha256.Sum256(fmt.Append(nil, p.All(0), p.All(1))))
	}
	check.Golden(t, "batching/v2.txt", text)
}

func TestThePlansOfFormat2AreFormedAsTheyWere(t *testing.T) {
	var text []byte
	ratios, config := Buckets{0.5, 0.75, 1, 4.0 / 3, 2}, order.Config{Seed: 5, Lanes: 2}
	made, err := order.New(config, []order.Source{{Shards: slices.Repeat([]order.Shard{{Samples: 3000, ChunkSamples: 10, Bytes: 3000 * 50_000}}, 4)}})
	check.NoError(t, err)
	values, rng := make([]float32, 12000), seeded.New(7)
	for i := range values {
		values[i] = float32(tokens(rng))
	}
	for i, name := range []string{"Buckets", "Budget", "Packing"} {
		format := Format2{Seed: 5, At: order.Position{Epoch: 1}, Lanes: 2, Window: 1, RowTokens: []int{0, 0, 64}[i]}
		round := Round{Rules: &Rules{IsBudget: i == 1}, Blocks: made.Stream(0, 1<<30).Blocks(12000, 12000+[]int64{2048, 4096, 12000}[i], 24000)}
		for number, block := range round.Blocks {
			for _, place := range block.Samples {
				value := values[3000*block.Shard+int(place)]
				round.Items = append(round.Items, Item{Block: int32(number), Place: place, Value: cmp.Or(value, []float32{1, 0, 0}[i])})
			}
		}
		round.Items = format.Left(round, []Taken{{Layout{World: 3, Size: 40}, 2}})
		round.GroupSamples = round.Rules.GroupSamples(format.RowTokens, 1)
		old, hash := &oldCutter{format, *newCutter(round, Layout{World: 2, Size: 70, RowTokens: format.RowTokens})}, sha256.New()
		ranks := old.share(false)
		for _, batch := range slices.Concat(ranks...) {
			for _, id := range batch.Items {
				fmt.Fprint(hash, round.Blocks[old.Items[id].Block].Shard, old.Items[id].Place, old.Items[id].Start, ",")
			}
			bucket := 0
			if i == 0 {
				bucket = ratios.For(old.Items[batch.Items[len(batch.Items)/2]].Value)
			}
			fmt.Fprintln(hash, batch.RowEnds, bucket)
		}
		text = fmt.Appendf(text, "batching.%s: %d steps, %x\n", name, len(ranks[0]), hash.Sum(nil))
	}
	check.Golden(t, "batching/v1.txt", text)
}
