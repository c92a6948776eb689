package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"github.com/xrash/smetrics"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// needCommand is the action of the program, or of a group of commands, when no known command follows.
func needCommand(c *cli.Context) error {
	if !c.Args().Present() {
		return usagef("a command is needed (see %s --help)", c.Command.HelpName)
	}
	var names []string
	for _, known := range c.Command.Subcommands {
		names = append(names, known.Name)
	}
	return usagef("unknown command %q%s (see %s --help)", c.Args().First(), didYouMean("", c.Args().First(), names), c.Command.HelpName)
}

// flagInError finds the flag in the errors of Go's flag package, which writes every flag with one dash.
var flagInError = regexp.MustCompile(`^(flag provided but not defined: |flag needs an argument: |invalid .*" for (?:flag )?)-([^:]*)(.*)$`)

func onUsageError(c *cli.Context, err error, _ bool) error {
	message := err.Error()
	if match := flagInError.FindStringSubmatch(message); match != nil {
		before, name, after := match[1], match[2], match[3]
		if strings.Contains(before, "not defined") {
			var names []string
			for _, known := range c.Command.VisibleFlags() {
				names = append(names, known.Names()[0])
			}
			before, after = "unknown flag ", after+didYouMean("--", name, names)
		}
		message = before + flagAsTyped(name) + after
	}
	return usagef("%s (see %s --help)", message, c.Command.HelpName)
}

func flagAsTyped(name string) string {
	if slices.ContainsFunc(os.Args, func(word string) bool { return strings.HasPrefix(word+"=", "-"+name+"=") }) {
		return "-" + name
	}
	return "--" + name
}

// didYouMean offers the name that is most like what was typed, or nothing if none is close.
func didYouMean(dashes, typed string, names []string) string {
	const closeEnough = 0.82
	typed = strings.ReplaceAll(strings.ToLower(typed), "_", "-")
	offer, best := "", closeEnough
	for _, name := range names {
		likeness := smetrics.JaroWinkler(typed, name, 0.7, 4) // the measure's usual settings
		if strings.HasSuffix(typed, "-"+name) {               // as in --num-workers
			likeness = max(likeness, 0.9)
		}
		if likeness > best {
			offer, best = "; did you mean "+dashes+name+"?", likeness
		}
	}
	return offer
}

// checkArguments refuses too few or too many, and names the likely cause.
func checkArguments(c *cli.Context) error {
	given, wanted := c.Args().Slice(), strings.Fields(c.Command.ArgsUsage)
	usage := fmt.Sprintf("usage: %s [flags] %s", c.Command.HelpName, c.Command.ArgsUsage)
	// With two shards the count may be right by chance, and the second would be taken for the destination.
	isData := func(name string) bool { return catalog.IsShardName(name) || catalog.IsTableName(name) }
	isExpanded := len(given) > 1 && isData(given[0]) && isData(given[1]) &&
		(len(given) > len(wanted) || given[0] != given[1] && digits.ReplaceAllString(given[0], "0") == digits.ReplaceAllString(given[1], "0"))
	switch {
	case isExpanded:
		return usagef("%s (if the shell expanded a pattern, put it in quotes, as in 'train-{000..146}.tar'; :: joins several sources)", usage)
	case len(given) == len(wanted):
		return nil
	case len(given) < len(wanted) || !slices.Contains(wanted, "SRC"):
		return usagef("%s", usage)
	}
	for _, name := range []string{"to", "out"} {
		if len(given) == 2 && hasFlag(c.Command, name) && !c.IsSet(name) {
			return usagef("%s (did you mean %s %s --%s %s?)", usage, c.Command.HelpName, shellWord(shareable(given[0])), name, shellWord(shareable(given[1])))
		}
	}
	return usagef("%s (SRC is one word: put a pattern or a name with spaces in quotes, and join several sources with ::)", usage)
}

var digits = regexp.MustCompile(`[0-9]+`)

// shareable replaces a URL that may hold a secret, since messages and reports get passed around.
func shareable(source string) string {
	if strings.Contains(source, "://") && strings.ContainsAny(source, "?@") {
		return "SRC"
	}
	return source
}

var needsNoQuotes = regexp.MustCompile(`^[\w@%+:,./-][\w@%+=:,./-]*$`)

// shellWord quotes a word so that a shell passes it on as it is.
func shellWord(word string) string {
	if needsNoQuotes.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// onceOnly are the flags that people may expect to add up. Of any other that is given twice, the last counts.
var onceOnly = []string{
	"audio", "batch-budget", "caption-column", "class-column", "drop-keys", "export", "fields", "from", "image", "keep-keys", "labels", "mask",
	"pad-value", "split", "to", "video", "weights", "where",
}

func checkRepeatedFlags(c *cli.Context) error {
	isGiven := map[string]bool{}
	for _, flag := range givenFlags(c) {
		if isGiven[flag.name] && slices.Contains(onceOnly, flag.name) {
			return usagef("--%s is given twice, and the second would replace the first (give it once)", flag.name)
		}
		isGiven[flag.name] = true
	}
	return nil
}
