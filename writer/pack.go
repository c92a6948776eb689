// Package writer packs files, archives, tables, other shards or a program's own samples into WebDataset shards, in a
// folder or a bucket.
package writer

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/kinds"
	"github.com/shardctl/shardctl/internal/source/spool"
	"github.com/shardctl/shardctl/internal/source/stages"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Pack writes the samples of src as shards, their indexes and last a manifest to dest: a folder or a bucket's URL.
// src is a folder or a zip or tar archive, in which the files that share a stem are a sample; or JSON Lines, Parquet or
// CSV files, in which a row is; or shards. The same input and options give the same bytes. If it is stopped, the same
// call goes on after the shards that were finished.
func Pack(ctx context.Context, src, dest string, opts Options) (Result, error) {
	var stores dataset.Stores
	defer stores.Close()
	publication, err := newPublication(ctx, &stores, dest, "", &opts)
	if err != nil {
		return Result{}, err
	}
	defer publication.Close(ctx)
	in := source.NewIntake(ctx, &stores, opts.forSource(), publication.Place(), publication.Base.Classes)
	defer in.Close()
	in.Job = publication.Place().URL("")
	job := &job{publication: publication, in: in}
	if err := job.list(src); err != nil {
		return Result{}, err
	}
	if !opts.NoShuffle {
		seeded.Shuffle(seeded.New(opts.Seed+uint64(opts.Part)<<32), job.spool.Entries)
	}
	if err := job.run(ctx); err != nil {
		return Result{}, err
	}
	if !opts.DryRun {
		in.RemoveWorkDir()
	}
	return job.result()
}

// list takes the source through its stages into the spool.
func (j *job) list(src string) error {
	in, opts := j.in, j.opts
	if opts.RestartMarkers {
		if err := decode.CanAddRestartMarkers(); err != nil {
			return err
		}
	}
	if err := in.ReuseClasses(); err != nil {
		return err
	}
	found, err := kinds.Open(in, src)
	if err != nil {
		return err
	}
	if in.HasSegments && opts.CutEvery > 0 {
		return setting.Errorf("%w: the rows of {labels} say where to cut, so leave out {cut-every}", ErrOptions)
	}
	samples, selected := stages.Select(in, found)
	if opts.SequenceLength > 0 {
		samples = stages.Tokens(in, samples)
	}
	if opts.Check || opts.Resize > 0 || opts.RestartMarkers {
		samples = stages.Pictures(in, samples)
	}
	j.spool = spool.New(in)
	if err := samples.Each(j.spool.Add); err != nil {
		return err
	}
	if err := in.NumberClasses(); err != nil {
		return err
	}
	if _, hasNumbers := j.Base.Fields[dataset.ClassField]; hasNumbers && j.Base.Classes == nil && in.Classes.Names != nil && opts.ClassesFrom == "" {
		return setting.Errorf("%s has no names for its classes, so its numbers would get those of this source ({classes-from} says what they mean)", j.Place().URL(""))
	}
	skipped, err := selected.Incomplete()
	if err != nil {
		return err
	}
	in.Skipped += j.spool.Drop(skipped)
	if len(j.spool.Entries) == 0 && opts.Parts < 2 {
		return fmt.Errorf("%s: no samples are left to pack", in.Name)
	}
	if in.Tree == nil || opts.CutEvery > 0 {
		j.spool.WarnOfRepeatedKeys()
	}
	return nil
}

// warnOfTinyShards catches a size that was meant as a number of samples, or of megabytes.
func (j *job) warnOfTinyShards() {
	size, shards := j.opts.ShardSize, len(j.Shards)
	holdOneSample := len(j.spool.Entries) < 2*shards && j.opts.ShardSamples != 1
	if size > 0 && (size <= 10_000 || (size < 1<<20 && shards > 1 && holdOneSample)) {
		j.in.Warn("{shard-size} %d means %d bytes, which makes %s (write %dMB for megabytes, or {shard-samples} %d for samples)", size, size, english.Plural(shards, "shard", ""), size, size)
	}
}

func (j *job) result() (_ Result, err error) {
	result := j.totals(j.spool.FieldCounts())
	result.Classes, result.LeftOut, result.Skipped, result.Broken = j.in.Classes.Names, j.in.LeftOut, j.in.Skipped, j.in.Broken
	result.Guesses = j.in.Guesses
	if j.opts.DryRun {
		result.Bytes = 0
		result.Preview, err = j.preview()
	}
	return result, err
}

func (j *job) preview() (*Preview, error) {
	const shown = 5
	preview := &Preview{}
	for _, s := range j.Shards {
		preview.Shards = append(preview.Shards, PreviewShard{s.Name, s.Samples, s.TarSize})
	}
	for _, e := range j.spool.Entries[:min(shown, len(j.spool.Entries))] {
		s, err := j.spool.Read(e)
		if err != nil {
			return nil, err
		}
		sizes := map[string]int64{}
		for _, f := range s.Fields {
			sizes[f.Name] = f.Size
		}
		preview.Samples = append(preview.Samples, PreviewSample{s.Key, sizes})
	}
	return preview, nil
}
