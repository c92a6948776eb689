// Package order says which sample comes at which position of a run, on which rank. The order is a pure function of
// the datasets' shapes, the seed and the epoch; the package does no I/O. docs/order.md describes it.
//
// Saved states resume into this order, so it must never change for the same Config: testdata/order pins it.
package order

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
)

const (
	// DefaultLanes is the number of places in the data that are read at once, over all ranks.
	DefaultLanes = 64
	// MaxLanes bounds the memory that lanes take before any data is read.
	MaxLanes = 1 << 16
	// MaxRepeats bounds Config.Repeats.
	MaxRepeats = 1 << 10
	// minLaneSamples makes a small dataset use fewer lanes: a lane of one sample would be the same in every epoch.
	minLaneSamples = 8
)

// Config is all that the order depends on, besides the data.
type Config struct {
	Seed      uint64
	NoShuffle bool
	Lanes     int  // 0 means DefaultLanes
	Window    int  // how far a sample moves within its lane, in blocks; 0 means 1
	Redeal    bool // deal the data to the lanes anew in each epoch
	Repeats   int  // how often each sample comes in an epoch; 0 means 1
}

// Source is one dataset.
type Source struct {
	Shards []Shard
	Weight float64 // its share of the samples, where there are several
}

// Shard is the shape of one shard.
type Shard struct {
	Samples, ChunkSamples int
	Bytes                 int64
	// Spans, unless nil, has the first sample of each run that can only be read whole and from its start, as a row group.
	Spans []int32
	// Keep lists, in ascending order, the samples that take part. nil means all.
	Keep []int32
}

// Order is the order of one run. It is immutable.
type Order struct {
	config  Config
	lanes   int64
	sources []*source
	length  int64  // without repeats
	mix     *mix   // nil for one source
	remix   *remix // nil unless the run had other mixes before
	eras    []era  // of those mixes
	// slot says which part of the line of blocks each lane gets. It is the lane's number with the bits reversed, so
	// that the lanes of one rank lie together.
	slot []int64
}

// New returns the order of the sources, mixed by weight if there are several.
func New(config Config, sources []Source) (*Order, error) {
	config.Lanes = cmp.Or(config.Lanes, DefaultLanes)
	config.Window, config.Repeats = max(1, config.Window), max(1, config.Repeats)
	if config.Lanes < 1 || config.Lanes > MaxLanes {
		return nil, fmt.Errorf("lanes must be between 1 and %d", MaxLanes)
	}
	if config.NoShuffle && len(sources) > 1 {
		return nil, errors.New("datasets cannot be mixed by weight without shuffling")
	}
	o := &Order{config: config}
	for i, described := range sources {
		s := newSource(i, described)
		if s.samples == 0 {
			return nil, errors.New("there are no samples")
		}
		o.sources = append(o.sources, s)
		o.length += s.samples
	}
	o.lanes = int64(LanesFor(config.Lanes, o.length))
	o.slot = bitReversedRanks(o.lanes)
	if len(sources) > 1 {
		weights := make([]float64, len(sources))
		for i, s := range sources {
			weights[i] = s.Weight
			if !(s.Weight > 0) || math.IsInf(s.Weight, 0) {
				return nil, errors.New("each weight must be a number above 0")
			}
		}
		var err error
		if o.mix, err = newMix(weights, o.slot); err != nil {
			return nil, err
		}
	}
	return o, nil
}

// DefaultLanesFor is DefaultLanes, or fewer where the first step would have to fetch that many large spans. Each rank then
// gets as many as any other, and at least one.
func DefaultLanesFor(spanBytes int64, world int) int {
	const firstStepBytes = 512 << 20
	lanes := DefaultLanes
	for lanes > 1 && int64(lanes)*spanBytes > firstStepBytes {
		lanes /= 2
	}
	if lanes == DefaultLanes {
		return lanes
	}
	return min(ceilDiv(lanes, world)*world, MaxLanes)
}

// LanesFor is the number of lanes that so many samples are read in.
func LanesFor(asked int, samples int64) int {
	for asked > 1 && int64(asked)*minLaneSamples > samples {
		asked /= 2
	}
	return asked
}

// Len is the number of samples in an epoch, over all ranks and with their repeats.
func (o *Order) Len() int64 { return o.length * int64(o.config.Repeats) }

// Lanes is the number of lanes in use, which is less than was asked for on a small dataset.
func (o *Order) Lanes() int { return int(o.lanes) }

// Footprint estimates the data that one rank works on at any moment, in bytes.
type Footprint struct {
	Window int64 // the chunks that it has begun and not finished
	Chunks int64 // one chunk for each of its lanes
	Blocks int64 // likewise, one block
}

// Footprint is that of a rank in a world of this size.
func (o *Order) Footprint(world int) (f Footprint) {
	lanes := float64(o.lanes/int64(world) + min(o.lanes%int64(world), 2))
	for _, s := range o.sources {
		bytes, moved := float64(s.bytes), float64(s.window(o.config)-1)/float64(s.samples)
		if o.config.NoShuffle {
			lanes, moved = 1, 0
		}
		f.Window += int64(min(bytes, lanes*(moved*bytes+s.chunkBytes)))
		f.Chunks += int64(min(bytes, lanes*s.chunkBytes))
		f.Blocks += int64(min(bytes, lanes*bytes/float64(s.blocks)))
	}
	return f
}

func bitReversedRanks(n int64) []int64 {
	lanes := Numbers[int64](int(n))
	slices.SortFunc(lanes, func(a, b int64) int { return int(bits.Reverse32(uint32(a))>>1) - int(bits.Reverse32(uint32(b))>>1) })
	ranks := make([]int64, n)
	for rank, lane := range lanes {
		ranks[lane] = int64(rank)
	}
	return ranks
}

// Numbers returns 0, 1, 2 and so on.
func Numbers[N int | int32 | int64 | uint64](count int) []N {
	all := make([]N, count)
	for i := range all {
		all[i] = N(i)
	}
	return all
}
