package fetch

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// Unused spans are kept within these bounds, or within that of KeepSpans if it is more.
const (
	spareSpans     = 128
	spareSpanBytes = 1 << 30
)

type spanKey struct {
	shard *dataset.Shard
	from  int64
}

// spanStore decodes each span once for all the chunks in it. It keeps a span until all its rows have been read, or until too
// many others have been used since.
type spanStore struct {
	ctx    context.Context
	cancel context.CancelFunc
	memory *semaphore.Weighted // for the pages and requests of those that are being decoded

	mu       sync.Mutex
	kept     int
	recent   []*span // the last was used last
	byKey    map[spanKey]*span
	lastTurn chan struct{} // is closed once the latest span has its memory
}

// DecodingBytes is the memory that Parquet's pages take besides Held, unless one page alone needs more.
func (f *Fetcher) DecodingBytes() int64 { return 8 * f.config.IdleBytes }

// KeepSpans says how many spans of Parquet a reader works on at once.
func (f *Fetcher) KeepSpans(count int) {
	f.spans.mu.Lock()
	defer f.spans.mu.Unlock()
	f.spans.kept = count
}

// useSpan returns the span of a row, and starts decoding it if need be. The caller must release it.
func (f *Fetcher) useSpan(ctx context.Context, shard *dataset.Shard, row int64) *span {
	store := &f.spans
	store.mu.Lock()
	defer store.mu.Unlock()
	from, to := shard.SpanOf(row)
	s := store.byKey[spanKey{shard, from}]
	if s == nil {
		s = &span{spanKey: spanKey{shard, from}, to: to, isServed: make([]bool, to-from), unserved: int(to - from), faults: map[int64]error{}}
		ctx, s.cancel = context.WithCancel(retry.WithMeter(store.ctx, retry.MeterOf(ctx))) // it outlives the load that began it
		before, turn := store.lastTurn, make(chan struct{})
		store.byKey[s.spanKey], store.lastTurn = s, turn
		f.queue.workers.Go(func() { s.end(routine.Recover(func() error { return f.decodeSpan(ctx, s, before, turn) })) })
	}
	s.users++
	store.recent = append(slices.DeleteFunc(store.recent, func(other *span) bool { return other == s }), s)
	return s
}

// decodeSpan takes its memory after the span before it, so that the first batch does not wait for what later ones need.
func (f *Fetcher) decodeSpan(ctx context.Context, s *span, before <-chan struct{}, turn chan<- struct{}) error {
	footer, err := f.Footer(ctx, s.shard)
	needed := f.DecodingBytes() / int64(runtime.GOMAXPROCS(0)) // more at once gain nothing without a link to wait for
	if err == nil {
		working := footer.Select(s.from, s.to, nil, nil).WorkingBytes()
		if s.shard.Place.IsRemote() {
			needed, working = 0, working+min(spanBytes(s), requestsAhead*requestBytes)
		}
		needed = min(max(needed, working), f.DecodingBytes())
	}
	if before != nil {
		<-before
	}
	if err == nil {
		err = f.spans.memory.Acquire(ctx, needed)
	}
	close(turn)
	if err != nil {
		return err
	}
	defer f.spans.memory.Release(needed)
	defer func(began time.Time) { retry.MeterOf(ctx).Busy.Add(int64(time.Since(began))) }(time.Now())
	return f.readRows(ctx, s.shard, s.from, s.to, f.asked, s.add)
}

func spanBytes(s *span) int64 { return s.shard.TarSize / s.shard.Samples * (s.to - s.from) }

// releaseSpan notes that some rows were read. A span that could not be fetched is tried again by its next user.
func (f *Fetcher) releaseSpan(s *span, from, to int64, hasFailed bool) {
	store := &f.spans
	store.mu.Lock()
	defer store.mu.Unlock()
	for row := from; row < to; row++ {
		if !s.isServed[row-s.from] {
			s.isServed[row-s.from], s.unserved = true, s.unserved-1
		}
	}
	s.users--
	if hasFailed {
		s.unserved = 0
	}
	count, bytes := len(store.recent), int64(0)
	for _, each := range store.recent {
		bytes += spanBytes(each)
	}
	store.recent = slices.DeleteFunc(store.recent, func(old *span) bool {
		isSurplus := count > store.kept && (count > spareSpans || bytes > spareSpanBytes) && old != s
		if old.users > 0 || (old.unserved > 0 && !isSurplus) {
			return false
		}
		count, bytes = count-1, bytes-spanBytes(old)
		f.dropSpan(old)
		return true
	})
}

