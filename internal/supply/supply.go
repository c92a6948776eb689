// Package supply is the interface between the order of a run and the pipeline that decodes it. A Supply says which
// samples make each step, and starts to fetch them. Its subpackages implement it for shards with and without an index.
package supply

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// ErrNoIndex means that the shards need "shardctl index" for what was asked.
var ErrNoIndex = errors.New("the shards have no index (run shardctl index)")

// Supply gives one rank's steps. Restore and Fit must not be called while Run is running.
type Supply interface {
	// Len is the number of samples in one pass through the data, over all ranks, or -1 if that is unknown.
	Len() int64
	// Steps is the number of steps left in a position's epoch, or -1 if that is unknown. It may stop counting at most.
	Steps(ctx context.Context, at Position, most int) (int, error)
	// StartOf is the position at which an epoch begins.
	StartOf(epoch int64) Position
	// SeeksSlowly reports whether going on to a later epoch costs less than starting there.
	SeeksSlowly() bool
	// Fit takes the supply's own needs out of budget.Chunks, or refuses a budget that is too small.
	Fit(budget *tuning.Budget) error
	// Run sends the steps from a position on, until the flow is stopped or a step carries an error.
	Run(flow Flow, from Position)

	// Save describes a position, and Restore finds it again or says why it belongs to another order.
	Save(at Position) State
	Restore(saved State) (Position, error)
	// Share returns the chunks that so many ranks, from this one on, will ever read. nil means all.
	Share(ctx context.Context, ranks int) (map[order.ChunkID]bool, error)
	// Outlook says what will be read from a position on. It is nil while that cannot be told.
	Outlook(at Position) *Outlook
}

// Outlook is an order that another process can replay from a position, or else the Blocks that come next.
type Outlook struct {
	From    order.Position
	Order   order.Config
	Layout  order.Layout
	Passes  int // unless 0, where the run ends
	Sources []Source
	Blocks  []Block
}

// Source is one dataset of an Outlook. Keep, unless nil, has a bit for each sample of each shard.
type Source struct {
	Shards []*dataset.Shard
	Weight float64
	Keep   [][]byte
}

// Block is a shard's chunks from From up to To.
type Block struct {
	Shard    *dataset.Shard
	From, To int
}

// Flow is the pipeline as a Supply sees it. The methods that wait report false once the pipeline is stopped.
type Flow interface {
	// Context ends when the pipeline is stopped. Traffic under it counts towards whichever epoch is being consumed.
	Context() context.Context
	// AwaitEpoch waits until an epoch may be fetched, and returns the context that counts that epoch's traffic.
	AwaitEpoch(epoch int64) (context.Context, bool)
	// AwaitRoom waits until so many more bytes of chunks fit in memory.
	AwaitRoom(bytes int64) bool
	// HasBegun reports whether the first batch's first bytes have come. Until then, nothing should compete with them.
	HasBegun() bool
	// Send passes a step on, with its items, and returns when there is room for another.
	Send(step Step) bool
}

// Config is what every kind of supply is made from.
type Config struct {
	Fetcher  *fetch.Fetcher
	Datasets []fetch.Dataset // one, unless they are mixed
	// Joined are the datasets whose fields are added by key, and JoinedVersions identifies their content.
	Joined         []fetch.Dataset
	JoinedVersions string
	Order          order.Config
	Layout         order.Layout
	// Fields are those that are fetched, or nil for all.
	Fields []string
	// Needs, unless nil, says which of those each sample needs.
	Needs fetch.Needs
	// Epochs, unless 0, is where the run ends. EpochSteps, unless 0, is the fixed length of an epoch.
	Epochs, EpochSteps int
	// NeedsSeeds says that something draws random numbers for each sample.
	NeedsSeeds bool
	// KeepsResults says that each chunk in memory has results of the decoded cache beside it.
	KeepsResults bool
	// BySample is set by Fit where the shuffle window does not fit in memory. It then lies in the cache, and samples are
	// read from there one by one.
	BySample bool
	Log      *slog.Logger
}

// ShareOfRank estimates the samples that this rank reads in a pass, and their stored bytes. It takes the supply's Len
// or, where that is unknown, the size of a sample in memory.
func (c *Config) ShareOfRank(length, sampleBytes int64) (samples, stored int64) {
	const tarOverhead = 1536 // for two members: a header each, and half a block of padding
	for _, d := range c.Datasets {
		n, bytes := d.Totals()
		samples, stored = samples+n, stored+bytes
	}
	if length >= 0 {
		samples, stored = length, int64(float64(stored)*min(1, float64(length)/float64(samples)))
	} else {
		samples = stored / (sampleBytes + tarOverhead)
	}
	world := int64(c.Layout.World)
	return (samples + world - 1) / world, stored / world
}

// Resolved returns the shards and manifests of each of the Datasets.
func (c *Config) Resolved() (datasets []*dataset.Dataset) {
	for _, d := range c.Datasets {
		datasets = append(datasets, d.Dataset)
	}
	return datasets
}

