package planned

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
)

// SourceColumn is, as a column to batch or balance by, a dataset's place in "a::b".
const SourceColumn = "source"

// table reads the columns that a plan needs, for the shards that it has come to. It is for one goroutine at a time.
type table struct {
	plan   *Plan
	config *supply.Config
	loaded []map[int]*shardValues // by source and shard
}

// shardValues has an entry for each sample, in those lists that the plan uses.
type shardValues struct {
	lengths, ratios []float32
	kinds, classes  []uint64 // hashes of the values to batch by and to balance
	hash            uint64
}

// lengthColumn is empty where batches have a number of samples.
func (p *Plan) lengthColumn() string {
	if p.RowTokens > 0 {
		return p.Field + ".length"
	}
	return p.Column
}

func (p *Plan) pictureColumn(side string) string { return strings.TrimPrefix(p.Picture+"."+side, ".") }

// load makes sure that loaded has the shards of some blocks, which are of one source.
func (t *table) load(ctx context.Context, blocks []order.Block) error {
	if len(blocks) == 0 {
		return nil
	}
	source, needed, held := blocks[0].Source, map[int]bool{}, int64(0)
	if t.loaded[source] == nil {
		t.loaded[source] = map[int]*shardValues{}
	}
	d, loaded := t.config.Datasets[source], t.loaded[source]
	var missing []int
	for _, block := range blocks {
		if !needed[block.Shard] && loaded[block.Shard] == nil {
			missing = append(missing, block.Shard)
		}
		needed[block.Shard] = true
	}
	if missing == nil {
		return nil
	}
	for shard := range loaded {
		held += d.Shards[shard].Samples
	}
	maps.DeleteFunc(loaded, func(shard int, _ *shardValues) bool { return held > 2*RoundSamples && !needed[shard] })
	values, err := t.read(ctx, source, missing)
	if err != nil {
		return err
	}
	for i, own := range values {
		loaded[missing[i]] = own
	}
	return nil
}

// reading is the columns of some shards, which are read several at a time.
type reading struct {
	*table
	source int
	found  [4]atomic.Bool // whether any has the column of lengths, pictures, kinds and classes
}

func (t *table) read(ctx context.Context, source int, shards []int) ([]*shardValues, error) {
	some, values := *t.config.Datasets[source].Dataset, make([]*shardValues, len(shards))
	all := some.Shards
	some.Shards = nil
	for _, shard := range shards {
		some.Shards = append(some.Shards, all[shard])
	}
	r := &reading{table: t, source: source}
	if err := columns.Each(ctx, &some, func(i int, shard *columns.Shard) (err error) {
		values[i], err = r.shard(shard)
		return err
	}); err != nil {
		return nil, err
	}
	names := [...]string{t.plan.lengthColumn(), "", t.plan.BatchBy, t.plan.Balance}
	if t.plan.Buckets != nil {
		names[1] = t.plan.pictureColumn("width")
	}
	for i, name := range names {
		if name != "" && name != SourceColumn && !r.found[i].Load() {
			known, err := columns.List(ctx, &some)
			if err == nil && strings.HasSuffix(name, columns.ShapeEnding) {
				err = fmt.Errorf("%w; shardctl columns SRC --again measures the shapes of arrays", columns.Unknown(columns.ID{Name: name}, known))
			}
			return nil, cmp.Or(err, columns.Unknown(columns.ID{Name: name, Kind: columns.Number}, known))
		}
	}
	return values, columns.CheckUnchanged(ctx, &some)
}

