// Command shardctl packs samples into WebDataset shards, stages them, and reads them as a training loop would.
package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/writer"
)

func main() { os.Exit(run(os.Args)) }

func run(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	setting.Use(setting.AsFlag)
	slog.SetDefault(slog.New(warningHandler{}))

	app := newApp()
	var err error
	if len(args) > 2 && args[1] == completeWord { // not a command, as the words after it are not its flags
		printCompletions(app.Commands, args[2:])
	} else {
		err = app.RunContext(ctx, flagsFirst(app.Commands, args))
	}
	if flushErr := stdout.Flush(); err == nil {
		err = flushErr
	}
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled), ctx.Err() != nil && errors.Is(err, context.Cause(ctx)):
		err = errors.New("interrupted")
	}
	printLine("shardctl: " + err.Error())
	if usage := (usageError{}); errors.As(err, &usage) || errors.Is(err, reader.ErrOptions) || errors.Is(err, writer.ErrOptions) || errors.Is(err, gpuupload.ErrUnknownDevice) {
		return 2
	}
	return 1
}

func newApp() *cli.App {
	app := &cli.App{
		Name:  "shardctl",
		Usage: "pack, stage and stream training data as WebDataset shards",
		Description: "SRC and DEST are a folder, an s3://, gs:// or az:// URL or, for reading, hf://datasets/… or http(s)://….\n" +
			"SRC may also be one shard, a pattern such as train-{000..146}.tar, or several joined by ::.\n" +
			"Parquet and JSON Lines files are read as shards too, where they lie.\n\n" +
			"Example: shardctl pack photos/ s3://bucket/train --classes",
		Version: "(devel)",
		Commands: slices.Concat(
			underHeading("Build a dataset", packCommand(), indexCommand(), columnsCommand()),
			underHeading("Examine a dataset", infoCommand(), viewCommand(), lsCommand(), catCommand(), unpackCommand(), verifyCommand()),
			underHeading("Train on a dataset", readCommand(), doctorCommand(), syncCommand(), cacheCommand(), serveCommand()),
			[]*cli.Command{completionCommand()},
		),
		Action:         needCommand,
		OnUsageError:   onUsageError,
		ExitErrHandler: func(*cli.Context, error) {},
	}
	for _, group := range app.Commands {
		if len(group.Subcommands) > 0 && group.Description == "" {
			group.Description = group.Subcommands[0].Description // its example
		}
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		app.Version = build.Main.Version
	}
	return app
}

// underHeading has --help print commands together.
func underHeading(heading string, commands ...*cli.Command) []*cli.Command {
	for _, c := range commands {
		c.Category = heading
	}
	return commands
}

// command describes a command that takes exactly the named arguments.
func command(name, arguments, usage, example string, flags []cli.Flag, action cli.ActionFunc) *cli.Command {
	return &cli.Command{
		Name: name, ArgsUsage: arguments, Usage: usage, Description: "Example: shardctl " + example, Flags: flags,
		HideHelpCommand: true, OnUsageError: onUsageError,
		Action: func(c *cli.Context) error {
			if err := cmp.Or(checkArguments(c), checkRepeatedFlags(c)); err != nil {
				return err
			}
			return action(c)
		},
	}
}
