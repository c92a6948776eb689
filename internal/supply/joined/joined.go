// Package joined adds the fields of other datasets to a supply's samples, by key.
package joined

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/internal/sys/tuning"
	"github.com/shardctl/shardctl/tarshard"
)

// Options says what to join.
type Options struct {
	Sources []string
	// SkipBad leaves a sample without a single match to be skipped as it comes, in place of refusing to start.
	SkipBad bool
}

// Joins is the joined datasets. Once Wrap has been called, it implements supply.Supply. It must be closed.
type Joins struct {
	supply.Supply
	config  *supply.Config
	options Options
	sources []*source
	order   *order.Order
}

// source is one joined dataset.
type source struct {
	original fetch.Dataset
	ends     []int64      // of its shards
	copied   *alignedCopy // nil if it is read in place
	// join has, for each of the supply's samples, the position of its match in the original, or else missing or repeated.
	join                dataset.Join
	isMissing, isRepeat error

	// heldChunks is how many are kept loaded. With bySample they lie in the cache, and samples are read one by one.
	heldChunks int
	bySample   bool
}

// Open opens the datasets, finds the match of each sample, and tells config of both.
func Open(ctx context.Context, config *supply.Config, options Options) (*Joins, error) {
	j := &Joins{config: config, options: options}
	var versions []string
	for _, text := range options.Sources {
		d, err := config.Fetcher.Open(ctx, text)
		if err == nil {
			err = d.CheckClasses(config.Fetcher.Fields())
		}
		if err != nil {
			return nil, setting.Errorf("{join}: %w", err)
		}
		if !d.Indexed {
			return nil, setting.Errorf("{join} %s: %w", d.Source.Name, supply.ErrNoIndex)
		}
		config.Joined, versions = append(config.Joined, d), append(versions, d.Version()[:16])
		j.sources = append(j.sources, &source{
			original:  d,
			ends:      shardEnds(d.Shards),
			isMissing: fmt.Errorf("its key is not in %s, which is joined", d.Source.Name),
			isRepeat:  fmt.Errorf("its key is in %s, which is joined, more than once", d.Source.Name),
		})
	}
	config.JoinedVersions = strings.Join(versions, "+")
	return j, j.match(ctx)
}

func (j *Joins) match(ctx context.Context) error {
	seed, starts, samples := maphash.MakeSeed(), map[*dataset.Shard]int64{}, int64(0)
	for _, d := range j.config.Datasets {
		for _, shard := range d.Shards {
			starts[shard], samples = samples, samples+shard.Samples
		}
	}
	ownKeys := sync.OnceValues(func() ([]uint64, error) { return hashKeys(ctx, j.config.Fetcher, seed, j.config.Datasets...) })
	for _, s := range j.sources {
		s.join = dataset.Join{Dataset: s.original.Dataset, Starts: starts}
		sum := hashOfAll(s.original)
		if samples < LeastUnlisted || samples != s.ends[len(s.ends)-1] || sum == 0 || sum != hashOfAll(j.config.Datasets...) {
			own, err := ownKeys()
			if err != nil {
				return err
			}
			others, err := hashKeys(ctx, j.config.Fetcher, seed, s.original)
			if err != nil {
				return err
			}
			s.join.Matches = match(own, others)
		}
		for _, d := range j.config.Datasets {
			d.Joins = append(d.Joins, s.join)
		}
	}
	return nil
}

// Describe returns a dataset as it looks with the joined fields and their classes.
func Describe(d fetch.Dataset, joined []fetch.Dataset) fetch.Dataset {
	for _, other := range joined {
		d.Dataset = new(*d.Dataset)
		fields := map[string]int64{}
		maps.Copy(fields, d.Fields)
		maps.Copy(fields, other.Fields)
		d.Fields = fields
		if _, hasClasses := other.Fields[dataset.ClassField]; hasClasses {
			d.Classes = other.Classes
		}
	}
	return d
}