func (r *reading) shard(shard *columns.Shard) (v *shardValues, err error) {
	v, plan := &shardValues{}, r.plan
	if name := plan.lengthColumn(); name != "" {
		if v.lengths, err = r.numbers(shard, name, 0, plan.Longest); err != nil {
			return nil, err
		}
	}
	for i, length := range v.lengths {
		switch {
		case length > 0 && !math.IsInf(float64(length), 0):
		case length != 0 && plan.Budget > 0:
			v.lengths[i] = float32(math.Inf(1))
		default: // the document is found to be bad, or not, as it is decoded
			v.lengths[i] = 0
		}
	}
	if plan.Buckets != nil {
		if v.ratios, err = r.ratios(shard); err != nil {
			return nil, err
		}
	}
	if v.kinds, err = r.labels(shard, plan.BatchBy, 2); err != nil {
		return nil, err
	}
	if v.classes, err = r.labels(shard, plan.Balance, 3); err != nil {
		return nil, err
	}
	hash := xxhash.New()
	for _, list := range []any{v.lengths, v.ratios, v.kinds, v.classes} {
		_ = binary.Write(hash, binary.LittleEndian, list) // a hash takes every write
	}
	v.hash = hash.Sum64()
	return v, nil
}

// numbers passes the values through change, unless that is nil.
func (r *reading) numbers(shard *columns.Shard, name string, slot int, change func(float64) float64) ([]float32, error) {
	c, isFound, err := shard.Read(columns.ID{Name: name, Kind: columns.Number})
	if err != nil {
		return nil, err
	}
	r.found[slot].CompareAndSwap(false, isFound)
	values := make([]float32, len(c.Numbers))
	for i, number := range c.Numbers {
		if change != nil {
			number = change(number)
		}
		values[i] = float32(number)
	}
	return values, nil
}

// ratios takes a picture without a size for a square.
func (r *reading) ratios(shard *columns.Shard) ([]float32, error) {
	ratios, err := r.numbers(shard, r.plan.pictureColumn("width"), 1, nil)
	if err != nil {
		return nil, err
	}
	heights, err := r.numbers(shard, r.plan.pictureColumn("height"), 1, nil)
	for i, height := range heights {
		ratios[i] /= height
		if !(ratios[i] > 0) || math.IsInf(float64(ratios[i]), 0) {
			ratios[i] = 1
		}
	}
	return ratios, err
}

// labels hashes a column of any kind. The samples without a value get 0, and so count as one more value.
func (r *reading) labels(shard *columns.Shard, name string, slot int) ([]uint64, error) {
	if name == "" {
		return nil, nil
	}
	if place, count := r.config.PartOf(r.source, shard.Shard); name == SourceColumn && count > 1 {
		return slices.Repeat([]uint64{uint64(place)}, int(shard.Samples)), nil
	}
	labels, isAnyFound := make([]uint64, shard.Samples), false
	for _, kind := range columns.Kinds {
		c, isFound, err := shard.Read(columns.ID{Name: name, Kind: kind})
		if err != nil {
			return nil, err
		}
		if c.TooLong > 0 {
			return nil, fmt.Errorf("%s: the column %q has texts of more than %d bytes, which it cannot tell apart", shard.URL(), name, columns.MaxTextBytes)
		}
		isAnyFound = isAnyFound || isFound
		for i := 0; isFound && i < len(labels); i++ {
			if c.Has(i) {
				labels[i] = hashOf(c.Value(i))
			}
		}
	}
	if !isAnyFound && strings.HasSuffix(name, columns.ShapeEnding) && shard.Measured.Has(strings.TrimSuffix(name, columns.ShapeEnding)+".length") {
		return nil, fmt.Errorf("%s has no column %q (shardctl columns SRC --again measures it)", shard.URL(), name)
	}
	r.found[slot].CompareAndSwap(false, isAnyFound)
	return labels, nil
}

func hashOf(value columns.Value) uint64 {
	var numbers [17]byte
	binary.LittleEndian.PutUint64(numbers[:], math.Float64bits(value.Float+0)) // which turns -0 into 0
	binary.LittleEndian.PutUint64(numbers[8:], math.Float64bits(value.Rest+0))
	numbers[16] = value.Kind[0]
	return xxhash.Sum64(numbers[:]) ^ xxhash.Sum64String(value.Text)
}

func (t *table) shardOf(block *order.Block) *dataset.Shard {
	return t.config.Datasets[block.Source].Shards[block.Shard]
}
