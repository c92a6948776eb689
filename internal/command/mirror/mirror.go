// Package mirror makes a plain, verified copy of a dataset in a folder or a bucket.
package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/fetch/multipart"
	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/store"
	"github.com/shardctl/shardctl/tarshard"
)

const requestsAtOnce = 8

// Result tells what Copy did.
type Result struct{ Bytes, Fetched int64 }

type mirror struct {
	fetcher  *fetch.Fetcher
	dest     dataset.Place
	existing map[string]store.Object // in dest, before the copy
	source   string
	pool     multipart.Pool
	copied   int64
	progress func(done int64)
}

// Copy copies the shards that the folder lacks, and last the manifests. A shard is checked against its index or, if
// it has none, for being a whole tar. The fetcher should have no cache.
func Copy(ctx context.Context, fetcher *fetch.Fetcher, d fetch.Dataset, folder string, progress func(done, total int64)) (Result, error) {
	dest, err := fetcher.Stores().Folder(ctx, folder)
	if err != nil {
		return Result{}, err
	}
	sets, err := setsToCopy(d, dest)
	if err != nil {
		return Result{}, err
	}
	lock, err := publish.Acquire(ctx, dest, publish.LockOptions{Sets: sets, Log: fetcher.Stores().Log})
	if err != nil {
		return Result{}, err
	}
	defer lock.Release(ctx)
	m := &mirror{fetcher: fetcher, dest: lock.Place, source: d.Source.Name, pool: multipart.NewPool()}
	old, err := m.oldManifests(ctx, sets)
	if err != nil {
		return Result{}, err
	}
	if m.existing, _, err = dest.Files(ctx, "", math.MaxInt); err != nil {
		return Result{}, err
	}
	var result Result
	var missing []*dataset.Shard
	for _, shard := range d.Shards {
		current, err := m.isCurrent(ctx, shard, old[catalog.SetOf(shard.Name)])
		if err != nil {
			return result, err
		}
		result.Bytes += max(0, shard.Size)
		if !current {
			missing, result.Fetched = append(missing, shard), result.Fetched+max(0, shard.Size)
		}
	}
	if err := checkRoom(dest, result.Fetched); err != nil {
		return result, err
	}
	m.progress = func(done int64) { progress(done, result.Fetched) }
	if d.Indexed {
		return result, m.copyIndexed(ctx, d, missing, old)
	}
	for _, shard := range missing {
		if err := m.copyUnindexed(ctx, shard); err != nil {
			return result, err
		}
	}
	return result, m.deleteGone(ctx, d)
}

// deleteGone deletes the copies without an index whose originals the source no longer has.
func (m *mirror) deleteGone(ctx context.Context, d fetch.Dataset) error {
	others, hasTables := maps.Clone(m.existing), d.HasTables()
	for _, shard := range d.Shards {
		delete(others, shard.Name)
	}
	for name, object := range others {
		// A folder that has gained a tar no longer gives its tables, though it has them.
		if isLikeSource := catalog.IsShardName(name) || (catalog.IsTableName(name) && hasTables); !isLikeSource {
			continue
		}
		stamp, err := m.dest.Read(ctx, stampName(name), 1<<20)
		if err == nil && strings.HasSuffix(string(stamp), " "+object.Version+"\n"+m.source) {
			err = m.deleteUnlisted(ctx, name)
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return fmt.Errorf("%s: %w", m.dest.URL(name), err)
		}
	}
	return nil
}

func (m *mirror) deleteUnlisted(ctx context.Context, name string) error {
	manifest, err := m.dest.Manifest(ctx, catalog.SetOf(name))
	if err == nil && slices.Contains(manifest.Files(), name) {
		err = errors.New("its source no longer has it, and it is part of an indexed dataset (delete it, and run shardctl index)")
	}
	if err != nil {
		return err
	}
	return m.dest.Delete(ctx, []string{name, stampName(name)})
}

// setsToCopy refuses a source that cannot be copied to dest under its own names.
func setsToCopy(d fetch.Dataset, dest dataset.Place) ([]string, error) {
	sets, names := map[string]bool{}, map[string]bool{}
	for _, shard := range d.Shards {
		if names[shard.Name] || shard.URL() == dest.URL(shard.Name) {
			return nil, fmt.Errorf("%s would be written twice, or over its own source", dest.URL(shard.Name))
		}
		if shard.IsTable() && strings.Contains(shard.Stem, "/") {
			return nil, fmt.Errorf("%s: a copy has no subfolders, so its rows would get other keys (copy each folder by itself)", shard.URL())
		}
		if catalog.IsStaged(shard.Name) {
			return nil, fmt.Errorf("%s: an overwrite of it is unfinished (wait for it; if it was stopped, shardctl index finishes it)", shard.Place.URL(""))
		}
		names[shard.Name], sets[catalog.SetOf(shard.Name)] = true, true
	}
	return slices.Collect(maps.Keys(sets)), nil
}

