package indexing

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/publish"
)

// folderLocks holds the folders that manifests are written to.
type folderLocks map[dataset.Place]*folderLock

type folderLock struct {
	*publish.Lock
	sets   map[string]bool
	isKept bool // it is a folder in the cache, in place of one that cannot be written to
}

// acquire resolves the source only to learn its folders and sets. Their shards may change until they are locked.
func (locks folderLocks) acquire(ctx context.Context, source *dataset.Source, log *slog.Logger) error {
	var folders []dataset.Place
	add := func(place dataset.Place, set string) {
		if locks[place] == nil {
			locks[place], folders = &folderLock{sets: map[string]bool{}}, append(folders, place)
		}
		locks[place].sets[set] = true
	}
	source.IgnoreManifests = true
	d, err := source.Resolve(ctx)
	unfinished, isUnfinished := errors.AsType[*dataset.UnfinishedError](err)
	if isUnfinished {
		add(unfinished.Place, catalog.PackedSet)
		d = &dataset.Dataset{}
	} else if err != nil { // a stopped overwrite may have left only staged shards, which the manifest lists
		source.IgnoreManifests = false
		staged, stagedErr := source.Resolve(ctx)
		if stagedErr != nil {
			return err
		}
		d = staged
	}
	for _, shard := range d.Shards {
		if shard.IsKept { // and yet its folder could not be listed just now
			return err
		}
		add(shard.Index, catalog.SetOf(shard.Name))
	}
	checkUnindexedOnce := sync.OnceValue(func() error { return checkUnindexed(ctx, source, len(d.Shards)) })
	for _, place := range folders {
		held := locks[place]
		opts := publish.LockOptions{Sets: slices.Collect(maps.Keys(held.sets)), Log: log}
		held.Lock, err = publish.Acquire(ctx, place, opts)
		if isReadOnly(err) && !source.HasIndexDir() && !isUnfinished {
			if err := checkUnindexedOnce(); err != nil {
				return err
			}
			kept, keepErr := source.Keep(ctx, place)
			if keepErr != nil {
				return adviseOut(fmt.Errorf("%w, and %w", err, keepErr))
			}
			delete(locks, place)
			locks[kept], held.isKept = held, true
			held.Lock, err = publish.Acquire(ctx, kept, opts)
		}
		if err == nil && held.sets[catalog.PackedSet] {
			_, err = held.FinishOverwrite(ctx)
		}
		if err != nil {
			return adviseOut(err)
		}
	}
	return nil
}

func (locks folderLocks) release(ctx context.Context) {
	for _, held := range locks {
		if held.Lock != nil {
			held.Release(ctx)
		}
	}
}
