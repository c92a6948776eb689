package main

import (
	"time"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/localcache"
)

func cacheCommand() *cli.Command {
	var dir string
	var opts localcache.Options
	var keep int64
	withCache := func(use func(*cli.Context, *localcache.Cache) error) cli.ActionFunc {
		return func(c *cli.Context) (err error) {
			if dir == "" {
				if dir, err = localcache.DefaultDir(); err != nil {
					return err
				}
			}
			cache, err := localcache.Open(dir, opts)
			if err != nil {
				return err
			}
			defer cache.Close()
			return use(c, cache.WithContext(c.Context))
		}
	}
	keepFlag := &cli.GenericFlag{Name: "cache-size", Usage: "stop once the cache holds at most `SIZE`", DefaultText: "0", Value: size{&keep, true}}
	return &cli.Command{Name: "cache", Usage: "look at the cache, or shrink it", Action: needCommand, OnUsageError: onUsageError, Subcommands: []*cli.Command{
		command("ls", "", "list the datasets in the cache", "cache ls --cache /nvme/cache",
			append(cacheDirFlags(&dir, &opts.Shared), jsonFlag("print a line of JSON for each dataset")), withCache(listCache)),
		command("prune", "", "delete the datasets that are not in use, staged ones last", "cache prune --cache-size 100GB",
			append(cacheDirFlags(&dir, &opts.Shared), keepFlag), withCache(func(_ *cli.Context, cache *localcache.Cache) error {
				freed, err := cache.Prune(keep)
				if err == nil {
					printf("freed %s\n", bytesText(freed))
				}
				return err
			})),
	}}
}

func listCache(c *cli.Context, cache *localcache.Cache) error {
	for _, usage := range cache.List() {
		if c.Bool("json") {
			if err := printJSON(map[string]any{
				"source": usage.Source, "version": usage.Version, "bytes": usage.Bytes, "staged": usage.Pinned, "in_use": usage.InUse, "last_used": usage.LastUsed,
			}); err != nil {
				return err
			}
			continue
		}
		state := map[bool]string{false: "cached", true: "staged"}[usage.Pinned] + map[bool]string{true: ", in use"}[usage.InUse]
		printf("%8s  %-14s  %s  %.12s  %s\n", bytesText(usage.Bytes), state, usage.LastUsed.Format(time.DateTime), usage.Version, plain(usage.Source))
	}
	return nil
}
