package indexed

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/dataset/keylist"
	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Subset says which samples take part, and how often each dataset is drawn from.
type Subset struct {
	Weights []float64
	// KeepKeys and DropKeys are nil where there is no such list.
	KeepKeys, DropKeys []string
	// Where is nil for all samples.
	Where *where.Filter
	// Longest, unless 0, leaves out the documents with more tokens in the column Lengths. tooLong counts them.
	Longest int
	Lengths string
	tooLong supply.Usage
	// Split is nil for both sides.
	Split *order.Split
	// FollowsSavedSplit says that the way to split was not chosen, so a state that is split by position decides it.
	FollowsSavedSplit bool

	// firstRules selects by the rules under which states of version 1 were saved.
	firstRules bool
}

// savedForms are the subset, and what earlier releases made of the same settings.
func (s Subset) savedForms() []Subset {
	forms := []Subset{s}
	if s.FollowsSavedSplit {
		s.Split = new(*s.Split)
		s.Split.ByKey = false
		forms = append(forms, s)
	}
	if s.Split != nil || s.KeepKeys != nil || s.DropKeys != nil {
		s.firstRules = true
		forms = append(forms, s)
	}
	return forms
}

// IsAll reports whether every sample takes part, once.
func (s *Subset) IsAll() bool {
	return len(s.Weights) == 0 && s.KeepKeys == nil && s.DropKeys == nil && s.Split == nil && s.Where == nil
}

func (s *Subset) sources(ctx context.Context, config *supply.Config) ([]order.Source, error) {
	keep, drop := keylist.New(s.KeepKeys), keylist.New(s.DropKeys)
	isListed := func(sample fetch.Listed, loneKey string) bool {
		hasField := func(name string) bool {
			return len(sample.Members) == 0 /* a row of Parquet */ || slices.ContainsFunc(sample.Members, func(m catalog.Member) bool { return m.Field == name })
		}
		isOn := func(list *keylist.List) bool {
			return list.Has(sample.Key, hasField) || (loneKey != sample.Key && list.Has(loneKey, hasField))
		}
		isKept, isDropped := isOn(keep) || keep == nil, isOn(drop)
		return isKept && !isDropped
	}
	if s.firstRules {
		keep, drop := slices.Sorted(slices.Values(s.KeepKeys)), slices.Sorted(slices.Values(s.DropKeys))
		isListed = func(sample fetch.Listed, _ string) bool {
			_, isKept := slices.BinarySearch(keep, sample.Key)
			_, isDropped := slices.BinarySearch(drop, sample.Key)
			return (isKept || s.KeepKeys == nil) && !isDropped
		}
	}
	datasets := config.Resolved()
	passing, err := s.Where.Select(ctx, datasets...)
	if err != nil {
		return nil, err
	}
	sources := make([]order.Source, len(config.Datasets))
	for i, d := range config.Datasets {
		if sources[i].Shards, err = s.selectSamples(ctx, config.Fetcher, d.Dataset, passing[i], isListed); err != nil {
			return nil, err
		}
		if len(s.Weights) > 0 {
			sources[i].Weight = s.Weights[i]
		}
	}
	if err := s.dropLong(ctx, datasets, sources); err != nil {
		return nil, err
	}
	if !s.firstRules {
		for _, warning := range slices.Concat(keep.Warnings("{keep-keys}"), drop.Warnings("{drop-keys}")) {
			config.Log.Warn(warning)
		}
	}
	return sources, nil
}

func (s *Subset) dropLong(ctx context.Context, datasets []*dataset.Dataset, sources []order.Source) error {
	s.tooLong = supply.Usage{}
	for i := 0; i < len(datasets) && s.Longest > 0; i++ {
		isAnyLeft := false
		if _, err := columns.Numbers(ctx, datasets[i], s.Lengths, func(number int, lengths []float64) {
			shard, kept := &sources[i].Shards[number], []int32{}
			for place, length := range lengths {
				switch {
				case !shard.Has(int32(place)):
				case length > float64(s.Longest):
					s.tooLong.DroppedSamples, s.tooLong.DroppedTokens = s.tooLong.DroppedSamples+1, s.tooLong.DroppedTokens+int64(length)
				default:
					kept, isAnyLeft = append(kept, int32(place)), true
				}
			}
			shard.Keep = kept
		}); err != nil {
			return err
		}
		if !isAnyLeft {
			return setting.Errorf("{too-long drop} leaves no document, since all have more than %d tokens", s.Longest)
		}
	}
	return nil
}

func (s *Subset) selectSamples(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset, passing where.Kept, isListed func(sample fetch.Listed, loneKey string) bool) ([]order.Shard, error) {
	shards := make([]order.Shard, len(d.Shards))
	for i, shard := range d.Shards {
		shards[i] = order.Shard{Samples: int(shard.Samples), ChunkSamples: int(shard.ChunkSamples), Bytes: shard.TarSize}
		if shard.Parquet != nil {
			shards[i].Spans = shard.Parquet.Spans
		}
	}
	// The split comes first, so that editing a list of keys moves no sample to the other side.
	byKey := s.Split != nil && s.Split.ByKey
	if s.Split != nil && !byKey {
		for _, group := range s.splitTogether(d, shards) {
			s.Split.Narrow(group)
		}
	}
	for i, places := range passing {
		shards[i].Keep = slices.DeleteFunc(places, func(place int32) bool { return !shards[i].Has(place) })
	}
	if s.KeepKeys == nil && s.DropKeys == nil && !byKey {
		return shards, nil
	}
	kept := make([][]int32, len(shards))
	for sample, err := range fetcher.Keys(ctx, d) {
		if err != nil {
			return nil, err
		}
		inSplit := shards[sample.Shard].Has(int32(sample.Place)) && (!byKey || s.Split.HasKey(sample.Key))
		if isListed(sample, d.Shards[sample.Shard].LoneKey(sample.Key, sample.Place)) && inSplit {
			kept[sample.Shard] = append(kept[sample.Shard], int32(sample.Place))
		}
	}
	for i := range shards {
		shards[i].Keep = append([]int32{}, kept[i]...)
	}
	return shards, nil
}

// splitTogether groups the shards by the dataset that they belong to: a folder, or a set of shards in one. Each is
// split by itself, so that a sample is on the same side whatever its dataset is joined with.
func (s *Subset) splitTogether(d *dataset.Dataset, shards []order.Shard) map[string][]*order.Shard {
	groups := map[string][]*order.Shard{}
	for i, shard := range d.Shards {
		name := shard.SetURL()
		if s.firstRules {
			name = ""
		} else if shard.InFolder {
			name = fmt.Sprint(shard.Item)
		}
		groups[name] = append(groups[name], &shards[i])
	}
	return groups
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
