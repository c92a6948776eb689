package main

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/fetch"
)

func lsCommand() *cli.Command {
	var config fetch.Config
	flags := append(sourceFlags(&config.S3, &config.IndexDir), jsonFlag("print a line of JSON for each sample"))
	return command("ls", "SRC", "list the samples in stored order", "ls s3://bucket/train --json", flags, func(c *cli.Context) error {
		return withSource(c, config, func(fetcher *fetch.Fetcher, d fetch.Dataset) error {
			asJSON := c.Bool("json")
			for sample, err := range fetcher.List(c.Context, d.Dataset) {
				if err == nil {
					err = printSample(sample, d.Shards[sample.Shard].Name, asJSON)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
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

// summary is what info prints.
type summary struct {
	Source  string           `json:"source"`
	Version string           `json:"version"`
	Indexed bool             `json:"indexed"`
	Shards  int              `json:"shards"`
	Samples int64            `json:"samples"`
	Bytes   int64            `json:"bytes"`
	Fields  map[string]int64 `json:"fields"`
	Classes []string         `json:"classes,omitempty"`
}

func infoCommand() *cli.Command {
	var config fetch.Config
	flags := append(sourceFlags(&config.S3, &config.IndexDir), jsonFlag("print the summary as JSON"))
	return command("info", "SRC", "summarize a dataset (shards without an index are read to count them)", "info s3://bucket/train", flags, func(c *cli.Context) error {
		return withSource(c, config, func(fetcher *fetch.Fetcher, d fetch.Dataset) (err error) {
			s := summary{Source: d.Source.Name, Version: d.Version(), Indexed: d.Indexed, Shards: len(d.Shards), Classes: d.Classes}
			_, s.Bytes = d.Totals()
			if s.Samples, s.Fields, err = fetcher.Count(c.Context, d.Dataset); err != nil {
				return err
			}
			if c.Bool("json") {
				return printJSON(s)
			}
			s.print()
			return nil
		})
	})
}

func (s *summary) print() {
	printf("source   %s\nversion  %.12s\nsamples  %d\nshards   %d, %s\n", plain(s.Source), s.Version, s.Samples, s.Shards, bytesText(s.Bytes))
	printf("index    %s\n", map[bool]string{true: "yes", false: "no (shardctl index adds checksums, an exact order and resuming)"}[s.Indexed])
	for _, field := range slices.Sorted(maps.Keys(s.Fields)) {
		printf("field    %s, in %d samples\n", plain(field), s.Fields[field])
	}
	if shown := s.Classes[:min(len(s.Classes), 8)]; len(shown) > 0 {
		printf("classes  %d, starting %s\n", len(s.Classes), plain(strings.Join(shown, ", ")))
	}
}
