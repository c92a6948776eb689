package main

import (
	"errors"
	"log/slog"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/command/verify"
	"github.com/shardctl/shardctl/internal/fetch"
)

func verifyCommand() *cli.Command {
	var config fetch.Config
	flags := append(sourceFlags(&config.S3, &config.IndexDir), switchFlag("decode", "decode every picture too", nil), jsonFlag("print the report as JSON"))
	return command("verify", "SRC", "read every byte, and report what is wrong", "verify s3://bucket/train --decode", flags, func(c *cli.Context) error {
		return withSource(c, config, func(fetcher *fetch.Fetcher, d fetch.Dataset) error {
			bar := &progress{label: "verifying", inBytes: true}
			report, err := verify.Dataset(c.Context, fetcher, d.Dataset, c.Bool("decode"), slog.Default(), bar.update)
			if bar.clear(); err != nil {
				return err
			}
			if c.Bool("json") {
				err = printJSON(report)
			} else {
				printReport(report)
			}
			if len(report.Problems) > 0 {
				return errors.New("the dataset has problems, such as " + report.Problems[0].Examples[0])
			}
			return err
		})
	})
}

func printReport(report verify.Report) {
	printf("read %d samples in %d shards%s\n", report.Samples, report.Shards, map[bool]string{false: ", which have no index and so no checksums"}[report.Indexed])
	for _, problem := range report.Problems {
		printf("%s: %d\n", problem.Kind, problem.Count)
		for _, example := range problem.Examples {
			printf("  %s\n", plain(example))
		}
	}
	if len(report.Problems) == 0 {
		printf("no problems\n")
	}
}
