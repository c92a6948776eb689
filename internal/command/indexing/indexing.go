// Package indexing gives other people's shards indexes and manifests, without rewriting them.
package indexing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/internal/source/measure"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/tarshard"
)

// Result describes the shards that the source named.
type Result struct {
	Shards  int   `json:"shards"`
	Samples int64 `json:"samples"`
	Bytes   int64 `json:"bytes"`
	// Unchanged counts those that matched the index they had.
	Unchanged int `json:"unchanged"`
	// WithoutRestartPoints counts those that must be fetched and held whole.
	WithoutRestartPoints int `json:"without_restart_points"`
	// KeptIn lists the folders in the cache that were written to, since the source cannot be.
	KeptIn []string `json:"kept_in,omitempty"`
}

// set is the shards that share a manifest.
type set struct {
	name         string
	place, index dataset.Place
	lock         *publish.Lock // on index
	classes      []string
	old, entries map[string]catalog.Shard
	summary      catalog.Summary
	versions     *dataset.Versions // nil unless the index is kept in the cache
	isWhole      bool              // the source named its folder, so a shard that was not found is gone
}

type indexer struct {
	fetcher  *fetch.Fetcher
	progress func(done, total int64)
	// newClasses counts the names that are being given.
	newClasses int

	walking sync.Mutex

	mu     sync.Mutex
	total  int64
	result Result

	hasForeignGzip bool
}

// Index reads every shard of a source, or else publishes the parts of a pack. The fetcher should have no cache.
// classes, unless nil, are the names that the field cls counts through. Calls to progress never overlap.
func Index(ctx context.Context, fetcher *fetch.Fetcher, source *dataset.Source, classes []string, progress func(done, total int64)) (Result, error) {
	locks := folderLocks{}
	defer locks.release(ctx)
	err := locks.acquire(ctx, source, fetcher.Stores().Log)
	if indexed, ok := errors.AsType[indexedError](err); ok {
		refusal := fmt.Errorf("%s cannot be written to and has an index of its own, which is left as it is (shardctl verify checks it; --out DIR makes another)", source.Name)
		if classes != nil {
			return Result{}, refusal
		}
		fetcher.Stores().Log.Warn(refusal.Error())
		samples, bytes := indexed.Totals()
		return Result{Shards: len(indexed.Shards), Samples: samples, Bytes: bytes}, nil
	} else if err != nil {
		return Result{}, err
	}
	source.IgnoreManifests = true
	d, err := source.Resolve(ctx)
	if unfinished, ok := errors.AsType[*dataset.UnfinishedError](err); ok && unfinished.Mark.Parts > 0 && locks[unfinished.Place] != nil && classes == nil {
		return joinParts(ctx, locks[unfinished.Place].Lock, unfinished.Mark)
	}
	if err != nil {
		return Result{}, err
	}
	sets, setOf, err := findSets(ctx, d, locks)
	if err != nil {
		return Result{}, err
	}
	if err := nameClasses(d, sets, classes); err != nil {
		return Result{}, err
	}
	x := &indexer{fetcher: fetcher, newClasses: len(classes), progress: progress}
	_, x.total = d.Totals()
	err = routine.Each(ctx, min(max(8, runtime.GOMAXPROCS(0)), 32), d.Shards, func(ctx context.Context, i int, shard *dataset.Shard) error {
		return x.indexShard(ctx, shard, setOf[i])
	})
	if err != nil {
		return Result{}, err
	}
	if x.result.Samples == 0 {
		return Result{}, fmt.Errorf("%s: there are no samples in the shards (a sample's files are named like KEY.jpg)", source.Name)
	}
	for _, s := range sets {
		err := x.publish(ctx, s)
		switch kept := s.index.URL(""); {
		case err == nil && s.versions != nil:
			err = s.versions.Write(ctx, s.lock.Place, s.name)
			if !slices.Contains(x.result.KeptIn, kept) {
				x.result.KeptIn = append(x.result.KeptIn, kept)
			}
		case err == nil && s.index == s.place:
			err = source.Forget(s.place, s.name)
		}
		if err != nil {
			return Result{}, err
		}
	}
	x.warnOfCosts()
	return x.result, nil
}