func (f *Fetcher) dropSpan(s *span) {
	delete(f.spans.byKey, s.spanKey)
	s.cancel()
	f.queue.workers.Go(func() {
		if all, _ := s.await(context.Background(), s.from, s.to+1); all.file != nil { // which waits for its end
			_ = all.file.Close() // its content is of no more use
		}
	})
}

func (f *Fetcher) closeSpans() {
	f.spans.cancel()
	f.queue.workers.Wait()
	for _, s := range f.spans.recent {
		f.dropSpan(s)
	}
	f.queue.workers.Wait()
}

// spanUse is the rows of a part that lie in one span.
type spanUse struct {
	*span
	from, to int64
}

// startRows is Start for a Parquet file. It takes no connection, since it only waits for spans.
func (f *Fetcher) startRows(ctx context.Context, parts []*Part) {
	uses := make([][]spanUse, len(parts))
	for i, p := range parts {
		from, to := p.Shard.SampleNumber(p.Chunk, 0), p.Shard.SampleNumber(p.Chunk, int32(p.Shard.SamplesIn(p.Chunk)))
		if len(p.Samples) > 0 {
			p.first, from, to = p.Samples[0], from+int64(p.Samples[0]), from+int64(p.Samples[len(p.Samples)-1])+1
		}
		for from < to {
			s := f.useSpan(ctx, p.Shard, from)
			uses[i], from = append(uses[i], spanUse{s, from, min(to, s.to)}), s.to
		}
	}
	f.queue.workers.Go(func() {
		for i, p := range parts {
			if p.Purpose != ForCache { // which only has the span decoded ahead of its single samples
				p.err = routine.Recover(func() error { return p.loadRows(ctx, uses[i]) })
			}
			for _, use := range uses[i] {
				if p.Purpose == ForCache || p.err != nil {
					use.to = use.from
				}
				f.releaseSpan(use.span, use.from, use.to, p.err != nil && ctx.Err() == nil)
			}
			p.complete(p.err)
		}
	})
}

// loadRows makes a bad sample of each row that damage has cost.
func (p *Part) loadRows(ctx context.Context, uses []spanUse) (err error) {
	found, faults, size := make([]records, len(uses)), make([]error, len(uses)), int64(0)
	for i, use := range uses {
		found[i], faults[i] = use.await(ctx, use.from, use.to)
		if faults[i] != nil && !errors.Is(faults[i], table.ErrDamaged) {
			return fmt.Errorf("%s: %w", p.Shard.URL(), faults[i])
		}
		size += found[i].size
	}
	if err := p.checkMemory(size); err != nil {
		return err
	}
	if p.data, err = p.fetcher.buffers.Get(int(size)); err != nil {
		return err
	}
	p.table, size = &catalog.Table{}, 0
	for i, use := range uses {
		if err := found[i].readInto(p.data, size, p.table); err != nil {
			return fmt.Errorf("%s: reading its decoded rows: %w", p.Shard.URL(), err)
		}
		size += found[i].size
		for row := use.from + found[i].count; row < use.to; row++ {
			p.table.Add(catalog.Sample{Key: rows.NumberedKey(p.Shard.Stem, row)})
			p.setFault(int32(row-p.Shard.SampleNumber(p.Chunk, 0)), fmt.Errorf("%s: row %d: %w", p.Shard.URL(), row+1, faults[i]))
		}
		use.mu.Lock()
		for row, fault := range use.faults {
			if row >= use.from && row < use.to {
				p.setFault(int32(row-p.Shard.SampleNumber(p.Chunk, 0)), fmt.Errorf("%s: %w", p.Shard.Name, fault))
			}
		}
		use.mu.Unlock()
	}
	return nil
}
