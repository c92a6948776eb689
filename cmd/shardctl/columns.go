package main

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/command/tabulate"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/source"
)

func whereFlag(expression *string) cli.Flag {
	return textFlag("where", "take only the samples whose columns pass `TEST`, such as 'width >= 512 and json.similarity > 0.3'", expression)
}

// parsePart gives 0 of 0 without the flag.
func parsePart(c *cli.Context) (part, parts int, err error) {
	if !c.IsSet("part") {
		return 0, 0, nil
	}
	before, after, _ := strings.Cut(c.String("part"), "/")
	parts, _ = strconv.Atoi(after)
	if part, err = strconv.Atoi(before); err != nil || parts < 1 || part < 0 || part > parts {
		return 0, 0, usagef("--part takes I/N with I from 0 to N, such as 3/8")
	}
	return part, parts, nil
}

func columnsCommand() *cli.Command {
	var config fetch.Config
	var table source.Options
	flags := append([]cli.Flag{
		textFlag("out", "write to `DIR`, for a read-only source; other commands take it as --index", nil),
		textFlag("part", "measure only the share `I/N` of the shards", nil),
		switchFlag("again", "measure the shards that have their columns too", nil),
		jsonFlag("print the columns as JSON"),
	}, inTopic("Adding a table",
		append([]cli.Flag{
			textFlag("from", "add the columns of `TABLE`, by key: a file, a pattern, or a folder of Parquet or JSON Lines files", &table.Labels),
			textFlag("key-column", "the `COLUMN` that has a row's key or file name (default: found by its usual names)", &table.KeyColumn),
			textFlag("repeated-rows", "take the `first` of the rows that name one sample (default: refuse rows that differ)", &table.RepeatedRows),
			textFlag("labels-root", "the `DIR` that the table's paths have before a sample's key", &table.LabelsRoot),
			textFlag("temp-dir", "the `DIR` that holds the keys and the rows while they are matched (default: $TMPDIR or /tmp)", &table.TempDir),
		}, tableFlags(&table.Header, &table.Delimiter, &table.Quotes, &table.Encoding)...)...)...)
	const usage = "measure, add and list the columns that --where and planned batches use"
	return command("columns", "SRC", usage, "columns s3://bucket/train --from scores.parquet", append(flags, sourceFlags(&config.S3, &config.IndexDir)...), func(c *cli.Context) error {
		part, parts, err := parsePart(c)
		if err != nil {
			return err
		}
		table.Logger = slog.Default()
		switch {
		case table.Validate() != nil:
			return usageError{table.Validate()}
		case table.Labels == "" && (table.NamesColumns() || table.Encoding != ""):
			return usagef("a column or the format of a table is named, but there is no table (pass --from TABLE)")
		case table.RepeatedRows == source.ListRows:
			return usagef("a column holds one value for each sample, so here --repeated-rows takes only first")
		case table.Labels != "" && parts > 0:
			return usagef("--from does not go with --part (measure in parts first)")
		}
		return withSource(c, config, func(fetcher *fetch.Fetcher, d fetch.Dataset) error {
			if !d.Indexed {
				return fmt.Errorf("%s has no index (shardctl index makes one, and the columns with it; if it is kept elsewhere, pass --index DIR)", d.Source.Name)
			}
			if c.IsSet("out") {
				out, err := fetcher.Stores().Folder(c.Context, c.String("out"))
				if err == nil {
					err = tabulate.MoveIndex(c.Context, fetcher, d.Dataset, out, parts == 0)
				}
				if err != nil {
					return err
				}
			}
			var own []*dataset.Shard
			for i, shard := range d.Shards {
				if parts == 0 || i%parts == part%parts {
					own = append(own, shard)
				}
			}
			var result columnsResult
			bar := &progress{label: "measuring", inBytes: true}
			result.Measured, err = tabulate.Measure(c.Context, fetcher, own, c.Bool("again"), slog.Default(), bar.update)
			bar.clear()
			if err == nil && table.Labels != "" {
				result.Added = new(tabulate.Added)
				*result.Added, err = tabulate.Add(c.Context, fetcher, d, &table)
			}
			if err == nil {
				result.Columns, err = columns.List(c.Context, &dataset.Dataset{Indexed: true, Shards: own})
			}
			result.Columns = columns.Distinct(result.Columns)
			return printResult(c, result, err, result.print)
		})
	})
}

type columnsResult struct {
	Measured int             `json:"measured_shards"`
	Added    *tabulate.Added `json:"added,omitempty"`
	Columns  []columns.Stats `json:"columns"`
}

func (r columnsResult) print() {
	if r.Measured > 0 {
		printf("measured %s\n", countText(int64(r.Measured), "shard"))
	}
	if r.Added != nil {
		printf("added    %s, to %s\n", plain(strings.Join(r.Added.Columns, ", ")), countText(int64(r.Added.Samples), "sample"))
		printGuesses(r.Added.Guesses)
	}
	printColumns(r.Columns)
}

func printColumns(all []columns.Stats) {
	for _, c := range all {
		printf("column   %s, in %s: %s", plain(c.Name), countText(c.Samples, "sample"), c.Range())
		if c.TooLong > 0 {
			printf(" (and too long to keep in %d)", c.TooLong)
		}
		printf("\n")
	}
}
