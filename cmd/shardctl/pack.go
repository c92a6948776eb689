package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/writer"
)

func packCommand() *cli.Command {
	var opts writer.Options
	flags := append([]cli.Flag{
		sizeFlag("shard-size", "the largest `SIZE` of a shard's tar, before compression", "256MiB", &opts.ShardSize),
		countFlag("shard-samples", "at most `N` samples in a shard", "no limit", &opts.ShardSamples),
		textFlag("compress", "`none`, gzip or zstd", (*string)(&opts.Compression)),
		seedFlag("seed", "`N` decides the shuffle", &opts.Seed),
		switchFlag("no-shuffle", "keep the samples in order of key", &opts.NoShuffle),
		switchFlag("classes", "number the top-level folders, and add the field cls", &opts.Classes),
		textFlag("stem", "cut names at the `first-dot` or the last-dot (default: guess)", (*string)(&opts.Stem)),
		switchFlag("append", "add to the dataset at DEST", &opts.Append),
		switchFlag("overwrite", "replace the dataset at DEST", &opts.Overwrite),
		switchFlag("dry-run", "tell what would be packed, and write nothing", &opts.DryRun),
		jsonFlag("print the result as JSON"),
	}, storeFlags(&opts.S3)...)
	return command("pack", "SRC DEST", "pack a folder of files into shards", "pack photos/ s3://bucket/train --classes", flags, func(c *cli.Context) error {
		bar := &progress{label: "packing", inBytes: true}
		opts.Progress = bar.update
		result, err := writer.Pack(c.Context, c.Args().Get(0), c.Args().Get(1), opts)
		if bar.clear(); err != nil {
			return err
		}
		if c.Bool("json") {
			return printJSON(map[string]any{
				"samples": result.Samples, "shards": result.Shards, "reused_shards": result.Reused, "bytes": result.Bytes,
				"tar_bytes": result.TarBytes, "fields": result.Fields, "left_out": result.LeftOut,
			})
		}
		verb, bytes := "packed", result.Bytes
		if opts.DryRun {
			verb, bytes = "would pack", result.TarBytes
		}
		printf("%s %d samples (%s) into %d shards, %s\n", verb, result.Samples, plain(strings.Join(slices.Sorted(maps.Keys(result.Fields)), ", ")), result.Shards, bytesText(bytes))
		if result.Reused > 0 {
			printf("%d of the shards were there already\n", result.Reused)
		}
		return nil
	})
}
