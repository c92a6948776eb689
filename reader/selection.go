package reader

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/order"
)

// prepareOrder selects the samples and sets up their order. Shards without an index get none.
func (r *Reader) prepareOrder(ctx context.Context) (err error) {
	o := &r.opts
	if slices.ContainsFunc(r.datasets, func(d fetch.Dataset) bool { return !d.Indexed }) {
		return o.checkUnindexed()
	}
	if o.EpochSteps > 0 {
		return errors.New("--epoch-steps is for shards without an index; these have one, and an epoch is each sample once")
	}
	var sources []order.Source
	keep, drop := keySet(o.KeepKeys), keySet(o.DropKeys)
	for i, d := range r.datasets {
		if err := r.checkFields(d); err != nil {
			return err
		}
		source, err := r.selectSamples(ctx, d, keep, drop)
		if err != nil {
			return err
		}
		if len(o.Weights) > 0 {
			source.Weight = o.Weights[i]
		}
		sources = append(sources, source)
	}
	r.warnOfUnknownKeys("keep", keep)
	r.warnOfUnknownKeys("drop", drop)
	r.selection = selectionID(sources)
	if r.order, err = order.New(order.Config{Seed: o.Seed, NoShuffle: o.NoShuffle, Lanes: o.Lanes, Window: o.Window, Redeal: o.Redeal}, sources); err != nil {
		return fmt.Errorf("%s: %w", r.datasets[0].Source.Name, err)
	}
	if r.order.Steps(0, o.layout()) == 0 {
		return fmt.Errorf("--tail drop leaves no batch: there are %d samples, and a step takes %d", r.order.Len(), o.BatchSize*o.WorldSize)
	}
	r.warnOfOrder()
	return nil
}

func (o *Options) checkUnindexed() error {
	switch {
	case len(o.Weights) > 0 || o.KeepKeys != nil || o.DropKeys != nil || o.Split != "":
		return fmt.Errorf("weights, key lists and splits need an exact order: %w", ErrNoIndex)
	case o.WorldSize > 1 && o.EpochSteps == 0:
		return fmt.Errorf("%d ranks would take unequal numbers of steps, and hang: %w, or give the steps of an epoch with --epoch-steps", o.WorldSize, ErrNoIndex)
	}
	return nil
}

func (r *Reader) checkFields(d fetch.Dataset) error {
	known := slices.Sorted(maps.Keys(d.Fields))
	for _, field := range r.opts.Fields {
		if len(known) > 0 && !slices.Contains(known, field) {
			return fmt.Errorf("%s: no sample has the field %q (the fields are %s)", d.Source.Name, field, strings.Join(known, ", "))
		}
	}
	return nil
}

// keySet maps each key to whether a sample has it.
func keySet(keys []string) map[string]bool {
	if keys == nil {
		return nil
	}
	set := make(map[string]bool, len(keys))
	for _, key := range keys {
		set[key] = false
	}
	return set
}

func meet(set map[string]bool, key string) bool {
	_, listed := set[key]
	if listed {
		set[key] = true
	}
	return listed
}

func (r *Reader) selectSamples(ctx context.Context, d fetch.Dataset, keep, drop map[string]bool) (order.Source, error) {
	shards := make([]order.Shard, len(d.Shards))
	for i, shard := range d.Shards {
		shards[i] = order.Shard{Samples: int(shard.Samples), ChunkSamples: int(shard.ChunkSamples), Bytes: shard.TarSize}
	}
	// The split comes first, so that editing a list of keys moves no sample to the other side.
	if r.opts.Split != "" {
		order.Split(shards, r.opts.SplitSeed, r.opts.ValShare, r.opts.Split == SplitTrain)
	}
	if keep == nil && drop == nil {
		return order.Source{Shards: shards}, nil
	}
	kept := make([][]int32, len(shards))
	for sample, err := range r.fetcher.List(ctx, d.Dataset) {
		if err != nil {
			return order.Source{}, err
		}
		isKept, isDropped := meet(keep, sample.Key) || keep == nil, meet(drop, sample.Key)
		_, inSplit := slices.BinarySearch(shards[sample.Shard].Keep, int32(sample.Place))
		if isKept && !isDropped && (inSplit || r.opts.Split == "") {
			kept[sample.Shard] = append(kept[sample.Shard], int32(sample.Place))
		}
	}
	for i := range shards {
		shards[i].Keep = append([]int32{}, kept[i]...)
	}
	return order.Source{Shards: shards}, nil
}

func (r *Reader) warnOfUnknownKeys(purpose string, set map[string]bool) {
	total := len(set)
	if maps.DeleteFunc(set, func(_ string, met bool) bool { return met }); len(set) > 0 {
		r.opts.Logger.Warn(fmt.Sprintf("%d of the %d keys to %s are in no sample, such as %q (shardctl ls lists the keys)", len(set), total, purpose, slices.Min(slices.Collect(maps.Keys(set)))))
	}
}

// selectionID is empty for the whole of one dataset.
func selectionID(sources []order.Source) string {
	hash, selects := sha256.New(), len(sources) > 1
	for _, source := range sources {
		if len(sources) > 1 {
			fmt.Fprintln(hash, source.Weight)
		}
		for _, shard := range source.Shards {
			if shard.Keep != nil {
				selects = true
				fmt.Fprintln(hash, len(shard.Keep))
				_ = binary.Write(hash, binary.LittleEndian, shard.Keep) // a hash takes every write
			}
		}
	}
	if !selects {
		return ""
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// warnOfOrder speaks on every rank, since any may be the only one whose output is seen.
func (r *Reader) warnOfOrder() {
	o := &r.opts
	if o.NoShuffle {
		return
	}
	if traffic := r.order.Traffic(o.layout()); traffic > 1.1 {
		better := (o.Lanes + o.WorldSize - 1) / o.WorldSize * o.WorldSize
		if better != o.Lanes && order.LanesFor(better, r.order.Len())%o.WorldSize == 0 {
			o.Logger.Warn(fmt.Sprintf("%d ranks share %d lanes unevenly, and fetch about %.1fx the dataset unless they share a cache; --lanes %d avoids that", o.WorldSize, r.order.Lanes(), traffic, better))
		}
	}
	for _, d := range r.datasets {
		if d.ClassOrdered && o.Window == 1 {
			o.Logger.Warn(fmt.Sprintf("%s is stored in class order, so a batch holds few classes; reshard it (shardctl pack shuffles), or widen --window", d.Source.Name))
		}
	}
}
