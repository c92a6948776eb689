package fetch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/localcache"
)

// Staged tells what Stage did.
type Staged struct{ Bytes, Fetched int64 }

// stagedEntry is a cache entry that staging needs.
type stagedEntry struct {
	n    int // the chunk whose loading brings it or, in Parquet, its offset
	size int64
}

// Stage puts a dataset in the cache and pins it there. wanted selects chunks of an indexed dataset. Before it fetches
// any, it checks that they fit. progress is told the bytes fetched so far, and those to fetch in all.
func (f *Fetcher) Stage(ctx context.Context, d Dataset, wanted func(shard, chunk int) bool, progress func(done, total int64)) (Staged, error) {
	for _, shard := range d.Shards {
		if f.CacheFor(shard) == nil {
			return Staged{}, fmt.Errorf("%s cannot be cached: the cache is off, or the server gives neither an ETag nor a date", shard.URL())
		}
	}
	missing, result, err := f.findMissing(ctx, d, wanted)
	if err != nil {
		return result, err
	}
	note, err := d.Note()
	if err != nil {
		return result, err
	}
	if count := len(slices.Concat(missing...)); count > 0 {
		err := f.cache.WithContext(ctx).MakeRoom(int64(count+len(d.Shards)), result.Fetched+2*int64(len(note)))
		if errors.Is(err, localcache.ErrFull) {
			return result, fmt.Errorf("%s does not fit in the cache %s: it needs %s more: %w", d.Source.Name, f.cache.Dir(), humanize.Bytes(uint64(result.Fetched)), err)
		}
		if err != nil {
			return result, fmt.Errorf("cache %s: %w", f.cache.Dir(), err)
		}
	}
	var mu sync.Mutex
	done := int64(0)
	advance := func(bytes int64) {
		mu.Lock()
		defer mu.Unlock()
		done += bytes
		progress(done, result.Fetched)
	}
	for _, stage := range []func(context.Context, Dataset, [][]stagedEntry, func(int64)) error{f.stageChunks, f.stageStreams, f.stageRanges} {
		if err := stage(ctx, d, missing, advance); err != nil {
			return result, err
		}
	}
	// Reading goes on when the cache cannot take an entry, so look.
	if _, after, err := f.findMissing(ctx, d, wanted); err != nil || after.Fetched > 0 {
		return result, errors.Join(err, fmt.Errorf("the cache %s did not take all of %s (run sync again for the rest)", f.cache.Dir(), d.Source.Name))
	}
	return result, f.cache.WithContext(ctx).Pin(d.cacheRecord(), note)
}

func (f *Fetcher) findMissing(ctx context.Context, d Dataset, wanted func(shard, chunk int) bool) (missing [][]stagedEntry, result Staged, err error) {
	missing = make([][]stagedEntry, len(d.Shards))
	var mu sync.Mutex
	err = routine.Each(ctx, f.config.Connections, d.Shards, func(ctx context.Context, i int, shard *dataset.Shard) error {
		if err := f.checkRewritten(ctx, shard); err != nil {
			return err
		}
		return f.entriesOf(ctx, shard, func(chunk int) bool { return wanted(i, chunk) }, func(key localcache.Key, entry stagedEntry) {
			present := f.hasEntry(ctx, shard, key, entry.size)
			mu.Lock()
			defer mu.Unlock()
			result.Bytes += entry.size
			if !present {
				missing[i], result.Fetched = append(missing[i], entry), result.Fetched+entry.size
			}
		})
	})
	return missing, result, err
}

