package hint

import (
	"context"
	"hash/maphash"
	"net/http"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/order"
)

const (
	// maxKeyedSamples bounds the table of sample keys, which takes 8 bytes for each.
	maxKeyedSamples = 100_000_000
	chunkBits       = 27 // enough for that many chunks
	chunkRangeBytes = 32
)

// chunkRange is chunks from..to of a shard.
type chunkRange struct {
	shard    *dataset.Shard
	from, to int
}

func wholeShard(s *dataset.Shard) chunkRange { return chunkRange{s, 0, fetch.StoredChunks(s)} }

// cut removes and returns the first chunks, as many as fit one request.
func (s *chunkRange) cut() (chunks []int) {
	for size, bytes := meanChunkBytes(s.shard), int64(0); s.from < s.to && bytes < requestBytes; s.from, bytes = s.from+1, bytes+size {
		chunks = append(chunks, s.from)
	}
	return chunks
}

// rangeList is a schedule that reads ranges in order, taking turns among the first width of them.
type rangeList struct {
	ranges      []chunkRange
	width, turn int
}

func (l *rangeList) next(order.Position) (requests []storeRequest, more bool) {
	l.turn %= min(l.width, len(l.ranges))
	current := &l.ranges[l.turn]
	requests = []storeRequest{{shard: current.shard, chunks: current.cut()}}
	l.turn++
	if current.from == current.to {
		*current, l.ranges = l.ranges[0], l.ranges[1:]
		l.turn--
	}
	return requests, len(l.ranges) > 0
}

// keyTable finds the chunks of a sample key. It holds hashes only, so rarely a key finds a chunk too many.
type keyTable struct {
	mu       sync.Mutex
	building sync.WaitGroup
	attempt  *attempt

	seed    maphash.Seed
	entries []uint64 // sorted: a hash, and below it the chunk's place in chunks
	chunks  []chunkRange
}

type attempt struct {
	done chan struct{}
	err  error
}

func (k *keyTable) build(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset) error {
	samples, _ := d.Totals()
	if samples > maxKeyedSamples {
		return refuse(http.StatusUnprocessableEntity, "sample keys are looked up in up to %d samples, and there are %d: name shards, or send a plan", maxKeyedSamples, samples)
	}
	k.seed, k.entries, k.chunks = maphash.MakeSeed(), make([]uint64, 0, samples), nil
	for sample, err := range fetcher.List(ctx, d) {
		if err != nil {
			return err
		}
		shard := d.Shards[sample.Shard]
		if size := int(shard.ChunkSamples); sample.Place%size == 0 {
			k.chunks = append(k.chunks, chunkRange{shard, sample.Place / size, sample.Place/size + 1})
		}
		k.entries = append(k.entries, k.hash(sample.Key)<<chunkBits|uint64(len(k.chunks)-1))
	}
	slices.Sort(k.entries)
	return nil
}

func (k *keyTable) hash(key string) uint64 { return maphash.String(k.seed, key) >> chunkBits }

func (k *keyTable) find(key string) (found []chunkRange) {
	const maxPlaces = 16 // keys may repeat in every shard, and then say little
	hash := k.hash(key)
	for i, _ := slices.BinarySearch(k.entries, hash<<chunkBits); i < len(k.entries) && k.entries[i]>>chunkBits == hash && len(found) < maxPlaces; i++ {
		found = append(found, k.chunks[k.entries[i]&(1<<chunkBits-1)])
	}
	return found
}
