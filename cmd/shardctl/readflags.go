package main

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/dataset/keylist"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/reader"
)

// The topics of the reader's flags.
const (
	topicOrder    = "Order and ranks"
	topicSubset   = "Subsets and mixes"
	topicFields   = "Fields and batches"
	topicPictures = "Pictures"
	topicSpeed    = "Memory and speed"
)

// readerFlags are those that read and sync share: the order, the subset and the cache.
func readerFlags(opts *reader.Options) []cli.Flag {
	return slices.Concat(inTopic(topicOrder,
		countFlag("batch", "`N` samples in each rank's batch", "64", &opts.BatchSize),
		parsedFlag("batch-budget", "in place of --batch, batch like lengths up to a padded size of `COLUMN=N`, such as seconds=300", func(text string) error {
			name, value, _ := strings.Cut(text, "=")
			budget, err := strconv.ParseFloat(value, 64)
			opts.BatchBudget = map[string]float64{name: budget}
			if err != nil {
				return usagef("--batch-budget takes a column and a number, such as seconds=300 or length=16384")
			}
			return nil
		}),
		repeatedFlag("pack", "fill rows with the tokens of whole documents, as `FIELD=N` such as npy=4096; --batch counts rows, and the flag repeats", func(text string) error { return addPacked(text, opts) }),
		textFlag("too-long", "`split`, truncate or drop a document that is longer than a row", (*string)(&opts.TooLong)),
		textFlag("batch-by", "give each batch one value of `COLUMN`, which may be source or FIELD.shape", &opts.BatchBy),
		textFlag("balance", "repeat rare values of a column and thin common ones, as `COLUMN[:power=1]`", &opts.Balance),
		seedFlag("seed", "`N` decides the order and the augmentation", &opts.Seed),
		switchFlag("no-shuffle", "read in stored order", &opts.NoShuffle),
		countFlag("lanes", "read `N` places in the data at once, over all ranks", "64, or fewer for large row groups of Parquet", &opts.Lanes),
		countFlag("window", "shuffle over `N` blocks of 4 MiB in each lane", "1", &opts.Window),
		switchFlag("redeal", "give each rank other data in each epoch", &opts.Redeal),
		&cli.IntFlag{Name: "rank", Usage: "this process's rank `R`", DefaultText: "RANK, or Slurm's", Destination: &opts.Rank, Base: 10},
		countFlag("world-size", "the number `W` of ranks", "WORLD_SIZE, or Slurm's", &opts.WorldSize),
		textFlag("tail", "`keep`, drop or pad an epoch's last, short batch", (*string)(&opts.Tail)),
		countFlag("repeats", "deliver each sample `N` times an epoch, each with its own augmentation", "1", &opts.Repeats),
		countFlag("epoch-steps", "an epoch is `N` steps, and goes on where the last one stopped", "each sample once", &opts.EpochSteps),
	), inTopic(topicSubset,
		numbersFlag("weights", "mix the datasets of a::b in the proportions `3,1`", "numbers above 0, such as 3,1", 0, &opts.Weights),
		repeatedFlag("join", "add the fields of the dataset `SRC2` by key; the flag repeats", func(text string) error { opts.Join = append(opts.Join, text); return nil }),
		keysFlag("keep-keys", "read only the keys in `FILE`, one a line", &opts.KeepKeys),
		keysFlag("drop-keys", "leave out the keys in `FILE`", &opts.DropKeys),
		whereFlag(&opts.Where),
		textFlag("split", "read the `train` or the val side of a random split", (*string)(&opts.Split)),
		shareFlag("val-share", "the val side's `SHARE` of the samples", &opts.ValShare),
		seedFlag("split-seed", "`N` decides the split", &opts.SplitSeed),
		textFlag("split-by", "a sample's `key` decides its side, or its position, which gives exact shares but changes with appends and repacking", (*string)(&opts.SplitBy)),
	), inTopic(topicPictures,
		textFlag("image", "decode pictures by `STEPS`, such as random-resized-crop=224,flip,normalize", &opts.Image),
	), inTopic(topicSpeed,
		sizeFlag("memory", "the most that buffers hold, as a `SIZE`", "1GiB, or what the cores and batches need", &opts.Memory),
		countFlag("connections", "`N` requests at once", "tuned, from 64", &opts.Connections),
	), inTopic(topicCache,
		sizeFlag("cache-size", "the most that the cache holds, as a `SIZE`", "all but a tenth of the disk", &opts.CacheSize),
	), cacheDirFlags(&opts.CacheDir, &opts.CacheShared), sourceFlags(&opts.S3, &opts.IndexDir))
}

