package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/command/export"
)

// completeWord is what the shells' scripts call the program with. They hold no list of flags, so an upgrade never
// outdates them.
const completeWord = "__complete"

// Each script falls back on file names where the program offers nothing.
var completionScripts = map[string]string{
	"bash": `_shardctl() {
  local word
  COMPREPLY=()
  while IFS=$'\t' read -r word _; do
    COMPREPLY+=("$word")
  done < <(shardctl __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _shardctl shardctl
`,
	"zsh": `#compdef shardctl
_shardctl() {
  local -a offers
  offers=(${(f)"$(shardctl __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#offers )); then
    offers=("${(@)offers/$'\t'/:}")
    _describe shardctl offers
  else
    _files
  fi
}
if [[ $funcstack[1] == _shardctl ]]; then _shardctl "$@"; else compdef _shardctl shardctl; fi
`,
	"fish": `function __shardctl_offers
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    shardctl __complete $words[2..] "$current" 2>/dev/null
end
complete -c shardctl -n 'count (__shardctl_offers) >/dev/null' -f -a '(__shardctl_offers)'
`,
}

// flagValues are offered after these flags.
var flagValues = map[string][]string{
	"compress": {"none", "gzip", "zstd"}, "decode-on": {"cpu", "gpu"}, "device": {"cpu", "cuda"}, "export": export.Formats(), "on-error": {"fail", "skip"},
	"repeated-rows": {"list", "first"}, "split": {"train", "val"}, "split-by": {"key", "position"}, "stem": {"first-dot", "last-dot"}, "tail": {"keep", "drop", "pad"},
}

func completionCommand() *cli.Command {
	return command("completion", "SHELL", "print the script that completes commands and flags in bash, zsh or fish",
		"completion bash > ~/.local/share/bash-completion/completions/shardctl", nil, func(c *cli.Context) error {
			script, known := completionScripts[c.Args().First()]
			if !known {
				return usagef("completion takes bash, zsh or fish")
			}
			printf("%s", script)
			return nil
		})
}

// printCompletions prints what the last word could become: a line each, with a description after a tab.
func printCompletions(commands []*cli.Command, words []string) {
	before, word := words[:len(words)-1], words[len(words)-1]
	offer := func(text, description string) {
		if strings.HasPrefix(text, word) {
			printf("%s\n", strings.TrimSuffix(text+"\t"+strings.ReplaceAll(description, "`", ""), "\t"))
		}
	}
	current := &cli.Command{Subcommands: commands}
	for ; len(before) > 0 && current.Command(before[0]) != nil; before = before[1:] {
		current = current.Command(before[0])
	}
	var values []string
	switch previous := strings.TrimLeft(words[max(0, len(words)-2)], "-"); {
	case len(before) > 0 && strings.HasPrefix(before[len(before)-1], "-") && takesValue(current, previous):
		values = flagValues[previous]
	case strings.HasPrefix(word, "-"):
		for _, flag := range append(current.VisibleFlags(), cli.HelpFlag) {
			if described, ok := flag.(cli.DocGenerationFlag); ok {
				offer("--"+flag.Names()[0], described.GetUsage())
			}
		}
	case len(before) > 0:
	case current.Name == "completion":
		values = slices.Sorted(maps.Keys(completionScripts))
	default:
		for _, next := range current.VisibleCommands() {
			offer(next.Name, next.Usage)
		}
	}
	for _, value := range values {
		offer(value, "")
	}
}
