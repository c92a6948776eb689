package reader

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// openShards is how many shards without an index are read at once, each from start to end.
const openShards = 8

// planStreamed counts a position's offset in steps.
func (p *pipeline) planStreamed(at order.Position) {
	for epoch := at.Epoch; ; epoch++ {
		ctx, ok := p.awaitEpoch(epoch)
		if !ok || !p.planStreamedEpoch(ctx, epoch) {
			return
		}
	}
}

func (p *pipeline) planStreamedEpoch(ctx context.Context, epoch int64) bool {
	opts := &p.reader.opts
	// A full batch is held back until it is known whether it is the epoch's last.
	current, next := plan{epoch: int(epoch)}, []item(nil)
	defer func() { release(current.items); release(next) }()
	emit := func(end order.Position) bool {
		full := current
		full.end, current, next = end, plan{epoch: full.epoch, step: full.step + 1, items: next}, nil
		return p.send(full)
	}
	lookahead := 1
	if opts.Tail == TailDrop {
		lookahead = opts.BatchSize
	}
	for item, err := range p.streamedItems(ctx, epoch) {
		if err != nil {
			return p.send(plan{err: err})
		}
		if len(current.items) < opts.BatchSize {
			current.items = append(current.items, item)
		} else if next = append(next, item); len(next) == lookahead && !emit(order.Position{Epoch: epoch, Offset: int64(current.step + 1)}) {
			return false
		}
		if current.step+1 == opts.EpochSteps && len(current.items) == opts.BatchSize {
			break
		}
	}
	if opts.Tail == TailDrop && len(current.items) < opts.BatchSize {
		return p.send(plan{err: fmt.Errorf("--tail drop leaves no batch: there are %d samples, and a step takes %d", len(current.items), opts.BatchSize)})
	}
	if opts.Tail == TailPad {
		current.padding = opts.BatchSize - len(current.items)
	}
	return ctx.Err() == nil && emit(order.Position{Epoch: epoch + 1})
}

// streamedItems yields this rank's samples, which the caller then holds: once, or round and round with EpochSteps.
func (p *pipeline) streamedItems(ctx context.Context, epoch int64) iter.Seq2[item, error] {
	opts, d := &p.reader.opts, p.reader.datasets[0]
	return func(yield func(item, error) bool) {
		for round := uint64(0); round == 0 || opts.EpochSteps > 0; round++ {
			if round == 1 {
				p.warnOfRepeats.Do(func() {
					opts.Logger.Warn(fmt.Sprintf("this rank's shards hold fewer than %d steps, so samples repeat within an epoch (shardctl index gives exact epochs)", opts.EpochSteps))
				})
			}
			rng := seeded.New(opts.Seed, uint64(epoch), round, uint64(opts.Rank))
			shards, stride := p.shardsOfRank(rng)
			buffer := shuffleBuffer{rng: rng, limit: min(bufferBytes, p.reader.budget.chunks/4)}
			if opts.NoShuffle {
				buffer.limit = 0
			}
			count, more, err := p.streamRound(ctx, shards, stride, &buffer, yield)
			buffer.release()
			if err == nil && more && count == 0 {
				err = fmt.Errorf("%s: there are no samples for rank %d in the shards (a sample's files are named like KEY.jpg)", d.Source.Name, opts.Rank)
			}
			if err != nil {
				yield(item{}, err)
			}
			if err != nil || !more {
				return
			}
		}
	}
}

// shardsOfRank keeps a rank to the same shards in every epoch, for its cache's sake. With fewer shards than ranks,
// each rank reads them all, and takes one sample in stride.
func (p *pipeline) shardsOfRank(rng *seeded.Rand) (shards []*dataset.Shard, stride int) {
	opts, all := &p.reader.opts, p.reader.datasets[0].Shards
	if shards, stride = slices.Clone(all), opts.WorldSize; len(all) >= opts.WorldSize {
		shards, stride = nil, 1
		for i := opts.Rank; i < len(all); i += opts.WorldSize {
			shards = append(shards, all[i])
		}
	}
	if !opts.NoShuffle {
		seeded.Shuffle(rng, shards)
	}
	return shards, stride
}

type scanned struct {
	part *fetch.Part
	err  error
}

// scanning is one shard on its way in.
type scanning struct {
	parts   chan scanned
	samples int
}

func (p *pipeline) scan(ctx context.Context, shard *dataset.Shard, parts chan<- scanned) {
	defer close(parts)
	if err := routine.Recover(func() error {
		for part, err := range p.reader.fetcher.Scan(ctx, shard) {
			if parts <- (scanned{part, err}); ctx.Err() != nil {
				break
			}
		}
		return ctx.Err()
	}); err != nil {
		parts <- scanned{err: err} // so that the shard is not taken to have ended
	}
}

func (p *pipeline) streamRound(ctx context.Context, shards []*dataset.Shard, stride int, buffer *shuffleBuffer, yield func(item, error) bool) (count int, more bool, err error) {
	r := p.reader
	ctx, cancel := context.WithCancel(ctx)
	var scanners sync.WaitGroup
	var open []*scanning
	defer func() {
		cancel()
		for _, shard := range open {
			for next := range shard.parts {
				if next.err == nil {
					next.part.Release()
				}
			}
		}
		scanners.Wait()
	}()
	drain := func(all bool) bool {
		for buffer.hasDue(all) {
			if count++; !yield(buffer.pop(), nil) {
				return false
			}
		}
		return true
	}
	for turn := 0; len(open)+len(shards) > 0; {
		for len(open) < min(openShards, int(r.budget.chunks>>24)+1) && len(shards) > 0 {
			shard, parts := shards[0], make(chan scanned, 4)
			shards, open = shards[1:], append(open, &scanning{parts: parts})
			scanners.Go(func() { p.scan(ctx, shard, parts) })
		}
		if !p.awaitRoom(0) {
			return count, false, nil
		}
		turn %= len(open)
		shard := open[turn]
		next, ok := <-shard.parts
		if !ok {
			open = slices.Delete(open, turn, turn+1)
			continue
		}
		if next.err != nil {
			return count, false, next.err
		}
		for n := range int32(next.part.Len()) {
			if shard.samples++; (shard.samples-1)%stride == r.opts.Rank%stride {
				buffer.push(next.part, n)
			}
		}
		if next.part.Release(); !drain(false) {
			return count, false, nil
		}
		if !r.opts.NoShuffle {
			turn++
		}
	}
	more = drain(true)
	return count, more, nil
}
