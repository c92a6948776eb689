package planned

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/plan/batching"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// maxTokens is the longest document that can be packed. A float32 holds every whole number up to it.
const maxTokens = 1 << 24

// survey looks at the first section of each source, and starts the planning afresh.
func (s *Supply) survey(ctx context.Context, warns bool) error {
	s.streams, s.means, s.ids = nil, nil, nil
	s.latest, s.sections, s.counted = nil, map[int]int{}, map[supply.Place]counted{}
	id, over := s.plan.name(), 0
	for source := range s.Datasets {
		stream := s.Ordered().Stream(source, RoundSamples)
		var d draw
		if err := s.draw(ctx, &d, stream.Stored(stream.SectionAt(0))); err != nil {
			return err
		}
		if err := s.checkLong(d.items); err != nil {
			return err
		}
		cost := 0.0
		for i := range d.items {
			cost += s.rules.Cost(&d.items[i], s.layout)
			if value := float64(d.items[i].Value); value > max(s.plan.Budget, float64(s.plan.RowTokens)) && !math.IsInf(value, 0) {
				over++
			}
		}
		mean := cost / float64(len(d.items))
		if mean == 0 && s.isMix() {
			return fmt.Errorf("%s has no share to give, since its column %s is 0 throughout", s.Datasets[source].Source.Name, s.plan.lengthColumn())
		}
		id += fmt.Sprintf(" %016x", d.hash)
		s.streams, s.means, s.ids = append(s.streams, stream), append(s.means, mean), append(s.ids, id)
	}
	if s.setsEpochs {
		s.EpochSteps = s.epochSteps()
	}
	over /= s.rules.Repeats
	switch {
	case over == 0 || !warns:
	case s.plan.Budget > 0:
		s.Log.Warn(setting.Sprintf("%s over {batch-budget} %s=%g; such a sample is a batch of its own ({where} can leave it out)",
			english.Plural(over, "sample is", "samples are"), s.plan.Column, s.plan.Budget))
	case s.plan.Truncates:
		s.Log.Info(fmt.Sprintf("%s truncated to %d tokens", english.Plural(over, "document is", "documents are"), s.plan.RowTokens))
	}
	return s.countClasses(ctx)
}

// name spells out all of a plan that cannot change at a resume.
func (p *Plan) name() (name string) {
	add := func(isUsed bool, format string, args ...any) {
		if isUsed {
			name += fmt.Sprintf(format, args...) + ", "
		}
	}
	add(p.RowTokens > 0, "pack %s", p.Field)
	add(p.Truncates, "truncated")
	add(p.Budget > 0, "budget %s", p.Column)
	add(p.Buckets != nil, "buckets %v", p.Buckets)
	add(p.KeepsToNearest, "nearest")
	add(p.BatchBy != "", "by %s", p.BatchBy)
	add(p.Balance != "", "balance %s %g", p.Balance, p.Power)
	return name + "columns"
}

func (s *Supply) checkLong(items []batching.Item) error {
	plan, long := &s.plan, 0
	for i := 0; plan.RowTokens > 0 && i < len(items); i++ {
		if items[i].Whole >= maxTokens {
			return setting.Errorf("{pack} takes documents of fewer than %d tokens (leave longer ones out with {where} '%s.length < %[1]d')", maxTokens, plan.Field)
		}
		if items[i].Whole > float32(plan.RowTokens) && items[i].Copy == 0 {
			long++
		}
	}
	if long > 0 && plan.RefusesLong {
		return setting.Errorf("%s longer than a row of %d tokens, and a split could part an answer from its question: choose with {too-long} split, truncate or drop",
			english.Plural(long, "document is", "documents are"), plan.RowTokens)
	}
	return nil
}

// checkUnknown refuses a budget's samples without a length in a new run. A restored one goes on, with a batch for each.
func (s *Supply) checkUnknown(r *round) error {
	if s.plan.Budget == 0 || s.plan.SkipsBad || s.isRestored {
		return nil
	}
	count, example := 0, ""
	for _, item := range r.Items {
		if !math.IsInf(float64(item.Value), 0) || item.Copy > 0 {
			continue
		}
		count++
		if count == 1 {
			example = fmt.Sprintf("number %d of %s", item.Place, s.table.shardOf(&r.blocks[item.Block]).URL())
		}
	}
	if count == 0 {
		return nil
	}
	return setting.Errorf("{batch-budget}: %s no %s, or a negative one, such as %s (shardctl columns --from adds values, and {where} '%[2]s >= 0' leaves such samples out; "+
		"with {on-error skip} each is a batch of its own)", english.Plural(count, "sample has", "samples have"), s.plan.Column, example)
}

// countClasses works out how often a sample of each class comes in a pass. That takes all of the column.
func (s *Supply) countClasses(ctx context.Context) error {
	if s.plan.Balance == "" {
		return nil
	}
	stream, counts := s.streams[0], map[uint64]float64{}
	for section := (order.Section{}); section.End < stream.Len(); {
		section = stream.SectionAt(section.End)
		blocks := stream.Stored(section)
		if err := s.table.load(ctx, blocks); err != nil {
			return err
		}
		for _, block := range blocks {
			for _, place := range block.Samples {
				counts[s.table.loaded[0][block.Shard].classes[place]]++
			}
		}
	}
	if missing := int(counts[0]); missing > 0 && s.plan.Balance != SourceColumn {
		return setting.Errorf("{balance}: %s no %s ({where} '%[2]s != nil' leaves such samples out)", english.Plural(missing, "sample has", "samples have"), s.plan.Balance)
	}
	total := 0.0
	for _, class := range slices.Sorted(maps.Keys(counts)) {
		total += math.Pow(counts[class], 1-s.plan.Power)
	}
	s.copies = map[uint64]float32{} // its rounding hides that of Pow, which differs between processors
	for class, count := range counts {
		s.copies[class] = float32(math.Pow(count, -s.plan.Power) * float64(stream.Len()) / total)
	}
	return nil
}

// balance repeats and thins a section's samples. Those of a class take turns from pass to pass, so that all come equally often.
func (s *Supply) balance(d *draw, pass int64) (items []batching.Item) {
	members := map[uint64][]int32{}
	for sample, class := range d.classes {
		members[class] = append(members[class], int32(sample))
	}
	copies, due, given := make([]int32, len(d.classes)), 0.0, int64(0)
	for _, class := range slices.Sorted(maps.Keys(members)) {
		own := members[class]
		due += float64(float64(s.copies[class]) * float64(len(own)))
		count, quota := int64(len(own)), int64(math.Round(due))-given
		seeded.Shuffle(seeded.New(s.Order.Seed, class), own)
		for i := range quota {
			copies[own[(pass%count*quota+i)%count]]++
		}
		given += quota
	}
	for sample, count := range copies {
		item := d.items[sample*s.rules.Repeats]
		for item.Copy = range count * int32(s.rules.Repeats) {
			items = append(items, item)
		}
	}
	return items
}
