package routine

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Each does the work for every item, so many at once. The first failure or panic ends the others' context, and is returned.
func Each[T any](ctx context.Context, atOnce int, items []T, work func(ctx context.Context, i int, item T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i, item := range items {
		group.Go(func() error { return Recover(func() error { return work(ctx, i, item) }) })
	}
	return group.Wait()
}
