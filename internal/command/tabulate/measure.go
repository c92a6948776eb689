// Package tabulate gives an indexed dataset its columns, for the command columns.
package tabulate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/source/measure"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/store"
	"github.com/shardctl/shardctl/tarshard"
)

const requestsAtOnce = 16

// Measure writes the columns of those shards that have none, or damaged or incomplete ones, and counts them. With
// again it writes those of all.
func Measure(ctx context.Context, fetcher *fetch.Fetcher, shards []*dataset.Shard, again bool, log *slog.Logger, progress func(done, total int64)) (measured int, err error) {
	isSound := make([]bool, len(shards))
	if err := routine.Each(ctx, requestsAtOnce, shards, func(ctx context.Context, i int, shard *dataset.Shard) (err error) {
		isSound[i], err = columns.AreSound(ctx, shard)
		return err
	}); err != nil {
		return 0, err
	}
	var lacking []*dataset.Shard
	var done, total int64
	for i, shard := range shards {
		if again || !isSound[i] {
			lacking, total = append(lacking, shard), total+shard.Size
		}
	}
	var builder measure.Builder
	var fields []tarshard.Field
	unmeasured := map[string]string{}
	for part, err := range fetcher.Walk(ctx, fetch.AllChunks(fetch.ForSamples, lacking...)) {
		if err != nil {
			return measured, err
		}
		for n := range int32(part.Len()) {
			var key string
			if key, fields, err = part.AppendFields(fields[:0], n); err != nil {
				return measured, err
			}
			builder.Sample(tarshard.Sample{Key: key, Fields: fields})
		}
		if shard := part.Shard; part.Chunk == shard.Chunks()-1 {
			if err := builder.Save(ctx, shard.Index, shard.Entry()); err != nil {
				return measured, adviseOut(err)
			}
			maps.Copy(unmeasured, builder.Unmeasured)
			builder, measured, done = measure.Builder{}, measured+1, done+shard.Size
			progress(done, total)
		}
	}
	if names := slices.Sorted(maps.Keys(unmeasured)); len(names) > 0 {
		log.Warn(fmt.Sprintf("%s could not be measured: %s", strings.Join(names, ", "), unmeasured[names[0]]))
	}
	return measured, nil
}

func adviseOut(err error) error {
	if errors.Is(err, store.ErrUnsupported) || errors.Is(err, store.ErrDenied) || errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w (keep the columns elsewhere with --out DIR)", err)
	}
	return err
}

// MoveIndex points a dataset's shards at another folder, to which it copies the manifests and indexes that are not there
// yet. Readers that are given the folder for its columns look for those in it too. withColumns also copies the columns
// that a new set has already.
func MoveIndex(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset, out dataset.Place, withColumns bool) error {
	copied := map[string]dataset.Place{}
	for _, shard := range d.Shards {
		from, set := shard.Index, catalog.SetOf(shard.Name)
		if other, isCopied := copied[set]; isCopied && other != from {
			return fmt.Errorf("%s and %s would share one manifest in %s (give each its own --out)", other.URL(""), from.URL(""), out.URL(""))
		} else if !isCopied {
			copied[set] = from
			if err := copySet(ctx, fetcher, shard, out, withColumns); err != nil {
				return err
			}
		}
	}
	for _, shard := range d.Shards {
		shard.Index = out
	}
	return nil
}

func copySet(ctx context.Context, fetcher *fetch.Fetcher, first *dataset.Shard, out dataset.Place, withColumns bool) error {
	set := catalog.SetOf(first.Name)
	manifest, err := first.Index.Manifest(ctx, set)
	if err != nil || manifest == nil {
		return errors.Join(err, fmt.Errorf("%s: its manifest cannot be copied", first.URL()))
	}
	old, err := out.Manifest(ctx, set)
	switch {
	case err != nil:
		return err
	case old != nil && old.CopyOf != first.Index.URL(""):
		return fmt.Errorf("%s holds the manifest of another dataset (give --out a new folder)", out.URL(""))
	}
	isThere := map[string]bool{}
	for _, name := range old.Files() {
		isThere[name] = true
	}
	var shards []*dataset.Shard
	for _, entry := range manifest.Shards {
		shards = append(shards, &dataset.Shard{Shard: entry, Place: first.Place, Index: first.Index})
	}
	if old == nil && withColumns {
		if err := columns.Copy(ctx, shards, out); err != nil {
			return err
		}
	}
	if err := routine.Each(ctx, requestsAtOnce, shards, func(ctx context.Context, _ int, shard *dataset.Shard) error {
		if isThere[shard.IndexName()] {
			return nil
		}
		index, err := fetcher.Index(ctx, shard)
		if err != nil {
			return err
		}
		return putShared(ctx, out, shard.IndexName(), index)
	}); err != nil {
		return err
	}
	manifest.CopyOf = first.Index.URL("")
	data, err := manifest.Encode()
	if err != nil {
		return err
	}
	return putShared(ctx, out, catalog.ManifestName(set), data)
}

// putShared writes a file that other parts may be writing too, with the same content.
func putShared(ctx context.Context, place dataset.Place, name string, data []byte) error {
	const tries, pause = 100, 50 * time.Millisecond
	for try := 1; ; try++ {
		err := place.Put(ctx, name, data)
		if _, isBusy := errors.AsType[*store.Transient](err); !isBusy || place.IsRemote() || try == tries {
			return err
		}
		time.Sleep(pause)
	}
}
