package dataset

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/stores"
	"github.com/shardctl/shardctl/localcache"
	"github.com/shardctl/shardctl/store"
)

// The index of a folder that cannot be written to is kept in the cache's directory, as index --out would write it. Nobody
// has named that index, so it is used only while the store gives each shard the version that was indexed.

const (
	versionsDir    = "versions"
	versionsFormat = 1
)

// Versions says which version of each shard of a set a kept index was made from.
type Versions struct {
	Format int `json:"format"`
	// Source is the shards' folder, for people who look into the cache.
	Source string                    `json:"source"`
	Shards map[string]indexedVersion `json:"shards"`
}

type indexedVersion struct {
	Version string `json:"version"`
	Digest  string `json:"digest"`
}

func versionsName(set string) string { return versionsDir + "/" + set + ".json" }

// ReadVersions returns no shards where the file is missing, damaged or of another format. They are then indexed again.
func ReadVersions(ctx context.Context, shards, kept Place, set string) *Versions {
	var v Versions
	data, err := kept.Read(ctx, versionsName(set), catalog.MaxManifestBytes)
	if err != nil || json.Unmarshal(data, &v) != nil || v.Format != versionsFormat || v.Shards == nil {
		return &Versions{versionsFormat, stores.WithoutRevision(shards.URL("")), map[string]indexedVersion{}}
	}
	return &v
}

// Has reports whether a manifest's entry was made from this version of its shard.
func (v *Versions) Has(entry catalog.Shard, version string) bool {
	return entry.Digest != "" && v.Shards[entry.Name] == indexedVersion{version, entry.Digest}
}

// Add records what a manifest's entry was made from.
func (v *Versions) Add(entry catalog.Shard, version string) {
	v.Shards[entry.Name] = indexedVersion{version, entry.Digest}
}

// Write stores the versions beside a kept index.
func (v *Versions) Write(ctx context.Context, kept Place, set string) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return kept.Put(ctx, versionsName(set), append(data, '\n'))
}

// keptDirs are where a folder's index may be kept: in the cache that was named, and in the default one. All revisions of a
// dataset on the Hub share one, since most of their shards are the same.
func (s *Stores) keptDirs(shards Place) (dirs []string) {
	byDefault, err := localcache.DefaultDir()
	if err != nil {
		byDefault = ""
	}
	name := fmt.Sprintf("%.16x", sha256.Sum256([]byte(stores.WithoutRevision(shards.identity("")))))
	for _, cache := range []string{s.CacheDir, byDefault} {
		if cache != "" && cache != "off" {
			dirs = append(dirs, filepath.Join(cache, fmt.Sprint("shardctl-indexes-v1-", os.Geteuid()), name))
		}
	}
	return dirs
}

// isOwn is false for a folder that somebody else has prepared, as they could in /tmp.
func isOwn(dir string) bool {
	info, err := os.Lstat(dir)
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// findKept returns the newest index that is kept for a folder.
func (s *Stores) findKept(ctx context.Context, shards Place) (kept Place, found bool) {
	var newest time.Time
	for _, dir := range s.keptDirs(shards) {
		if info, err := os.Stat(filepath.Join(dir, versionsDir)); err == nil && info.ModTime().After(newest) && isOwn(filepath.Dir(dir)) {
			kept, err = s.Folder(ctx, dir)
			newest, found = info.ModTime(), err == nil
		}
	}
	return kept, found
}

// Keep makes the cache the place that a folder's index is written to, and returns that place.
func (s *Source) Keep(ctx context.Context, shards Place) (Place, error) {
	dirs := s.stores.keptDirs(shards)
	if len(dirs) == 0 || s.stores.CacheDir == "off" {
		return Place{}, errors.New("there is no cache to keep the index in")
	}
	root := filepath.Dir(dirs[0])
	if err := os.MkdirAll(filepath.Dir(root), 0o777); err != nil {
		return Place{}, err
	}
	if err := os.Mkdir(root, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return Place{}, err
	} else if !isOwn(root) {
		return Place{}, fmt.Errorf("%s belongs to another user", root)
	}
	kept, err := s.stores.Folder(ctx, dirs[0])
	if err == nil {
		s.keeping[shards] = kept
	}
	return kept, err
}

// Forget stops the use of a set's kept index, once its folder has one of its own.
func (s *Source) Forget(shards Place, set string) error {
	for _, dir := range s.stores.keptDirs(shards) {
		if file := filepath.Join(dir, versionsName(set)); isOwn(file) {
			if err := os.Remove(file); err != nil {
				return err
			}
			_ = os.Remove(filepath.Dir(file)) // fails while other sets are kept
		}
	}
	return nil
}

// HasIndexDir reports whether the place of the index was named.
func (s *Source) HasIndexDir() bool { return s.index != nil }

// errNotKept means that a kept index is of other sets of shards than the source's.
var errNotKept = errors.New("the cache has no index of these shards")

func errNotInKept(url string) error { return fmt.Errorf("%s is not in it", url) }

// check is Shard.check, and holds a shard whose index is kept against the version that was indexed.
func (f *folder) check(shard *Shard, object store.Object, err error) error {
	if err == nil && shard.IsKept && !f.versions[catalog.SetOf(shard.Name)].Has(shard.Shard, object.Version) {
		return fmt.Errorf("%s has changed", shard.URL())
	}
	return shard.check(object, err)
}
