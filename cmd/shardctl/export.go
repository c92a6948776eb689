package main

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/command/export"
	"github.com/shardctl/shardctl/internal/fetch"
)

func exportFlag() cli.Flag {
	return textFlag("export", "write the count or index files that `TOOL` wants: "+strings.Join(export.Formats(), ", "), nil)
}

// withExport adds --export to the action of index, which then runs only for shards that need it.
func withExport(config *fetch.Config, index cli.ActionFunc) cli.ActionFunc {
	return func(c *cli.Context) error {
		if !c.IsSet("export") {
			return index(c)
		}
		format := c.String("export")
		if !slices.Contains(export.Formats(), format) {
			return usagef("--export takes one of %s", strings.Join(export.Formats(), ", "))
		}
		if !isWhollyIndexed(c, *config) {
			if err := index(c); err != nil {
				return err
			}
		}
		return withSource(c, *config, func(_ *fetch.Fetcher, d fetch.Dataset) error {
			files, err := export.Write(c.Context, d.Dataset, format, slog.Default())
			switch {
			case err != nil:
				return err
			case c.Bool("json"):
				samples, _ := d.Totals()
				return printJSON(map[string]any{"export": format, "files": files, "shards": len(d.Shards), "samples": samples})
			case len(files) > 1:
				printf("wrote %s and %d more for %s\n", plain(files[0]), len(files)-1, format)
			default:
				printf("wrote %s for %s\n", plain(files[0]), format)
			}
			return nil
		})
	}
}

// isWhollyIndexed is false after any error, since indexing then fixes the cause or reports it.
func isWhollyIndexed(c *cli.Context, config fetch.Config) (whole bool) {
	config.Log = slog.New(slog.DiscardHandler)
	_ = withSource(c, config, func(_ *fetch.Fetcher, d fetch.Dataset) error {
		whole = d.Indexed && !hasUnlistedShards(c.Context, d)
		return nil
	})
	return whole
}

func hasUnlistedShards(ctx context.Context, d fetch.Dataset) bool {
	d.Source.IgnoreManifests = true
	found, err := d.Source.Resolve(ctx)
	return err == nil && len(found.Shards) > len(d.Shards)
}
