package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/trace"
	"github.com/shardctl/shardctl/localcache"
	"github.com/shardctl/shardctl/store"
)

const (
	// requestBytes is the least size into which a longer range of a Parquet file is cut. Each part is a cache entry.
	requestBytes = 2 << 20
	// requestsAhead is how many of them one span keeps on their way.
	requestsAhead = 16
)

func rangeKey(shard *dataset.Shard, r table.Range) localcache.Key {
	return localcache.Key{Group: shard.ID(), Name: fmt.Sprintf("%s0-%x%012x", rangeEntry, r.Offset, r.Size)}
}

// readRange reads from the store, and only the version that was opened.
func (f *Fetcher) readRange(ctx context.Context, shard *dataset.Shard, offset int64, data []byte) error {
	err := f.getter.read(ctx, shardFile(shard), offset, data)
	if errors.Is(err, store.ErrChanged) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w since the run began, and versions are never mixed", store.ErrChanged)
	}
	return err
}

// fillRange is readRange through the cache. The last bytes of entry are for a checksum. isSuspect fetches it anew.
func (f *Fetcher) fillRange(ctx context.Context, shard *dataset.Shard, offset int64, entry []byte, isSuspect bool) error {
	key := rangeKey(shard, table.Range{Offset: offset, Size: int64(len(entry) - crcBytes)})
	if isSuspect {
		f.getter.spool.forget(shardFile(shard))
	}
	if cache := f.CacheFor(shard); isSuspect && cache != nil {
		cache.WithContext(ctx).Remove(key)
	}
	return f.fillChecked(ctx, shard, key, entry, func(data []byte) error { return f.readRange(ctx, shard, offset, data) })
}

// requestsFor cuts a selection's ranges into requests. It takes those of all columns if the cache has them, as after sync.
func (f *Fetcher) requestsFor(ctx context.Context, shard *dataset.Shard, s table.Selection, needed []table.Range) []table.Range {
	own, whole := cutRanges(needed), cutRanges(s.Select(s.From, s.To, nil, nil).Ranges())
	if slices.Equal(own, whole) || slices.ContainsFunc(whole, func(r table.Range) bool { return !f.hasEntry(ctx, shard, rangeKey(shard, r), r.Size+crcBytes) }) {
		return own
	}
	return whole
}

func cutRanges(ranges []table.Range) (cut []table.Range) {
	for _, r := range ranges {
		for count := max(1, r.Size/requestBytes); count > 0; count-- {
			size := r.Size / count
			cut, r = append(cut, table.Range{Offset: r.Offset, Size: size}), table.Range{Offset: r.Offset + size, Size: r.Size - size}
		}
	}
	return cut
}

// ranges reads a selection's bytes ahead of one goroutine's need, and frees each request's once they have been read.
type ranges struct {
	ctx       context.Context
	cancel    context.CancelFunc
	fetcher   *Fetcher
	shard     *dataset.Shard
	isSuspect bool
	requests  []request // none for a local file without a cache, which is read as it is needed
	open      int
}

type request struct {
	table.Range
	unread   int64
	done     chan struct{} // nil unless it is open
	isNeeded atomic.Bool
	data     []byte
	err      error
}

func (f *Fetcher) newRanges(ctx context.Context, shard *dataset.Shard, s table.Selection, isSuspect bool) *ranges {
	r := &ranges{fetcher: f, shard: shard, isSuspect: isSuspect}
	r.ctx, r.cancel = context.WithCancel(ctx)
	if f.CacheFor(shard) == nil && !shard.Place.IsRemote() {
		return r
	}
	selected := s.Ranges()
	cut := f.requestsFor(ctx, shard, s, selected)
	r.requests = make([]request, len(cut))
	for i := range cut {
		r.requests[i].Range = cut[i]
	}
	for _, needed := range selected {
		for i := r.find(needed.Offset); i < len(cut) && cut[i].Offset < needed.End(); i++ {
			r.requests[i].unread += min(cut[i].End(), needed.End()) - max(cut[i].Offset, needed.Offset)
		}
	}
	return r
}

func (r *ranges) find(offset int64) int {
	return sort.Search(len(r.requests), func(i int) bool { return r.requests[i].End() > offset })
}

func (r *ranges) ReadAt(p []byte, offset int64) (n int, err error) {
	if r.requests == nil {
		if err := r.fetcher.readRange(r.ctx, r.shard, offset, p); err != nil {
			return 0, err
		}
		return len(p), nil
	}
	for i := r.find(offset); n < len(p); i++ {
		q := &r.requests[i]
		q.isNeeded.Store(true)
		r.start(q)
		for next := i + 1; next < min(len(r.requests), i+requestsAhead) && r.open < requestsAhead; next++ {
			if r.requests[next].unread > 0 {
				r.start(&r.requests[next])
			}
		}
		<-q.done
		if q.err != nil {
			return n, q.err
		}
		copied := copy(p[n:], q.data[offset+int64(n)-q.Offset:q.Size])
		n, q.unread = n+copied, q.unread-int64(copied)
		if q.unread <= 0 {
			r.free(q)
		}
	}
	return n, nil
}

func (r *ranges) start(q *request) {
	if q.done != nil {
		return
	}
	f := r.fetcher
	q.done, r.open = make(chan struct{}), r.open+1
	f.queue.add(func(connection int) {
		defer close(q.done)
		defer f.config.Trace.Span(trace.Fetch+trace.Track(connection), r.shard.Name, time.Now())
		q.err = routine.Recover(func() (err error) {
			if q.data, err = f.buffers.Get(int(q.Size) + crcBytes); err != nil || r.ctx.Err() != nil {
				return errors.Join(err, r.ctx.Err())
			}
			return f.fillRange(retry.WithUrgency(r.ctx, &q.isNeeded), r.shard, q.Offset, q.data, r.isSuspect)
		})
	})
}

func (r *ranges) free(q *request) {
	if q.done != nil {
		<-q.done
		r.fetcher.buffers.Put(q.data)
		q.done, q.data, r.open = nil, nil, r.open-1
	}
}

func (r *ranges) close() {
	r.cancel()
	for i := range r.requests {
		r.free(&r.requests[i])
	}
}
