package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"
)

// stdout keeps its first error, which run reports.
var stdout = bufio.NewWriterSize(os.Stdout, 64<<10)

func printf(format string, args ...any) { fmt.Fprintf(stdout, format, args...) }

func printJSON(value any) error {
	encoder := json.NewEncoder(stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printResult prints a command's result as JSON or else with inWords, unless there is an error.
func printResult(c *cli.Context, result any, err error, inWords func()) error {
	if err == nil && c.Bool("json") {
		return printJSON(result)
	}
	if err == nil {
		inWords()
	}
	return err
}

// plain quotes text that would otherwise move a terminal's cursor or break a line.
func plain(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) || !utf8.ValidString(text) {
		return strconv.Quote(text)
	}
	return text
}

func bytesText(bytes int64) string { return humanize.Bytes(uint64(bytes)) }

// countText is "1 shard" or "2000 shards", without commas, since scripts may read the number.
func countText[N int | int64](count N, noun string) string {
	return fmt.Sprint(count, " ", english.PluralWord(int(count), noun, ""))
}

var isTerminal = term.IsTerminal(int(os.Stderr.Fd()))

// printLine writes to standard error, over a progress bar if there is one.
func printLine(line string) {
	line = plain(line)
	if isTerminal {
		line = "\r\033[K" + line
	}
	fmt.Fprintln(os.Stderr, line)
}

// warningHandler prints the libraries' warnings and notices as plain lines.
type warningHandler struct{}

func (warningHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}
func (h warningHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h warningHandler) WithGroup(string) slog.Handler      { return h }

func (warningHandler) Handle(_ context.Context, record slog.Record) error {
	if record.Level >= slog.LevelWarn {
		record.Message = "warning: " + record.Message
	}
	printLine("shardctl: " + record.Message)
	return nil
}

// progress is a bar with the rate and the time left, on a terminal only.
type progress struct {
	label   string
	inBytes bool
	bar     *progressbar.ProgressBar
}

func (p *progress) update(done, total int64) {
	if !isTerminal || total == 0 {
		return
	}
	if p.bar == nil {
		options := []progressbar.Option{
			progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(p.label), progressbar.OptionShowCount(),
			progressbar.OptionSetWidth(20), progressbar.OptionThrottle(100 * time.Millisecond), progressbar.OptionSetPredictTime(true),
			progressbar.OptionShowBytes(p.inBytes), progressbar.OptionSetSpinnerChangeInterval(0),
		}
		if !p.inBytes {
			options = append(options, progressbar.OptionShowIts(), progressbar.OptionSetItsString("batches"))
		}
		p.bar = progressbar.NewOptions64(total, options...)
	}
	if total > p.bar.GetMax64() && total > 0 {
		p.bar.ChangeMax64(total)
	}
	_ = p.bar.Set64(done) // a bar that cannot be drawn is no reason to stop
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Exit()
		fmt.Fprint(os.Stderr, "\r\033[K")
		p.bar = nil
	}
}
