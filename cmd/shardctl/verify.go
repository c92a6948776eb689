package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/command/verify"
	"github.com/shardctl/shardctl/internal/fetch"
)

func verifyCommand() *cli.Command {
	var config fetch.Config
	var opts verify.Options
	flags := append(sourceFlags(&config.S3, &config.IndexDir),
		switchFlag("decode", "decode every picture, sound and video too", &opts.Decode),
		textFlag("optional-fields", "allow samples to lack the fields `a,b`", nil),
		jsonFlag("print the report as JSON"),
	)
	return command("verify", "SRC", "read every byte, and report what is wrong", "verify s3://bucket/train --decode", flags, func(c *cli.Context) error {
		opts.OptionalFields = commaList(strings.ToLower(c.String("optional-fields")))
		return withSource(c, config, func(fetcher *fetch.Fetcher, d fetch.Dataset) error {
			bar := &progress{label: "verifying", inBytes: true}
			report, err := verify.Dataset(c.Context, fetcher, d.Dataset, opts, slog.Default(), bar.update)
			bar.clear()
			return cmp.Or(printResult(c, report, err, func() { printReport(report) }), verdict(report))
		})
	})
}

// verdict is the error that the command ends with, if any.
func verdict(report verify.Report) error {
	switch {
	case len(report.Problems) == 0:
		return nil
	case report.Intact:
		return fmt.Errorf("nothing is damaged, but a field is missing from %s (if that is expected, pass --optional-fields %s)",
			countText(report.Problems[0].Count, "sample"), shellWord(strings.Join(report.MissingFields, ",")))
	}
	return errors.New("the dataset has problems, such as " + report.Problems[0].Examples[0])
}

func printReport(report verify.Report) {
	printf("read %s in %s%s\n", countText(report.Samples, "sample"), countText(report.Shards, "shard"), map[bool]string{false: ", with no index and so no checksums"}[report.Indexed])
	for _, problem := range report.Problems {
		printf("%s: %d\n", problem.Kind, problem.Count)
		for _, example := range problem.Examples {
			printf("  %s\n", plain(example))
		}
	}
	if len(report.Problems) == 0 {
		printf("no problems\n")
	} else if report.Intact {
		printf("no damage\n")
	}
}
