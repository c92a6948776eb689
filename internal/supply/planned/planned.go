// Package planned supplies batches that package batching plans from a column: aspect buckets, length budgets and
// packed rows.
package planned

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/hint"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/plan/batching"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/supply/indexed"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// maxTokens is the longest document that can be packed. A float32 holds every whole number up to it.
const maxTokens = 1 << 24

// Plan says how batches are formed: by a Budget or by RowTokens, in Buckets, or both.
type Plan struct {
	// Buckets are the widths and heights that pictures may come in. Picture is their field, if the steps name one.
	Buckets [][2]int
	Picture string
	// Budget bounds a batch's rows times its largest value of Column.
	Column string
	Budget float64
	// RowTokens is the length of the rows that the documents in Field are packed into. A longer one is split, unless the
	// plan Truncates or RefusesLong.
	RowTokens              int
	Field                  string
	Truncates, RefusesLong bool
	// SkipsBad lets a run begin although Column has gaps, as it does for damaged files.
	SkipsBad bool
	// Longest, unless nil, turns a stored length into the most that the steps can make of it.
	Longest func(float64) float64
}

// Supply implements supply.Supply. It is the indexed.Plan of the supply under it, which selects the samples, counts
// the epochs and fetches.
type Supply struct {
	*indexed.Supply
	plan    Plan
	planner *batching.Planner // the consumer's; a walk makes its own
	layout  batching.Layout
	// ids has at n the name of the plan, with hashes of the values that it uses of the first n+1 datasets.
	ids     []string
	mean    float64
	unknown unknownLengths

	counted  map[supply.Place]int // the steps of some rounds
	upcoming atomic.Pointer[[]order.Block]
}

// New reads the column.
func New(ctx context.Context, plain *indexed.Supply, plan Plan) (*Supply, error) {
	s := &Supply{Supply: plain, plan: plan, counted: map[supply.Place]int{}, ids: make([]string, len(plain.Datasets))}
	plain.Plan, s.planner = s, &batching.Planner{Order: plain.Ordered(), Config: plain.Order}
	s.layout = batching.Layout{World: s.Layout.World, Size: float64(s.Layout.Batch), DropsShort: s.Layout.Tail == order.Drop}
	var err error
	switch {
	case plan.Budget == 0 && plan.RowTokens == 0:
		s.planner.Rule = plan.ratios()
		s.addToID(0, "bucket")
		s.planner.Values, err = s.readAspects(ctx)
	case plan.RowTokens > 0:
		err = s.planPacking(ctx)
	default:
		s.planner.Rule, s.layout.Size = batching.Budget{}, plan.Budget
		s.addToID(0, "budget "+plan.Column)
		if s.planner.Values, err = s.readColumn(ctx, plan.Column, plan.Longest); err != nil {
			break
		}
		if longest := plan.Longest; longest != nil && (longest(0) != 0 || longest(1) != 1 || longest(1e9) != 1e9) {
			s.addToID(0, fmt.Sprint(" lengthened ", longest(0), longest(1), longest(10), longest(1e9)))
		}
		s.findUnknownLengths()
		if over := s.survey(plan.Budget); over > 0 {
			s.Log.Warn(fmt.Sprintf("%s over --batch-budget %s=%g; such a sample is a batch of its own (--where can leave it out)",
				english.Plural(over, "sample is", "samples are"), plan.Column, plan.Budget))
		}
	}
	if err == nil && plan.Buckets != nil && (plan.Budget > 0 || plan.RowTokens > 0) {
		err = s.readBuckets(ctx)
	}
	if err == nil {
		err = columns.CheckUnchanged(ctx, s.Resolved()...)
	}
	if err == nil && s.layout.DropsShort && s.stepsOfRound(supply.Place{}) == 0 {
		err = s.noBatch()
	}
	return s, err
}

func (s *Supply) planPacking(ctx context.Context) (err error) {
	plan := &s.plan
	s.planner.Rule = batching.Packing(plan.RowTokens)
	s.addToID(0, fmt.Sprintf("pack %s=%d", plan.Field, plan.RowTokens))
	if s.planner.Values, err = s.readColumn(ctx, plan.Field+".length", nil); err != nil {
		return err
	}
	long := s.survey(float64(plan.RowTokens))
	documents := english.Plural(long, "document is", "documents are")
	switch {
	case long == 0:
	case s.survey(maxTokens-1) > 0:
		return fmt.Errorf("--pack takes documents of fewer than %d tokens (leave longer ones out with --where '%s.length < %[1]d')", maxTokens, plan.Field)
	case plan.RefusesLong:
		return fmt.Errorf("%s longer than a row of %d tokens, and a split could part an answer from its question: choose with --too-long split, truncate or drop", documents, plan.RowTokens)
	case plan.Truncates:
		s.planner.Rule = batching.Truncating{Packing: batching.Packing(plan.RowTokens)}
		s.addToID(0, " truncated")
		s.Log.Info(fmt.Sprintf("%s truncated to %d tokens", documents, plan.RowTokens))
	}
	return nil
}

