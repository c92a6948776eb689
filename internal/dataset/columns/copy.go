package columns

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// Copy copies those files of the shards' columns that another folder lacks, or has another version of.
func Copy(ctx context.Context, shards []*dataset.Shard, to dataset.Place) error {
	if err := checkNoneAdding(ctx, shards); err != nil {
		return err
	}
	isCopied := map[string]bool{}
	// The mark is as for adding, since a stopped copy also leaves some shards with new values and some with old ones.
	mark := sync.OnceValue(func() error { return to.Put(ctx, AddingName, []byte(copyMark)) })
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, shard := range shards {
		if isCopied[shard.ID()] {
			continue
		}
		isCopied[shard.ID()] = true
		group.Go(func() error {
			if err := copyFile(groupCtx, shard.Index, to, shard.ColumnsName(), func() error { return nil }); err != nil {
				return err
			}
			if err := statAdded(groupCtx, shard); err != nil {
				return err
			}
			return copyFile(groupCtx, shard.Index, to, shard.AddedColumnsName(), mark)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := CheckUnchanged(ctx, &dataset.Dataset{Shards: shards}); err != nil {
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
	if isAbsent(err) {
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

// EachFile reads the shards' files of columns, as they stood at one time, and calls visit for several shards at once. A file
// that is absent comes as nil.
func EachFile(ctx context.Context, d *dataset.Dataset, visit func(shard *dataset.Shard, name string, data []byte) error) error {
	if err := routine.Each(ctx, 8, d.Shards, func(ctx context.Context, _ int, shard *dataset.Shard) error {
		if err := statAdded(ctx, shard); err != nil {
			return err
		}
		for _, name := range []string{shard.ColumnsName(), shard.AddedColumnsName()} {
			data, err := shard.Index.Read(ctx, name, maxFileBytes)
			if err != nil && !isAbsent(err) {
				return fmt.Errorf("%s: %w", shard.Index.URL(name), err)
			}
			if err := visit(shard, name, data); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	return CheckUnchanged(ctx, d)
}

// GatherAdded returns the added columns of some shards as one table, in stored order and without the keys.
func GatherAdded(ctx context.Context, d *dataset.Dataset) (*Table, error) {
	var mu sync.Mutex
	all := &Table{}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, shard := range d.Shards {
		start := all.Samples
		all.Samples += int(shard.Samples)
		group.Go(func() error {
			file, err := Open(groupCtx, shard, shard.AddedColumnsName())
			if err != nil || file == nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			return cmp.Or(noteAddedVersion(shard, file.version()), all.insert(file, start))
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return all, CheckUnchanged(ctx, d)
}

func (t *Table) insert(file *File, start int) error {
	for _, stats := range file.Stats() {
		if stats.Name == Key {
			continue
		}
		from, err := file.Read(stats.ID)
		if err != nil {
			return err
		}
		to := t.Column(stats.ID)
		if len(t.Columns) == MaxColumns { // one is for the keys
			return fmt.Errorf("the shards have more than the limit of %d added columns together", MaxColumns-1)
		}
		for place := range from.Numbers {
			to.take(start+place, from, place)
		}
	}
	return nil
}

func (c *Column) take(place int, from *Column, fromPlace int) {
	if from.Has(fromPlace) {
		c.SetValue(place, from.Value(fromPlace))
	}
}

// AppendRow adds a sample with the values that another table has at a place.
func (t *Table) AppendRow(key string, from *Table, place int) {
	t.Column(ID{Key, Text}).Set(t.Samples, 0, key)
	for _, c := range from.Columns {
		t.Column(c.ID).take(t.Samples, c, place)
	}
	t.Samples++
}
