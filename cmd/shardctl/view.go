package main

import (
	"cmp"
	"log/slog"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/command/view"
	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/page"
	"github.com/shardctl/shardctl/reader"
)

func viewCommand() *cli.Command {
	var config fetch.Config
	var opts view.Options
	var views []reader.View
	flags := append([]cli.Flag{
		textFlag("out", "write the page to `FILE` (default: samples.html)", nil),
		countFlag("samples", "show `N` samples, drawn at random", "120", &opts.Samples),
		seedFlag("seed", "`N` decides which, and the augmentation", &opts.Seed),
		whereFlag(&opts.Where),
		textFlag("image", "show each picture beside results of `STEPS`, as read takes them", &opts.Image),
		viewsFlag(&views),
		textFlag("mask", "lay the mask in `FIELD` over those results", &opts.Mask),
	}, sourceFlags(&config.S3, &config.IndexDir)...)
	return command("view", "SRC", "write a page of samples, class balance and histograms to look at", "view s3://bucket/train --out train.html --image random-resized-crop=224,flip", flags, func(c *cli.Context) error {
		for _, each := range views {
			opts.Views = append(opts.Views, view.View{Name: each.Name, Steps: each.Steps})
		}
		if err := opts.Check(); err != nil {
			return usageError{err}
		}
		out := cmp.Or(c.String("out"), "samples.html")
		if err := page.CheckPath(out); err != nil {
			return err
		}
		return withKept(&config, func(c *cli.Context, fetcher *fetch.Fetcher, d fetch.Dataset, kept where.Kept) error {
			shown, err := view.Gather(c.Context, fetcher, d, kept, opts, slog.Default())
			if err == nil {
				err = shown.Save(out)
			}
			return printResult(c, nil, err, func() { printf("wrote %s with %s\n", plain(out), countText(len(shown.Cards), "sample")) })
		})(c)
	})
}