func (s *Supply) addToID(fromSource int, text string) {
	for i := fromSource; i < len(s.ids); i++ {
		s.ids[i] += text
	}
}

func (s *Supply) noBatch() error {
	return fmt.Errorf("--tail drop leaves no batch: the samples do not fill %d rows on each rank", s.Layout.Batch)
}

// readColumn passes the values through change, unless that is nil.
func (s *Supply) readColumn(ctx context.Context, name string, change func(float64) float64) ([][][]float32, error) {
	all := make([][][]float32, len(s.Datasets))
	for source, d := range s.Datasets {
		all[source] = make([][]float32, len(d.Shards))
		hash, err := columns.Numbers(ctx, d.Dataset, name, func(shard int, numbers []float64) {
			values := make([]float32, d.Shards[shard].Samples)
			for i, number := range numbers {
				if change != nil {
					number = change(number)
				}
				values[i] = float32(number)
			}
			all[source][shard] = values
		})
		if err != nil {
			return nil, err
		}
		s.addToID(source, " "+hash)
	}
	return all, nil
}

func (p *Plan) ratios() (ratios batching.Buckets) {
	for _, bucket := range p.Buckets {
		ratios = append(ratios, float32(bucket[0])/float32(bucket[1]))
	}
	return ratios
}

// readBuckets gives each picture the bucket that is nearest to it, for batches whose rows another rule decides.
func (s *Supply) readBuckets(ctx context.Context) error {
	s.addToID(0, fmt.Sprintf(" in %d buckets around %v", len(s.plan.Buckets), s.plan.Buckets[len(s.plan.Buckets)/2]))
	aspects, err := s.readAspects(ctx)
	buckets := s.plan.ratios()
	s.planner.Kinds = make([][][]int16, len(aspects))
	for source, shards := range aspects {
		for _, ratios := range shards {
			kinds := make([]int16, len(ratios))
			for place, ratio := range ratios {
				kinds[place] = int16(buckets.For(ratio))
			}
			s.planner.Kinds[source] = append(s.planner.Kinds[source], kinds)
		}
	}
	return err
}

func (s *Supply) readAspects(ctx context.Context) ([][][]float32, error) {
	widths, err := s.readColumn(ctx, strings.TrimPrefix(s.plan.Picture+".width", "."), nil)
	if err != nil {
		return nil, err
	}
	heights, err := s.readColumn(ctx, strings.TrimPrefix(s.plan.Picture+".height", "."), nil)
	for source := range heights {
		for shard := range heights[source] {
			for place, height := range heights[source][shard] {
				widths[source][shard][place] /= height
			}
		}
	}
	return widths, err
}

// eachValue visits the values of the samples that take part.
func (s *Supply) eachValue(visit func(source, shard, place int, value float32)) {
	for source, shards := range s.planner.Values {
		for i, shard := range s.planner.Order.Shards(source) {
			for place, value := range shards[i] {
				if shard.Has(int32(place)) {
					visit(source, i, place, value)
				}
			}
		}
	}
}

// survey works out the mean of the values that take part, and counts those above a limit.
func (s *Supply) survey(limit float64) (above int) {
	var sum float64
	s.eachValue(func(_, _, _ int, value float32) {
		if value > 0 {
			sum += float64(value)
		}
		if float64(value) > limit {
			above++
		}
	})
	s.mean = sum * float64(max(1, s.Order.Repeats)) / float64(s.Len())
	return above
}

// BatchSamples estimates the samples in a batch.
func (s *Supply) BatchSamples() int64 {
	samples := s.layout.Size
	if s.mean > 0 {
		samples *= float64(max(1, s.plan.RowTokens)) / s.mean
	}
	return max(1, int64(min(samples, float64(s.Len()))))
}

// Fit implements supply.Supply. If a rank's group of samples does not fit, it lies in the cache and is read by the sample.
func (s *Supply) Fit(b *tuning.Budget) error {
	const blocksInGroup = 32 * 4 << 20
	perRank := (s.Len()/int64(s.Layout.World) + 1) * b.Batch.SampleBytes
	group := min(perRank, max(int64(s.planner.GroupSamples())*b.Batch.SampleBytes, blocksInGroup))
	return s.FitWindow(b, group*5/4)
}

