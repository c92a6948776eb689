// Package planned supplies batches that package batching plans from columns: buckets, budgets, packed rows, batches of
// one value and balanced classes.
package planned

import (
	"cmp"
	"context"
	"math"
	"sync"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/plan/batching"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/supply/indexed"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// groupBlocks is the fewest blocks whose samples are mixed, where a rank has that many in a round.
const groupBlocks = 32

// RoundSamples is about how many samples are planned at once. It bounds the time and memory before the first batch.
// Tests lower it.
var RoundSamples int64 = 1 << 21

// Plan says how batches are formed. Its parts combine, but for Budget with RowTokens.
type Plan struct {
	// Buckets are the widths and heights that pictures may come in. Picture is their field, if the steps name one.
	// KeepsToNearest gives each the nearest one, even where that leaves a batch short.
	Buckets        [][2]int
	Picture        string
	KeepsToNearest bool
	// Budget bounds a batch's rows times its largest value of Column.
	Column string
	Budget float64
	// RowTokens is the length of the rows that the documents in Field are packed into. A longer one is split, unless the
	// plan Truncates or RefusesLong.
	RowTokens              int
	Field                  string
	Truncates, RefusesLong bool
	// BatchBy is a column that has one value in each batch.
	BatchBy string
	// Balance is a column whose values get shares that go as their counts to the power of 1 - Power.
	Balance string
	Power   float64
	// SkipsBad lets a run begin although Column has gaps, as it does for damaged files.
	SkipsBad bool
	// Longest, unless nil, turns a stored length into the most that the steps can make of it.
	Longest func(float64) float64
}

// Supply implements supply.Supply. It is the indexed.Plan of the supply under it, which selects the samples, counts
// the epochs and fetches.
type Supply struct {
	*indexed.Supply
	plan   Plan
	rules  batching.Rules
	layout batching.Layout
	table  table
	// setsEpochs says that the length of a mix's epochs was not given.
	setsEpochs, isRestored bool

	// These follow the selected samples, which a state may change.
	streams []*order.Stream
	means   []float64 // the length of each source's samples, as far as its first section tells
	ids     []string  // at n the name of the plan, with hashes of the values that it uses of the first n+1 datasets
	copies  map[uint64]float32

	mu       sync.Mutex // for planning, which the walk does beside the consumer
	latest   *sectionPlan
	sections map[int]int // the steps of each
	counted  map[supply.Place]counted
	upcoming atomic.Pointer[[]order.Block]
}

// New reads the columns of the first round.
func New(ctx context.Context, plain *indexed.Supply, plan Plan) (*Supply, error) {
	s := &Supply{Supply: plain, plan: plan}
	plain.Plan, s.table = s, table{plan: &s.plan, config: plain.Config, loaded: make([]map[int]*shardValues, len(plain.Datasets))}
	s.rules = batching.Rules{IsBudget: plan.Budget > 0, Truncates: plan.Truncates, MovesPictures: plan.Buckets != nil && !plan.KeepsToNearest, NoShuffle: s.Order.NoShuffle, Repeats: max(1, s.Order.Repeats)}
	for _, bucket := range plan.Buckets {
		s.rules.Buckets = append(s.rules.Buckets, float32(bucket[0])/float32(bucket[1]))
	}
	s.layout = batching.Layout{World: s.Layout.World, Size: cmp.Or(plan.Budget, float64(s.Layout.Batch)), RowTokens: plan.RowTokens, Tail: s.Layout.Tail}
	s.layout.PartsCopies = (s.isMix() || plan.Balance != "") && plan.lengthColumn() != ""
	s.setsEpochs = s.isMix() && s.EpochSteps == 0
	if err := s.survey(ctx, true); err != nil || s.layout.Tail != order.Drop {
		return s, err
	}
	return s, s.checkDropped(ctx)
}

// Select chooses the samples and plans them, from the columns as they are now.
func (s *Supply) Select(ctx context.Context) error {
	clear(s.table.loaded)
	if err := s.Supply.Select(ctx); err != nil {
		return err
	}
	return s.survey(ctx, false)
}

func (s *Supply) isMix() bool { return len(s.Datasets) > 1 }

// checkDropped refuses a run without a step, and warns of one that loses much.
func (s *Supply) checkDropped(ctx context.Context) error {
	const tolerated = 0.05
	r, err := s.roundAt(ctx, supply.Place{})
	if err != nil {
		return err
	}
	if r.Steps == 0 {
		return s.noBatch()
	}
	if share := float64(len(r.Left(0, r.Steps))) / float64(len(r.Items)); share > tolerated && (s.plan.Buckets != nil || s.plan.BatchBy != "") {
		s.Log.Warn(setting.Sprintf("{tail drop} leaves out %.0f%% of the samples, and a bucket or a value that fills no batch never comes; {tail pad} keeps them", 100*share))
	}
	return nil
}

func (s *Supply) noBatch() error {
	return setting.Errorf("{tail drop} leaves no batch: the samples do not fill %d rows on each rank", s.Layout.Batch)
}

// epochSteps is the length of a mix's epoch: the steps that its sources would take if they were joined.
func (s *Supply) epochSteps() int {
	cost := 0.0
	for source, stream := range s.streams {
		withRepeats := s.means[source] * float64(s.rules.Repeats)
		cost += float64(float64(stream.Len()) * withRepeats)
	}
	return max(1, int(math.Ceil(cost/s.layout.Room()/float64(s.layout.World))))
}

// BatchSamples estimates the samples in a batch.
func (s *Supply) BatchSamples() int64 {
	samples, total := 0.0, 0.0
	for source, weight := range s.weights() {
		samples, total = samples+weight*s.layout.Room()/s.means[source], total+weight
	}
	return max(1, int64(min(samples/total, float64(s.Len()))))
}

func (s *Supply) weights() []float64 {
	if s.isMix() {
		return s.Weights()
	}
	return []float64{1}
}

// groupSamples is about how many samples a rank holds at once, where the first so many sources take part.
func (s *Supply) groupSamples(layout batching.Layout, sources int) int {
	const least = 64
	blockSamples, samples := math.MaxInt, int64(0)
	for _, stream := range s.streams[:sources] {
		blockSamples, samples = min(blockSamples, stream.BlockSamples()), samples+stream.Len()
	}
	group := max(s.rules.GroupSamples(layout.RowTokens, s.Order.Window), groupBlocks*blockSamples) * s.rules.Repeats
	if sources > 1 { // a group's samples come in any order, so it must be well short of a pass
		return min(group, max(least, int(samples)*s.rules.Repeats/layout.World/4))
	}
	return group
}

// Fit implements supply.Supply. If a rank's group of samples does not fit, it lies in the cache and is read by the sample.
func (s *Supply) Fit(b *tuning.Budget) error {
	perRank, group := s.Len()/int64(s.Layout.World)+1, int64(s.groupSamples(s.layout, len(s.streams)))
	return s.FitWindow(b, perRank/max(1, perRank/group)/int64(s.rules.Repeats)*b.Batch.SampleBytes*5/4)
}

// KeepsToLanes implements indexed.Plan.
func (s *Supply) KeepsToLanes() bool { return !s.isMix() && !s.varies() }

// varies reports whether a section is shared out anew in each pass.
func (s *Supply) varies() bool { return (s.Order.Redeal && !s.Order.NoShuffle) || s.plan.Balance != "" }

// Share implements supply.Supply.
func (s *Supply) Share(ctx context.Context, ranks int) (map[order.ChunkID]bool, error) {
	if !s.KeepsToLanes() || ranks >= s.Layout.World {
		return nil, nil
	}
	filler := s.Ordered().Filler().Visit
	chunks := map[order.ChunkID]bool{{Shard: filler.Shard, Chunk: filler.Chunk}: true}
	for at := (supply.Place{}); at.Data.Epoch == 0; {
		r, err := s.roundAt(ctx, at)
		if err != nil {
			return nil, err
		}
		for _, id := range r.Owned(s.Layout.Rank, ranks) {
			chunks[r.chunkOf(id)] = true
		}
		at = r.next
	}
	return chunks, nil
}

// Outlook implements supply.Supply. No other process can replay these plans, so it names the blocks that come next.
func (s *Supply) Outlook(at supply.Position) *supply.Outlook {
	upcoming := s.upcoming.Load()
	if upcoming == nil || len(*upcoming) == 0 || s.HasParquet() {
		return nil
	}
	outlook := &supply.Outlook{From: at.Data}
	for _, block := range *upcoming {
		first, last := block.Samples[0]/block.ChunkSamples, block.Samples[len(block.Samples)-1]/block.ChunkSamples
		outlook.Blocks = append(outlook.Blocks, supply.Block{Shard: s.Datasets[block.Source].Shards[block.Shard], From: int(first), To: int(last) + 1})
	}
	return outlook
}
