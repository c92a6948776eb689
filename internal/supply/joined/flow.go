package joined

import (
	"container/list"
	"context"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/tarshard"
)

// joiningFlow gives each item its matches, on a step's way from the supply to the pipeline.
type joiningFlow struct {
	supply.Flow
	joins    *Joins
	fetching context.Context
	loaded   []loadedChunks // for each source
}

func (f *joiningFlow) AwaitEpoch(epoch int64) (ctx context.Context, ok bool) {
	f.fetching, ok = f.Flow.AwaitEpoch(epoch)
	return f.fetching, ok
}

func (f *joiningFlow) Send(step supply.Step) bool {
	sources := f.joins.sources
	matches := make([]supply.Match, len(step.Items)*len(sources))
	for i := range step.Items {
		item := &step.Items[i]
		own := matches[i*len(sources):][:len(sources)]
		for n, s := range sources {
			own[n] = f.start(s, &f.loaded[n], s.join.Match(s.join.Starts[item.Part.Shard]+item.ID().Place))
			if n > 0 {
				own[n-1].Next = &own[n]
			}
		}
		item.Match = &own[0]
	}
	return f.Flow.Send(step)
}

func (f *joiningFlow) start(s *source, loaded *loadedChunks, position int64) supply.Match {
	if fault := s.faultAt(position); fault != nil {
		return supply.Match{Fault: fault}
	}
	fetcher := f.joins.config.Fetcher
	shard, chunk, sample := s.locate(position)
	if s.copied != nil {
		return supply.Match{Shard: shard, Read: func() (tarshard.Sample, error) { return s.copied.read(position) }}
	}
	part := loaded.get(chunkID{shard, chunk}, func() *fetch.Part {
		want := fetch.Want{Shard: shard, Chunk: chunk}
		if s.bySample {
			want.Purpose = fetch.ForCache
		}
		return fetcher.Start(f.fetching, want)[0]
	})
	if s.bySample {
		part = fetcher.Start(f.fetching, fetch.Want{Shard: shard, Chunk: chunk, Purpose: fetch.ForOneSample, Samples: []int32{sample}, Exact: true, After: part})[0]
	} else {
		part.Retain()
	}
	loaded.trim(s.heldChunks)
	return supply.Match{Shard: shard, Part: part, Sample: sample}
}

type chunkID struct {
	shard *dataset.Shard
	chunk int
}

// loadedChunks keeps the chunks that were used last. The next samples of a lane mostly have their matches there too.
type loadedChunks struct {
	elements map[chunkID]*list.Element
	recent   list.List // of parts, the latest first
}

func (c *loadedChunks) get(id chunkID, start func() *fetch.Part) *fetch.Part {
	if c.elements == nil {
		c.elements = map[chunkID]*list.Element{}
	}
	if c.elements[id] == nil {
		c.elements[id] = c.recent.PushFront(start())
	}
	c.recent.MoveToFront(c.elements[id])
	return c.elements[id].Value.(*fetch.Part)
}

func (c *loadedChunks) trim(count int) {
	for c.recent.Len() > count {
		part := c.recent.Remove(c.recent.Back()).(*fetch.Part)
		delete(c.elements, chunkID{part.Shard, part.Chunk})
		part.Release()
	}
}
