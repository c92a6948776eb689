package dataset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

// maxCheckedShards is how many indexed shards are looked for in the store on opening. With more, a missing one is
// found when it is first needed.
const maxCheckedShards = 2000

// UnfinishedError means that a folder is marked as being written.
type UnfinishedError struct {
	Place Place
	Mark  *catalog.Unfinished
}

func (e *UnfinishedError) Error() string {
	if e.Mark.Parts > 0 {
		return fmt.Sprintf("%s: a pack into it in %s is unfinished (shardctl index publishes it once all are done)", e.Place.URL(""), english.Plural(e.Mark.Parts, "part", ""))
	}
	return e.Place.URL("") + ": a pack or a copy into it is unfinished: it is still running, or was stopped (run the same command again to finish it)"
}

// folder is what is known of one folder of the source.
type folder struct {
	place, index Place
	manifests    map[string]*catalog.Manifest // nil for a set that has none
	listed       map[string]catalog.Shard
	versions     map[string]*Versions // by set; nil unless the index is a kept one

	packed       func() (*catalog.Manifest, error) // the manifest that pack writes, if it was requested early
	earlyRequest sync.WaitGroup

	listing  errgroup.Group
	files    map[string]store.Object
	complete bool
}

// resolver gathers the shards of a source, one location after another.
type resolver struct {
	*Source
	folders map[Place]*folder
	dataset Dataset
	matched map[*Shard]store.Object // as the search for a wildcard found them

	partlyIndexed      bool
	seeksKept, hasKept bool // indexes in the cache
}

// folder starts the listing at once, so that it overlaps the reading of manifests.
func (r *resolver) folder(ctx context.Context, place Place) *folder {
	f := r.folders[place]
	if f == nil {
		f = &folder{place: place, index: r.indexPlace(place), manifests: map[string]*catalog.Manifest{}, listed: map[string]catalog.Shard{}}
		r.folders[place] = f
		if r.seeksKept {
			if kept, found := r.stores.findKept(ctx, place); found {
				f.index, f.versions, r.hasKept = kept, map[string]*Versions{}, true
			}
		}
		f.listing.Go(func() (err error) {
			f.files, f.complete, err = place.Files(ctx, "", maxCheckedShards)
			return err
		})
	}
	return f
}

func cannotList(err error) bool {
	return errors.Is(err, store.ErrUnsupported) || errors.Is(err, store.ErrDenied)
}

// loadManifestOf loads the one that may list a file. Parquet is in none.
func (r *resolver) loadManifestOf(ctx context.Context, f *folder, name string) error {
	if catalog.IsParquetName(name) {
		return nil
	}
	return r.loadManifest(ctx, f, catalog.SetOf(name))
}

func (r *resolver) loadManifest(ctx context.Context, f *folder, set string) error {
	if _, known := f.manifests[set]; known {
		return nil
	}
	if f.versions != nil {
		f.versions[set] = ReadVersions(ctx, f.place, f.index, set)
		if len(f.versions[set].Shards) == 0 {
			return errNotKept
		}
	}
	load := f.packed
	if load == nil || set != catalog.PackedSet {
		load = func() (*catalog.Manifest, error) { return f.index.Manifest(ctx, set) }
	}
	manifest, err := load()
	switch {
	case errors.Is(err, catalog.ErrDamagedManifest) && r.IgnoreManifests:
	case errors.Is(err, store.ErrDenied) && f.index.IsRemote() && f.listing.Wait() != nil:
		// S3 denies a missing object to those who may not list, so there may simply be no manifest.
	case err != nil:
		return err
	case manifest != nil && manifest.Unfinished != nil:
		return &UnfinishedError{f.index, manifest.Unfinished}
	}
	f.manifests[set] = manifest
	if manifest != nil && !r.IgnoreManifests {
		for _, shard := range manifest.Shards {
			// While --overwrite runs, the manifest lists hidden names, and a pattern still gives the usual ones.
			f.listed[shard.Name], f.listed[catalog.UsualName(shard.Name)] = shard, shard
		}
	}
	return nil
}