// Share implements supply.Supply.
func (s *Supply) Share(ranks int) map[order.ChunkID]bool {
	return s.planner.Rounds().Share(s.planner.LanesOf(s.Layout.Rank, min(s.Layout.Rank+ranks, s.Layout.World), s.Layout.World))
}

// Save implements supply.Supply.
func (s *Supply) Save(at supply.Position) supply.State {
	state := s.Supply.Save(at)
	if state.Plan, state.Step, state.Taken = s.ids[len(s.ids)-1], at.Step, at.Round.Earlier; at.Round.Steps > 0 {
		state.Taken += formatTaken(batching.Taken{Layout: s.layout, Steps: at.Round.Steps})
	}
	if s.isolatesUnknown(at.Place) {
		state.Plan += isolatedMark
	}
	return state
}

// Restore implements supply.Supply.
func (s *Supply) Restore(saved supply.State) (supply.Position, error) {
	id, isolates := strings.CutSuffix(saved.Plan, isolatedMark)
	current := s.Save(supply.Position{})
	if id != s.ids[min(strings.Count(saved.Dataset, "+"), len(s.ids)-1)] { // datasets may have been added to a mix
		current.Selection = saved.Selection // which Adopt may yet find
		return supply.Position{}, saved.CheckAgainst(current)
	}
	saved.Plan = ""
	at, err := s.Adopt(saved)
	if err != nil {
		return at, err
	}
	s.planner = s.planner.For(s.Ordered())
	clear(s.counted)
	if saved.Selection != current.Selection && s.plan.Budget > 0 {
		s.findUnknownLengths()
	}
	if s.unknown.isFound {
		s.unknown = unknownLengths{isFound: true}
		if !isolates && saved.Taken != "" {
			s.unknown.zeroedRound = new(at.Data)
		}
	}
	taken, err := parseTaken(saved.Taken)
	round := s.planner.RoundSamples()
	if err != nil || at.Data.Epoch > 1<<52/s.Len() || saved.Offset%round != 0 || (saved.Offset > 0 && saved.Offset+round > s.planner.Rounds().Len(at.Data)) {
		return at, saved.Damaged()
	}
	if s.plan.Budget == 0 && slices.ContainsFunc(taken, func(t batching.Taken) bool { return t.Size < 1 }) {
		return at, saved.Damaged()
	}
	if last := len(taken) - 1; last >= 0 && taken[last].Layout == s.layout { // so that the run goes on with the very same batches
		at.Round = supply.Round{Earlier: formatTaken(taken[:last]...), Steps: taken[last].Steps}
	}
	if at.Round.Steps > 0 && at.Round.Steps >= s.stepsOfRound(at.Place) {
		return at, saved.Damaged()
	}
	s.Anchor(at)
	return at, nil
}

const takenFormat = "%d ranks, size %g, drop %t, %d steps;"

func formatTaken(all ...batching.Taken) (text string) {
	for _, t := range all {
		text += fmt.Sprintf(takenFormat, t.World, t.Size, t.DropsShort, t.Steps)
	}
	return text
}

func parseTaken(text string) (all []batching.Taken, err error) {
	for text != "" {
		var t batching.Taken
		_, err := fmt.Sscanf(text, takenFormat, &t.World, &t.Size, &t.DropsShort, &t.Steps)
		rest, isCanonical := strings.CutPrefix(text, formatTaken(t))
		if err != nil || !isCanonical || t.World < 1 || t.World > 1<<20 || !(t.Size > 0 && t.Size < 1<<60) || t.Steps < 1 {
			return nil, errors.New("not a list of steps")
		}
		all, text = append(all, t), rest
	}
	return all, nil
}

// Hint implements supply.Supply. The service cannot replay these plans, so it is told the blocks that come next.
func (s *Supply) Hint(at supply.Position) *hint.Plan {
	plan := &hint.Plan{Epoch: at.Data.Epoch, Offset: at.Data.Offset}
	if upcoming := s.upcoming.Load(); upcoming != nil {
		for _, block := range *upcoming {
			shards := s.Datasets[block.Source].Shards[block.Shard:][:1]
			size := int32(shards[0].ChunkSamples)
			plan.Chunks = append(plan.Chunks, hint.Chunks{Shard: supply.ServedNames(shards)[0], From: int(block.Samples[0] / size), To: int(block.Samples[len(block.Samples)-1]/size) + 1})
		}
	}
	if plan.Chunks == nil {
		return nil
	}
	return plan
}
