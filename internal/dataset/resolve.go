package dataset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/bits"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/store"
)

// Resolve finds the source's shards, and checks that they are all there. It takes the indexes that the cache keeps for
// their folders, unless those are out of date.
func (s *Source) Resolve(ctx context.Context) (*Dataset, error) {
	r := s.newResolver()
	r.seeksKept = s.index == nil && !s.IgnoreManifests
	d, outdated := r.resolve(ctx)
	if _, isUnreachable := errors.AsType[*store.Transient](outdated); outdated == nil || !r.hasKept || isUnreachable {
		return d, outdated
	}
	d, err := s.newResolver().resolve(ctx)
	if err == nil && !d.Indexed && !errors.Is(outdated, errNotKept) {
		s.log.Warn(fmt.Sprintf("the index that the cache keeps is not used, since %v (shardctl index brings it up to date)", outdated))
	}
	return d, err
}

// ResolveOwn is Resolve by the source's own manifests alone, and without warnings.
func (s *Source) ResolveOwn(ctx context.Context) (*Dataset, error) {
	own := Source{Name: s.Name, stores: s.stores, items: s.items, IgnoreFooters: true, log: slog.New(slog.DiscardHandler)}
	return own.newResolver().resolve(ctx)
}

func (s *Source) newResolver() *resolver {
	return &resolver{Source: s, folders: map[Place]*folder{}, matched: map[*Shard]store.Object{}}
}

func (r *resolver) resolve(ctx context.Context) (*Dataset, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		for _, f := range r.folders {
			_ = f.listing.Wait() // its error has been reported, if it mattered
			f.earlyRequest.Wait()
		}
	}()
	for item, location := range r.items {
		var err error
		if pattern, ok := parseWildcards(location); ok {
			err = r.addMatches(ctx, item, pattern)
		} else if looksLikeFile(location) {
			err = r.addFile(ctx, item)
		} else {
			err = r.addFolder(ctx, item)
		}
		if err != nil {
			return nil, err
		}
		if err := r.spotCheck(ctx, item); err != nil {
			return nil, err
		}
	}
	if r.index != nil && len(r.folders) > 1 {
		return nil, setting.Errorf("an index kept elsewhere ({index}, --out) serves the shards of one folder, and this source has several")
	}
	if err := r.describe(); err != nil {
		return nil, err
	}
	if r.index != nil && !r.IgnoreManifests && !r.dataset.Indexed && !r.partlyIndexed {
		return nil, setting.Errorf("{index} %s holds no manifest of these shards (shardctl index --out writes one)", r.index.URL(""))
	}
	return &r.dataset, r.checkShards(ctx)
}

// HasChanged reports whether any of a dataset's shards is known to have been replaced since Resolve found it.
func (s *Source) HasChanged(ctx context.Context, before *Dataset) bool {
	quiet := *s
	quiet.log = slog.New(slog.DiscardHandler)
	now, err := quiet.Resolve(ctx)
	if err != nil {
		_, isUnfinished := errors.AsType[*UnfinishedError](err)
		return isUnfinished
	}
	ids := map[string]string{}
	for _, shard := range now.Shards {
		ids[shard.URL()] = shard.ID()
	}
	return now.Indexed == before.Indexed && slices.ContainsFunc(before.Shards, func(shard *Shard) bool { return ids[shard.URL()] != shard.ID() })
}

// looksLikeFile tells a shard from a folder without a request.
func looksLikeFile(location string) bool {
	if isWebURL(location) {
		location, _, _ = strings.Cut(location, "?")
	} else if info, err := os.Stat(strings.TrimPrefix(location, "file://")); err == nil {
		return !info.IsDir()
	}
	return !strings.HasSuffix(location, "/") && (catalog.IsShardName(location) || catalog.IsTableName(location))
}

// spotCheck looks for the 1st, 2nd, 4th, 8th… shard of a long pattern as it is added. A mistyped pattern then fails at
// once, and not after a million names have been looked up.
func (r *resolver) spotCheck(ctx context.Context, item int) error {
	shard := r.dataset.Shards[len(r.dataset.Shards)-1]
	if len(r.items) <= maxCheckedShards || bits.OnesCount(uint(item+1)) != 1 || shard.Digest != "" {
		return nil
	}
	_, err := shard.Place.Store.Stat(ctx, shard.Place.Path(shard.Name))
	if err == nil {
		return nil
	}
	return cmp.Or(r.checkShards(ctx), shard.check(store.Object{}, err)) // an earlier shard may be missing too
}

