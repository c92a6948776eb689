package fetch

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
)

// rememberedKeys bounds a splitFinder's memory. If a tar is unsorted, that shows among its first keys.
const rememberedKeys = 1 << 15

// splitFinder warns of a sample whose files lie apart in a tar, and so read as two samples with some of the fields each.
// A key that comes again with a field that it already had is another sample, which WebDataset allows.
type splitFinder struct {
	fetcher *Fetcher
	shard   *dataset.Shard
	seed    maphash.Seed
	names   []string          // of fields. A set of fields has a bit for each.
	seen    map[uint64]uint64 // the set of fields, by the hash of the key
	fields  uint64            // of the present sample
}

func (f *Fetcher) newSplitFinder(shard *dataset.Shard) *splitFinder {
	return &splitFinder{fetcher: f, shard: shard, seed: maphash.MakeSeed(), seen: map[uint64]uint64{}}
}

func (s *splitFinder) addField(field string) {
	const lastBit = 63 // which all further fields share
	bit := slices.Index(s.names, field)
	if bit < 0 && len(s.names) < lastBit {
		bit, s.names = len(s.names), append(s.names, field)
	} else if bit < 0 {
		bit = lastBit
	}
	s.fields |= 1 << bit
}

func (s *splitFinder) endSample(key string) {
	hash, fields := maphash.String(s.seed, key), s.fields
	s.fields = 0
	earlier, isRepeated := s.seen[hash]
	if !isRepeated && len(s.seen) < rememberedKeys {
		s.seen[hash] = fields
	}
	if isRepeated && earlier&fields == 0 && !s.fetcher.warnedOfSplits.Swap(true) {
		s.fetcher.config.Log.Warn(fmt.Sprintf("%s: the files of sample %q lie apart, so it is read as several samples that each lack fields "+
			"(make the tar with --sort=name; shardctl verify counts such samples)", s.shard.Name, key))
	}
}

// lookForSplitSamples goes through the index of a dataset's first shard, but only if no field is in every sample, as
// happens when some are split.
func (f *Fetcher) lookForSplitSamples(ctx context.Context, d *dataset.Dataset) {
	samples, _ := d.Totals()
	if !d.Indexed || len(d.Fields) < 2 {
		return
	}
	if most := slices.Max(slices.Collect(maps.Values(d.Fields))); most == 0 || most == samples {
		return
	}
	splits := f.newSplitFinder(d.Shards[0])
	for sample, err := range f.List(ctx, &dataset.Dataset{Shards: d.Shards[:1], Indexed: true}) {
		if err != nil || f.warnedOfSplits.Load() {
			return // reading meets the same failure, and reports it
		}
		for _, member := range sample.Members {
			splits.addField(member.Field)
		}
		splits.endSample(sample.Key)
	}
}
