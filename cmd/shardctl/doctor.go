package main

import (
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/command/doctor"
	"github.com/shardctl/shardctl/internal/page"
)

func doctorCommand() *cli.Command {
	var opts doctor.Options
	flags := append(readingFlags(&opts.Reader, &opts.StepTime),
		countFlag("ranks", "`N` ranks share this node's cores, disks and link", "the launcher's, or 1", &opts.Ranks),
		sizeFlag("checkpoints", "leave this `SIZE` of the cache's disk for checkpoints", "a tenth of it, up to 50GiB", &opts.Checkpoints),
		&cli.DurationFlag{Name: "duration", Usage: "measure for about `D`", Value: 10 * time.Second, Destination: &opts.Duration},
		textFlag("report", "also write an HTML page to `FILE`", nil),
		jsonFlag("print the diagnosis as JSON"),
		// These are ignored, so that a command of read's can be given to the doctor as it is.
		&cli.IntFlag{Name: "epochs", Hidden: true}, &cli.IntFlag{Name: "steps", Hidden: true},
	)
	return command("doctor", "SRC", "name what holds reading back, and what to do about it",
		"doctor s3://bucket/train --batch 256 --step-time 120ms --image random-resized-crop=224,flip --report doctor.html", flags, func(c *cli.Context) error {
			if opts.Duration < 100*time.Millisecond || opts.Duration > time.Hour {
				return usagef("--duration must be from 100ms to 1h")
			}
			if err := finishReaderFlags(c, &opts.Reader); err != nil {
				return err
			}
			opts.Command = func(verb string, words ...string) string { return spellCommand(c, verb, words) }
			return diagnose(c, opts)
		})
}

func diagnose(c *cli.Context, opts doctor.Options) error {
	if c.IsSet("report") {
		if err := page.CheckPath(c.String("report")); err != nil {
			return err
		}
	}
	if isTerminal {
		printLine("measuring for about " + opts.Duration.String())
	}
	report, err := doctor.Examine(c.Context, c.Args().First(), opts)
	err = printResult(c, report, err, func() { printDiagnosis(report) })
	if err == nil && c.IsSet("report") {
		err = report.Save(c.String("report"))
	}
	return err
}

func printDiagnosis(r *doctor.Report) {
	printf("bottleneck: %s\n%s\n\n%-16s %10s\n", r.Bottleneck, plain(r.Verdict), "", "samples/s")
	if r.Needed > 0 {
		printf("%-16s %10s\n", "the step needs", r.Need())
	}
	for _, stage := range r.Stages {
		printf("%-16s %10s  %s%s\n", stage.Name, stage.Rate(), map[bool]string{true: "LIMITS: "}[stage.Limits], plain(stage.Note))
	}
	printf("\n")
	for _, finding := range r.Findings {
		printf("%-12s %s\n", finding.Topic, plain(finding.Text))
	}
	if len(r.Advice) == 0 {
		printf("\nnext: nothing needs changing\n")
	}
	for i, advice := range r.Advice {
		printf("\n%s %s\n      %s\n      Expect %s.\n", map[bool]string{true: "next:", false: "or:  "}[i == 0], plain(advice.Text), plain(advice.Command), advice.Outcome())
	}
}

// spellCommand writes another command on the same source, with the user's flags that it takes and words do not set.
func spellCommand(c *cli.Context, verb string, words []string) string {
	source := shareable(c.Args().First())
	if strings.HasPrefix(source, "-") {
		source = "./" + source
	}
	line := slices.Concat([]string{"shardctl", verb, source}, words)
	carries := func(name string) bool {
		wanted := !slices.Contains([]string{"json", "report", "duration"}, name)
		if verb == "pack" || verb == "index" { // their --seed and the like mean something else
			wanted = slices.Contains([]string{"endpoint", "anonymous", "requester-pays", "index"}, name)
		}
		return wanted && hasFlag(c.App.Command(verb), name)
	}
	for _, flag := range givenFlags(c) {
		if carries(flag.name) && !slices.Contains(words, "--"+flag.name) {
			line = append(line, flag.words...)
		}
	}
	for i, word := range line {
		line[i] = shellWord(word)
	}
	return strings.Join(line, " ")
}
