package main

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/hint"
	"github.com/shardctl/shardctl/internal/dataset/keylist"
)

func serveCommand() *cli.Command {
	var opts hint.Options
	flags := slices.Concat([]cli.Flag{
		textFlag("listen", "listen on `HOST:PORT`, which beyond loopback needs a token (default: 127.0.0.1:7420)", &opts.Listen),
		textFlag("token-file", "serve whoever has the token in `FILE`, and not just this user (default: $SHARDCTL_TOKEN)", nil),
		sizeFlag("memory", "the most that is held in memory of what the cache cannot take, as a `SIZE`", "1GiB", &opts.Memory),
		sizeFlag("ahead", "how far to stay ahead of each reader's plan, as a `SIZE`", "1GiB", &opts.Ahead),
	}, inTopic(topicCache,
		sizeFlag("cache-size", "the most that the cache holds, as a `SIZE`", "all but a tenth of the disk", &opts.CacheSize),
	), cacheDirFlags(&opts.CacheDir, &opts.CacheShared), sourceFlags(&opts.S3, &opts.IndexDir))
	usage := "serve shards over HTTP from the cache, and fetch them before they are asked for"
	return command("serve", "SRC", usage, "serve s3://bucket/train --cache /nvme/cache", flags, func(c *cli.Context) (err error) {
		if opts.Token, err = readToken(c.String("token-file")); err != nil {
			return err
		}
		opts.Ready = func(urls []string) {
			for _, url := range urls {
				printf("serving %s\n", url)
			}
			_ = stdout.Flush() // it keeps its error
		}
		if err = hint.Serve(c.Context, c.Args().First(), opts); errors.Is(err, hint.ErrOptions) {
			return usageError{err}
		}
		return err
	})
}

// readToken takes no token from the command line, where every user of the machine could see it.
func readToken(path string) (string, error) {
	if path == "" {
		return strings.TrimSpace(os.Getenv("SHARDCTL_TOKEN")), nil
	}
	lines, err := keylist.ReadFile(path, "")
	if unreadable, ok := errors.AsType[*os.PathError](err); ok { // the path may be the token, by mistake
		return "", usagef("--token-file: %w", unreadable.Err)
	} else if err != nil || len(lines) != 1 {
		return "", usagef("--token-file must hold one line of text: the token")
	}
	return lines[0], nil
}
