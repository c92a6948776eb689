// Package writer packs a folder of files, or a program's own samples, into WebDataset shards, in a folder or on S3.
package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/seeded"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/tarshard"
)

// Options configures Pack and Create. The zero value writes shuffled, uncompressed shards of 256 MiB.
type Options struct {
	// ShardSize bounds a shard's tar, headers included and before compression; a larger sample gets a shard to itself.
	// ShardSamples bounds its samples. With neither, ShardSize is 256 MiB.
	ShardSize    int64
	ShardSamples int
	Compression  tarshard.Compression

	Seed      uint64
	NoShuffle bool
	// Classes numbers the source's top-level folders in sorted order, and gives each sample its folder's as "cls".
	Classes bool
	// Stem says where a name with several dots is cut into key and field. The default guesses; see docs/pack.md.
	Stem Stem

	// Append adds to the dataset at the destination, and Overwrite replaces it. Without either, a destination that holds
	// anything else is refused.
	Append, Overwrite bool
	// DryRun works out the result and writes nothing.
	DryRun bool

	// Progress, unless nil, is told the bytes of tar packed so far and in all. Calls never overlap.
	Progress func(done, total int64)
	S3       s3.Options
	// Logger takes warnings. nil means slog.Default.
	Logger *slog.Logger
}

// Stem is a rule for cutting a file's name.
type Stem string

// The rules.
const (
	FirstDot Stem = "first-dot" // 7.seg.png is the field seg.png of 7, as in webdataset
	LastDot  Stem = "last-dot"  // it is the field png of 7_seg
)

// Result describes what was packed, without what an Append found.
type Result struct {
	Samples int64
	Shards  int
	// Reused counts the shards that an earlier run of the same pack had finished.
	Reused int
	// TarBytes is the shards' size before compression, and Bytes after it. A dry run leaves Bytes 0.
	TarBytes, Bytes int64
	// Fields counts the samples that have each field.
	Fields map[string]int64
	// LeftOut counts the hidden files, system files and files without an extension.
	LeftOut int
}

// ErrOptions wraps the errors that Pack finds in Options alone.
var ErrOptions = errors.New("bad setting")

func (o *Options) complete() error {
	if o.ShardSize == 0 && o.ShardSamples == 0 {
		o.ShardSize = 256 << 20
	}
	o.Compression, o.Logger = cmp.Or(o.Compression, tarshard.None), cmp.Or(o.Logger, slog.Default())
	if o.Progress == nil {
		o.Progress = func(int64, int64) {}
	}
	switch {
	case o.ShardSize < 0 || o.ShardSamples < 0:
		return errors.New("a shard's size and samples cannot be negative")
	case o.Compression.Extension() == "":
		return fmt.Errorf("unknown compression %q (use none, gzip or zstd)", o.Compression)
	case o.Stem != "" && o.Stem != FirstDot && o.Stem != LastDot:
		return fmt.Errorf("unknown stem rule %q (use first-dot or last-dot)", o.Stem)
	case o.Append && o.Overwrite:
		return errors.New("--append and --overwrite exclude each other")
	}
	return nil
}

// Pack makes a sample of each group of files in the folder src that share a stem, and writes shards, their indexes
// and last a manifest to dest: a folder or s3://bucket/prefix. The same input and options give the same bytes. If it
// is stopped, the same call goes on after the shards that were finished.
func Pack(ctx context.Context, src, dest string, opts Options) (Result, error) {
	var stores dataset.Stores
	defer stores.Close()
	publication, err := newPublication(ctx, &stores, dest, &opts)
	if err != nil {
		return Result{}, err
	}
	source, err := listFolder(ctx, src, publication.target.Place, &opts, publication.base.Classes)
	if err != nil {
		return Result{}, err
	}
	if !opts.NoShuffle {
		seeded.Shuffle(seeded.New(opts.Seed), source.samples)
	}
	job := &job{publication: publication, source: source}
	job.plan()
	warnOfMissingFields(source, job.result(), opts.Logger)
	if err := job.run(ctx); err != nil {
		return Result{}, err
	}
	return job.result(), nil
}

func warnOfMissingFields(source *source, result Result, log *slog.Logger) {
	warningsLeft := 8
	for _, field := range slices.Sorted(maps.Keys(result.Fields)) {
		having := result.Fields[field]
		if having == result.Samples {
			continue
		}
		if warningsLeft--; warningsLeft < 0 {
			log.Warn("more fields are missing from some samples (shardctl info counts them)")
			return
		}
		isRare := having <= result.Samples/2
		example := source.samples[slices.IndexFunc(source.samples, func(s sample) bool { return s.has(field) == isRare })].key
		if isRare {
			log.Warn(fmt.Sprintf("only %d of %d samples have the field %s, such as %q", having, result.Samples, field, example))
		} else {
			log.Warn(fmt.Sprintf("%d of %d samples lack the field %s, such as %q", result.Samples-having, result.Samples, field, example))
		}
	}
}