// HasParquet reports whether any dataset has such files, the joined ones included.
func (c *Config) HasParquet() bool {
	return slices.ContainsFunc(slices.Concat(c.Datasets, c.Joined), fetch.Dataset.HasParquet)
}

// PartOf returns the place of a shard's dataset in "a::b", mixed or not, and the number of those datasets.
func (c *Config) PartOf(source int, shard *dataset.Shard) (place, count int) {
	if len(c.Datasets) > 1 {
		return source, len(c.Datasets)
	}
	return c.Datasets[0].Source.PartOf(shard)
}

// Position is a place in a run: between two steps.
type Position struct {
	// Epoch is the epoch of the next step, and Step its number there.
	Epoch, Step int64
	Place
}

// Place is a place in the passes through the data.
type Place struct {
	// Data's Epoch counts the passes, and so differs from a Position's only where epochs have a fixed length.
	Data order.Position
	// Round is for planned batches, whose Data is the start of a round.
	Round Round
}

// Round is how far a round of planned batches has come.
type Round struct {
	// Earlier says what was taken with other settings, and Steps counts those taken since. Columns is a hash of what
	// those were planned from.
	Earlier string
	Steps   int
	Columns uint64
	// Err says that the place could not be found.
	Err error
}

// Step is what one rank's batch is made of. Whoever has it must Release its items.
type Step struct {
	Start, End Position
	Items      []Item
	// Padding is the number of rows that hold no sample of the epoch.
	Padding int
	// IsFiller says that the rank has no sample in this step, and its one item is only there to pad with.
	IsFiller bool
	// Bytes is about the size of the items.
	Bytes int64
	// CompletesPass says that with this step the run has read all of its share.
	CompletesPass bool
	// Bucket, unless zero, is the width and height that the step's pictures are cropped to.
	Bucket [2]int
	Gaps   Gaps
	// OfAllRanks, unless nil, works out the samples that all ranks together take in this step. Any goroutine may call it.
	OfAllRanks func() map[SampleID]bool
	// Packed, unless nil, says where the items' tokens go.
	Packed *Packed
	Usage  Usage
	Err    error
}

// Usage tells what a step holds, and what was left out up to it. It counts what limits a batch: tokens, the budget's
// column, or samples.
type Usage struct {
	BySource []float64
	// Room is what a full step holds, where steps are planned.
	Room                                     float64
	Truncated, DroppedSamples, DroppedTokens int64
}

// Add adds up two steps.
func (u *Usage) Add(other Usage) {
	sums := make([]float64, max(len(u.BySource), len(other.BySource))) // a copy of u may still have the old ones
	copy(sums, u.BySource)
	for source, used := range other.BySource {
		sums[source] += used
	}
	*u = Usage{sums, u.Room + other.Room, u.Truncated + other.Truncated, u.DroppedSamples + other.DroppedSamples, u.DroppedTokens + other.DroppedTokens}
}

// Total is that of all sources.
func (u *Usage) Total() (sum float64) {
	for _, own := range u.BySource {
		sum += own
	}
	return sum
}

// Gaps says what becomes of the rows of bad and filtered samples.
type Gaps int

// The kinds of gaps.
const (
	GapsFilled           Gaps = iota // with padding, since the step has a fixed number of rows
	GapsFilledFromWithin             // with copies of its own samples, since those of other steps differ in a column
	GapsClosed                       // down to one row, since a sample of another step might not fit
	GapsClosedToNone                 // even if no sample is left, since the rows that a model takes are not samples
)

// Packed is a step whose rows each hold several items.
type Packed struct {
	Rows   int
	Tokens []Tokens // for each item, row after row
}

// Tokens are those of one item: Count of its document's Total, from Start on.
type Tokens struct{ Row, Start, Count, Total int }

// Item is one sample, whose bytes may still be on their way.
type Item struct {
	Part   *fetch.Part
	Sample int32 // its place in the chunk
	// IsContinued says that the item is a later span of a sample, which is delivered with its first.
	IsContinued bool
	Seed        uint64 // for its augmentation
	Match       *Match // nil without joined datasets
}

// SampleID tells samples apart, which their keys need not.
type SampleID struct {
	Shard *dataset.Shard
	Place int64
}

// ID is for an item of a shard with an index.
func (i Item) ID() SampleID {
	return SampleID{i.Part.Shard, i.Part.Shard.SampleNumber(i.Part.Chunk, i.Sample)}
}

// Retain keeps the item's bytes until one more Release.
func (i Item) Retain() {
	i.Part.Retain()
	for m := i.Match; m != nil; m = m.Next {
		if m.Part != nil {
			m.Part.Retain()
		}
	}
}

// SeedOfCopy gives each repeat of a sample its own augmentation. The first keeps the one that it has without repeats.
func SeedOfCopy(seed uint64, number int) uint64 {
	if number == 0 {
		return seed
	}
	const forCopy = 1 << 40 // apart from the numbers that stages and views derive their seeds with
	return seeded.New(seed, forCopy, uint64(number)).Uint64()
}

// Release lets go of the items' bytes.
func Release(items []Item) {
	for _, item := range items {
		item.Part.Release()
		item.Match.release()
	}
}
