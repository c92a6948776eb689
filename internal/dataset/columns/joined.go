package columns

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
)

// joinedColumns gives a dataset the columns that none of its shards has, from the datasets that are joined to it.
type joinedColumns struct {
	joins []dataset.Join
	stats func() ([][]Stats, error) // of the dataset itself, and then of each joined one

	mu    sync.Mutex
	whole map[ID]wholeColumn
}

// newJoinedColumns returns nil for a dataset without joins.
func newJoinedColumns(ctx context.Context, d *dataset.Dataset) *joinedColumns {
	if len(d.Joins) == 0 {
		return nil
	}
	stats := sync.OnceValues(func() ([][]Stats, error) { return listWithJoins(ctx, d) })
	return &joinedColumns{joins: d.Joins, stats: stats, whole: map[ID]wholeColumn{}}
}

// wholeColumn is a joined dataset's column in the shards that are needed.
type wholeColumn struct {
	shards []*Column
	starts []int64
}

// joinFor returns the last joined dataset that has a column, or nil.
func (j *joinedColumns) joinFor(id ID) (*dataset.Join, error) {
	if j == nil {
		return nil, nil
	}
	stats, err := j.stats()
	if err != nil || slices.ContainsFunc(stats[0], func(c Stats) bool { return c.Name == id.Name }) {
		return nil, err
	}
	for i := len(j.joins); i > 0; i-- {
		if slices.ContainsFunc(stats[i], func(c Stats) bool { return c.ID == id }) {
			return &j.joins[i-1], nil
		}
	}
	return nil, nil
}

// listWithJoins lists the columns of a dataset itself, and then of each joined one.
func listWithJoins(ctx context.Context, d *dataset.Dataset) ([][]Stats, error) {
	own, err := listOwn(ctx, d)
	all := [][]Stats{own}
	for i := 0; i < len(d.Joins) && err == nil; i++ {
		var joined []Stats
		if joined, err = listOwn(ctx, d.Joins[i].Dataset); errors.Is(err, ErrMissing) { // it need not have been measured
			joined, err = nil, nil
		}
		all = append(all, joined)
	}
	return all, err
}

// read returns nil unless a joined dataset gives the column.
func (j *joinedColumns) read(ctx context.Context, shard *dataset.Shard, id ID) (_ *Column, err error) {
	join, err := j.joinFor(id)
	if join == nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	start := join.Starts[shard]
	whole, isRead := j.whole[id]
	if join.Matches == nil {
		whole, err = readBetween(ctx, join.Dataset, id, start, start+shard.Samples)
	} else if !isRead {
		whole, err = readBetween(ctx, join.Dataset, id, 0, math.MaxInt64)
	}
	if err != nil {
		return nil, err
	}
	j.whole[id] = whole
	c := &Column{ID: id}
	for place := range int(shard.Samples) {
		position := join.Match(start + int64(place))
		if position < 0 {
			continue
		}
		after, _ := slices.BinarySearch(whole.starts, position+1)
		if from, there := whole.shards[after-1], int(position-whole.starts[after-1]); from.Has(there) {
			c.SetValue(place, from.Value(there))
		} else if from.TooLong > 0 {
			c.TooLong++
		}
	}
	c.pad(int(shard.Samples))
	return c, nil
}

func readBetween(ctx context.Context, all *dataset.Dataset, id ID, from, to int64) (whole wholeColumn, _ error) {
	d, start := new(*all), int64(0)
	d.Shards = nil
	for _, shard := range all.Shards {
		if start < to && start+shard.Samples > from {
			d.Shards, whole.starts = append(d.Shards, shard), append(whole.starts, start)
		}
		start += shard.Samples
	}
	whole.shards = make([]*Column, len(d.Shards))
	err := Each(ctx, d, func(number int, shard *Shard) (err error) {
		whole.shards[number], _, err = shard.Read(id)
		return err
	})
	return whole, cmp.Or(err, CheckUnchanged(ctx, d))
}
