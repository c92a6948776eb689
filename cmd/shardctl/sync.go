package main

import (
	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/command/mirror"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/localcache"
	"github.com/shardctl/shardctl/reader"
)

func syncCommand() *cli.Command {
	var opts reader.Options
	var share reader.SyncOptions
	flags := append(readerFlags(&opts),
		countFlag("ranks", "stage the shares of `N` ranks, from --rank on: those of one node", "1", &share.Ranks),
		textFlag("to", "make a plain copy in `DEST`, a folder or an s3://, gs:// or az:// URL, in place of staging", nil),
		jsonFlag("print the result as JSON"),
	)
	return command("sync", "SRC", "stage shards in the cache", "sync s3://bucket/train --cache /nvme/cache", flags, func(c *cli.Context) error {
		bar := &progress{label: "fetching", inBytes: true}
		share.Progress = bar.update
		var synced reader.Synced
		var err error
		if c.IsSet("to") {
			synced, err = copyTo(c, opts, bar)
		} else {
			synced, err = stage(c, opts, share)
		}
		bar.clear()
		switch {
		case err != nil:
			return err
		case c.Bool("json"):
			return printJSON(map[string]int64{"bytes": synced.Bytes, "fetched_bytes": synced.Fetched})
		case synced.Fetched == 0:
			printf("up to date: %s\n", bytesText(synced.Bytes))
		default:
			printf("fetched %s of %s\n", bytesText(synced.Fetched), bytesText(synced.Bytes))
		}
		return nil
	})
}

func stage(c *cli.Context, opts reader.Options, share reader.SyncOptions) (_ reader.Synced, err error) {
	if opts.CacheDir == reader.CacheOff {
		return reader.Synced{}, usagef("sync needs a cache, or --to DIR")
	}
	if opts.CacheDir == "" { // naming it stages local shards too
		if opts.CacheDir, err = localcache.DefaultDir(); err != nil {
			return reader.Synced{}, err
		}
	}
	if err := finishReaderFlags(c, &opts); err != nil {
		return reader.Synced{}, err
	}
	if !c.IsSet("memory") { // staging holds no window
		opts.Memory = 1 << 50
	}
	r, err := reader.Open(c.Context, c.Args().First(), opts)
	if err != nil {
		return reader.Synced{}, err
	}
	defer r.Close()
	return r.Sync(c.Context, share)
}

func copyTo(c *cli.Context, opts reader.Options, bar *progress) (synced reader.Synced, err error) {
	for _, name := range []string{"rank", "world-size", "ranks", "keep-keys", "drop-keys", "split", "weights", "where"} {
		if c.IsSet(name) {
			return synced, usagef("--to copies whole shards, so it does not go with --%s", name)
		}
	}
	err = withSource(c, fetch.Config{S3: opts.S3, IndexDir: opts.IndexDir, Connections: opts.Connections, AsStored: true}, func(fetcher *fetch.Fetcher, d fetch.Dataset) error {
		result, err := mirror.Copy(c.Context, fetcher, d, c.String("to"), bar.update)
		synced = reader.Synced(result)
		return err
	})
	return synced, err
}