func joinParts(ctx context.Context, lock *publish.Lock, mark *catalog.Unfinished) (result Result, err error) {
	manifest, err := lock.JoinParts(ctx, mark)
	if err != nil {
		return result, err
	}
	for _, shard := range manifest.Shards {
		result.add(shard)
	}
	return result, nil
}

func (r *Result) add(shard catalog.Shard) {
	r.Shards, r.Samples, r.Bytes = r.Shards+1, r.Samples+shard.Samples, r.Bytes+shard.Size
}

func (x *indexer) warnOfCosts() {
	log := x.fetcher.Stores().Log
	if x.result.WithoutRestartPoints > 0 {
		log.Warn(fmt.Sprintf("there are no restart points in %s (zstd of one frame): a reader fetches and inflates such a shard whole, "+
			"holds two in each lane, and so may need a larger --memory or fewer --lanes", english.Plural(x.result.WithoutRestartPoints, "shard", "")))
	}
	if x.hasForeignGzip {
		log.Warn("gzip shards that another tool wrote have no restart points, so the index keeps a 32 KiB window for each MiB of tar, and readers fetch that and a little overlap too")
	}
}

func findSets(ctx context.Context, d *dataset.Dataset, locks folderLocks) (sets, setOf []*set, err error) {
	type key struct {
		place dataset.Place
		name  string
	}
	known := map[key]*set{}
	for _, shard := range d.Shards {
		k := key{shard.Place, catalog.SetOf(shard.Name)}
		s := known[k]
		if s == nil {
			s = &set{name: k.name, place: shard.Place, index: shard.Index, old: map[string]catalog.Shard{}, entries: map[string]catalog.Shard{}}
			known[k], sets = s, append(sets, s)
			held := locks[s.index]
			if held == nil || !held.sets[s.name] {
				return nil, nil, fmt.Errorf("%s has just appeared (run this again)", shard.URL())
			}
			s.lock = held.Lock
			if s.name == catalog.PackedSet {
				if err := publish.RefuseUnfinishedAppend(ctx, s.place); err != nil {
					return nil, nil, err
				}
			}
			manifest, err := s.index.Manifest(ctx, s.name)
			if err != nil && !errors.Is(err, catalog.ErrDamagedManifest) {
				return nil, nil, err
			}
			if manifest != nil {
				s.classes = manifest.Classes
				for _, entry := range manifest.Shards {
					s.old[entry.Name] = entry
				}
			}
			if held.isKept {
				s.loadKept(ctx)
			}
		}
		s.isWhole, setOf = s.isWhole || shard.InFolder, append(setOf, s)
	}
	return sets, setOf, nil
}

// soundIndex returns the index that a shard has, if the shard still matches it. Only the writer of a compressed shard
// knew its restart points, so that index is better than a new one.
func (x *indexer) soundIndex(ctx context.Context, shard *dataset.Shard) []byte {
	index, err := x.fetcher.Index(ctx, shard)
	if err != nil {
		return nil
	}
	x.walking.Lock() // a walk is parallel by itself, and holds much
	defer x.walking.Unlock()
	for loaded, err := range x.fetcher.Walk(ctx, fetch.AllChunks(fetch.ForCopy, shard)) {
		if err != nil || loaded.Damage() != nil {
			return nil
		}
	}
	return index
}

