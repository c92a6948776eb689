// Package fetch takes wanted chunks and gives verified bytes, from the cache or else from the store.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/sys/bufpool"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/internal/sys/trace"
	"github.com/shardctl/shardctl/internal/sys/tuning"
	"github.com/shardctl/shardctl/localcache"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/store"
)

// CacheOff is the cache directory that means none.
const CacheOff = "off"

// localStreak is how many chunks in a row must come from a disk before IsRemote turns false.
const localStreak = 256

// Config configures a Fetcher.
type Config struct {
	S3       s3.Options
	IndexDir string
	// CacheDir is CacheOff, or a directory. Empty means the default one, for remote shards only.
	CacheDir    string
	CacheSize   int64
	CacheShared bool
	// NoWaiting fetches an entry that somebody else is writing, in place of waiting for it. The prefetch service needs
	// that, as the writer may be a reader that shares its cache and waits for the service.
	NoWaiting bool
	// Fields are the fields that parts hold. nil means all. Once a table has been opened, json.NAME stands for json.
	Fields []string
	// AsStored opens Parquet files as bytes without an index, for those who only copy them.
	AsStored bool
	// NeedsWholeSamples refuses tars that hold links, or samples whose files lie apart. Without it they cost a warning.
	NeedsWholeSamples bool
	Connections       int
	// IdleBytes bounds the buffers kept for reuse, and likewise the indexes kept in memory and the chunks that wait for the disk.
	IdleBytes int64
	// Memory, unless 0, refuses a large chunk or sample that exceeds it by itself.
	Memory int64
	Log    *slog.Logger
	Trace  *trace.Writer
}

// Fetcher loads parts of shards. Its methods are safe for concurrent use, except Open.
type Fetcher struct {
	config   Config
	stores   dataset.Stores
	cache    *localcache.Cache
	buffers  *bufpool.Pool
	indexes  indexCache
	getter   *rangeGetter
	rewrites rewriteWatch
	spans    spanStore
	asked    []string // config.Fields as they were given

	queue      loadQueue
	files      fileBudget
	behind     writeBehind
	held       atomic.Int64
	remoteLeft atomic.Int64 // of localStreak

	wasRefused     atomic.Bool // the last claim was
	warnedOfLayout sync.Map    // by the kind of fault
}

// New returns a Fetcher, which must be closed.
func New(config Config) (*Fetcher, error) {
	if config.Log == nil {
		config.Log = slog.Default()
	}
	if config.Connections == 0 {
		config.Connections = tuning.FirstConnections
	}
	if config.IdleBytes == 0 {
		config.IdleBytes = 32 << 20
	}
	f := &Fetcher{config: config, stores: dataset.Stores{S3: config.S3, Log: config.Log, CacheDir: config.CacheDir}, buffers: bufpool.New(int(config.IdleBytes))}
	f.indexes.limit, f.files, f.getter = config.IdleBytes, newFileBudget(), &rangeGetter{spool: newSpool(config.Log)}
	f.behind.limit = config.IdleBytes
	if err := f.openCache(); err != nil {
		return nil, err
	}
	f.rewrites.turns = make(chan struct{}, 8)
	f.rewrites.ctx, f.rewrites.cancel = context.WithCancel(context.Background())
	f.asked, f.spans.byKey, f.spans.memory = config.Fields, map[spanKey]*span{}, semaphore.NewWeighted(f.DecodingBytes())
	f.spans.ctx, f.spans.cancel = context.WithCancel(context.Background())
	f.SetConnections(config.Connections)
	return f, nil
}

// SetConnections changes how many of Start's loads run at once.
func (f *Fetcher) SetConnections(count int) { f.queue.setLimit(count) }

// IsRemote reports whether parts have lately come over the network.
func (f *Fetcher) IsRemote() bool { return f.remoteLeft.Load() > 0 }

// noteOrigin counts a chunk that came from the cache or else from the shard's store.
func (f *Fetcher) noteOrigin(ctx context.Context, shard *dataset.Shard, isCached bool) {
	if isCached || !shard.Place.IsRemote() {
		f.remoteLeft.Add(-1)
	} else {
		f.remoteLeft.Store(localStreak)
	}
	if isCached {
		retry.MeterOf(ctx).CacheHits.Add(1)
	} else if f.CacheFor(shard) != nil {
		retry.MeterOf(ctx).CacheMisses.Add(1)
	}
}

