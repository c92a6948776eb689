package fetch

import (
	"cmp"
	"context"
	"fmt"
	"sort"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch/retry"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// Pieces counts the pieces of a shard: the units in which its stored bytes are verified and cached. They are its
// chunks or, without an index, its blocks.
func Pieces(shard *dataset.Shard) int {
	if shard.Digest == "" {
		return int((shard.Size + blockBytes - 1) / blockBytes)
	}
	return shard.Chunks()
}

// PieceAt returns the first piece that holds a stored byte. Chunks may overlap.
func (f *Fetcher) PieceAt(ctx context.Context, shard *dataset.Shard, offset int64) (int, error) {
	if shard.Digest == "" {
		return int(offset / blockBytes), nil
	}
	h, err := f.head(ctx, shard)
	if err != nil {
		return 0, err
	}
	return sort.Search(len(h.chunks)-1, func(n int) bool { return h.chunks[n].Offset+h.chunks[n].Size > offset }), nil
}

// HasPiece reports whether the cache has a piece, without reading it.
func (f *Fetcher) HasPiece(shard *dataset.Shard, n int) bool {
	cache, kind := f.CacheFor(shard), chunkEntry
	if cache == nil {
		return false
	}
	if shard.Digest == "" {
		kind = blockEntry
	}
	file, _ := cache.Get(entryKey(shard, kind, n))
	return file != nil && file.Close() == nil
}

// StartPieces is Start for pieces, ForCopy.
func (f *Fetcher) StartPieces(ctx context.Context, shard *dataset.Shard, pieces []int) []*Part {
	wants := make([]Want, len(pieces))
	for i, n := range pieces {
		wants[i] = Want{Shard: shard, Chunk: n, Purpose: ForCopy}
	}
	if shard.Digest != "" {
		return f.Start(ctx, wants...)
	}
	parts, needed := make([]*Part, len(wants)), &atomic.Bool{}
	for i, want := range wants {
		parts[i] = f.newPart(want)
		parts[i].needed = needed
		parts[i].Retain()
	}
	end := min(shard.Size, int64(pieces[len(pieces)-1]+1)*blockBytes)
	f.queue.workers.Go(func() {
		blocks := &stream{ctx: retry.WithUrgency(ctx, needed), fetcher: f, shard: shard, end: end}
		defer blocks.Close()
		var err error
		for _, part := range parts {
			if err == nil {
				err = routine.Recover(func() error { return blocks.loadPart(part) })
			}
			part.err = err
			part.chargeForContent()
			part.markDone()
			part.Release()
		}
	})
	return parts
}

func (s *stream) loadPart(part *Part) (err error) {
	s.offset = int64(part.Chunk) * blockBytes
	part.place.Offset = s.offset
	if part.data, err = s.fetcher.buffers.Get(int(min(blockBytes, s.shard.Size-s.offset)) + crcBytes); err != nil {
		return err
	}
	s.block = part.data
	if err := s.nextBlock(); err != nil {
		return fmt.Errorf("%s: %w", s.shard.URL(), err)
	}
	part.data = s.unread
	return nil
}

// Outcome waits for the load without making it urgent, and returns its error or its damage.
func (p *Part) Outcome() error {
	<-p.done
	return cmp.Or(p.err, p.damage)
}

// IndexFrom returns verified bytes of a shard's index file, through the cache: from an offset to the end of the head or
// the page that it lies in. They must not be changed.
func (f *Fetcher) IndexFrom(ctx context.Context, shard *dataset.Shard, offset int64) ([]byte, error) {
	h, err := f.head(ctx, shard)
	if err != nil {
		return nil, err
	}
	if offset >= shard.HeadSize() {
		page := h.pageOf(sort.Search(len(h.chunks), func(n int) bool { return h.chunks[n].TableOffset > offset }) - 1)
		data, err := f.page(ctx, shard, h, page)
		if err != nil {
			return nil, err
		}
		start, _ := h.pageSpan(page)
		return data[offset-start:], nil
	}
	if h.whole != nil {
		return h.whole[offset:shard.HeadSize()], nil
	}
	data := make([]byte, shard.HeadSize())
	if err := f.fillEntry(ctx, shard, entryKey(shard, headEntry, 0), data, func() error {
		_, err := shard.ParseHead(data)
		return err
	}, func() error { return f.readIndex(ctx, shard, data, 0) }); err != nil {
		return nil, indexError(shard, err)
	}
	return data[offset:], nil
}
