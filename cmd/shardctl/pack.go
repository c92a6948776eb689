package main

import (
	"maps"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/dataset/keylist"
	"github.com/shardctl/shardctl/writer"
)

func packFlags(opts *writer.Options) []cli.Flag {
	return slices.Concat(
		inTopic("Shards",
			sizeFlag("shard-size", "the largest `SIZE` of a shard's tar, before compression", "256MiB", &opts.ShardSize),
			countFlag("shard-samples", "at most `N` samples in a shard", "no limit", &opts.ShardSamples),
			textFlag("compress", "`none`, gzip or zstd", (*string)(&opts.Compression)),
			seedFlag("seed", "`N` decides the shuffle", &opts.Seed),
			switchFlag("no-shuffle", "keep files in order of key, and rows and shards as they are stored", &opts.NoShuffle),
		),
		inTopic("Source",
			textFlag("from", "SRC holds `files`, shards or rows (default: guess)", (*string)(&opts.From)),
			textFlag("stem", "cut names at the `first-dot` or the last-dot (default: guess)", (*string)(&opts.Stem)),
			switchFlag("separate-pictures", "make two samples of pictures that share a stem, such as 1.jpg and 1.png", &opts.SeparatePictures),
			switchFlag("keep-together", "make one sample of such pictures or sounds, as where only some pictures have a mask", &opts.KeepTogether),
			countFlag("sequence-length", "join .npy documents into samples of `N` tokens", "as they are", &opts.SequenceLength),
			textFlag("temp-dir", "the `DIR` that holds shards, tables and compressed archives while they are shuffled (default: $TMPDIR or /tmp)", &opts.TempDir),
		),
		inTopic("Labels",
			switchFlag("classes", "number the top-level folders, and add the field cls", &opts.Classes),
			textFlag("classes-from", "take the classes and their numbers from a `DATASET`, or a file of one name a line", &opts.ClassesFrom),
			textFlag("labels", "join the rows of a CSV, TSV, JSON, JSON Lines or Parquet `FILE` to the files, as the field json", &opts.Labels),
			textFlag("labels-root", "the `DIR` that stands for SRC in the paths of --labels, if SRC was moved or renamed", &opts.LabelsRoot),
			textFlag("repeated-rows", "make a `list` of the rows that name one file, or take the first (default: refuse rows that differ)", (*string)(&opts.RepeatedRows)),
			textFlag("key-column", "the `COLUMN` that names a row's file, or is its key (default: found by its usual names)", &opts.KeyColumn),
			textFlag("class-column", "the `COLUMN` that becomes the field cls", &opts.ClassColumn),
			textFlag("caption-column", "the `COLUMN` that becomes the field txt", &opts.CaptionColumn),
		),
		inTopic("Tables", tableFlags(&opts.Header, &opts.Delimiter, &opts.Quotes, &opts.Encoding)...),
		inTopic("Choosing samples",
			textFlag("keep-keys", "pack only the keys in `FILE`, one a line", nil),
			textFlag("drop-keys", "leave out the keys in `FILE`", nil),
			whereFlag(&opts.Where),
			textFlag("fields", "pack only the fields `a,b`", nil),
			textFlag("incomplete", "`keep`, skip or fail on a sample that lacks a field which others have", (*string)(&opts.Incomplete)),
		),
		inTopic("Pictures",
			switchFlag("check", "leave out, and list, the samples with a picture that does not decode", &opts.Check),
			countFlag("resize", "shrink pictures to a short side of `N`", "as they are", &opts.Resize),
			countFlag("quality", "the quality `Q` of the JPEGs that --resize makes", "90", &opts.Quality),
			switchFlag("keep-coordinates", "let --resize shrink pictures that have boxes or points, which stay as they are", &opts.KeepCoordinates),
			switchFlag("restart-markers", "rewrite JPEGs, pixel for pixel, so that crops decode faster", &opts.RestartMarkers),
		),
		inTopic("Sound and video",
			countFlag("video-size", "store videos for training, with a short side of `N`", "as they are", &opts.VideoSize),
			&cli.Float64Flag{Name: "video-fps", Usage: "give videos `F` frames a second", DefaultText: "as they are", Destination: &opts.VideoFPS},
			countFlag("video-keyframes", "give videos that are encoded anew a key frame every `N` frames", "16", &opts.VideoKeyframes),
			countFlag("audio-rate", "resample sound to `HZ`", "as it is", &opts.AudioRate),
			textFlag("segments", "cut a sample for each row of --labels, between the seconds in the columns `START,END`", nil),
			&cli.DurationFlag{Name: "cut-every", Usage: "cut longer sounds and videos into samples of the length `D`, such as 30s", DefaultText: "no cuts", Destination: &opts.CutEvery},
		),
		inTopic("Destination",
			switchFlag("append", "add to the dataset at DEST", &opts.Append),
			switchFlag("repeat-keys", "let --append add keys that the dataset has already", &opts.RepeatKeys),
			switchFlag("overwrite", "replace the dataset at DEST", &opts.Overwrite),
			textFlag("part", "pack only the share `I/N`; shardctl index then publishes the whole", nil),
			switchFlag("no-fsync", "do not wait for a local disk, as tar does not; a crash of the machine may then damage the shards", &opts.NoFsync),
		),
		[]cli.Flag{
			switchFlag("dry-run", "show the first samples, the counts and the shards to come, and write nothing", &opts.DryRun),
			jsonFlag("print the result as JSON"),
		},
		sourceFlags(&opts.S3, &opts.IndexDir),
	)
}

