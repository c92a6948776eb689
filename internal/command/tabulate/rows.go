package tabulate

import (
	"context"
	"sort"
	"strconv"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/labels"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/scratch"
)

type keyedRow struct{ key, json string }

// shardRows puts the samples' rows back into stored order. It has a bucket for each run of shards that fits in memory.
type shardRows struct {
	shards  []*dataset.Shard
	starts  []int // the number of each shard's first sample, and last that of all samples
	firsts  []int // each bucket's first shard, and last the number of shards
	buckets *scratch.Buckets
}

func newShardRows(in *source.Intake, shards []*dataset.Shard) *shardRows {
	s := &shardRows{shards: shards, starts: []int{0}, firsts: []int{0}}
	for i, shard := range shards {
		s.starts = append(s.starts, s.starts[i]+int(shard.Samples))
		if held := s.starts[i+1] - s.starts[s.firsts[len(s.firsts)-1]]; held >= labels.SamplesAtOnce || i == len(shards)-1 {
			s.firsts = append(s.firsts, i+1)
		}
	}
	s.buckets = scratch.NewBuckets(in.Opts.TempDir, len(s.firsts)-1)
	in.Closers = append(in.Closers, s.buckets)
	return s
}

func (s *shardRows) add(number int, key, row string) error {
	bucket := sort.Search(len(s.firsts), func(i int) bool { return s.starts[s.firsts[i]] > number }) - 1
	return s.buckets.Add(bucket, strconv.Itoa(number), key, row)
}

// each visits several shards at once.
func (s *shardRows) each(ctx context.Context, visit func(context.Context, *dataset.Shard, []keyedRow) error) error {
	for bucket, first := range s.firsts[:len(s.firsts)-1] {
		starts := s.starts[first : s.firsts[bucket+1]+1]
		rows := make([]keyedRow, starts[len(starts)-1]-starts[0])
		if err := s.buckets.Each(bucket, func(record []string) error {
			number, err := strconv.Atoi(record[0])
			rows[number-starts[0]] = keyedRow{record[1], record[2]}
			return err
		}); err != nil {
			return err
		}
		if err := routine.Each(ctx, requestsAtOnce, starts[1:], func(ctx context.Context, i, end int) error {
			return visit(ctx, s.shards[first+i], rows[starts[i]-starts[0]:end-starts[0]])
		}); err != nil {
			return err
		}
	}
	return nil
}
