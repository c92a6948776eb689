package reader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sort"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
)

// ErrNoSample means that Sample or Find was asked for one that the dataset does not have.
var ErrNoSample = fetch.ErrNoSample

// lookup finds samples in stored order, through all the datasets and whatever subset is selected.
type lookup struct {
	shards []*dataset.Shard
	ends   []int64
	seed   maphash.Seed
	keys   []hashedKey // sorted; made by the first Find
}

type hashedKey struct {
	hash     uint64
	position int64
}

func (r *Reader) prepareLookup() error {
	switch {
	case errors.Is(r.err, errClosed):
		return errClosed
	case r.order == nil:
		return fmt.Errorf("reading single samples: %w", ErrNoIndex)
	case r.lookup != nil:
		return nil
	}
	r.lookup = &lookup{seed: maphash.MakeSeed()}
	end := int64(0)
	for _, d := range r.datasets {
		for _, shard := range d.Shards {
			end += shard.Samples
			r.lookup.shards, r.lookup.ends = append(r.lookup.shards, shard), append(r.lookup.ends, end)
		}
	}
	return nil
}

// Sample returns the sample at a position in stored order, whatever subset is selected. Its fields are not decoded,
// and belong to the caller.
func (r *Reader) Sample(ctx context.Context, position int64) (Sample, error) {
	if err := r.prepareLookup(); err != nil {
		return Sample{}, err
	}
	l := r.lookup
	i, _ := slices.BinarySearch(l.ends, position+1)
	if position < 0 || i == len(l.ends) || l.ends[i] <= position {
		return Sample{}, fmt.Errorf("%w: position %d of %d", ErrNoSample, position, l.ends[len(l.ends)-1])
	}
	shard := l.shards[i]
	sample, err := r.fetcher.Sample(ctx, shard, position-(l.ends[i]-shard.Samples))
	return Sample{Sample: sample, Shard: shard.Name}, err
}

// Find is Sample by key. Keys may repeat across shards, and one that does is an error. The first call reads every
// index, and keeps 16 bytes a sample.
func (r *Reader) Find(ctx context.Context, key string) (Sample, error) {
	if err := r.prepareLookup(); err != nil {
		return Sample{}, err
	}
	if err := r.hashKeys(ctx); err != nil {
		return Sample{}, err
	}
	keys, hash := r.lookup.keys, maphash.String(r.lookup.seed, key)
	var found []Sample
	for i := sort.Search(len(keys), func(i int) bool { return keys[i].hash >= hash }); i < len(keys) && keys[i].hash == hash && len(found) < 2; i++ {
		sample, err := r.Sample(ctx, keys[i].position)
		if err != nil {
			return Sample{}, err
		}
		if sample.Key == key {
			found = append(found, sample)
		}
	}
	switch len(found) {
	case 0:
		return Sample{}, fmt.Errorf("%w: key %q", ErrNoSample, key)
	case 1:
		return found[0], nil
	}
	return Sample{}, fetch.AmbiguousKey(key, found[0].Shard, found[1].Shard)
}

func (r *Reader) hashKeys(ctx context.Context) error {
	if r.lookup.keys != nil {
		return nil
	}
	var keys []hashedKey
	for _, d := range r.datasets {
		for sample, err := range r.fetcher.List(ctx, d.Dataset) {
			if err != nil {
				return err
			}
			keys = append(keys, hashedKey{maphash.String(r.lookup.seed, sample.Key), int64(len(keys))})
		}
	}
	slices.SortFunc(keys, func(a, b hashedKey) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.position, b.position))
	})
	r.lookup.keys = keys
	return nil
}
