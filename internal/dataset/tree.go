package dataset

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/store"
)

// Tree yields the objects at any depth under a folder in a bucket, in no order, with the empty ones that stand for folders.
func (p Place) Tree(ctx context.Context, _ *slog.Logger) iter.Seq2[store.Object, error] {
	if bucket, ok := p.Store.(remote); ok {
		return bucket.Entries(ctx, p.Dir, true)
	}
	return func(yield func(store.Object, error) bool) { yield(store.Object{}, store.ErrUnsupported) }
}

// subfolders names up to limit of the folders directly in the place, leaving out hidden ones.
func (p Place) subfolders(ctx context.Context, limit int) (names []string, err error) {
	bucket, ok := p.Store.(remote)
	if !ok {
		entries, _ := os.ReadDir(p.URL("")) // a missing folder is empty
		for _, entry := range entries {
			if len(names) == limit || entry.Type().IsRegular() || isHidden(entry.Name()) {
				continue
			}
			if info, err := os.Stat(p.URL(entry.Name())); err == nil && info.IsDir() { // it may be a link to one
				names = append(names, entry.Name())
			}
		}
		return names, nil
	}
	for entry, err := range bucket.Entries(ctx, p.Dir, false) {
		if err != nil || len(names) == limit {
			return names, err
		}
		if folder, ok := strings.CutSuffix(entry.Name, "/"); ok && folder != p.Dir && !isHidden(path.Base(folder)) {
			names = append(names, path.Base(folder))
		}
	}
	return names, nil
}

func isHidden(name string) bool { return strings.HasPrefix(name, ".") }

// Delete deletes files of the folder, several at once.
func (p Place) Delete(ctx context.Context, names []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, name := range names {
		group.Go(func() error {
			if err := p.Store.Delete(ctx, p.Path(name)); err != nil {
				return fmt.Errorf("deleting %s: %w", p.URL(name), err)
			}
			return nil
		})
	}
	return group.Wait()
}
