package streamed

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// openShards is how many shards are read at once, each from start to end.
const openShards = 8

// pass goes once through a rank's shards.
type pass struct {
	config *supply.Config
	budget *tuning.Budget
	rng    *seeded.Rand
	shards []*dataset.Shard
	stride int // the rank takes one sample in so many
}

// newPass keeps a rank to the same shards in every pass, for its cache's sake. With fewer shards than ranks, each rank
// reads them all, and takes its share of their samples.
func newPass(config *supply.Config, budget *tuning.Budget, number int64) *pass {
	all, layout := config.Datasets[0].Shards, config.Layout
	p := &pass{config, budget, seeded.New(config.Order.Seed, uint64(number), 0, uint64(layout.Rank)), slices.Clone(all), layout.World}
	if len(all) >= layout.World {
		p.shards, p.stride = nil, 1
		for i := layout.Rank; i < len(all); i += layout.World {
			p.shards = append(p.shards, all[i])
		}
	}
	if !config.Order.NoShuffle {
		seeded.Shuffle(p.rng, p.shards)
	}
	return p
}

// items yields the samples, which the caller then holds. Their order depends on the memory that they are shuffled in.
func (p *pass) items(ctx context.Context, flow supply.Flow, memory int64) iter.Seq2[supply.Item, error] {
	return func(yield func(supply.Item, error) bool) {
		buffer := shuffleBuffer{rng: p.rng, limit: memory / 4}
		if p.config.Order.NoShuffle {
			buffer.limit = 0
		}
		defer buffer.release()
		drain := func(all bool) bool {
			for buffer.hasDue(all) {
				if !yield(buffer.pop(), nil) {
					return false
				}
			}
			return true
		}
		seen := map[*dataset.Shard]int{}
		for part, err := range p.parts(ctx, flow, min(openShards, int(memory>>24)+1)) {
			if err != nil {
				yield(supply.Item{}, err)
				return
			}
			for n := range part.Len() {
				if (seen[part.Shard]+n)%p.stride == p.config.Layout.Rank%p.stride {
					buffer.push(part, int32(n))
				}
			}
			seen[part.Shard] += part.Len()
			part.Release()
			if !drain(false) {
				return
			}
		}
		if buffer.fed == 0 {
			yield(supply.Item{}, fmt.Errorf("%s: there are no samples for rank %d in the shards (a sample's files are named like KEY.jpg)", p.config.Datasets[0].Source.Name, p.config.Layout.Rank))
		}
		drain(true)
	}
}

type scanned struct {
	part *fetch.Part
	err  error
	// large, in place of a part, asks for room for a large sample.
	large *largeSample
}

type largeSample struct {
	key     string
	bytes   int64
	allowed chan struct{}
}

func (p *pass) scan(ctx context.Context, shard *dataset.Shard, parts chan<- scanned) {
	defer close(parts)
	makeRoom := func(key string, bytes int64) error {
		if p.config.Fetcher.Held()+bytes <= p.budget.Chunks/2 {
			return nil
		}
		// Memory is short, so the sample is read only when its turn has come.
		large := &largeSample{key, bytes, make(chan struct{})}
		parts <- scanned{large: large}
		select {
		case <-large.allowed:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := routine.Recover(func() error {
		for part, err := range p.config.Fetcher.ScanWithin(ctx, shard, makeRoom) {
			parts <- (scanned{part: part, err: err})
			if ctx.Err() != nil {
				break
			}
		}
		return ctx.Err()
	}); err != nil {
		parts <- scanned{err: err} // so that the shard is not taken to have ended
	}
}

// parts reads so many shards at once, and yields a loaded chunk of each in turn. The caller then holds it.
func (p *pass) parts(ctx context.Context, flow supply.Flow, atOnce int) iter.Seq2[*fetch.Part, error] {
	return func(yield func(*fetch.Part, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		var scanners sync.WaitGroup
		var open []chan scanned
		defer func() {
			cancel()
			for _, parts := range open {
				for next := range parts {
					if next.part != nil {
						next.part.Release()
					}
				}
			}
			scanners.Wait()
		}()
		for turn, left := 0, p.shards; len(open)+len(left) > 0; {
			for len(open) < atOnce && len(left) > 0 {
				shard, parts := left[0], make(chan scanned, 4)
				left, open = left[1:], append(open, parts)
				scanners.Go(func() { p.scan(ctx, shard, parts) })
			}
			if !flow.AwaitRoom(0) {
				yield(nil, context.Canceled)
				return
			}
			turn %= len(open)
			switch next, ok := <-open[turn]; {
			case !ok:
				open = slices.Delete(open, turn, turn+1)
			case next.large != nil:
				if err := p.allow(flow, next.large); err != nil {
					yield(nil, err)
					return
				}
			case !yield(next.part, next.err) || next.err != nil:
				return
			case !p.config.Order.NoShuffle:
				turn++
			}
		}
	}
}

func (p *pass) allow(flow supply.Flow, large *largeSample) error {
	if !flow.AwaitRoom(large.bytes) {
		return context.Canceled
	}
	if needed := p.config.Fetcher.Held() + large.bytes; needed > p.budget.Ceiling {
		return p.budget.TooSmall(2*needed, fmt.Sprintf("sample %q of %s beside those before it", large.key, humanize.IBytes(uint64(large.bytes))), "lower {batch}")
	}
	close(large.allowed)
	return nil
}
