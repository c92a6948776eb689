package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch/multipart"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/store"
)

// An overwrite keeps one dataset readable at every moment:
//
//  1. It writes the new shards under hidden, staged names. The old manifest still stands.
//  2. It publishes a manifest of the staged names, which also lists the files that it replaces.
//  3. It deletes the old files, and copies each staged shard to its usual name.
//  4. It publishes a manifest of the usual names, and deletes the staged shards.
//
// After a failure past step 2, the next writer does the rest.

// copyTimeout is long because a service answers only once it has copied the whole object.
const copyTimeout = 4 * time.Minute

// FinishOverwrite does steps 3 and 4 if an overwrite was stopped before them, and reports whether it was.
func (l *Lock) FinishOverwrite(ctx context.Context) (bool, error) {
	manifest, err := l.Manifest(ctx, catalog.PackedSet)
	if errors.Is(err, catalog.ErrDamagedManifest) {
		return false, nil
	} else if err != nil || !manifest.IsStaged() {
		return false, err
	}
	return true, l.moveIntoPlace(ctx, manifest)
}

func (l *Lock) moveIntoPlace(ctx context.Context, staged *catalog.Manifest) error {
	files, _, err := l.Files(ctx, "", math.MaxInt)
	if err != nil {
		return err
	}
	final, obsolete := *staged, slices.Clone(staged.Replaces)
	final.Shards, final.Replaces = slices.Clone(staged.Shards), nil
	var stagedNames []string
	for i, shard := range staged.Shards {
		if files[shard.Name].Size != shard.Size {
			return setting.Errorf("%s: %w, or cut short (pack again with {overwrite})", l.URL(shard.Name), store.ErrNotFound)
		}
		final.Shards[i].Name = catalog.UsualName(shard.Name)
		obsolete, stagedNames = append(obsolete, final.Shards[i].Name), append(stagedNames, shard.Name)
	}
	// All old shards go before the first new one comes, so that a tool which reads no manifest never finds a mixture.
	if err := l.deleteFiles(ctx, obsolete, setOf(staged.Files()), files); err != nil {
		return err
	}
	pool := multipart.NewPool()
	if err := routine.Each(ctx, requestsAtOnce, stagedNames, func(ctx context.Context, i int, name string) error {
		return l.copyShard(ctx, pool, name, final.Shards[i])
	}); err != nil {
		return err
	}
	if err := l.PutManifest(ctx, catalog.PackedSet, &final); err != nil {
		return err
	}
	if err := l.Delete(ctx, stagedNames); err != nil {
		return err
	}
	return l.deleteReceipts(ctx)
}

// copyShard makes a hard link, or has the service copy. Where that fails, it reads the shard and writes it again.
func (l *Lock) copyShard(ctx context.Context, pool multipart.Pool, from string, to catalog.Shard) error {
	limited, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	if l.guarded.Copy(limited, l.Path(from), l.Path(to.Name)) == nil {
		// S3 can report a failed copy with the status 200.
		if object, err := l.Store.Stat(ctx, l.Path(to.Name)); err == nil && object.Size == to.Size {
			return nil
		}
	}
	body, _, err := l.Store.Get(ctx, l.Path(from), store.Range{})
	if err != nil {
		return fmt.Errorf("%s: %w", l.URL(from), err)
	}
	defer body.Close()
	out := pool.Create(ctx, l.Place, to.Name)
	if _, err := io.CopyN(out, body, to.Size); err != nil {
		out.Abort()
		return fmt.Errorf("copying %s: %w", l.URL(from), err)
	}
	return out.Commit()
}

// deleteFiles deletes shards and indexes of the packed set, other than those kept. It takes no other name on a
// manifest's word, and spends no request on a shard that is not among the existing files.
func (l *Lock) deleteFiles(ctx context.Context, names []string, kept map[string]bool, existing map[string]store.Object) error {
	return l.Delete(ctx, catalog.WithColumns(slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		usual := catalog.UsualName(name)
		return kept[name] || !catalog.IsFileOf(catalog.PackedSet, usual) || (catalog.IsShardName(usual) && existing[name].Name == "")
	})))
}
