package columns

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/store"
)

// Copy copies those files of the shards' columns that another folder lacks, or has another version of.
func Copy(ctx context.Context, shards []*dataset.Shard, to dataset.Place) error {
	isChecked, isCopied := map[dataset.Place]bool{}, map[string]bool{}
	for _, shard := range shards {
		if !isChecked[shard.Index] {
			if names, err := Adding(ctx, shard.Index); err != nil || names != nil {
				return cmp.Or(err, errAdding(shard.Index))
			}
			isChecked[shard.Index] = true
		}
	}
	// The mark is as for adding, since a stopped copy also leaves some shards with new values and some with old ones.
	mark := sync.OnceValue(func() error { return to.Put(ctx, AddingName, []byte(copyMark)) })
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, shard := range shards {
		if isCopied[shard.Digest] {
			continue
		}
		isCopied[shard.Digest] = true
		group.Go(func() error {
			if err := copyFile(groupCtx, shard.Index, to, shard.ColumnsName(), func() error { return nil }); err != nil {
				return err
			}
			return copyFile(groupCtx, shard.Index, to, shard.AddedColumnsName(), mark)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if names, err := Adding(ctx, to); err != nil || !slices.Equal(names, []string{copyMark}) {
		return err
	}
	return to.Delete(ctx, []string{AddingName})
}

const copyMark = "of sync --to"

func copyFile(ctx context.Context, from, to dataset.Place, name string, beforeWriting func() error) error {
	data, err := from.Read(ctx, name, maxFileBytes)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDenied) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", from.URL(name), err)
	}
	if old, _ := to.Read(ctx, name, maxFileBytes); bytes.Equal(old, data) { // on a failure it is written again
		return nil
	}
	if err := beforeWriting(); err != nil {
		return err
	}
	return to.Put(ctx, name, data)
}

func errAdding(place dataset.Place) error {
	return fmt.Errorf("%s: columns are being added to it (wait; or, if that was stopped, run the same columns --from or sync --to again)", place.URL(""))
}