// Fields are those that its parts hold, or nil for all.
func (f *Fetcher) Fields() []string { return f.config.Fields }

// Cache is nil where it is off.
func (f *Fetcher) Cache() *localcache.Cache { return f.cache }

func (f *Fetcher) openCache() (err error) {
	dir := f.config.CacheDir
	if dir == "" {
		if dir, err = localcache.DefaultDir(); err != nil {
			f.config.Log.Warn(setting.Sprintf("no cache: %v (pass {cache DIR})", err))
			return nil
		}
	}
	if dir != CacheOff {
		f.cache, err = localcache.Open(dir, localcache.Options{MaxBytes: f.config.CacheSize, Shared: f.config.CacheShared, Logger: f.config.Log})
	}
	return err
}

// Close waits for the loads that were started, so cancel their contexts first.
func (f *Fetcher) Close() error {
	f.closeSpans()
	f.rewrites.cancel()
	f.rewrites.running.Wait()
	f.behind.writers.Wait()
	f.getter.spool.close()
	f.buffers.Close()
	f.stores.Close()
	if f.cache != nil {
		return f.cache.Close()
	}
	return nil
}

// Stores are the stores that the Fetcher reads from.
func (f *Fetcher) Stores() *dataset.Stores { return &f.stores }

// Held is the memory that parts hold or are about to.
func (f *Fetcher) Held() int64 { return f.held.Load() }

// Charge adds to Held, for memory that lives as long as a part.
func (f *Fetcher) Charge(bytes int64) { f.held.Add(bytes) }

// CacheFor is the cache that a shard goes through, or nil.
func (f *Fetcher) CacheFor(shard *dataset.Shard) *localcache.Cache {
	isIdentified := shard.Digest != "" || (shard.Version != "" && shard.Size >= 0)
	if !isIdentified || (f.config.CacheDir == "" && !shard.Place.IsRemote()) {
		return nil
	}
	return f.cache
}

// WillCache reports whether what is fetched of a shard is likely to be kept.
func (f *Fetcher) WillCache(shard *dataset.Shard) bool {
	return f.CacheFor(shard) != nil && !f.wasRefused.Load()
}

// Settle tells the cache that a whole epoch has been read.
func (f *Fetcher) Settle() {
	if f.cache != nil {
		f.cache.Settle()
	}
}

// Dataset is a dataset and the source that it was found at.
type Dataset struct {
	*dataset.Dataset
	Source *dataset.Source
}

func (d Dataset) cacheRecord() localcache.Dataset {
	record := localcache.Dataset{Source: d.Source.Name, Version: d.StoredVersion()}
	for _, shard := range d.Shards {
		record.Groups = append(record.Groups, shard.ID())
	}
	return record
}

// resolve lets a version that was staged stand in, if the store is unreachable.
func (f *Fetcher) resolve(ctx context.Context, source *dataset.Source) (*dataset.Dataset, error) {
	d, err := source.Resolve(retry.WithoutTrust(ctx))
	if _, isUnreachable := errors.AsType[*store.Transient](err); !isUnreachable || f.cache == nil {
		return d, err
	}
	note := f.cache.Pinned(source.Name)
	if note == nil {
		return nil, err
	}
	f.config.Log.Warn(fmt.Sprintf("could not check for a newer version, so the staged one is used: %v", err))
	if d, err = source.FromNote(ctx, note); err == nil {
		f.useStagedColumns(d)
	}
	return d, err
}

// Open finds a source's shards.
func (f *Fetcher) Open(ctx context.Context, text string) (d Dataset, err error) {
	if d.Source, err = dataset.Parse(ctx, &f.stores, text, f.config.IndexDir); err != nil {
		return d, err
	}
	d.Source.IgnoreFooters = f.config.AsStored
	d.Dataset, err = f.resolve(ctx, d.Source)
	if err != nil {
		return d, err
	}
	if d.HasTables() {
		f.config.Fields = rows.WithJSON(f.asked)
	}
	for _, shard := range d.Shards {
		if cache := f.CacheFor(shard); cache != nil {
			_ = cache.WithContext(ctx).Use(d.cacheRecord()) // it has warned, and reading goes on without it
			break
		}
	}
	if !f.config.AsStored {
		err = f.openFooters(ctx, d)
	}
	if err == nil && !d.IsFromNote() && !d.HasTables() {
		err = f.lookForSplitSamples(ctx, d.Dataset)
	}
	return d, err
}
