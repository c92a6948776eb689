package reader

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/supply/indexed"
	"github.com/shardctl/shardctl/internal/supply/joined"
	"github.com/shardctl/shardctl/internal/supply/planned"
	"github.com/shardctl/shardctl/internal/supply/streamed"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

func (p *parts) openDatasets(ctx context.Context, sources []string, outputs *outputs) (err error) {
	o, budget := &p.opts, p.pipeline.Budget
	p.source = supply.Config{
		Order:  order.Config{Seed: o.Seed, NoShuffle: o.NoShuffle, Lanes: o.Lanes, Window: o.Window, Redeal: o.Redeal, Repeats: o.Repeats},
		Layout: order.Layout{Batch: o.BatchSize, Rank: o.Rank, World: o.WorldSize, Tail: tails[o.Tail]},
		Fields: o.Fields, Epochs: o.Epochs, EpochSteps: o.EpochSteps, NeedsSeeds: len(outputs.list) > 0, Log: o.Logger,
	}
	if p.source.Fetcher, err = fetch.New(fetch.Config{
		S3: o.S3, IndexDir: o.IndexDir, CacheDir: o.CacheDir, CacheSize: o.CacheSize, CacheShared: o.CacheShared, Fields: outputs.fetched,
		NeedsWholeSamples: !o.SkipBad,
		Connections:       o.Connections, IdleBytes: budget.IdleBytes(), Memory: budget.Ceiling, Log: o.Logger, Trace: p.pipeline.Trace,
	}); err != nil {
		return err
	}
	var opened []*dataset.Dataset
	for _, source := range sources {
		d, err := p.source.Fetcher.Open(ctx, source)
		if err == nil {
			err = d.CheckOneSplit()
		}
		if err != nil {
			return err
		}
		p.source.Datasets, opened = append(p.source.Datasets, d), append(opened, d.Dataset)
	}
	if len(opened) > 1 {
		dataset.JoinClasses(opened...)
		dataset.SeparateKeys(opened...)
	}
	for _, d := range opened {
		if err := d.CheckClasses(outputs.fetched); err != nil {
			return err
		}
	}
	return nil
}

// openSupply is the one place that tells shards with an index from those without.
func (p *parts) openSupply(ctx context.Context, outputs *outputs) (err error) {
	o := &p.opts
	subset := indexed.Subset{Weights: o.Weights, KeepKeys: o.KeepKeys, DropKeys: o.DropKeys}
	if subset.Where, err = where.Parse(o.Where); err != nil {
		return fmt.Errorf("%w: %w", ErrOptions, err)
	}
	if o.TooLong == TooLongDrop {
		subset.Longest, subset.Lengths = o.Pack[o.PackFirst], o.PackFirst+".length"
	}
	if o.Split != "" {
		subset.Split = &order.Split{Seed: o.SplitSeed, ValShare: o.ValShare, IsTrain: o.Split == SplitTrain, ByKey: o.SplitBy != SplitByPosition}
		subset.FollowsSavedSplit = o.SplitBy == ""
	}
	p.usesColumns = subset.Where != nil || outputs.plan != nil
	switch {
	case !slices.ContainsFunc(p.source.Datasets, func(d fetch.Dataset) bool { return !d.Indexed }):
		p.source.KeepsResults = slices.Contains(outputs.cached, output.Cacher(outputs.stages))
		if len(o.Join) > 0 {
			if p.joins, err = joined.Open(ctx, &p.source, joined.Options{Sources: o.Join, SkipBad: o.SkipBad}); err != nil {
				return err
			}
		}
		p.nameJSON()
		p.indexed, err = indexed.New(ctx, &p.source, subset)
		p.supply = p.indexed
		if err == nil && outputs.plan != nil {
			p.supply, err = planned.New(ctx, p.indexed, *outputs.plan)
		}
		if s, isPlanned := p.supply.(*planned.Supply); isPlanned && err == nil {
			p.batchSamples = s.BatchSamples()
		}
		if err == nil && p.joins != nil {
			p.supply, err = p.joins, p.joins.Wrap(ctx, p.supply, p.indexed.Ordered())
		}
	case outputs.plan != nil || len(o.Join) > 0:
		err = setting.Errorf("buckets, {batch-budget}, {pack}, {batch-by}, {balance} and {join} need an exact order: %w", ErrNoIndex)
	case subset.IsAll():
		p.nameJSON()
		p.supply, err = streamed.New(&p.source)
	default:
		err = setting.Errorf("weights, key lists, {where} and splits need an exact order: %w", ErrNoIndex)
	}
	return err
}

// nameJSON has json.NAME stand for the field json, unless all the data is tars, which may have a field of that name.
func (p *parts) nameJSON() {
	if slices.ContainsFunc(slices.Concat(p.source.Datasets, p.source.Joined), fetch.Dataset.HasTables) {
		p.opts.Fields = rows.WithJSON(p.opts.Fields)
		p.source.Fields = p.opts.Fields
	}
}

// described are the datasets as they look with the joined fields.
func (p *parts) described() (datasets []fetch.Dataset) {
	for _, d := range p.source.Datasets {
		datasets = append(datasets, joined.Describe(d, p.source.Joined))
	}
	return datasets
}
