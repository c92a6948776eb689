package indexing

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/store"
)

func isReadOnly(err error) bool {
	return errors.Is(err, publish.ErrReadOnly) || errors.Is(err, store.ErrDenied) || errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrPermission)
}

func adviseOut(err error) error {
	if isReadOnly(err) {
		return fmt.Errorf("%w (keep the index elsewhere with --out DIR)", err)
	}
	return err
}

// indexedError means that a source cannot be written to, and has an index of its own for every shard. One in the cache
// would only hide that, and its columns.
type indexedError struct{ *dataset.Dataset }

func (indexedError) Error() string { return "it has an index of its own" }

// checkUnindexed fails with an indexedError if the source's own manifests list so many shards.
func checkUnindexed(ctx context.Context, source *dataset.Source, shards int) error {
	if d, err := source.ResolveOwn(ctx); err == nil && d.Indexed && len(d.Shards) >= shards {
		return indexedError{d}
	}
	return nil
}

// loadKept prepares a set whose index is kept in the cache. Its class names are those of its own manifest, if that has any.
func (s *set) loadKept(ctx context.Context) {
	s.versions = dataset.ReadVersions(ctx, s.place, s.index, s.name)
	if own, _ := s.place.Manifest(ctx, s.name); own != nil && own.Classes != nil { // one that cannot be read is why the shards are indexed
		s.classes = own.Classes
	}
}

// keptIndex returns the kept index of a shard whose version is still the same, without fetching the shard.
func (x *indexer) keptIndex(ctx context.Context, s *set, indexed *dataset.Shard, version string) []byte {
	x.mu.Lock()
	isSame := s.versions != nil && version != "" && s.versions.Has(indexed.Shard, version)
	x.mu.Unlock()
	if !isSame {
		return nil
	}
	index, _ := x.fetcher.Index(ctx, indexed) // a damaged one is made again
	return index
}