// readingFlags are those that read and doctor share: readerFlags, and what becomes of the samples.
func readingFlags(opts *reader.Options, stepTime *time.Duration) []cli.Flag {
	return slices.Concat(readerFlags(opts), inTopic(topicFields,
		parsedFlag("fields", "deliver only the fields `a,b`", func(text string) error { opts.Fields = commaList(text); return nil }),
		switchFlag("decode", "parse cls, txt, json, mp, npy, npz, ten and wav, and batch the numbers", &opts.Decode),
		parsedFlag("pad-value", "pad arrays with this `NUMBER`, or each with its own, as in npy=1,labels.npy=-100 (default: 0)", func(text string) error { return parsePadValues(text, opts) }),
		textFlag("device", "where batches go: `cpu`, cuda or cuda:N", &opts.Device),
		parsedFlag("on-error", "`fail` at a bad sample, or skip it", func(text string) error {
			opts.SkipBad = text == "skip"
			if !opts.SkipBad && text != "fail" && text != "" {
				return usagef("--on-error takes fail or skip")
			}
			return nil
		}),
		shareFlag("max-bad-share", "stop skipping past this `SHARE` of an epoch", &opts.MaxBadShare),
		textFlag("padding", "`fill` the place of a skipped sample with a copy of another, or drop it", (*string)(&opts.Padding)),
	), inTopic(topicPictures,
		viewsFlag(&opts.Views),
		textFlag("decode-on", "where pictures are decoded and their steps run: `cpu` or gpu", &opts.DecodeOn),
		sizeFlag("gpu-decode-memory", "decode in this `SIZE` of the GPU's memory", "1GiB", &opts.GPUDecodeMemory),
		switchFlag("geometry", "add the tensors image.geometry and image.matrix, which say where each crop lies", &opts.Geometry),
		textFlag("mask", "a `FIELD` that follows the picture's crop and flip", &opts.Mask),
		textFlag("dtype", "pictures come as `uint8`, float32, float16 or bfloat16", &opts.DType),
		switchFlag("channels-first", "pictures come as NCHW", &opts.ChannelsFirst),
		numbersFlag("mean", "normalize by the means `R,G,B` (default: ImageNet's)", "numbers, such as 0.5,0.5,0.5", math.Inf(-1), &opts.Mean),
		numbersFlag("std", "and by the standard deviations `R,G,B`", "numbers, such as 0.5,0.5,0.5", math.Inf(-1), &opts.Std),
		textFlag("audio", "decode sound by `STEPS`, such as mono,resample=16000,log-mel=80", &opts.Audio),
		textFlag("noise", "the dataset `SRC` of sounds that the audio step add-noise draws from", &opts.Noise),
		textFlag("video", "decode a clip of each video by `STEPS`, such as clip=16:stride=4,random-resized-crop=224", &opts.Video),
	), inTopic(topicCache,
		switchFlag("cache-decoded", "keep the result of the image or audio steps before the first random one, or else whole pictures", &opts.CacheDecoded),
		sizeFlag("decoded-memory", "keep it in this `SIZE` of memory", "in the cache", &opts.DecodedMemory),
	), inTopic(topicSpeed,
		countFlag("workers", "`N` decoders", "tuned", &opts.Workers),
		sizeFlag("read-ahead", "fetch this `SIZE` ahead of need", "tuned", &opts.ReadAhead),
		&cli.DurationFlag{Name: "step-time", Usage: "pause for `D`, such as 20ms, in place of the model's step", Destination: stepTime},
	))
}