func tableFlags(header *[]string, delimiter, quotes, encoding *string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "header", Usage: "the names `a,b` of the columns, for a CSV or TSV file without a header", Action: func(_ *cli.Context, names string) error {
			for name := range strings.SplitSeq(names, ",") { // an empty name counts too
				*header = append(*header, strings.TrimSpace(name))
			}
			return nil
		}},
		&cli.StringFlag{Name: "delimiter", Usage: "what separates the cells: `tab`, or one of , ; | (default: guess)", Action: func(_ *cli.Context, text string) error {
			*delimiter = strings.NewReplacer("tab", "\t", `\t`, "\t").Replace(text)
			return nil
		}},
		textFlag("quotes", "`csv` if quotes enclose cells, or text if they are part of them (default: guess)", quotes),
		textFlag("encoding", "the `NAME` of the encoding of text that is not UTF-8, such as windows-1252 or gbk", encoding),
	}
}

func finishPackFlags(c *cli.Context, opts *writer.Options) (err error) {
	if opts.Part, opts.Parts, err = parsePart(c); err != nil {
		return err
	}
	opts.Fields, opts.Segments = commaList(c.String("fields")), commaList(c.String("segments"))
	if opts.KeepKeys, err = keylist.ReadFile(c.String("keep-keys"), opts.Encoding); err == nil {
		opts.DropKeys, err = keylist.ReadFile(c.String("drop-keys"), opts.Encoding)
	}
	return err
}

func packCommand() *cli.Command {
	var opts writer.Options
	const usage = "pack a folder, an archive, tables or other shards into shards"
	return command("pack", "SRC DEST", usage, "pack photos/ s3://bucket/train --classes", packFlags(&opts), func(c *cli.Context) error {
		if err := finishPackFlags(c, &opts); err != nil {
			return err
		}
		debug.SetGCPercent(50) // the heap is mostly one list, which is cheap to mark and should not be held twice over
		scanning, packing := &progress{label: "scanning", inBytes: true}, &progress{label: "packing", inBytes: true}
		if opts.VideoSize+opts.VideoKeyframes+opts.AudioRate > 0 || opts.VideoFPS > 0 || opts.CutEvery > 0 || opts.Segments != nil {
			scanning.label = "converting"
		}
		opts.Scanning = func(found int64) { scanning.update(found, -1) }
		opts.Progress = func(done, total int64) { scanning.clear(); packing.update(done, total) }
		result, err := writer.Pack(c.Context, c.Args().Get(0), c.Args().Get(1), opts)
		scanning.clear()
		packing.clear()
		return printResult(c, packSummary(result), err, func() { printPacked(result, &opts) })
	})
}

func packSummary(result writer.Result) map[string]any {
	summary := map[string]any{
		"samples": result.Samples, "shards": result.Shards, "reused_shards": result.Reused, "bytes": result.Bytes, "tar_bytes": result.TarBytes,
		"fields": result.Fields, "classes": len(result.Classes), "left_out": result.LeftOut, "skipped": result.Skipped, "broken": append([]string{}, result.Broken...),
		"guesses": append([]string{}, result.Guesses...),
	}
	if preview := result.Preview; preview != nil {
		summary["first_samples"], summary["planned_shards"] = preview.Samples, preview.Shards
	}
	return summary
}

func printPacked(result writer.Result, opts *writer.Options) {
	verb, bytes := "packed", result.Bytes
	if opts.DryRun {
		verb, bytes = "would pack", result.TarBytes
	}
	printf("%s %s (%s) into %s, %s\n", verb, countText(result.Samples, "sample"), plain(strings.Join(slices.Sorted(maps.Keys(result.Fields)), ", ")), countText(result.Shards, "shard"), bytesText(bytes))
	printGuesses(result.Guesses)
	if result.Reused > 0 {
		printf("%d of the shards %s there already\n", result.Reused, english.PluralWord(result.Reused, "was", "were"))
	}
	if result.Skipped+len(result.Broken) > 0 {
		printf("left out %s, and %d with a broken file\n", english.Plural(result.Skipped, "incomplete sample", "incomplete samples"), len(result.Broken))
	}
	if opts.DryRun {
		printPreview(result)
	} else if opts.Parts > 0 {
		printf("shardctl index publishes the dataset once all %d parts are packed\n", opts.Parts)
	}
}

func printGuesses(guesses []string) {
	for _, guess := range guesses {
		printf("guessed  %s\n", plain(guess))
	}
}

func printPreview(result writer.Result) {
	const shown = 8
	for _, sample := range result.Preview.Samples {
		printf("sample   %s", plain(sample.Key))
		for _, field := range slices.Sorted(maps.Keys(sample.Fields)) {
			printf("  %s:%d", plain(field), sample.Fields[field])
		}
		printf("\n")
	}
	for _, field := range slices.Sorted(maps.Keys(result.Fields)) {
		printf("field    %s, in %s\n", plain(field), countText(result.Fields[field], "sample"))
	}
	if classes := result.Classes; len(classes) > 0 {
		printf("classes  %d, starting %s\n", len(classes), plain(strings.Join(classes[:min(len(classes), shown)], ", ")))
	}
	for i, shard := range result.Preview.Shards {
		if i < shown || i == result.Shards-1 {
			printf("shard    %s, %s, %s\n", shard.Name, countText(shard.Samples, "sample"), bytesText(shard.TarBytes))
		} else if i == shown {
			printf("shard    %d more\n", result.Shards-shown-1)
		}
	}
}
