package indexed

import (
	"math"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// windowBytesPerSample is what the order keeps of each sample in the shuffle window, on the heap.
const windowBytesPerSample = 64

// Fit implements supply.Supply. Short of memory, it first makes requests smaller, and then reads by the sample.
func (s *Supply) Fit(b *tuning.Budget) error { return s.fit(b, s.order.Footprint(s.Layout.World)) }

// FitWindow is Fit for a rank that holds so many bytes of chunks at once.
func (s *Supply) FitWindow(b *tuning.Budget, bytes int64) error {
	return s.fit(b, order.Footprint{Window: bytes})
}

func (s *Supply) fit(b *tuning.Budget, footprint order.Footprint) error {
	const otherCure = "lower {lanes} or {window}"
	s.budget, s.requestChunks = b, math.MaxInt
	stored := b.InFlight() * b.Batch.Stored()
	if s.HasParquet() {
		b.Chunks -= max(0, min(s.Fetcher.DecodingBytes(), (b.Chunks-stored)/2))
	}
	bookkeeping := footprint.Window / max(1, b.Batch.SampleBytes) * windowBytesPerSample
	needed := b.InFlight()*b.Batch.Total() + bookkeeping
	b.Chunks -= bookkeeping
	if b.Chunks < stored {
		return b.TooSmall(needed, "the list of samples in the shuffle window", otherCure)
	}
	if s.KeepsResults {
		footprint.Window *= 2
	}
	// Buffers are rounded up, and a lane has fetched half a request more than it has begun, on average.
	least := (footprint.Window + stored) * 9 / 8
	if least <= b.Chunks {
		if spare := b.Chunks - least; spare < footprint.Blocks*2/3 {
			s.requestChunks = max(1, int(spare*3/2/max(1, footprint.Chunks)))
		}
		return nil
	}
	for _, d := range s.Datasets {
		for _, shard := range d.Shards {
			if !s.canReadBySample(shard) {
				return b.TooSmall(needed+least-stored, "the shuffle window of these compressed shards", otherCure)
			}
		}
	}
	// The window's lists of members stay in memory.
	s.BySample, b.Chunks = true, min(b.Chunks, 8*(stored+1024*b.InFlight()*b.Batch.Rows)+footprint.Window/16)
	return nil
}

// canReadBySample is false where each sample would cost the download, or the inflating, of far more.
func (s *Supply) canReadBySample(shard *dataset.Shard) bool {
	const largeChunk = 4 << 20
	if shard.Compression == catalog.None || shard.ChunkSamples == 1 {
		return true
	}
	isSmall := shard.TarSize/int64(shard.Chunks()) < min(largeChunk, s.budget.Memory/256)
	return isSmall && (s.Fetcher.CacheFor(shard) != nil || !shard.Place.IsRemote())
}
