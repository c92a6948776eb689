package tuning

import (
	"cmp"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Budget is how a reader's memory is spent. Nothing in it changes the batches of an indexed dataset.
type Budget struct {
	// Memory is what the reader plans to use. Ceiling is the most that it may use if a batch needs that, which is more
	// than Memory only if the user set no limit.
	Memory, Ceiling int64
	// Prefetch is the number of batches that are being made, or are ready, ahead of the consumer.
	Prefetch int
	// Chunks is what is left for the shuffle window and for reading ahead.
	Chunks int64
	// Decoders is what the workers may hold together while they decode.
	Decoders int64
	Batch    BatchSize

	cores int
}

// BatchSize estimates the memory that one batch takes.
type BatchSize struct {
	Rows int64
	// SampleBytes is an average sample as it is stored, and RowBytes what is decoded of it.
	SampleBytes, RowBytes int64
	// WorkerBytes is what a worker holds while it decodes a row. Workers is their number, or 0 for one on each core.
	WorkerBytes, Workers int64
	// TakesOneWorker says that much of a batch's work falls to a single worker, so that each needs a batch of its own.
	TakesOneWorker bool
}

// Stored is the size of a batch's samples before they are decoded.
func (b BatchSize) Stored() int64 { return b.Rows * b.SampleBytes }

// Total is the size of a batch's samples and tensors.
func (b BatchSize) Total() int64 { return b.Rows * (b.SampleBytes + b.RowBytes) }

// NewBudget takes the user's limit, or 0. The default is 1 GiB for every 16 cores, and never more than half of this
// rank's share of the machine, since the training needs memory too.
func NewBudget(limit int64, host machine.Limits) Budget {
	const least, unit = 64 << 20, 1 << 30
	b := Budget{Memory: limit, Ceiling: limit, cores: host.CoresPerRank()}
	if limit == 0 {
		b.Memory = max(unit, unit*int64(b.cores)/16)
		b.Ceiling = max(host.MemoryPerRank()/2, least)
		if host.Memory == 0 {
			b.Ceiling = 4 * b.Memory
		}
		b.Memory = min(b.Memory, b.Ceiling)
	}
	return b
}

// IdleBytes bounds the buffers that are kept for reuse, and likewise the indexes in memory.
func (b *Budget) IdleBytes() int64 { return min(b.Memory/32, 64<<20) + 1 }

// InFlight counts the batches that are in memory at once: those ahead, and the consumer's.
func (b *Budget) InFlight() int64 { return int64(b.Prefetch + 1) }

// Plan decides how many batches are made at once, and what that leaves for chunks.
func (b *Budget) Plan(batch BatchSize) error {
	// Every core needs a few rows to work on, and each batch ends with some work that only one core can do.
	// More batches than that only even out the pace, which is not worth much memory: each page is slow when it is new.
	evening := min(3+b.cores/8, int(b.Memory/4/max(1, batch.Total())))
	b.Batch, b.Prefetch = batch, min(max(evening, 2+4*b.cores/int(batch.Rows)), 32)
	if batch.TakesOneWorker {
		b.Prefetch = max(b.Prefetch, 2+cmp.Or(int(batch.Workers), b.cores))
	}
	overhead, forChunks := 3*b.IdleBytes(), min(b.Memory*2/3, 1<<30)
	decoders := func() int64 {
		return batch.WorkerBytes * min(cmp.Or(batch.Workers, int64(b.cores)), int64(b.Prefetch)*batch.Rows)
	}
	for b.Prefetch > 1 && b.InFlight()*batch.Total()+decoders() > b.Ceiling-forChunks {
		b.Prefetch--
	}
	batches := b.InFlight()*batch.Total() + decoders()
	b.Memory = min(max(b.Memory, forChunks+batches), b.Ceiling)
	if batches > b.Memory-overhead {
		return b.TooSmall(batches, "two batches", "lower {batch}")
	}
	b.Chunks = b.Memory - overhead - b.InFlight()*batch.Rows*batch.RowBytes - decoders()
	// A decoder may prove far larger than was guessed. It gets what lies above the plan, or else half of the read-ahead.
	if batch.WorkerBytes > 0 {
		const least = 64 << 20 // for one of 1920x1080
		above := b.Ceiling - b.Memory
		fromChunks := max(0, (b.Chunks-b.InFlight()*batch.Stored())/2-above)
		b.Chunks, b.Decoders = b.Chunks-fromChunks, max(least, decoders()+above+fromChunks)
	}
	return nil
}

// TooSmall is the refusal of something that needs so many bytes. otherCure is what would help besides more memory.
func (b *Budget) TooSmall(needed int64, what, otherCure string) error {
	return setting.Errorf("{memory} %s is %w for %s: raise it to %s, or %s", humanize.IBytes(uint64(b.Memory)), ErrTooSmall, what, humanize.IBytes(uint64(needed*6/5)), setting.Spell(otherCure))
}
