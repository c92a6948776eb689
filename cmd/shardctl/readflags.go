package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/source/textfile"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/reader"
)

// readerFlags are those that read and sync share: the order, the subset and the cache.
func readerFlags(opts *reader.Options) []cli.Flag {
	return slices.Concat([]cli.Flag{
		countFlag("batch", "`N` samples in each rank's batch", "64", &opts.BatchSize),
		seedFlag("seed", "`N` decides the order and the augmentation", &opts.Seed),
		switchFlag("no-shuffle", "read in stored order", &opts.NoShuffle),
		countFlag("lanes", "read `N` places in the data at once, over all ranks", "64", &opts.Lanes),
		countFlag("window", "shuffle over `N` blocks of 4 MiB in each lane", "1", &opts.Window),
		switchFlag("redeal", "give each rank other data in each epoch", &opts.Redeal),
		&cli.IntFlag{Name: "rank", Usage: "this process's rank `R`", DefaultText: "RANK, or Slurm's", Destination: &opts.Rank, Base: 10},
		countFlag("world-size", "the number `W` of ranks", "WORLD_SIZE, or Slurm's", &opts.WorldSize),
		textFlag("tail", "`keep`, drop or pad an epoch's last, short batch", (*string)(&opts.Tail)),
		textFlag("weights", "mix the datasets of a::b in the proportions `3,1`", nil),
		textFlag("keep-keys", "read only the keys in `FILE`, one a line", nil),
		textFlag("drop-keys", "leave out the keys in `FILE`", nil),
		textFlag("split", "read the `train` or the val side of a random split", (*string)(&opts.Split)),
		shareFlag("val-share", "the val side's `SHARE` of the samples", &opts.ValShare),
		seedFlag("split-seed", "`N` decides the split", &opts.SplitSeed),
		countFlag("epoch-steps", "an epoch of shards without an index is `N` steps", "all of them", &opts.EpochSteps),
		sizeFlag("cache-size", "the most that the cache holds, as a `SIZE`", "all but a tenth of the disk", &opts.CacheSize),
		sizeFlag("memory", "the most that buffers hold, as a `SIZE`", "1GiB, or less in a small container", &opts.Memory),
		countFlag("connections", "`N` requests at once", "tuned, from 64", &opts.Connections),
	}, cacheDirFlags(&opts.CacheDir, &opts.CacheShared), sourceFlags(&opts.S3, &opts.IndexDir))
}

// readingFlags are those that read and doctor share: readerFlags, and what becomes of the samples.
func readingFlags(opts *reader.Options, stepTime *time.Duration) []cli.Flag {
	return append(readerFlags(opts),
		textFlag("fields", "deliver only the fields `a,b`", nil),
		textFlag("image", "decode pictures by `STEPS`: decode, resize=N, center-crop=N, random-resized-crop=N, flip, normalize, grey, ignore-exif, background=RRGGBB", &opts.Image),
		textFlag("mask", "a `FIELD` that follows the picture's crop and flip", &opts.Mask),
		textFlag("dtype", "pictures come as `uint8`, float32, float16 or bfloat16", &opts.DType),
		switchFlag("channels-first", "pictures come as NCHW", &opts.ChannelsFirst),
		textFlag("mean", "normalize by the means `R,G,B` (default: ImageNet's)", nil),
		textFlag("std", "and by the standard deviations `R,G,B`", nil),
		switchFlag("decode", "parse cls, txt, json, mp, npy, npz, ten and wav, and batch the numbers", &opts.Decode),
		switchFlag("cache-decoded", "keep the result of the image steps before the first random one", &opts.CacheDecoded),
		sizeFlag("decoded-memory", "keep it in this `SIZE` of memory", "in the cache", &opts.DecodedMemory),
		countFlag("workers", "`N` decoders", "tuned", &opts.Workers),
		sizeFlag("read-ahead", "fetch this `SIZE` ahead of need", "tuned", &opts.ReadAhead),
		textFlag("device", "where batches go: `cpu`, cuda or cuda:N", &opts.Device),
		&cli.DurationFlag{Name: "step-time", Usage: "pause for `D`, such as 20ms, in place of the model's step", Destination: stepTime},
		textFlag("on-error", "`fail` at a bad sample, or skip it", nil),
		shareFlag("max-bad-share", "stop skipping past this `SHARE` of an epoch", &opts.MaxBadShare),
	)
}

// finishReaderFlags fills in what takes more than one flag's value.
func finishReaderFlags(c *cli.Context, opts *reader.Options) (err error) {
	onError := cmp.Or(c.String("on-error"), "fail")
	switch {
	case onError != "fail" && onError != "skip":
		return usagef("--on-error takes fail or skip")
	case c.Duration("step-time") < 0:
		return usagef("--step-time cannot be negative")
	}
	opts.SkipBad, opts.Fields = onError == "skip", commaList(c.String("fields"))
	for name, numbers := range map[string]*[]float32{"mean": &opts.Mean, "std": &opts.Std} {
		for _, text := range commaList(c.String(name)) {
			number, err := strconv.ParseFloat(text, 32)
			if err != nil {
				return usagef("--%s takes numbers, such as 0.5,0.5,0.5", name)
			}
			*numbers = append(*numbers, float32(number))
		}
	}
	if c.IsSet("rank") != c.IsSet("world-size") {
		rank, world, err := machine.RankFromEnv()
		if err != nil {
			return usageError{err}
		}
		if c.IsSet("rank") {
			opts.WorldSize = world
		} else {
			opts.Rank = rank
		}
	}
	for _, text := range commaList(c.String("weights")) {
		weight, err := strconv.ParseFloat(text, 64)
		if err != nil || weight <= 0 {
			return usagef("--weights takes numbers above 0, such as 3,1")
		}
		opts.Weights = append(opts.Weights, weight)
	}
	if opts.KeepKeys, err = readKeys(c.String("keep-keys")); err == nil {
		opts.DropKeys, err = readKeys(c.String("drop-keys"))
	}
	return err
}

func commaList(text string) (items []string) {
	if text == "" {
		return nil
	}
	for item := range strings.SplitSeq(text, ",") {
		items = append(items, strings.TrimSpace(item))
	}
	return items
}

// readKeys reads a key a line, from a file as any editor or spreadsheet saves it. It returns nil only for no path.
func readKeys(path string) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if data, err = textfile.Decode(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	keys := []string{}
	for line := range strings.FieldsFuncSeq(string(data), func(r rune) bool { return r == '\n' || r == '\r' || r == '\ufeff' }) {
		if line = strings.TrimSpace(line); line != "" {
			keys = append(keys, line)
		}
	}
	return keys, nil
}
