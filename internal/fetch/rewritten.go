package fetch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/sys/crc32c"
	"github.com/shardctl/shardctl/localcache"
)

// The cache names an indexed shard by its manifest's digest, which stays the same if another tool rewrites the shard. So
// it also has an empty entry for each of the store's versions that is known to have that content. A shard with any other
// version is read once, since it may only have been copied or uploaded again.

// rewriteWatch is the state of those checks.
type rewriteWatch struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	turns   chan struct{} // for checks in the background
	checks  sync.Map      // of *shardCheck, by *dataset.Shard
	found   atomic.Pointer[error]
}

type shardCheck struct {
	sync.Mutex
	isDone atomic.Bool
}

// checkRewritten precedes each use of the cache for a shard. It waits only if the shard's version is known to be new: one
// that opening has not told is asked for in the background, and a later call reports the result.
func (f *Fetcher) checkRewritten(ctx context.Context, shard *dataset.Shard) error {
	w := &f.rewrites
	if err := w.found.Load(); err != nil {
		return *err
	}
	if shard.Digest == "" || shard.IsFromNote || f.CacheFor(shard) == nil {
		return nil
	}
	stored, _ := w.checks.LoadOrStore(shard, &shardCheck{})
	check := stored.(*shardCheck)
	if check.isDone.Load() {
		return nil
	}
	check.Lock()
	defer check.Unlock()
	switch served, mayServe := shard.Place.Store.(retry.Served); {
	case check.isDone.Load():
	case mayServe && served.Service() != nil: // it checks for itself, and may share this cache
	case shard.SeenVersion == "":
		w.running.Go(func() { f.checkInBackground(shard) })
	default:
		if err := f.checkVersion(ctx, shard, shard.SeenVersion); err != nil {
			return err
		}
	}
	check.isDone.Store(true)
	return nil
}

// checkInBackground lets a store that does not answer pass, as the cache may have all that the run needs.
func (f *Fetcher) checkInBackground(shard *dataset.Shard) {
	const patience = 5 * time.Second
	w := &f.rewrites
	select {
	case w.turns <- struct{}{}:
		defer func() { <-w.turns }()
	case <-w.ctx.Done():
		return
	}
	brief, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	object, err := shard.Place.Store.Stat(brief, shard.Place.Path(shard.Name))
	if err != nil || object.Version == "" {
		return
	}
	if err := shard.CheckSize(object); err != nil {
		w.found.Store(&err)
	} else if err := f.checkVersion(w.ctx, shard, object.Version); errors.Is(err, errRewritten) {
		w.found.Store(&err)
	}
}

var errRewritten = errors.New("it has changed since it was indexed, and the cache holds its earlier content (run shardctl index; shardctl verify tells if it is damaged)")

func (f *Fetcher) checkVersion(ctx context.Context, shard *dataset.Shard, version string) error {
	key := localcache.Key{Group: shard.ID(), Name: fmt.Sprintf("%s0-%.16x", versionEntry, sha256.Sum256([]byte(version)))}
	anyKey := entryKey(shard, versionEntry, 1)
	isNew := !f.hasEntry(ctx, shard, anyKey, 0)
	err := f.fillEntry(ctx, shard, key, nil, func() error { return nil }, func() error {
		if isNew {
			return nil
		}
		return f.compareWithIndex(ctx, shard)
	})
	if err == nil && isNew {
		_ = f.cache.WithContext(ctx).Put(anyKey, nil, 0) // the cache has warned
	}
	return err
}

// compareWithIndex reads a shard from its store, and holds none of it.
func (f *Fetcher) compareWithIndex(ctx context.Context, shard *dataset.Shard) error {
	h, err := f.head(ctx, shard)
	if err != nil {
		return err
	}
	for chunks, tries := h.chunks, 0; len(chunks) > 0; tries++ {
		if tries == triesFor(shard.Place) {
			return fmt.Errorf("%s: %w", shard.URL(), errRewritten)
		}
		sound, err := f.countSound(ctx, shard, chunks)
		if err != nil {
			return err
		}
		chunks = chunks[sound:]
		if sound > 0 {
			tries = 0
		}
	}
	return nil
}

// countSound counts the chunks up to the first that fails its checksum.
func (f *Fetcher) countSound(ctx context.Context, shard *dataset.Shard, chunks []catalog.Chunk) (int, error) {
	reader := &rangeReader{ctx: ctx, getter: f.getter, shard: shard}
	defer reader.close()
	for _, chunk := range chunks {
		reader.ranges = append(reader.ranges, byteRange{chunk.Offset, chunk.Size})
	}
	for n, chunk := range chunks {
		var sum crc32c.Sum
		if err := reader.next(func(from io.Reader) error { sum = 0; return copyExactly(&sum, from, chunk.Size) }); err != nil {
			return n, err
		}
		if uint32(sum) != chunk.CRC {
			return n, nil
		}
	}
	return len(chunks), nil
}