// oldManifests has an entry for each set, which is nil where the destination has no manifest of it.
func (m *mirror) oldManifests(ctx context.Context, sets []string) (map[string]*catalog.Manifest, error) {
	old := map[string]*catalog.Manifest{}
	for _, set := range sets {
		manifest, err := m.dest.Manifest(ctx, set)
		if err != nil {
			return nil, err
		}
		if manifest != nil && manifest.Unfinished != nil && manifest.CopyOf == "" {
			return nil, &dataset.UnfinishedError{Place: m.dest, Mark: manifest.Unfinished}
		}
		old[set] = manifest
	}
	return old, nil
}

// isCurrent reads a shard that is already in the folder, since its size alone proves nothing.
func (m *mirror) isCurrent(ctx context.Context, shard *dataset.Shard, old *catalog.Manifest) (bool, error) {
	object, exists := m.existing[shard.Name]
	if !exists {
		return false, nil
	}
	if shard.Digest == "" {
		if old != nil {
			return false, fmt.Errorf("%s is part of an indexed dataset, and its source is not (copy into another folder)", m.dest.URL(shard.Name))
		}
		stamp, err := m.dest.Read(ctx, stampName(shard.Name), 1<<20)
		if errors.Is(err, store.ErrNotFound) {
			return false, m.inTheWay(shard.Name)
		} else if err != nil {
			return false, fmt.Errorf("%s: %w", m.dest.URL(stampName(shard.Name)), err)
		}
		versions, _, _ := strings.Cut(string(stamp), "\n")
		return shard.Version != "" && versions == shard.ID()+" "+object.Version, nil
	}
	local := *shard
	local.Place = m.dest
	current := object.Size == shard.Size
	if current {
		for loaded, err := range m.fetcher.Walk(ctx, fetch.AllChunks(fetch.ForCopy, &local)) {
			current = err == nil && loaded.Damage() == nil
			if !current {
				break
			}
		}
	}
	if !current && (!slices.Contains(old.Files(), shard.Name) || old.CopyOf != m.source) {
		return false, cmp.Or(ctx.Err(), m.inTheWay(shard.Name))
	}
	return current, ctx.Err()
}

func (m *mirror) inTheWay(name string) error {
	return fmt.Errorf("%s is in the way, and is no earlier copy of this source (copy into another folder)", m.dest.URL(name))
}

// stampName is the file that says which version a shard without an index was copied from and, on a second line, the source.
func stampName(shard string) string { return catalog.Dir + "/" + shard + ".copied" }

func checkRoom(dest dataset.Place, bytes int64) error {
	if dest.IsRemote() {
		return nil
	}
	folder := dest.URL("")
	var disk syscall.Statfs_t
	_ = syscall.Statfs(folder, &disk) // a disk that does not tell has no blocks
	if free := disk.Bavail * uint64(disk.Bsize); disk.Blocks > 0 && uint64(bytes) > free {
		return fmt.Errorf("the copy does not fit in %s: it needs %s, and %s are free", folder, humanize.Bytes(uint64(bytes)), humanize.Bytes(free))
	}
	return nil
}

func (m *mirror) copyUnindexed(ctx context.Context, shard *dataset.Shard) error {
	stream, out := m.fetcher.Stream(ctx, shard), m.pool.Create(ctx, m.dest, shard.Name)
	defer stream.Close()
	err := m.scanWhole(ctx, shard, io.TeeReader(stream, out))
	if err == nil { // stamp it before it appears, or after a kill it would look like somebody else's file
		err = m.dest.Put(ctx, stampName(shard.Name), nil)
	}
	if err != nil {
		out.Abort()
		return fmt.Errorf("%s: %w", shard.URL(), err)
	}
	if err := out.Commit(); err != nil {
		return err
	}
	object, err := m.dest.Store.Stat(ctx, m.dest.Path(shard.Name))
	if err != nil {
		return err
	}
	m.copied += object.Size
	m.progress(m.copied)
	return m.dest.Put(ctx, stampName(shard.Name), []byte(shard.ID()+" "+object.Version+"\n"+m.source))
}