// Wrap checks the matches of a supply, whose order says which samples take part.
func (j *Joins) Wrap(ctx context.Context, inner supply.Supply, selected *order.Order) (err error) {
	j.Supply, j.order = inner, selected
	for _, s := range j.sources {
		if err := j.checkMatches(ctx, s); err != nil {
			return err
		}
		if !isAligned(s.join.Matches) {
			if s.copied, err = j.openCopy(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}

// Restore implements supply.Supply. A state may have been saved when a replaced field still gave the columns.
func (j *Joins) Restore(saved supply.State) (supply.Position, error) {
	at, refusal := j.Supply.Restore(saved)
	if refusal == nil {
		return at, nil
	}
	selectWith := func(ownColumns bool) error {
		for _, d := range j.config.Datasets {
			for i := range d.Joins {
				d.Joins[i].KeepsOwnColumns = ownColumns
			}
		}
		return j.Supply.(interface{ Select(context.Context) error }).Select(context.Background())
	}
	before := j.config.Datasets[0].Joins[0].KeepsOwnColumns
	if selectWith(!before) == nil {
		if at, err := j.Supply.Restore(saved); err == nil {
			j.config.Log.Warn("the state took the columns of replaced fields from another dataset than this reader did, and the run goes on with its choice")
			return at, nil
		}
	}
	return at, cmp.Or(selectWith(before), refusal)
}

// checkMatches refuses, or warns of, the samples that take part and have no single match.
func (j *Joins) checkMatches(ctx context.Context, s *source) error {
	if s.join.Matches == nil {
		return nil
	}
	counts, example := map[int64]int{}, ""
	for i, d := range j.config.Datasets {
		for n, shard := range d.Shards {
			for place, position := range s.join.Matches[s.join.Starts[shard]:][:shard.Samples] {
				if position >= 0 || !j.order.Shards(i)[n].Has(int32(place)) {
					continue
				}
				counts[position]++
				if example == "" {
					example = keyAt(ctx, j.config.Fetcher, shard, place)
				}
			}
		}
	}
	if len(counts) == 0 {
		return nil
	}
	text := setting.Sprintf("{join} %s: %s missing there and %d repeated, such as %s", s.original.Source.Name, english.Plural(counts[missing], "key is", "keys are"), counts[repeated], example)
	if !j.options.SkipBad {
		return setting.Errorf("%s (pass {on-error skip} to go on without those samples, or leave them out with {keep-keys})", text)
	}
	j.config.Log.Warn(text + "; those samples are skipped")
	return nil
}

func keyAt(ctx context.Context, fetcher *fetch.Fetcher, shard *dataset.Shard, place int) string {
	for sample, err := range fetcher.Keys(ctx, &dataset.Dataset{Shards: []*dataset.Shard{shard}, Indexed: true}) {
		if err == nil && sample.Place == place {
			return fmt.Sprintf("%q", sample.Key)
		}
	}
	return fmt.Sprintf("that of sample %d of %s", place, shard.Name)
}

// Fit implements supply.Supply. The joined datasets may take a third of the room for chunks.
func (j *Joins) Fit(b *tuning.Budget) error {
	const leastPlaces = 64 // planned batches mix about that many blocks
	footprint, room := j.order.Footprint(j.config.Layout.World), b.Chunks/3/int64(len(j.sources))
	places := int64(max(leastPlaces, j.order.Lanes()*len(j.config.Datasets)/j.config.Layout.World))
	window := max(footprint.Window, places*4<<20) / max(1, b.Batch.SampleBytes)
	for _, s := range j.sources {
		if s.copied != nil {
			continue
		}
		var bytes, chunks int64
		for _, shard := range s.original.Shards {
			bytes, chunks = bytes+shard.TarSize, chunks+int64(shard.Chunks())
		}
		held := min(chunks, window*chunks/max(1, s.ends[len(s.ends)-1])+2*places)
		needed := held * (bytes / max(1, chunks))
		s.heldChunks, s.bySample = int(held), needed > room
		if !s.bySample {
			b.Chunks -= needed
			defer func() { b.Chunks += needed }() // the fetcher counts them with the supply's own
		}
	}
	return j.Supply.Fit(b)
}

// Close closes the copies. It does nothing on nil.
func (j *Joins) Close() (err error) {
	for i := 0; j != nil && i < len(j.sources); i++ {
		if copied := j.sources[i].copied; copied != nil {
			err = errors.Join(err, copied.file.Close())
		}
	}
	return err
}

// Run implements supply.Supply.
func (j *Joins) Run(flow supply.Flow, from supply.Position) {
	f := &joiningFlow{Flow: flow, joins: j, fetching: flow.Context(), loaded: make([]loadedChunks, len(j.sources))}
	defer func() {
		for i := range f.loaded {
			f.loaded[i].trim(0)
		}
	}()
	j.Supply.Run(f, from)
}

// AddTo gives the sample at a position in stored order its joined fields.
func (j *Joins) AddTo(ctx context.Context, position int64, sample *tarshard.Sample) error {
	for _, s := range j.sources {
		match := supply.Match{Fault: s.faultAt(s.join.Match(position))}
		if match.Fault == nil {
			shard, chunk, place := s.locate(s.join.Match(position))
			match.Shard, match.Read = shard, func() (tarshard.Sample, error) {
				return j.config.Fetcher.Sample(ctx, shard, shard.SampleNumber(chunk, place))
			}
		}
		if err := match.AddTo(sample); err != nil {
			return fmt.Errorf("sample %q: %w", sample.Key, err)
		}
	}
	return nil
}

// faultAt is nil unless a position stands for the lack of a single match.
func (s *source) faultAt(position int64) error {
	switch position {
	case missing:
		return s.isMissing
	case repeated:
		return s.isRepeat
	}
	return nil
}

// locate returns the place of a position's sample.
func (s *source) locate(position int64) (shard *dataset.Shard, chunk int, sample int32) {
	i, _ := slices.BinarySearch(s.ends, position+1)
	shard = s.original.Shards[i]
	place := position - (s.ends[i] - shard.Samples)
	return shard, int(place / shard.ChunkSamples), int32(place % shard.ChunkSamples)
}
