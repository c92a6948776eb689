package indexed

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sort"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/tarshard"
)

// Lookup finds single samples in stored order, through all the datasets and whatever subset is selected.
type Lookup struct {
	// Join, unless nil, adds the joined fields to the sample at a position.
	Join func(ctx context.Context, position int64, sample *tarshard.Sample) error

	config *supply.Config
	shards []*dataset.Shard
	ends   []int64
	seed   maphash.Seed
	keys   []hashedKey // sorted; made by the first Find
}

type hashedKey struct {
	hash     uint64
	position int64
}

// NewLookup sends no request.
func NewLookup(config *supply.Config) *Lookup {
	l, end := &Lookup{config: config, seed: maphash.MakeSeed()}, int64(0)
	for _, d := range config.Datasets {
		for _, shard := range d.Shards {
			end += shard.Samples
			l.shards, l.ends = append(l.shards, shard), append(l.ends, end)
		}
	}
	return l
}

// At returns the sample at a position, and the name of its shard.
func (l *Lookup) At(ctx context.Context, position int64) (tarshard.Sample, string, error) {
	i, _ := slices.BinarySearch(l.ends, position+1)
	if position < 0 || i == len(l.ends) || l.ends[i] <= position {
		return tarshard.Sample{}, "", fmt.Errorf("%w: position %d of %d", fetch.ErrNoSample, position, l.ends[len(l.ends)-1])
	}
	shard := l.shards[i]
	sample, err := l.config.Fetcher.Sample(ctx, shard, position-(l.ends[i]-shard.Samples))
	if err == nil && l.Join != nil {
		err = l.Join(ctx, position, &sample)
	}
	if l.config.Fields != nil { // more may have been fetched
		sample.Fields = slices.DeleteFunc(sample.Fields, func(f tarshard.Field) bool { return !slices.Contains(l.config.Fields, f.Name) })
	}
	return sample, shard.Name, err
}

// Find is At by key. A key that several samples have is an error.
func (l *Lookup) Find(ctx context.Context, key string) (found tarshard.Sample, foundIn string, err error) {
	if err := l.hashKeys(ctx); err != nil {
		return found, "", err
	}
	keys, hash := l.keys, maphash.String(l.seed, key)
	for i := sort.Search(len(keys), func(i int) bool { return keys[i].hash >= hash }); i < len(keys) && keys[i].hash == hash; i++ {
		switch sample, shard, err := l.At(ctx, keys[i].position); {
		case err != nil:
			return tarshard.Sample{}, "", err
		case sample.Key == key && foundIn != "":
			return tarshard.Sample{}, "", fetch.AmbiguousKey(key, foundIn, shard)
		case sample.Key == key:
			found, foundIn = sample, shard
		}
	}
	if foundIn == "" {
		err = fmt.Errorf("%w: key %q", fetch.ErrNoSample, key)
	}
	return found, foundIn, err
}

func (l *Lookup) hashKeys(ctx context.Context) error {
	if l.keys != nil {
		return nil
	}
	var keys []hashedKey
	for _, d := range l.config.Datasets {
		for sample, err := range l.config.Fetcher.Keys(ctx, d.Dataset) {
			if err != nil {
				return err
			}
			keys = append(keys, hashedKey{maphash.String(l.seed, sample.Key), int64(len(keys))})
		}
	}
	slices.SortFunc(keys, func(a, b hashedKey) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.position, b.position))
	})
	l.keys = keys
	return nil
}