// scanWhole refuses a file that is cut short.
func (m *mirror) scanWhole(ctx context.Context, shard *dataset.Shard, r io.Reader) (err error) {
	switch {
	case catalog.IsParquetName(shard.Name):
		_, err = m.fetcher.Footer(ctx, shard)
	case shard.IsTable():
		err = scanLines(r)
	default:
		err = scanTar(r)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	return err
}

func scanLines(r io.Reader) error {
	inflated, _, err := compressed.NewReader(r)
	if err != nil {
		return err
	}
	defer inflated.Close()
	_, err = io.Copy(io.Discard, inflated)
	return err
}

func scanTar(r io.Reader) error {
	scanner, err := tarshard.NewScanner(r)
	if err != nil {
		return err
	}
	for err == nil || errors.Is(err, tarshard.ErrRepeatedField) {
		_, err = scanner.NextFunc(func(_, _ string, _ int64, _ io.Reader) error { return nil })
	}
	_ = scanner.Close()
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (m *mirror) copyIndexed(ctx context.Context, d fetch.Dataset, missing []*dataset.Shard, old map[string]*catalog.Manifest) error {
	manifests := map[string]*catalog.Manifest{}
	for _, shard := range d.Shards {
		set, classes := catalog.SetOf(shard.Name), d.StoredClasses(shard)
		if manifests[set] == nil {
			manifests[set] = &catalog.Manifest{Classes: classes, CopyOf: m.source}
		}
		manifest := manifests[set]
		if !slices.Equal(classes, manifest.Classes) {
			return fmt.Errorf("%s numbers its classes unlike the shards that it would share a manifest with (shardctl pack SRC DEST joins classes)", shard.URL())
		}
		manifest.Shards = append(manifest.Shards, shard.Shard)
	}
	maps.DeleteFunc(manifests, func(set string, manifest *catalog.Manifest) bool {
		return len(missing) == 0 && old[set] != nil && slices.Equal(old[set].Shards, manifest.Shards) && slices.Equal(old[set].Classes, manifest.Classes)
	})
	for set, manifest := range manifests {
		wanted := slices.Sorted(slices.Values(manifest.Files()))
		for _, name := range old[set].Files() {
			if _, stays := slices.BinarySearch(wanted, name); !stays && old[set].CopyOf != m.source {
				return m.inTheWay(name)
			}
		}
	}
	// Readers refuse the folder until the manifests stand, so they never see two versions mixed.
	for set, manifest := range manifests {
		mark := &catalog.Manifest{CopyOf: m.source, Unfinished: &catalog.Unfinished{Plan: "copy", Files: slices.Concat(old[set].Files(), manifest.Files())}}
		if err := m.dest.PutManifest(ctx, set, mark); err != nil {
			return err
		}
	}
	if err := m.copyShards(ctx, missing); err != nil {
		return err
	}
	if err := columns.Copy(ctx, d.Shards, m.dest); err != nil {
		return err
	}
	for set, manifest := range manifests {
		if err := m.publish(ctx, d, set, manifest, old[set].Files()); err != nil {
			return err
		}
	}
	return nil
}

func (m *mirror) copyShards(ctx context.Context, shards []*dataset.Shard) error {
	committing, ctx := errgroup.WithContext(ctx)
	committing.SetLimit(requestsAtOnce)
	var out *multipart.Writer
	var written int64
	for loaded, err := range m.fetcher.Walk(ctx, fetch.AllChunks(fetch.ForCopy, shards...)) {
		if err == nil {
			err = loaded.Damage()
		}
		if err == nil {
			if out == nil {
				out, written = m.pool.Create(ctx, m.dest, loaded.Shard.Name), 0
			}
			data, offset := loaded.Stored()
			data = data[min(int64(len(data)), max(0, written-offset)):] // chunks of gzip may overlap
			written, m.copied = written+int64(len(data)), m.copied+int64(len(data))
			_, err = out.Write(data)
		}
		if err != nil {
			if out != nil {
				out.Abort()
			}
			return cmp.Or(committing.Wait(), err)
		}
		m.progress(m.copied)
		if loaded.Chunk == loaded.Shard.Chunks()-1 {
			committing.Go(out.Commit)
			out = nil
		}
	}
	return committing.Wait()
}

func (m *mirror) publish(ctx context.Context, d fetch.Dataset, set string, manifest *catalog.Manifest, oldFiles []string) error {
	var summary catalog.Summary
	var mu sync.Mutex
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	stored := map[string]bool{} // equal shards share an index
	for _, shard := range d.Shards {
		if catalog.SetOf(shard.Name) != set {
			continue
		}
		isStored := stored[shard.IndexName()]
		stored[shard.Name], stored[shard.IndexName()] = true, true
		group.Go(func() error {
			index, err := m.fetcher.Index(groupCtx, shard)
			if err == nil && !isStored {
				err = m.dest.Put(groupCtx, shard.IndexName(), index)
			}
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			return summary.Add(&shard.Shard, index)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	summary.AddTo(manifest)
	if err := m.dest.Delete(ctx, catalog.WithColumns(slices.DeleteFunc(oldFiles, func(name string) bool { return stored[name] || !catalog.IsFileOf(set, name) }))); err != nil {
		return err
	}
	return m.dest.PutManifest(ctx, set, manifest)
}
