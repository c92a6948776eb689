package fetch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/localcache"
	"github.com/shardctl/shardctl/store"
)

func hashOfColumns(data []byte) string { return fmt.Sprintf("%.12x", sha256.Sum256(data)) }

func columnsKey(shard *dataset.Shard, hash string) localcache.Key {
	return localcache.Key{Group: shard.ID(), Name: columnsEntry + "0-" + hash}
}

// StageColumns puts a dataset's columns in the cache, if they are needed now or were for an earlier run. They are pinned by
// the Stage that follows.
func (f *Fetcher) StageColumns(ctx context.Context, d Dataset, areNeeded bool) error {
	if !d.Indexed || f.cache == nil || d.IsFromNote() {
		return nil
	}
	if !areNeeded && !dataset.HasStagedColumns(f.cache.Pinned(d.Source.Name)) {
		return nil
	}
	for _, shard := range d.Shards {
		shard.StagedColumns = map[string]string{}
	}
	return columns.EachFile(ctx, d.Dataset, func(shard *dataset.Shard, name string, data []byte) error {
		if data == nil {
			shard.StagedColumns[name] = ""
			return nil
		}
		shard.StagedColumns[name] = hashOfColumns(data)
		if err := f.cache.WithContext(ctx).Put(columnsKey(shard, shard.StagedColumns[name]), data, 0); err != nil {
			return fmt.Errorf("the cache %s did not take the columns of %s: %w", f.cache.Dir(), d.Source.Name, err)
		}
		return nil
	})
}

var errColumnsNotStaged = errors.New("the store is unreachable, and these columns are not staged (give sync the settings of the run)")

// useStagedColumns is for a dataset whose store is unreachable. Columns that lie elsewhere are read there.
func (f *Fetcher) useStagedColumns(d *dataset.Dataset) {
	for _, shard := range d.Shards {
		if shard.Index != shard.Place && shard.StagedColumns == nil {
			continue
		}
		shard.ReadStaged = func(name string) ([]byte, error) {
			hash, isStaged := shard.StagedColumns[name]
			if isStaged && hash == "" {
				return nil, store.ErrNotFound
			}
			if file, _ := f.cache.Get(columnsKey(shard, hash)); isStaged && file != nil {
				defer file.Close()
				if data, err := io.ReadAll(file); err == nil && hashOfColumns(data) == hash {
					return data, nil
				}
			}
			return nil, errColumnsNotStaged
		}
	}
}
