package kinds

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/labels"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// shardSource gives the samples of existing shards as they are, but for classes that need other numbers.
type shardSource struct {
	*source.Intake
	fetcher *fetch.Fetcher
	shards  dataset.Dataset
	kept    map[*dataset.Shard][]int32 // nil for all samples
	numbers map[int][]int              // by list of classes: each one's new number, or nil if none changes
	labels  map[string]labels.Label    // by key
	version string                     // of all shards, and not only this part's
}

func openShards(in *source.Intake, src string) (source.Origin, error) {
	if o := in.Opts; o.Classes || o.SeparatePictures || (o.NamesColumns() && o.Labels == "") || o.Stem != "" {
		return nil, setting.Errorf("%w: %s holds shards, which take no {classes}, {stem} or {separate-pictures}, and columns only with {labels}", source.ErrOptions, in.Name)
	}
	config := fetch.Config{S3: in.Opts.S3, IndexDir: in.Opts.IndexDir, CacheDir: fetch.CacheOff, NeedsWholeSamples: true, Log: in.Opts.Logger}
	if slices.ContainsFunc(in.Opts.Fields, rows.IsMember) {
		config.Fields = in.Opts.Fields
	}
	fetcher, err := fetch.New(config)
	if err != nil {
		return nil, err
	}
	in.Closers = append(in.Closers, fetcher)
	found, err := fetcher.Open(in.Ctx, src)
	if err != nil {
		return nil, err
	}
	if err := found.CheckOneSplit(); err != nil {
		return nil, err
	}
	if config.Fields != nil {
		in.Opts.Fields = fetcher.Fields()
	}
	s := &shardSource{Intake: in, fetcher: fetcher, shards: *found.Dataset, numbers: map[int][]int{}, version: found.Version()}
	if samples, bytes := found.Totals(); found.Indexed {
		in.IndexedBytes = 1 + bytes/max(1, samples)
	}
	if err := s.mergeClasses(); err != nil {
		return nil, err
	}
	if err := s.applyWhere(); err != nil {
		return nil, err
	}
	if err := s.joinLabels(); err != nil {
		return nil, err
	}
	s.shards.Shards = source.ShareOf(in, s.shards.Shards, func(shard *dataset.Shard) (string, int64) { return shard.Name, shard.Size })
	return s, s.gatherAddedColumns()
}

func (s *shardSource) Identify(w io.Writer) error {
	_, err := io.WriteString(w, s.version)
	return err
}

// joinLabels is for shards whose labels lie outside them, as NeMo's do.
func (s *shardSource) joinLabels() error {
	if s.Opts.Labels == "" {
		return nil
	}
	samples, err := labels.SamplesOf(s.Ctx, s.fetcher, &s.shards)
	if err != nil {
		return err
	}
	rows, err := labels.Join(s.Intake, []string{s.Opts.Labels}, samples)
	s.labels = make(map[string]labels.Label, len(rows))
	for i, row := range rows {
		s.labels[samples.At(i)[0].Key] = row
	}
	return err
}

// applyWhere uses the stored columns, so that what fails is never fetched. Shards without an index have none.
func (s *shardSource) applyWhere() error {
	filter, err := where.Parse(s.Opts.Where)
	if filter == nil || !s.shards.Indexed || s.Opts.CutEvery > 0 || s.Opts.Labels != "" {
		return err
	}
	kept, err := filter.Select(s.Ctx, &s.shards)
	if err != nil {
		return err
	}
	s.kept, s.IsFiltered = map[*dataset.Shard][]int32{}, true
	for i, shard := range s.shards.Shards {
		s.kept[shard] = kept[0][i]
	}
	return nil
}

// gatherAddedColumns has them carried over, unless the samples are joined into other ones.
func (s *shardSource) gatherAddedColumns() error {
	if !s.shards.Indexed || s.Opts.SequenceLength > 0 {
		return nil
	}
	added, err := columns.GatherAdded(s.Ctx, &s.shards)
	if err != nil || added.Columns == nil {
		return err
	}
	s.AddedColumns = added
	var versions strings.Builder
	for _, shard := range s.shards.Shards {
		versions.WriteString(shard.AddedVersion)
	}
	s.Version += versions.String() // so that a pack does not resume with other values
	return nil
}

