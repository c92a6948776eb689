package main

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/s3"
)

// flagsFirst moves a command's flags before its arguments, since urfave/cli stops looking for them at the first.
func flagsFirst(commands []*cli.Command, args []string) []string {
	var current *cli.Command
	start := 1
	for ; start < len(args); start++ {
		i := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(args[start]) })
		if i < 0 {
			break
		}
		current, commands = commands[i], commands[i].Subcommands
	}
	if current == nil || commands != nil {
		return args
	}
	flags, arguments := splitWords(current, args[start:])
	line := slices.Clone(args[:start])
	for _, flag := range flags {
		if flag.name == "help" || flag.name == "h" {
			return append(line[:start], flag.words...)
		}
		line = append(line, flag.words...)
		if len(flag.words) == 1 && takesValue(current, strings.TrimLeft(flag.words[0], "-")) {
			return line // so that its value is reported missing
		}
	}
	return slices.Concat(line, []string{"--"}, arguments)
}

// givenFlag is a flag as it was typed, with its value.
type givenFlag struct {
	name  string
	words []string
}

func splitWords(c *cli.Command, words []string) (flags []givenFlag, arguments []string) {
	for ; len(words) > 0 && words[0] != "--"; words = words[1:] {
		typed := strings.TrimLeft(words[0], "-")
		name, _, _ := strings.Cut(typed, "=")
		switch {
		case typed == words[0] || words[0] == "-":
			arguments = append(arguments, words[0])
		case takesValue(c, typed) && len(words) > 1:
			flags, words = append(flags, givenFlag{name, words[:2]}), words[1:]
		default:
			flags = append(flags, givenFlag{name, words[:1]})
		}
	}
	return flags, append(arguments, words[min(1, len(words)):]...)
}

func givenFlags(c *cli.Context) []givenFlag {
	flags, _ := splitWords(c.Command, c.Lineage()[1].Args().Tail())
	return flags
}

func takesValue(c *cli.Command, name string) bool {
	return slices.ContainsFunc(c.Flags, func(flag cli.Flag) bool {
		described, ok := flag.(cli.DocGenerationFlag)
		return ok && described.TakesValue() && slices.Contains(flag.Names(), name)
	})
}

func hasFlag(c *cli.Command, name string) bool {
	return slices.ContainsFunc(c.Flags, func(flag cli.Flag) bool { return slices.Contains(flag.Names(), name) })
}

// size is a flag's value such as 64MB, 1GiB or 500B.
type size struct {
	bytes     *int64
	allowZero bool
}

func (s size) String() string { return "" }

func (s size) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes > math.MaxInt64/4 || (bytes == 0 && !s.allowZero) || strings.Contains(text, ",") {
		return errors.New("not a size above zero, such as 64MB, 1GiB or 500B")
	}
	*s.bytes = int64(bytes)
	return nil
}

func sizeFlag(name, usage, byDefault string, bytes *int64) cli.Flag {
	return &cli.GenericFlag{Name: name, Usage: usage, DefaultText: byDefault, Value: size{bytes: bytes}}
}

// countFlag refuses 0, which the libraries would take for their default.
func countFlag(name, usage, byDefault string, count *int) cli.Flag {
	return &cli.IntFlag{Name: name, Usage: usage, DefaultText: byDefault, Destination: count, Base: 10, Action: func(_ *cli.Context, value int) error {
		if value < 1 {
			return usagef("--%s must be at least 1", name)
		}
		return nil
	}}
}

func shareFlag(name, usage string, share *float64) cli.Flag {
	return &cli.Float64Flag{Name: name, Usage: usage, DefaultText: "0.1", Destination: share, Action: func(_ *cli.Context, value float64) error {
		if value <= 0 {
			return usagef("--%s must be above 0", name)
		}
		return nil
	}}
}

func textFlag(name, usage string, text *string) cli.Flag {
	return &cli.StringFlag{Name: name, Usage: usage, Destination: text}
}

func switchFlag(name, usage string, on *bool) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, Destination: on, DisableDefaultText: true}
}

func seedFlag(name, usage string, seed *uint64) cli.Flag {
	return &cli.Uint64Flag{Name: name, Usage: usage, Destination: seed, Base: 10}
}

// The topics that several commands share.
const (
	topicCache = "Cache"
	topicStore = "Stores"
)

// inTopic has --help print flags together, under a heading. Flags without a topic come first.
func inTopic(topic string, flags ...cli.Flag) []cli.Flag {
	for _, flag := range flags {
		reflect.ValueOf(flag).Elem().FieldByName("Category").SetString(topic) // every kind of flag has it, and none a setter
	}
	return flags
}

func jsonFlag(usage string) cli.Flag { return switchFlag("json", usage, nil) }

func storeFlags(opts *s3.Options) []cli.Flag {
	return inTopic(topicStore,
		textFlag("endpoint", "the `URL` of an S3-compatible service (default: AWS_ENDPOINT_URL, or the profile's)", &opts.Endpoint),
		switchFlag("anonymous", "use no credentials, for a public bucket", &opts.Anonymous),
		switchFlag("requester-pays", "agree to pay for the requests, as some buckets demand", &opts.RequesterPays),
	)
}

func sourceFlags(opts *s3.Options, indexDir *string) []cli.Flag {
	return append(storeFlags(opts), inTopic(topicStore, textFlag("index", "the `DIR` that index --out wrote to", indexDir))...)
}

func cacheDirFlags(dir *string, shared *bool) []cli.Flag {
	return inTopic(topicCache,
		textFlag("cache", "the cache's `DIR`, or off (default: $SHARDCTL_CACHE or the user's cache folder, for remote shards)", dir),
		switchFlag("cache-shared", "use the part of the cache that all users can read and write", shared),
	)
}

// withSource opens the command's first argument without a cache, and closes it when use returns.
func withSource(c *cli.Context, config fetch.Config, use func(*fetch.Fetcher, fetch.Dataset) error) error {
	config.CacheDir = fetch.CacheOff
	fetcher, err := fetch.New(config)
	if err != nil {
		return err
	}
	defer fetcher.Close()
	fetcher.Stores().CacheDir = c.String("cache") // for the index that it may keep; empty where a command has no such flag
	d, err := fetcher.Open(c.Context, c.Args().First())
	if err != nil {
		return err
	}
	return use(fetcher, d)
}

// withKept is the action of a command that looks at the samples which its --where keeps. kept is nil without the flag.
func withKept(config *fetch.Config, use func(*cli.Context, *fetch.Fetcher, fetch.Dataset, where.Kept) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		filter, err := where.Parse(c.String("where"))
		if err != nil {
			return usageError{err}
		}
		return withSource(c, *config, func(fetcher *fetch.Fetcher, d fetch.Dataset) error {
			kept, err := filter.Select(c.Context, d.Dataset)
			if err != nil {
				return err
			}
			return use(c, fetcher, d, kept[0])
		})
	}
}