func (r *resolver) add(f *folder, name string, item int, inFolder bool) *Shard {
	shard := &Shard{Shard: f.listed[name], Place: f.place, Index: f.index, Item: item, InFolder: inFolder, IsKept: f.versions != nil}
	shard.Name, shard.IsKept = cmp.Or(shard.Name, name), shard.IsKept && !catalog.IsParquetName(name)
	r.dataset.Shards = append(r.dataset.Shards, shard)
	return shard
}

func (r *resolver) addFile(ctx context.Context, item int) error {
	place, name, err := r.stores.locate(ctx, r.items[item], true)
	if err != nil {
		return err
	}
	f := r.folder(ctx, place)
	if err := r.loadManifestOf(ctx, f, name); err != nil {
		return err
	}
	r.add(f, name, item, false)
	return nil
}

// addMatches adds the shards that a pattern matches, in the order of their paths.
func (r *resolver) addMatches(ctx context.Context, item int, pattern wildcards) error {
	base, matches, err := pattern.search(ctx, r.stores)
	if err != nil {
		return err
	}
	all := slices.Sorted(maps.Keys(matches))
	wanted := slices.DeleteFunc(slices.Clone(all), func(file string) bool { return !catalog.IsShardName(file) })
	if len(wanted) == 0 {
		wanted = tablesAmong(all, strings.HasSuffix(strings.ToLower(r.items[item]), "json"))
	}
	maps.DeleteFunc(matches, func(file string, object store.Object) bool {
		_, isWanted := slices.BinarySearch(wanted, file)
		return !isWanted || (object.Size == 0 && catalog.IsTableName(file) && !catalog.IsParquetName(file)) // as Spark leaves them
	})
	if len(matches) == 0 {
		return fmt.Errorf("%s: it matches no shards (.tar, .tar.gz, .tgz, .tar.zst) or tables (.parquet, .jsonl), only files such as %s", pattern.url(base), examples(all))
	}
	folders := map[string]*folder{}
	for _, file := range slices.Sorted(maps.Keys(matches)) {
		dir, name := path.Split(file)
		folders[dir] = r.folder(ctx, base.below(dir))
		if err := r.loadManifestOf(ctx, folders[dir], name); err != nil {
			return err
		}
	}
	// A shard that its manifest lists and the store lacks is to be reported missing, and not left out.
	for dir, f := range folders {
		for name := range f.listed {
			if _, found := matches[dir+name]; !found && pattern.matches(dir+name) {
				matches[dir+name] = store.Object{}
			}
		}
	}
	for _, file := range slices.Sorted(maps.Keys(matches)) {
		dir, name := path.Split(file)
		shard := r.add(folders[dir], name, item, pattern.isFolder)
		shard.Below = dir
		if shard.Name == name {
			r.matched[shard] = matches[file]
		}
	}
	return nil
}

func (r *resolver) addFolder(ctx context.Context, item int) error {
	place, err := r.stores.Folder(ctx, r.items[item])
	if err != nil {
		return err
	}
	f := r.folder(ctx, place)
	if err := r.loadAllManifests(ctx, f); err != nil {
		return err
	}
	var names []string
	for _, set := range slices.Sorted(maps.Keys(f.manifests)) {
		if manifest := f.manifests[set]; manifest != nil && !r.IgnoreManifests {
			for _, shard := range manifest.Shards {
				names = append(names, shard.Name)
			}
		}
	}
	err = f.listing.Wait()
	needsListing := names == nil || f.versions != nil // a kept index may be of some of the shards only
	if err == nil && needsListing && !f.complete {
		f.files, f.complete, err = place.Files(ctx, "", math.MaxInt)
	}
	if err != nil && (needsListing || !cannotList(err)) {
		if errors.Is(err, store.ErrUnsupported) {
			return fmt.Errorf("%s: it has no manifest, and a web folder cannot be listed (name the shards, as in train-{000..146}.tar)", place.URL(""))
		}
		return err
	}
	unlisted := slices.DeleteFunc(slices.Sorted(maps.Keys(f.files)), func(name string) bool { return !catalog.IsShardName(name) || f.listed[name].Name != "" })
	switch {
	case names == nil && len(unlisted) == 0:
		return r.addWithoutShards(ctx, f, item)
	case f.versions != nil && len(unlisted) > 0:
		return errNotInKept(place.URL(unlisted[0]))
	case names == nil:
		names = unlisted
	case len(unlisted) > 0:
		if err := r.checkUnlisted(ctx, f, unlisted); err != nil {
			return err
		}
	}
	for _, name := range names {
		r.add(f, name, item, true)
	}
	return nil
}

