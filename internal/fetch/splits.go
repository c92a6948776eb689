package fetch

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/dataset"
)

// rememberedKeys bounds a splitFinder's memory. If a tar is unsorted, that shows among its first keys.
const rememberedKeys = 1 << 15

// splitFinder finds a sample whose files lie apart in a tar, and so read as two samples with some of the fields each.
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

func (s *splitFinder) endSample(key string) error {
	hash, fields := maphash.String(s.seed, key), s.fields
	s.fields = 0
	earlier, isRepeated := s.seen[hash]
	if !isRepeated && len(s.seen) < rememberedKeys {
		s.seen[hash] = fields
	}
	if !isRepeated || earlier&fields != 0 {
		return nil
	}
	return s.fetcher.reportLayout("split", s.shard, fmt.Errorf("the files of sample %q lie apart, so it would be read as several samples that each lack fields "+
		"(make the tar with --sort=name, or regroup its files with shardctl pack TAR DEST --from files)", key))
}

// CheckLinks reports that files were passed over for being links.
func (f *Fetcher) CheckLinks(shard *dataset.Shard, links int) error {
	if links == 0 {
		return nil
	}
	return f.reportLayout("links in "+shard.Name, shard, fmt.Errorf("%s no data (make the tar with --dereference --hard-dereference, or follow the links with shardctl pack TAR DEST --from files)",
		english.Plural(links, "file is a link, which holds", "files are links, which hold")))
}

func (f *Fetcher) reportLayout(kind string, shard *dataset.Shard, fault error) error {
	if f.config.NeedsWholeSamples {
		return fault
	}
	if _, warned := f.warnedOfLayout.LoadOrStore(kind, true); !warned {
		f.config.Log.Warn(fmt.Sprintf("%s: %v", shard.Name, fault))
	}
	return nil
}

// lookForSplitSamples goes through the index of a dataset's first shard, but only if no field is in every sample, as
// happens when some are split.
func (f *Fetcher) lookForSplitSamples(ctx context.Context, d *dataset.Dataset) error {
	samples, _ := d.Totals()
	if !d.Indexed || len(d.Fields) < 2 {
		return nil
	}
	if most := slices.Max(slices.Collect(maps.Values(d.Fields))); most == 0 || most == samples {
		return nil
	}
	splits := f.newSplitFinder(d.Shards[0])
	for sample, err := range f.List(ctx, &dataset.Dataset{Shards: d.Shards[:1], Indexed: true}) {
		if err != nil {
			break // reading meets the same failure, and reports it
		}
		for _, member := range sample.Members {
			splits.addField(member.Field)
		}
		if err := splits.endSample(sample.Key); err != nil {
			return fmt.Errorf("%s: %w", d.Shards[0].URL(), err)
		}
	}
	return nil
}
