package columns

import (
	"cmp"
	"context"
	"errors"
	"math"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
)

// joinedColumns gives a dataset the columns that none of its shards has, and those of the fields that joined datasets replace.
type joinedColumns struct {
	// ownFields is nil for Parquet, which may have any.
	ownFields map[string]int64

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
	j := &joinedColumns{joins: d.Joins, stats: stats, whole: map[ID]wholeColumn{}}
	if !d.HasParquet() {
		j.ownFields = d.Fields
	}
	return j
}

// wholeColumn is a joined dataset's column in the shards that are needed.
type wholeColumn struct {
	shards []*Column
	starts []int64
}

// joinFor returns the joined dataset that gives a column, or nil.
func (j *joinedColumns) joinFor(id ID) (*dataset.Join, error) {
	if j == nil {
		return nil, nil
	}
	stats, err := j.stats()
	if err != nil {
		return nil, err
	}
	own := slices.IndexFunc(stats[0], func(c Stats) bool { return c.Name == id.Name })
	for i, join := range slices.Backward(j.joins) {
		isGiven := slices.ContainsFunc(stats[i+1], func(c Stats) bool { return c.ID == id })
		if isGiven && (own < 0 || (!join.KeepsOwnColumns && isReplaced(stats[0][own], stats[0], join.Fields))) {
			return &j.joins[i], nil
		}
	}
	return nil, nil
}

// isReplaced reports whether a column was measured from some fields alone.
func isReplaced(c Stats, all []Stats, fields map[string]int64) bool {
	isAmong := func(c Stats) bool { _, has := fields[fieldOf(c.Name)]; return has }
	if !slices.Contains(Dimensions[:], c.Name) {
		_, isValue := fields[c.Name]
		return isValue || isAmong(c)
	}
	ofFields := slices.DeleteFunc(slices.Clone(all), func(other Stats) bool {
		return other.Name != fieldOf(other.Name)+"."+c.Name || jsonFieldOf(other.Name) != ""
	})
	if i := slices.IndexFunc(ofFields, func(other Stats) bool { other.Name = c.Name; return other == c }); i >= 0 {
		ofFields = ofFields[i : i+1] // it repeats that field's
	}
	return len(ofFields) > 0 && !slices.ContainsFunc(ofFields, func(other Stats) bool { return !isAmong(other) })
}

// Dimensions are what pictures, sounds, videos and arrays are measured in. As columns they stand for those of a
// sample's main field, as width does for jpg.width.
var Dimensions = [...]string{"width", "height", "seconds", "length"}

// fieldOf returns the field of a column such as jpg.width or json.score.
func fieldOf(column string) string {
	return cmp.Or(strings.TrimSuffix(jsonFieldOf(column), "."), strings.TrimSuffix(column, path.Ext(column)))
}

// mayReplace looks only at the manifests, so that other joins cost no listing of the columns.
func (j *joinedColumns) mayReplace(column string) bool {
	for i := 0; j != nil && i < len(j.joins); i++ {
		for field := range j.joins[i].Fields {
			_, isShared := j.ownFields[field]
			hasDimensions := !slices.Contains([]string{"json", "txt", dataset.ClassField}, field)
			if (isShared || j.ownFields == nil) && (strings.HasPrefix(column, field) || (hasDimensions && slices.Contains(Dimensions[:], column))) {
				return true
			}
		}
	}
	return false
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