// parsedFlag hands its text to parse, if it is given.
func parsedFlag(name, usage string, parse func(text string) error) cli.Flag {
	return &cli.StringFlag{Name: name, Usage: usage, Action: func(_ *cli.Context, text string) error { return parse(text) }}
}

func numbersFlag[T float32 | float64](name, usage, takes string, above float64, numbers *[]T) cli.Flag {
	return parsedFlag(name, usage, func(text string) error {
		for _, item := range commaList(text) {
			number, err := strconv.ParseFloat(item, reflect.TypeFor[T]().Bits())
			if err != nil || number <= above {
				return usagef("--%s takes %s", name, takes)
			}
			*numbers = append(*numbers, T(number))
		}
		return nil
	})
}

func keysFlag(name, usage string, keys *[]string) cli.Flag {
	return parsedFlag(name, usage, func(path string) (err error) {
		*keys, err = keylist.ReadFile(path, "")
		return err
	})
}

// repeatedFlag hands each of its texts to add whole, since they may have commas.
func repeatedFlag(name, usage string, add func(text string) error) cli.Flag {
	return &cli.GenericFlag{Name: name, Usage: usage, Value: adder(add)}
}

type adder func(text string) error

func (adder) String() string          { return "" }
func (a adder) Set(text string) error { return a(text) }

func addPacked(text string, opts *reader.Options) error {
	field, value, _ := strings.Cut(text, "=")
	tokens, err := strconv.Atoi(value)
	if err != nil {
		return errors.New("--pack takes a field and the tokens in a row, such as npy=4096")
	}
	if _, isRepeated := opts.Pack[field]; isRepeated {
		return fmt.Errorf("--pack names %s twice", field)
	}
	if opts.Pack == nil {
		opts.Pack, opts.PackFirst = map[string]int{}, field
	}
	opts.Pack[field] = tokens
	return nil
}

func viewsFlag(views *[]reader.View) cli.Flag {
	const usage = "`NAME*K=STEPS` makes the tensor NAME of K views of each picture; *K is optional, and the flag repeats"
	return repeatedFlag("view", usage, func(text string) error { return addView(text, views) })
}

func addView(text string, views *[]reader.View) (err error) {
	const most = 1024
	head, steps, hasSteps := strings.Cut(text, "=")
	name, times, isStacked := strings.Cut(head, "*")
	count := 1
	if isStacked {
		count, err = strconv.Atoi(times)
	}
	if !hasSteps || err != nil || count < 1 || count > most {
		return fmt.Errorf("not NAME=STEPS or NAME*K=STEPS with K from 1 to %d, as in 'local*8=random-resized-crop=96,flip'", most)
	}
	*views = append(*views, reader.View{Name: name, Steps: slices.Repeat([]string{steps}, count), Stacked: isStacked})
	return nil
}

func parsePadValues(text string, opts *reader.Options) error {
	opts.PadValues = map[string]float64{}
	for _, item := range commaList(text) {
		cut := strings.LastIndexByte(item, '=')
		value, err := strconv.ParseFloat(item[cut+1:], 64)
		switch {
		case err != nil:
			return usagef("--pad-value takes a number, or a list such as npy=1,labels.npy=-100")
		case cut < 0:
			opts.PadValue = value
		default:
			opts.PadValues[item[:cut]] = value
		}
	}
	return nil
}

// finishReaderFlags fills in what takes more than one flag's value.
func finishReaderFlags(c *cli.Context, opts *reader.Options) error {
	if c.Duration("step-time") < 0 {
		return usagef("--step-time cannot be negative")
	}
	if c.IsSet("batch") && c.IsSet("batch-budget") {
		return usagef("--batch-budget takes the place of --batch, so give one of them")
	}
	if c.IsSet("rank") == c.IsSet("world-size") {
		return nil
	}
	rank, world, err := machine.RankFromEnv()
	switch {
	case err != nil:
		return usageError{err}
	case c.IsSet("rank"):
		opts.WorldSize = world
	default:
		opts.Rank = rank
	}
	return nil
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