// mergeClasses joins the sets' classes by name, since one number may mean a cat in one and a dog in another.
func (s *shardSource) mergeClasses() error {
	places := map[string]bool{}
	for _, shard := range s.shards.Shards {
		if url := shard.Place.URL(""); !places[url] {
			places[url] = true
			if url == s.Destination.URL("") || isDestination(s.Intake, shard.Place) {
				return fmt.Errorf("%s is both the source and the destination", url)
			}
		}
		if _, isKnown := s.numbers[shard.ClassList]; !isKnown {
			numbers, err := s.Classes.Adopt(s.shards.StoredClasses(shard))
			if err != nil {
				return err
			}
			if isIdentity(numbers) {
				numbers = nil
			}
			if shard.ClassList == 0 && s.Opts.ClassesFrom != "" { // so that a number without a name is found
				numbers, _ = s.Classes.Adopt(s.Classes.Names)
			}
			s.numbers[shard.ClassList] = numbers
		}
	}
	if s.Opts.ClassColumn+s.Opts.ClassesFrom != "" {
		return nil
	}
	withDestination := s.shards
	withDestination.Classes = s.Classes.Names
	return withDestination.CheckClasses(s.Opts.Fields)
}

func isIdentity(numbers []int) bool {
	return slices.IsSorted(numbers) && (len(numbers) == 0 || numbers[len(numbers)-1] == len(numbers)-1)
}

// parts reads local shards a few chunks at a time, as they need none of the read-ahead that a store's latency does.
func (s *shardSource) parts(yield func(*fetch.Part, error) bool) {
	const chunksAtOnce = 64
	if !s.shards.Indexed || slices.ContainsFunc(s.shards.Shards, func(shard *dataset.Shard) bool { return shard.Place.IsRemote() }) {
		var kept [][]int32
		for i := 0; s.kept != nil && i < len(s.shards.Shards); i++ {
			kept = append(kept, s.kept[s.shards.Shards[i]])
		}
		s.fetcher.KeptParts(s.Ctx, &s.shards, kept)(yield)
		return
	}
	for _, shard := range s.shards.Shards {
		all := fetch.AllChunks(fetch.ForSamples, shard)
		if s.kept != nil {
			all = fetch.KeptChunks(shard, s.kept[shard])
		}
		for wants := range slices.Chunk(slices.Collect(all), chunksAtOnce) {
			for part, err := range s.fetcher.Walk(s.Ctx, slices.Values(wants)) {
				if !yield(part, err) {
					return
				}
			}
		}
	}
}

func (s *shardSource) Each(visit func(*source.Sample) error) error {
	var current source.Sample
	var stored []tarshard.Field
	starts, count := map[*dataset.Shard]int64{}, int64(0)
	for _, shard := range s.shards.Shards {
		starts[shard], count = count, count+shard.Samples
	}
	for part, err := range s.parts {
		if err != nil {
			return err
		}
		for n := range part.Wanted {
			current = source.Sample{Fields: current.Fields[:0], AddedRow: uint32(starts[part.Shard] + part.Shard.SampleNumber(part.Chunk, n))}
			if current.Key, stored, err = part.AppendFields(stored[:0], n); err != nil {
				return err
			}
			for _, f := range stored {
				current.Fields = append(current.Fields, source.Inline(f.Name, f.Data))
			}
			if numbers, i := s.numbers[part.Shard.ClassList], current.Index("cls"); numbers != nil && i >= 0 {
				class, err := fields.ParseInteger(current.Fields[i].Data)
				if err != nil || class >= int64(len(numbers)) {
					return fmt.Errorf("%s: sample %q: its cls %.20q is none of the %d classes", part.Shard.URL(), current.Key, current.Fields[i].Data, len(numbers))
				}
				if class >= 0 { // a negative one means no class
					current.Fields[i] = source.ClassField(numbers[class])
				}
			}
			if err := s.labels[current.Key].AddTo(&current, s.Opts); err != nil {
				return err
			}
			if err := visit(&current); err != nil {
				return err
			}
		}
	}
	return nil
}