// checkUnlisted refuses shards that would be left out, unless they are those of an append or an overwrite. It looks for
// their receipts, the manifest and the files in the order in which a writer that is at work changes those.
func (r *resolver) checkUnlisted(ctx context.Context, f *folder, unlisted []string) error {
	receipts, _, err := f.place.Files(ctx, catalog.Dir, math.MaxInt)
	if err != nil {
		return err
	}
	latest, err := f.place.Manifest(ctx, catalog.PackedSet)
	if err != nil {
		return err
	}
	var published, appended []string
	if latest != nil && f.index == f.place {
		published = append(latest.Files(), latest.Replaces...)
	}
	for _, name := range unlisted {
		if _, hasReceipt := receipts[name+catalog.ReceiptEnding]; hasReceipt {
			appended = append(appended, name)
		} else if !slices.Contains(published, name) {
			if _, err := f.place.Store.Stat(ctx, f.place.Path(name)); !errors.Is(err, store.ErrNotFound) {
				return cmp.Or(err, fmt.Errorf("%s: %s in no manifest, such as %s (shardctl index adds them; to leave them out, name the others with a pattern)",
					f.place.URL(""), english.Plural(len(unlisted), "shard is", "shards are"), name))
			}
		}
	}
	if appended != nil {
		r.log.Warn(fmt.Sprintf("%s: an append is unfinished, so the shards from %s on are not read", f.place.URL(""), appended[0]))
	}
	return nil
}

func (r *resolver) loadAllManifests(ctx context.Context, f *folder) error {
	if f.index.IsRemote() && f.packed == nil { // requesting pack's manifest before the listing names it saves a round trip
		f.packed = sync.OnceValues(func() (*catalog.Manifest, error) { return f.index.Manifest(ctx, catalog.PackedSet) })
		f.earlyRequest.Go(func() { _, _ = f.packed() })
	}
	files, _, err := f.index.Files(ctx, catalog.Dir, math.MaxInt)
	if cannotList(err) {
		return r.loadManifest(ctx, f, catalog.PackedSet)
	}
	for name := range files {
		if set, ok := strings.CutSuffix(name, ".json"); ok && !strings.HasPrefix(name, ".") && set != catalog.TableSet && err == nil {
			err = r.loadManifest(ctx, f, set)
		}
	}
	return err
}

// addWithoutShards takes the tables under a location that has no shards, or else a shard with an unusual name.
func (r *resolver) addWithoutShards(ctx context.Context, f *folder, item int) error {
	const deepest = 4
	if leadsToTables(ctx, f.place, f.files, deepest) {
		return r.addMatches(ctx, item, wildcards{base: r.items[item], segments: []string{"**"}, whole: compileWildcards("**"), isFolder: true})
	}
	if len(f.files) == 0 && f.place.Dir != "" {
		if _, err := f.place.Store.Stat(ctx, f.place.Dir); err == nil {
			delete(r.folders, f.place)
			return r.addFile(ctx, item)
		}
	}
	return explainNoShards(ctx, f.place, f.files)
}
