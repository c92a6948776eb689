// Package order says which sample comes at which position of a run, on which rank. The order is a pure function of
// the datasets' shapes, the seed and the epoch; the package does no I/O. docs/order.md describes it.
//
// Saved states resume into this order, so it must never change for the same Config: testdata/order pins it.
package order

import (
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
	// Keep lists, in ascending order, the samples that take part. nil means all.
	Keep []int32
}

// Order is the order of one run. It is immutable.
type Order struct {
	config  Config
	lanes   int64
	sources []*source
	length  int64
	mix     *mix // nil for one source
	// segment is the place of each lane along the line of blocks. It is the lane's number with the bits reversed, so
	// that the lanes of one rank lie together.
	segment []int64
}

// New returns the order of the sources, mixed by weight if there are several.
func New(config Config, sources []Source) (*Order, error) {
	if config.Lanes == 0 {
		config.Lanes = DefaultLanes
	}
	config.Window = max(1, config.Window)
	if config.Lanes < 1 || config.Lanes > MaxLanes {
		return nil, fmt.Errorf("lanes must be between 1 and %d", MaxLanes)
	}
	if config.NoShuffle && len(sources) > 1 {
		return nil, errors.New("datasets cannot be mixed by weight without shuffling")
	}
	o := &Order{config: config, lanes: int64(config.Lanes)}
	for i, described := range sources {
		s := newSource(i, described)
		if s.samples == 0 {
			return nil, errors.New("there are no samples")
		}
		o.sources = append(o.sources, s)
		o.length += s.samples
	}
	for o.lanes > 1 && o.lanes*minLaneSamples > o.length {
		o.lanes /= 2
	}
	o.segment = bitReversedRanks(o.lanes)
	if len(sources) > 1 {
		weights := make([]float64, len(sources))
		for i, s := range sources {
			if weights[i] = s.Weight; !(s.Weight > 0) || math.IsInf(s.Weight, 0) {
				return nil, errors.New("each weight must be a number above 0")
			}
		}
		var err error
		if o.mix, err = newMix(weights, o.segment); err != nil {
			return nil, err
		}
	}
	return o, nil
}

// Len is the number of samples in an epoch, over all ranks.
func (o *Order) Len() int64 { return o.length }

// Lanes is the number of lanes in use, which is less than was asked for on a small dataset.
func (o *Order) Lanes() int { return int(o.lanes) }

// WindowBytes estimates the stored data that a rank has begun and not finished at any moment.
func (o *Order) WindowBytes(world int) int64 {
	lanes := o.lanes/int64(world) + min(o.lanes%int64(world), 2)
	total := 0.0
	for _, s := range o.sources {
		open := float64(lanes) * (float64(s.window(o.config)-1)*float64(s.bytes)/float64(s.samples) + s.chunkBytes)
		if o.config.NoShuffle {
			open = s.chunkBytes
		}
		total += min(open, float64(s.bytes))
	}
	return int64(total)
}

func bitReversedRanks(n int64) []int64 {
	lanes := make([]int64, n)
	for i := range lanes {
		lanes[i] = int64(i)
	}
	slices.SortFunc(lanes, func(a, b int64) int { return int(bits.Reverse32(uint32(a))>>1) - int(bits.Reverse32(uint32(b))>>1) })
	ranks := make([]int64, n)
	for rank, lane := range lanes {
		ranks[lane] = int64(rank)
	}
	return ranks
}
