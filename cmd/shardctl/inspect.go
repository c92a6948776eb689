package main

import (
	"fmt"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/command/inspect"
	"github.com/shardctl/shardctl/internal/command/unpack"
	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/fetch"
)

func lsCommand() *cli.Command {
	var config fetch.Config
	flags := append(sourceFlags(&config.S3, &config.IndexDir), whereFlag(nil), jsonFlag("print a line of JSON for each sample"))
	return command("ls", "SRC", "list the samples in stored order", "ls s3://bucket/train --json", flags, withKept(&config, func(c *cli.Context, fetcher *fetch.Fetcher, d fetch.Dataset, kept where.Kept) error {
		asJSON := c.Bool("json")
		for sample, err := range fetcher.List(c.Context, d.Dataset) {
			if err == nil && kept.Has(sample.Shard, sample.Place) {
				err = printSample(sample, d.Shards[sample.Shard].Name, asJSON)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}))
}

func printSample(sample fetch.Listed, shard string, asJSON bool) error {
	if asJSON {
		fields := make(map[string]int64, len(sample.Members))
		for _, member := range sample.Members {
			fields[member.Field] = member.Size
		}
		return printJSON(struct {
			Key    string           `json:"key"`
			Shard  string           `json:"shard"`
			Fields map[string]int64 `json:"fields"`
		}{sample.Key, shard, fields})
	}
	printf("%s\t%s", plain(sample.Key), plain(shard))
	for _, member := range sample.Members {
		printf("\t%s:%d", plain(member.Field), member.Size)
	}
	return stdout.WriteByte('\n')
}

func catCommand() *cli.Command {
	var config fetch.Config
	return command("cat", "SRC KEY.FIELD", "print one field of one sample", "cat s3://bucket/train n0144/77.jpg > 77.jpg", sourceFlags(&config.S3, &config.IndexDir), func(c *cli.Context) error {
		folder, base := path.Split(c.Args().Get(1))
		stem, field, ok := strings.Cut(base, ".")
		if !ok {
			return usagef("%q is not KEY.FIELD, such as 77.jpg", c.Args().Get(1))
		}
		return withSource(c, config, func(fetcher *fetch.Fetcher, d fetch.Dataset) error {
			sample, err := fetcher.Find(c.Context, d.Dataset, folder+stem)
			if err != nil {
				return err
			}
			data, has := sample.Field(strings.ToLower(field))
			if !has {
				var names []string
				for _, field := range sample.Fields {
					names = append(names, field.Name)
				}
				return fmt.Errorf("sample %q has no field %s, only %s", sample.Key, field, strings.Join(names, ", "))
			}
			_, err = stdout.Write(data)
			return err
		})
	})
}

func unpackCommand() *cli.Command {
	var config fetch.Config
	flags := append(sourceFlags(&config.S3, &config.IndexDir), whereFlag(nil), jsonFlag("print the result as JSON"))
	return command("unpack", "SRC DIR", "write every sample's files into a folder", "unpack s3://bucket/train/shard-000000.tar files/", flags, withKept(&config, func(c *cli.Context, fetcher *fetch.Fetcher, d fetch.Dataset, kept where.Kept) error {
		dir := c.Args().Get(1)
		if dir == "" || strings.Contains(dir, "://") {
			return usagef("unpack writes to a local folder")
		}
		bar := &progress{label: "unpacking", inBytes: true}
		result, err := unpack.Dataset(c.Context, fetcher, d.Dataset, kept, dir, slog.Default(), bar.update)
		bar.clear()
		return printResult(c, result, err, func() {
			printf("unpacked %s into %s, %s\n", countText(result.Samples, "sample"), countText(result.Files, "file"), bytesText(result.Bytes))
		})
	}))
}

func infoCommand() *cli.Command {
	var config fetch.Config
	flags := append(sourceFlags(&config.S3, &config.IndexDir), whereFlag(nil), jsonFlag("print the summary as JSON"))
	return command("info", "SRC", "summarize a dataset (shards without an index are read to count them)", "info s3://bucket/train", flags, withKept(&config, func(c *cli.Context, fetcher *fetch.Fetcher, d fetch.Dataset, kept where.Kept) error {
		summary, err := inspect.Summarize(c.Context, fetcher, d, kept)
		return printResult(c, summary, err, func() { printSummary(summary) })
	}))
}

func printSummary(s inspect.Summary) {
	printf("source   %s\nversion  %.12s\nsamples  %d\nsize     %s", plain(s.Source), s.Version, s.Samples, bytesText(s.Bytes))
	if s.TarBytes > s.Bytes {
		printf(", %s before compression", bytesText(s.TarBytes))
	}
	printf("\nshards   %d, of %s\n", s.Shards, s.ShardSizes)
	if s.Hours > 0 {
		printf("hours    %.2f (%v)\n", s.Hours, time.Duration(s.Hours*float64(time.Hour)).Round(time.Second))
	}
	printf("index    %s\n", map[bool]string{true: "yes", false: "no (shardctl index adds checksums, an exact order and resuming)"}[s.Indexed])
	for _, field := range slices.Sorted(maps.Keys(s.Fields)) {
		printf("field    %s", plain(field))
		if s.Fields[field] > 0 {
			printf(", in %s", countText(s.Fields[field], "sample"))
		}
		if sizes, measured := s.FieldSizes[field]; measured {
			printf(": %s%s", sizes, map[bool]string{true: fmt.Sprintf(" in the first %d", s.Measured)}[s.Measured < s.Samples])
		}
		printf("\n")
	}
	printColumns(s.Columns)
	if s.ColumnsNote != "" {
		printf("columns  %s\n", s.ColumnsNote)
	}
	if shown := s.Classes[:min(len(s.Classes), 8)]; len(shown) > 0 {
		printf("classes  %d: %s%s\n", len(s.Classes), plain(strings.Join(shown, ", ")), map[bool]string{true: ", …"}[len(shown) < len(s.Classes)])
	}
	for _, warning := range s.Warnings {
		printf("warning  %s\n", warning)
	}
}