// checkShards finds a missing shard or a changed size before the first batch, and gets the sizes of unindexed shards.
func (r *resolver) checkShards(ctx context.Context) error {
	shards := r.dataset.Shards
	faults := make([]error, len(shards))
	group, stop := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for i, shard := range shards {
		f := r.folders[shard.Place]
		if err := f.listing.Wait(); err != nil && !cannotList(err) {
			faults[i] = err
			break
		}
		if object := cmp.Or(f.files[shard.Name], r.matched[shard]); object.Version != "" {
			faults[i] = f.check(shard, object, nil)
		} else if (shard.Digest == "" || shard.IsKept || len(shards) <= maxCheckedShards || f.complete) && stop.Err() == nil {
			group.Go(func() error {
				object, err := shard.Place.Store.Stat(ctx, shard.Place.Path(shard.Name))
				faults[i] = f.check(shard, object, err)
				return faults[i]
			})
		}
	}
	_ = group.Wait() // the first in order is reported, whichever came first
	if fault := cmp.Or(faults...); fault != nil {
		return fault
	}
	if r.partlyIndexed {
		r.log.Warn("only some of the shards are indexed, so all are streamed without checksums or an exact order (shardctl index mends that)")
	}
	return ctx.Err()
}

// describe fills in what holds for the dataset as a whole.
func (r *resolver) describe() error {
	type file struct {
		place Place
		name  string
	}
	d, seen, selected := &r.dataset, map[file]bool{}, map[*catalog.Manifest]int{}
	var unindexed []*Shard
	for _, shard := range d.Shards {
		if seen[file{shard.Place, shard.Name}] {
			return setting.Errorf("%s: the source names it twice, which would repeat its samples ({weights} repeats on purpose)", shard.URL())
		}
		seen[file{shard.Place, shard.Name}] = true
		if shard.Digest == "" && shard.IsKept {
			return errNotInKept(shard.URL())
		}
		if shard.Digest != "" {
			selected[r.manifestOf(shard)]++
		} else if !catalog.IsParquetName(shard.Name) || r.IgnoreFooters || r.IgnoreManifests {
			unindexed = append(unindexed, shard)
		}
	}
	r.nameTables(d)
	if !r.IgnoreManifests {
		r.describeClasses()
	}
	d.Indexed = len(unindexed) == 0
	if !d.Indexed {
		r.partlyIndexed = len(unindexed) < len(d.Shards)
		for _, shard := range d.Shards {
			shard.Shard, shard.IsKept = catalog.Shard{Name: shard.Name}, false
		}
		return nil
	}
	d.Fields = map[string]int64{}
	counted := true
	for manifest, count := range selected {
		counted = counted && manifest != nil && count == len(manifest.Shards)
		if manifest != nil {
			d.ClassOrdered = d.ClassOrdered || manifest.ClassOrdered
			for field, samples := range manifest.Fields {
				d.Fields[field] += samples
			}
		}
	}
	for field := range d.Fields {
		if !counted {
			d.Fields[field] = 0
		}
	}
	return nil
}

// manifestOf returns the manifest of a shard's set, or nil.
func (r *resolver) manifestOf(shard *Shard) *catalog.Manifest {
	manifests := r.folders[shard.Place].manifests
	if manifest := manifests[catalog.SetOf(shard.Name)]; manifest != nil || shard.Digest == "" {
		return manifest
	}
	return manifests[catalog.PackedSet] // the prefetch service lists every set here, as a web folder cannot be listed
}

func (r *resolver) describeClasses() {
	d, lists := &r.dataset, map[*catalog.Manifest]int{}
	for _, shard := range d.Shards {
		manifest := r.manifestOf(shard)
		if _, known := lists[manifest]; !known {
			var names []string
			mayHaveClasses := !shard.IsTable()
			if manifest != nil {
				names = manifest.Classes
				_, mayHaveClasses = manifest.Fields[ClassField]
			}
			lists[manifest] = d.addList(names)
			if len(names) == 0 && mayHaveClasses {
				d.UnnamedClasses = shard.URL()
			}
		}
		shard.ClassList = lists[manifest]
	}
	JoinClasses(d)
}
