package reader

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

const (
	// windowBytesPerSample is what the order keeps of each sample in the window, on the heap.
	windowBytesPerSample = 64
	// maxPrefetch is the number of batches made ahead of the consumer, where the budget allows.
	maxPrefetch = 3
)

// budget is how Options.Memory is spent. Nothing in it changes the batches of an indexed dataset.
type budget struct {
	prefetch      int
	chunks        int64 // bounds fetch.Fetcher.Held
	requestChunks int
	sampleBytes   int64 // on average
	// bySample says that the shuffle window does not fit. It then lies in the cache, and samples are read one by one.
	bySample bool
}

// defaultMemory leaves half of a small container to the training itself.
func defaultMemory(limits machine.Limits) int64 {
	const most, least = 1 << 30, 64 << 20
	if limits.Memory == 0 {
		return most
	}
	return min(max(limits.MemoryPerRank()/2, least), most)
}

// idleBytes bounds the idle buffers, and likewise the indexes in memory.
func idleBytes(memory int64) int64 { return min(memory/32, 64<<20) + 1 }

func (r *Reader) planMemory() (budget, error) {
	memory, batchSize := r.opts.Memory, int64(r.opts.BatchSize)
	if r.order != nil && r.opts.Tail != TailPad {
		batchSize = min(batchSize, r.order.Len())
	}
	tensorBytes, sampleBytes := int64(0), int64(0)
	if r.imaging != nil {
		shape, _ := r.imaging.steps.FixedShape()
		tensorBytes = batchSize * r.rowBytes(shape)
	}
	for _, d := range r.datasets {
		var samples, bytes int64
		for _, shard := range d.Shards {
			samples, bytes = samples+shard.Samples, bytes+shard.TarSize
		}
		sampleBytes = max(sampleBytes, bytes/max(1, samples))
	}
	if r.imaging == nil && r.hasWork() { // the values, and the tensors that they are stacked in
		tensorBytes = 2 * batchSize * sampleBytes
	}
	batchBytes := tensorBytes + batchSize*sampleBytes

	b := budget{prefetch: maxPrefetch, requestChunks: math.MaxInt, sampleBytes: sampleBytes}
	for b.prefetch > 1 && int64(b.prefetch+1)*batchBytes > memory/3 {
		b.prefetch--
	}
	batches := int64(b.prefetch + 1) // and the consumer's
	overhead := 3 * idleBytes(memory)
	if batches*batchBytes > memory-overhead {
		return b, tooSmall(memory, batches*batchBytes, "two batches", "lower --batch")
	}
	b.chunks = memory - overhead - batches*tensorBytes
	if r.order == nil {
		return b, nil
	}

	footprint := r.order.Footprint(r.opts.WorldSize)
	bookkeeping := footprint.Window / max(1, sampleBytes) * windowBytesPerSample
	if b.chunks -= bookkeeping; b.chunks < batches*batchSize*sampleBytes {
		return b, tooSmall(memory, batches*batchBytes+bookkeeping, "the list of samples in the shuffle window", "lower --lanes or --window")
	}
	if r.keeper != nil && r.keeper.stageRecipe != "" { // each chunk's results lie beside it
		footprint.Window *= 2
	}
	// Buffers are rounded up, and a lane has fetched half a request more than it has begun, on average.
	least := (footprint.Window + batches*batchSize*sampleBytes) * 9 / 8
	if least <= b.chunks {
		if spare := b.chunks - least; spare < footprint.Blocks*2/3 {
			b.requestChunks = max(1, int(spare*3/2/max(1, footprint.Chunks)))
		}
		return b, nil
	}
	for _, d := range r.datasets {
		for _, shard := range d.Shards {
			if !r.canReadBySample(shard) {
				return b, tooSmall(memory, least+bookkeeping+batches*tensorBytes, "the shuffle window of these compressed shards", "lower --lanes or --window")
			}
		}
	}
	// The window's tables stay in memory.
	b.bySample, b.chunks = true, min(b.chunks, 8*batches*batchSize*(sampleBytes+1024)+footprint.Window/16)
	return b, nil
}

// canReadBySample is false where each sample would cost the download, or the inflating, of far more.
func (r *Reader) canReadBySample(shard *dataset.Shard) bool {
	const largeChunk = 4 << 20
	if shard.Compression == catalog.None || shard.ChunkSamples == 1 {
		return true
	}
	return shard.TarSize/int64(shard.Chunks()) < min(largeChunk, r.opts.Memory/256) && (r.fetcher.CacheFor(shard) != nil || !shard.Place.IsRemote())
}

func tooSmall(memory, needed int64, what, advice string) error {
	return fmt.Errorf("--memory %s is %w for %s: raise it to %s, or %s", humanize.IBytes(uint64(memory)), tuning.ErrTooSmall, what, humanize.IBytes(uint64(needed*6/5)), advice)
}