func (x *indexer) indexShard(ctx context.Context, shard *dataset.Shard, s *set) error {
	if catalog.IsParquetName(shard.Name) {
		return x.measureParquet(ctx, shard, s)
	}
	var index []byte
	hasColumns := false
	if old, known := s.old[shard.Name]; known && old.Size == shard.Size {
		indexed := &dataset.Shard{Shard: old, Place: s.place, Index: s.index}
		index = x.keptIndex(ctx, s, indexed, shard.Version)
		if index == nil {
			index = x.soundIndex(ctx, indexed)
		}
		if index != nil {
			hasColumns, _ = columns.AreSound(ctx, indexed) // on a failure they are measured again
		}
	}
	isUnchanged := index != nil
	var measured measure.Builder
	if !hasColumns {
		built, err := x.scan(ctx, shard, &measured)
		if err != nil {
			return fmt.Errorf("%s: %w", shard.URL(), err)
		}
		if !isUnchanged {
			index = built
		}
	}
	entry, err := catalog.Describe(shard.Name, index)
	if err == nil && !hasColumns {
		err = adviseOut(measured.Save(ctx, s.lock.Place, &entry))
	}
	if err == nil && !isUnchanged {
		err = adviseOut(s.lock.Put(ctx, entry.IndexName(), index))
	}
	if err == nil && x.newClasses > 0 {
		err = checkClassesHaveNames(ctx, &dataset.Shard{Shard: entry, Place: s.place, Index: s.index}, x.newClasses)
	}
	if err != nil {
		return err
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	x.count(entry, isUnchanged)
	if entry.LacksRestartPoints() {
		x.result.WithoutRestartPoints++
	} else if !isUnchanged && entry.Compression == catalog.Gzip {
		x.hasForeignGzip = true
	}
	s.entries[entry.Name] = entry
	if s.versions != nil {
		s.versions.Add(entry, shard.Version)
	}
	return s.summary.Add(&entry, index)
}

func (x *indexer) count(shard catalog.Shard, isUnchanged bool) {
	x.result.add(shard)
	if isUnchanged {
		x.result.Unchanged++
	}
	x.progress(x.result.Bytes, x.total)
}

// scan fetches a shard once, for both its index and its columns.
func (x *indexer) scan(ctx context.Context, shard *dataset.Shard, measured *measure.Builder) ([]byte, error) {
	stream := x.fetcher.Stream(ctx, shard)
	defer stream.Close()
	if shard.IsTable() {
		return fetch.IndexLines(stream, shard, measured.Sample)
	}
	copied, copying := io.Pipe()
	var measuring errgroup.Group
	measuring.Go(func() error {
		err := routine.Recover(func() error { return measured.Shard(copied) })
		_, _ = io.Copy(io.Discard, copied) // the indexer goes on, and names a fault in the shard better
		return err
	})
	index, links, err := tarshard.BuildIndex(io.TeeReader(stream, copying))
	_ = copying.Close() // never fails
	return index, cmp.Or(err, measuring.Wait(), x.fetcher.CheckLinks(shard, links))
}

// publish writes a set's manifest, which goes on listing the shards that a pattern did not select.
func (x *indexer) publish(ctx context.Context, s *set) error {
	for name, entry := range s.old {
		if _, indexed := s.entries[name]; indexed {
			continue
		}
		if s.isWhole {
			x.fetcher.Stores().Log.Warn(fmt.Sprintf("%s is gone, and the manifest no longer lists its %s", s.place.URL(name), english.Plural(int(entry.Samples), "sample", "")))
			continue
		}
		index, err := x.fetcher.Index(ctx, &dataset.Shard{Shard: entry, Place: s.place, Index: s.index})
		if err == nil {
			err = s.summary.Add(&entry, index)
		}
		if err != nil {
			return err
		}
		s.entries[name] = entry
	}
	if len(s.entries) == 0 && len(s.old) == 0 { // Parquet alone
		return nil
	}
	manifest := &catalog.Manifest{Classes: s.classes}
	for _, name := range slices.Sorted(maps.Keys(s.entries)) {
		manifest.Shards = append(manifest.Shards, s.entries[name])
	}
	s.summary.AddTo(manifest)
	if err := s.lock.PutManifest(ctx, s.name, manifest); err != nil || s.name != catalog.PackedSet {
		return adviseOut(err)
	}
	return s.lock.Tidy(ctx)
}
