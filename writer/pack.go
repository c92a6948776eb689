// Package writer packs files, archives, tables, other shards or a program's own samples into WebDataset shards, in a
// folder or on S3.
package writer

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Pack writes the samples of src as shards, their indexes and last a manifest to dest: a folder or s3://bucket/prefix.
// src is a folder or a zip or tar archive, in which the files that share a stem are a sample; or JSON Lines, Parquet or
// CSV files, in which a row is; or shards. The same input and options give the same bytes. If it is stopped, the same
// call goes on after the shards that were finished.
func Pack(ctx context.Context, src, dest string, opts Options) (Result, error) {
	var stores dataset.Stores
	defer stores.Close()
	publication, err := newPublication(ctx, &stores, dest, &opts)
	if err != nil {
		return Result{}, err
	}
	defer publication.Close(ctx)
	in := newIntake(ctx, &stores, publication)
	defer in.close()
	job := &job{publication: publication, in: in}
	if err := job.list(src); err != nil {
		return Result{}, err
	}
	if !opts.NoShuffle {
		seeded.Shuffle(seeded.New(opts.Seed+uint64(opts.Part)<<32), job.ledger.entries)
	}
	if err := job.run(ctx); err != nil {
		return Result{}, err
	}
	return job.result()
}

// list takes the source through its stages into the ledger.
func (j *job) list(src string) error {
	in, opts := j.in, j.opts
	if opts.RestartMarkers {
		if err := decode.CanAddRestartMarkers(); err != nil {
			return err
		}
	}
	if err := in.reuseClasses(); err != nil {
		return err
	}
	found, err := in.openSource(src)
	if err != nil {
		return err
	}
	selected := newSelection(in, found)
	samples := source(selected)
	if opts.SequenceLength > 0 {
		samples = &tokenSource{intake: in, documents: samples}
	}
	if opts.Check || opts.Resize > 0 || opts.RestartMarkers {
		samples = &pictureStage{intake: in, from: samples}
	}
	j.ledger = newLedger(in)
	if err := samples.each(j.ledger.add); err != nil {
		return err
	}
	if err := in.settleClasses(); err != nil {
		return err
	}
	skipped, err := selected.census.judge(opts)
	if err != nil {
		return err
	}
	in.skipped += j.ledger.drop(skipped)
	if len(j.ledger.entries) == 0 && opts.Parts < 2 {
		return fmt.Errorf("%s: no samples are left to pack", in.name)
	}
	if in.files == nil {
		j.ledger.warnOfRepeatedKeys()
	}
	return nil
}

// warnOfTinyShards catches a size that was meant as a number of samples, or of megabytes.
func (j *job) warnOfTinyShards() {
	size, shards := j.opts.ShardSize, len(j.shards)
	holdOneSample := len(j.ledger.entries) < 2*shards && j.opts.ShardSamples != 1
	if size > 0 && (size <= 10_000 || (size < 1<<20 && shards > 1 && holdOneSample)) {
		j.in.warn("--shard-size %d means %d bytes, which makes %s (write %dMB for megabytes, or --shard-samples %d for samples)", size, size, english.Plural(shards, "shard", ""), size, size)
	}
}

func (j *job) result() (_ Result, err error) {
	result := j.totals(j.ledger.fieldCounts())
	result.Classes, result.LeftOut, result.Skipped, result.Broken = j.in.classes.names, j.in.leftOut, j.in.skipped, j.in.broken
	result.Guesses = j.in.guesses
	if j.opts.DryRun {
		result.Bytes = 0
		result.Preview, err = j.preview()
	}
	return result, err
}

func (j *job) preview() (*Preview, error) {
	const shown = 5
	preview := &Preview{}
	for _, s := range j.shards {
		preview.Shards = append(preview.Shards, PreviewShard{s.Name, s.count, s.TarSize})
	}
	for _, e := range j.ledger.entries[:min(shown, len(j.ledger.entries))] {
		s, err := j.ledger.read(e)
		if err != nil {
			return nil, err
		}
		sizes := map[string]int64{}
		for _, f := range s.fields {
			sizes[f.name] = f.size
		}
		preview.Samples = append(preview.Samples, PreviewSample{s.key, sizes})
	}
	return preview, nil
}
