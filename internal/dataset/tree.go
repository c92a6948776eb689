package dataset

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch/retry"
	"github.com/shardctl/shardctl/store"
)

// Tree yields the objects at any depth under a folder on S3, with the empty ones that stand for folders.
func (p Place) Tree(ctx context.Context, log *slog.Logger) iter.Seq2[store.Object, error] {
	if remote, ok := p.Store.(*retry.Store); ok {
		if bucket, ok := remote.Store.(interface{ Recursive() store.Store }); ok {
			return retry.Wrap(bucket.Recursive(), log).List(ctx, p.Dir)
		}
	}
	return func(yield func(store.Object, error) bool) { yield(store.Object{}, store.ErrUnsupported) }
}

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

// DeleteLeftovers deletes the receipts and reports of a pack that is published.
func (p Place) DeleteLeftovers(ctx context.Context) error {
	files, _, err := p.Files(ctx, catalog.Dir, math.MaxInt)
	if err != nil {
		return err
	}
	var names []string
	for name := range files {
		if catalog.IsLeftover(name) {
			names = append(names, catalog.Dir+"/"+name)
		}
	}
	return p.Delete(ctx, names)
}
