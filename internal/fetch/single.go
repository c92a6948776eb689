package fetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/tarshard"
)

// ErrNoSample means that the dataset does not have the sample that was asked for.
var ErrNoSample = errors.New("no such sample")

// AmbiguousKey is the error for a key that was asked for and is in two places.
func AmbiguousKey(key, shard, other string) error {
	return fmt.Errorf("the key %q is in both %s and %s (open one shard)", key, shard, other)
}

// copyOf returns a sample that outlives its part.
func copyOf(part *Part, n int32) (tarshard.Sample, error) {
	key, fields, err := part.AppendFields(nil, n)
	if err != nil {
		return tarshard.Sample{}, err
	}
	if err := part.Shard.RenumberClass(fields); err != nil {
		return tarshard.Sample{}, fmt.Errorf("%s: sample %q: %w", part.Shard.URL(), key, err)
	}
	for i := range fields {
		fields[i].Data = bytes.Clone(fields[i].Data)
	}
	return tarshard.Sample{Key: key, Fields: fields}, nil
}

// Sample reads the sample at a place in an indexed shard.
func (f *Fetcher) Sample(ctx context.Context, shard *dataset.Shard, place int64) (tarshard.Sample, error) {
	n := int32(place % shard.ChunkSamples)
	part := f.Start(ctx, Want{Shard: shard, Chunk: int(place / shard.ChunkSamples), Purpose: ForOneSample, Samples: []int32{n}, Exact: true})[0]
	defer part.Release()
	if err := part.Wait(ctx); err != nil {
		return tarshard.Sample{}, err
	}
	return copyOf(part, n)
}

// Whole reads one of the part's samples again, with all its fields.
func (p *Part) Whole(ctx context.Context, n int32) (tarshard.Sample, error) {
	return p.fetcher.Sample(ctx, p.Shard, p.Shard.SampleNumber(p.Chunk, n))
}

// Find goes through all the indexes for the one sample with a key. Without an index it reads up to the first.
func (f *Fetcher) Find(ctx context.Context, d *dataset.Dataset, key string) (tarshard.Sample, error) {
	if !d.Indexed {
		return f.findByScanning(ctx, d, key)
	}
	var found *Listed
	for sample, err := range f.Keys(ctx, d) {
		switch {
		case err != nil:
			return tarshard.Sample{}, err
		case sample.Key == key && found != nil:
			return tarshard.Sample{}, AmbiguousKey(key, d.Shards[found.Shard].Name, d.Shards[sample.Shard].Name)
		case sample.Key == key:
			found = new(sample)
		}
	}
	if found == nil {
		return tarshard.Sample{}, fmt.Errorf("%w: key %q", ErrNoSample, key)
	}
	return f.Sample(ctx, d.Shards[found.Shard], int64(found.Place))
}

func (f *Fetcher) findByScanning(ctx context.Context, d *dataset.Dataset, key string) (tarshard.Sample, error) {
	for part, err := range f.Parts(ctx, d) {
		if err != nil {
			return tarshard.Sample{}, err
		}
		for n := range int32(part.Len()) {
			if listed, _, err := part.Sample(n); listed.Key == key || (err != nil && listed.Key == "") {
				return copyOf(part, n)
			}
		}
	}
	return tarshard.Sample{}, fmt.Errorf("%w: key %q", ErrNoSample, key)
}
