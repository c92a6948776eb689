package main

import (
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/command/indexing"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
)

func indexCommand() *cli.Command {
	config := fetch.Config{CacheDir: fetch.CacheOff, NeedsWholeSamples: true}
	flags := append(storeFlags(&config.S3),
		textFlag("out", "write to `DIR`, and not beside the shards; other commands take it as --index", &config.IndexDir),
		textFlag("cache", "the cache's `DIR`, which keeps the index of a read-only source (default: $SHARDCTL_CACHE or the user's cache folder)", nil),
		textFlag("classes-from", "name the numbers in the field cls after the classes of a `DATASET`, or a file of one name a line", nil),
		exportFlag(), jsonFlag("print the result as JSON"))
	return command("index", "SRC", "give shards a manifest and indexes, without rewriting them", "index 's3://bucket/train-{000..146}.tar'", flags, withExport(&config, func(c *cli.Context) error {
		fetcher, err := fetch.New(config)
		if err != nil {
			return err
		}
		defer fetcher.Close()
		fetcher.Stores().CacheDir = c.String("cache")
		source, err := dataset.Parse(c.Context, fetcher.Stores(), c.Args().First(), config.IndexDir)
		if err != nil {
			return err
		}
		var classes []string
		if c.IsSet("classes-from") {
			if classes, err = fetcher.ReadClasses(c.Context, c.String("classes-from"), text.Decoder{}); err != nil {
				return err
			}
		}
		bar := &progress{label: "indexing", inBytes: true}
		result, err := indexing.Index(c.Context, fetcher, source, classes, bar.update)
		bar.clear()
		return printResult(c, result, err, func() {
			printf("indexed %s in %s, %s\n", english.Plural(int(result.Samples), "sample", ""), english.Plural(result.Shards, "shard", ""), bytesText(result.Bytes))
			if len(result.KeptIn) > 0 {
				printf("the source cannot be written to, so the index is kept in the cache: %s\n", plain(strings.Join(result.KeptIn, ", ")))
			}
		})
	}))
}
