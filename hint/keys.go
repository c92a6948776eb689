package hint

import (
	"context"
	"hash/maphash"
	"net/http"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

const (
	// maxKeyedSamples bounds the table of sample keys, which takes 8 bytes for each.
	maxKeyedSamples = 100_000_000
	chunkBits       = 27 // enough for that many chunks
	spanBytes       = 32
)

// span is pieces from..to of a shard.
type span struct {
	shard    *dataset.Shard
	from, to int
}

func whole(shard *dataset.Shard) span { return span{shard, 0, fetch.Pieces(shard)} }

// cut takes off as many pieces as share a request.
func (s *span) cut() (pieces []int) {
	for size, bytes := pieceBytes(s.shard), int64(0); s.from < s.to && bytes < runBytes; s.from, bytes = s.from+1, bytes+size {
		pieces = append(pieces, s.from)
	}
	return pieces
}

// list is a route through spans, which takes turns among the first so many.
type list struct {
	spans       []span
	width, turn int
}

func (l *list) next(order.Position) (runs []run, more bool) {
	l.turn %= min(l.width, len(l.spans))
	current := &l.spans[l.turn]
	runs = []run{{shard: current.shard, pieces: current.cut()}}
	if l.turn++; current.from == current.to {
		*current, l.spans = l.spans[0], l.spans[1:]
		l.turn--
	}
	return runs, len(l.spans) > 0
}

func (s *server) shardNamed(name string) *dataset.Shard {
	if found := s.files[name]; !found.isIndex {
		return found.shard
	}
	return nil
}

func noSuchShard(name string) error {
	return refuse(http.StatusNotFound, "no shard named %.200q is served here", name)
}

func (s *server) routeKeys(ctx context.Context, t *task, keys []string) error {
	var spans []span
	seen := map[span]bool{}
	for _, key := range keys {
		var found []span
		if shard := s.shardNamed(key); shard != nil {
			found = []span{whole(shard)}
		} else if catalog.IsShardName(key) {
			return noSuchShard(key)
		} else if err := s.prepareKeys(ctx, key); err != nil {
			return err
		} else if found = s.keys.find(key); found == nil {
			return refuse(http.StatusNotFound, "%.200q is neither a shard's name nor a sample's key (shardctl ls lists both)", key)
		}
		for _, next := range found {
			switch last := len(spans) - 1; {
			case seen[next]:
			case last >= 0 && spans[last].shard == next.shard && spans[last].to == next.from:
				spans[last].to = next.to
			default:
				spans = append(spans, next)
			}
			seen[next] = true
		}
	}
	t.route, t.cost = &list{spans: spans, width: 1}, int64(len(spans))*spanBytes
	return nil
}

// keyTable finds the chunks of a sample key. It holds hashes only, so rarely a key finds a chunk too many.
type keyTable struct {
	mu       sync.Mutex
	building sync.WaitGroup
	attempt  *attempt

	seed    maphash.Seed
	entries []uint64 // sorted: a hash, and below it the chunk's place in chunks
	chunks  []span
}

type attempt struct {
	done chan struct{}
	err  error
}

// prepareKeys reads every index when the first sample key comes. That goes on if the client gives up.
func (s *server) prepareKeys(ctx context.Context, key string) error {
	if !s.dataset.Indexed {
		return refuse(http.StatusNotFound, "no shard is named %.200q, and sample keys need an index (run shardctl index)", key)
	}
	k := &s.keys
	k.mu.Lock()
	current := k.attempt
	if current == nil {
		current = &attempt{done: make(chan struct{})}
		k.attempt = current
		k.building.Go(func() {
			defer close(current.done)
			if current.err = routine.Recover(func() error { return k.build(s.ctx, s.fetcher, s.dataset.Dataset) }); current.err != nil {
				k.mu.Lock()
				defer k.mu.Unlock()
				k.attempt = nil
			}
		})
	}
	k.mu.Unlock()
	select {
	case <-current.done:
		return current.err
	case <-ctx.Done():
		return ctx.Err()
	}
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
			k.chunks = append(k.chunks, span{shard, sample.Place / size, sample.Place/size + 1})
		}
		k.entries = append(k.entries, k.hash(sample.Key)<<chunkBits|uint64(len(k.chunks)-1))
	}
	slices.Sort(k.entries)
	return nil
}

func (k *keyTable) hash(key string) uint64 { return maphash.String(k.seed, key) >> chunkBits }

func (k *keyTable) find(key string) (found []span) {
	const maxPlaces = 16 // keys may repeat in every shard, and then say little
	hash := k.hash(key)
	for i, _ := slices.BinarySearch(k.entries, hash<<chunkBits); i < len(k.entries) && k.entries[i]>>chunkBits == hash && len(found) < maxPlaces; i++ {
		found = append(found, k.chunks[k.entries[i]&(1<<chunkBits-1)])
	}
	return found
}
