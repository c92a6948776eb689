// Package verify reads a whole dataset and reports what is wrong with it.
package verify

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/fetch"
)

const maxExamples = 5

// The kinds of problem.
const (
	damaged          = "damaged"
	splitSample      = "split sample"
	missingField     = "missing field"
	repeatedKey      = "repeated key"
	brokenImage      = "broken image"
	unsupportedImage = "unsupported image"
	brokenSound      = "broken sound"
	brokenVideo      = "broken video"
	unknownClass     = "unknown class"
)

// Options says what is checked.
type Options struct {
	// Decode decodes every picture, sound and video too.
	Decode bool
	// OptionalFields are those that a sample may lack.
	OptionalFields []string
}

// Report is what was found.
type Report struct {
	Shards   int        `json:"shards"`
	Samples  int64      `json:"samples"`
	Indexed  bool       `json:"indexed"`
	Problems []*Problem `json:"problems"`
	// Intact says that there is no problem but, perhaps, missing fields.
	Intact bool `json:"intact"`
	// MissingFields are those that some samples lack, though at least half have them and they are not optional.
	MissingFields []string `json:"missing_fields"`
}

// Problem is one kind of fault.
type Problem struct {
	Kind     string   `json:"kind"`
	Count    int64    `json:"count"`
	Examples []string `json:"examples"`
}

// fieldSet is one combination of fields, and the first sample that had it.
type fieldSet struct {
	fields  []string
	samples int64
	example string
}

// firstSeen is where a key was first seen.
type firstSeen struct {
	shard  *dataset.Shard
	fields *fieldSet
}

type verifier struct {
	keys map[string]firstSeen
	sets map[string]*fieldSet

	mu       sync.Mutex
	problems map[string]*Problem
}

// Dataset checks every byte against the index, where there is one. The fetcher should have no cache.
func Dataset(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset, opts Options, log *slog.Logger, progress func(done, total int64)) (Report, error) {
	v := &verifier{keys: map[string]firstSeen{}, sets: map[string]*fieldSet{}, problems: map[string]*Problem{}}
	report := Report{Shards: len(d.Shards), Indexed: d.Indexed, Problems: []*Problem{}}
	steps, err := decode.ParseSteps("decode")
	if err != nil {
		return report, err
	}
	decoding, ctx := errgroup.WithContext(ctx)
	decoding.SetLimit(runtime.GOMAXPROCS(0))
	_, total := d.Totals()
	var current *dataset.Shard
	var done int64
	for chunk, err := range fetcher.Parts(ctx, d) {
		if err != nil {
			return report, cmp.Or(decoding.Wait(), err)
		}
		if current != nil && chunk.Shard != current {
			done += current.Size
			progress(done, total)
		}
		current = chunk.Shard
		report.Samples += v.checkChunk(chunk)
		if opts.Decode {
			chunk.Retain()
			decoding.Go(func() error {
				defer chunk.Release()
				return v.decodeChunk(chunk, &pictureDecoder{steps: steps, decoder: decode.NewDecoder(steps, log)})
			})
		}
	}
	if err := decoding.Wait(); err != nil {
		return report, err
	}
	report.Intact = len(v.problems) == 0
	report.MissingFields = v.checkFields(report.Samples, opts.OptionalFields)
	for _, kind := range slices.Sorted(maps.Keys(v.problems)) {
		report.Problems = append(report.Problems, v.problems[kind])
	}
	if i := slices.Index(report.Problems, v.problems[missingField]); i >= 0 { // the mildest goes last
		report.Problems = append(slices.Delete(report.Problems, i, i+1), v.problems[missingField])
	}
	return report, nil
}

func (v *verifier) note(kind string, count int64, format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.problems[kind] == nil {
		v.problems[kind] = &Problem{Kind: kind}
	}
	problem := v.problems[kind]
	problem.Count += count
	if len(problem.Examples) < maxExamples {
		problem.Examples = append(problem.Examples, fmt.Sprintf(format, args...))
	}
}

func (v *verifier) checkChunk(chunk *fetch.Part) (sound int64) {
	for n := range int32(chunk.Len()) {
		if sample, data, err := chunk.Sample(n); err != nil {
			v.note(damaged, 1, "%v", err)
		} else {
			v.checkKey(chunk.Shard, sample)
			v.checkClass(chunk.Shard, sample, data)
			sound++
		}
	}
	if chunk.Damage() != nil && sound == int64(chunk.Len()) { // the damage is in a tar header or padding
		v.note(damaged, 1, "%v", chunk.Damage())
	}
	return sound
}

// checkClass finds the samples that a reader would refuse, as their class has no name to join it by.
func (v *verifier) checkClass(shard *dataset.Shard, sample catalog.Sample, data []byte) {
	for _, member := range sample.Members {
		if member.Field != dataset.ClassField {
			continue
		}
		if _, err := shard.JoinedClass(data[member.Offset:][:member.Size]); err != nil {
			v.note(unknownClass, 1, "%s: sample %q: %v", shard.Name, sample.Key, err)
		}
	}
}

func (v *verifier) checkKey(shard *dataset.Shard, sample catalog.Sample) {
	fields := make([]string, len(sample.Members))
	for i, member := range sample.Members {
		fields[i] = member.Field
	}
	slices.Sort(fields)
	id := strings.Join(fields, "/")
	if v.sets[id] == nil {
		v.sets[id] = &fieldSet{fields: fields, example: fmt.Sprintf("%s: sample %q", shard.Name, sample.Key)}
	}
	v.sets[id].samples++
	first, seen := v.keys[sample.Key]
	switch {
	case !seen:
		v.keys[sample.Key] = firstSeen{shard, v.sets[id]}
	case slices.ContainsFunc(fields, func(field string) bool { return slices.Contains(first.fields.fields, field) }):
		v.note(repeatedKey, 1, "%s: sample %q: the key is also in %s", shard.Name, sample.Key, first.shard.Name)
	default:
		v.note(splitSample, 1, "%s: sample %q: its fields %v lie apart from %v in %s (make the tar with --sort=name)", shard.Name, sample.Key, fields, first.fields.fields, first.shard.Name)
	}
}

// checkFields reports the samples that lack a field which at least half have, and returns those fields.
func (v *verifier) checkFields(samples int64, optional []string) []string {
	having := map[string]int64{}
	for _, set := range v.sets {
		for _, field := range set.fields {
			having[field] += set.samples
		}
	}
	maps.DeleteFunc(having, func(field string, count int64) bool {
		return 2*count < samples || count == samples || slices.Contains(optional, field)
	})
	missing := append([]string{}, slices.Sorted(maps.Keys(having))...)
	for _, set := range slices.SortedFunc(maps.Values(v.sets), func(a, b *fieldSet) int { return cmp.Compare(a.example, b.example) }) {
		lacking := slices.DeleteFunc(slices.Clone(missing), func(field string) bool { return slices.Contains(set.fields, field) })
		if len(lacking) > 0 {
			v.note(missingField, set.samples, "%s: it lacks %s", set.example, strings.Join(lacking, ", "))
		}
	}
	return missing
}
