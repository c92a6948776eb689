package fetch

import (
	"context"
	"fmt"
	"sort"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// StoredChunks counts the units in which a shard's stored bytes are verified and cached. In a shard without an index,
// ranges of 1 MiB stand in for chunks.
func StoredChunks(shard *dataset.Shard) int {
	if shard.Digest == "" {
		return int((shard.Size + streamChunkBytes - 1) / streamChunkBytes)
	}
	return shard.Chunks()
}

// StoredChunkAt returns the first chunk that holds a stored byte. Chunks may overlap.
func (f *Fetcher) StoredChunkAt(ctx context.Context, shard *dataset.Shard, offset int64) (int, error) {
	if shard.Digest == "" {
		return int(offset / streamChunkBytes), nil
	}
	h, err := f.head(ctx, shard)
	if err != nil {
		return 0, err
	}
	return sort.Search(len(h.chunks)-1, func(n int) bool { return h.chunks[n].Offset+h.chunks[n].Size > offset }), nil
}

// HasStoredChunk reports whether the cache has a chunk, without reading it.
func (f *Fetcher) HasStoredChunk(shard *dataset.Shard, n int) bool {
	cache, kind := f.CacheFor(shard), chunkEntry
	if cache == nil {
		return false
	}
	if shard.Digest == "" {
		kind = streamEntry
	}
	file, _ := cache.Get(entryKey(shard, kind, n))
	return file != nil && file.Close() == nil
}

// StartStoredChunks is Start for chunks as they are stored, with or without an index.
func (f *Fetcher) StartStoredChunks(ctx context.Context, shard *dataset.Shard, numbers []int) []*Part {
	wants := make([]Want, len(numbers))
	for i, n := range numbers {
		wants[i] = Want{Shard: shard, Chunk: n, Purpose: ForCopy}
	}
	if shard.Digest != "" {
		return f.Start(ctx, wants...)
	}
	parts, ctx := f.newLoads(ctx, wants)
	end := min(shard.Size, int64(numbers[len(numbers)-1]+1)*streamChunkBytes)
	f.queue.workers.Go(func() {
		chunks := &stream{ctx: ctx, fetcher: f, shard: shard, end: end}
		defer chunks.Close()
		var err error
		for _, part := range parts {
			if err == nil {
				err = routine.Recover(func() error { return chunks.loadPart(part) })
			}
			part.complete(err)
		}
	})
	return parts
}

func (s *stream) loadPart(part *Part) (err error) {
	s.offset = int64(part.Chunk) * streamChunkBytes
	part.place.Offset = s.offset
	if part.data, err = s.fetcher.buffers.Get(int(min(streamChunkBytes, s.shard.Size-s.offset)) + crcBytes); err != nil {
		return err
	}
	s.buffer = part.data
	if err := s.nextChunk(); err != nil {
		return fmt.Errorf("%s: %w", s.shard.URL(), err)
	}
	part.data = s.unread
	return nil
}