// entriesOf visits the entries that hold the wanted part of a shard.
func (f *Fetcher) entriesOf(ctx context.Context, shard *dataset.Shard, wanted func(chunk int) bool, visit func(localcache.Key, stagedEntry)) error {
	if shard.Parquet != nil {
		return f.spanEntriesOf(ctx, shard, wanted, visit)
	}
	if shard.Digest == "" {
		for n := 0; int64(n)*streamChunkBytes < shard.Size; n++ {
			visit(entryKey(shard, streamEntry, n), stagedEntry{n, min(streamChunkBytes, shard.Size-int64(n)*streamChunkBytes) + crcBytes})
		}
		return nil
	}
	for n, pagesSeen := 0, 0; n < shard.Chunks(); n++ {
		if !wanted(n) {
			continue
		}
		h, err := f.head(ctx, shard)
		if err != nil {
			return err
		}
		if page := h.pageOf(n); page >= pagesSeen {
			_, size := h.pageRange(page)
			visit(entryKey(shard, pageEntry, page), stagedEntry{n, size})
			pagesSeen = page + 1
		}
		visit(entryKey(shard, chunkEntry, n), stagedEntry{n, h.chunks[n].Size})
	}
	return nil
}

func (f *Fetcher) stageChunks(ctx context.Context, d Dataset, missing [][]stagedEntry, advance func(int64)) error {
	wants := func(yield func(Want) bool) {
		for i, entries := range missing {
			if d.Shards[i].Digest == "" {
				continue
			}
			for _, entry := range slices.CompactFunc(entries, func(a, b stagedEntry) bool { return a.n == b.n }) {
				if !yield(Want{Shard: d.Shards[i], Chunk: entry.n, Purpose: ForCache}) {
					return
				}
			}
		}
	}
	for part, err := range f.Walk(ctx, wants) {
		if err != nil {
			return err
		}
		if part.Damage() != nil {
			return part.Damage()
		}
		advance(part.place.Size + part.place.TableSize)
	}
	return nil
}

func (f *Fetcher) stageStreams(ctx context.Context, d Dataset, missing [][]stagedEntry, advance func(int64)) error {
	return routine.Each(ctx, min(16, f.config.Connections), d.Shards, func(ctx context.Context, i int, shard *dataset.Shard) error {
		if shard.Digest != "" || shard.Parquet != nil {
			return nil
		}
		chunks := &stream{ctx: ctx, fetcher: f, shard: shard}
		defer chunks.Close()
		for _, entry := range missing[i] {
			chunks.offset = int64(entry.n) * streamChunkBytes
			if err := chunks.nextChunk(); err != nil {
				return fmt.Errorf("%s: %w", shard.URL(), err)
			}
			advance(entry.size)
		}
		return nil
	})
}

// spanEntriesOf visits the entries that hold all columns of the spans which a wanted chunk lies in.
func (f *Fetcher) spanEntriesOf(ctx context.Context, shard *dataset.Shard, wanted func(chunk int) bool, visit func(localcache.Key, stagedEntry)) error {
	footer, err := f.Footer(ctx, shard)
	if err != nil {
		return err
	}
	isSeen := map[table.Range]bool{} // neighbouring spans may share a page
	for row := int64(0); row < shard.Samples; {
		if !wanted(int(row / shard.ChunkSamples)) {
			row = (row/shard.ChunkSamples + 1) * shard.ChunkSamples
			continue
		}
		from, to := shard.SpanOf(row)
		for _, r := range cutRanges(footer.Select(from, to, nil, nil).Ranges()) {
			if !isSeen[r] {
				visit(rangeKey(shard, r), stagedEntry{int(r.Offset), r.Size + crcBytes})
			}
			isSeen[r] = true
		}
		row = to
	}
	return nil
}

func (f *Fetcher) stageRanges(ctx context.Context, d Dataset, missing [][]stagedEntry, advance func(int64)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(f.config.Connections)
	for i, shard := range d.Shards {
		for n := 0; shard.Parquet != nil && n < len(missing[i]) && ctx.Err() == nil; n++ {
			entry := missing[i][n]
			group.Go(func() error {
				buffer, err := f.buffers.Get(int(entry.size))
				if err == nil {
					defer f.buffers.Put(buffer)
					err = f.fillRange(ctx, shard, int64(entry.n), buffer, false)
				}
				if err != nil {
					return fmt.Errorf("%s: %w", shard.URL(), err)
				}
				advance(entry.size)
				return nil
			})
		}
	}
	return group.Wait()
}
