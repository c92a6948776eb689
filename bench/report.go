package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

const (
	targetsHeader = "| measurement | result | target |\n|---|---|---|\n"
	detailsHeader = "| work | who | median (range) | CPU µs a sample | peak MiB | best of those tried |\n|---|---|---|---|---|---|\n"
	page          = "docs/benchmarks.md"
	chartFile     = "performance.svg"
)

// generated is the part of the page that a run replaces.
var generated = regexp.MustCompile(`(?s)(<!-- figures -->\n).*(<!-- end of figures -->)`)

// result is what one measurement found. It is kept, so that running another alone leaves it in the report.
type result struct {
	Machine     string
	Partial     bool // some data or peers were left out
	Rows        []string
	Comparisons []comparison
	Costs       costs
}

func (b *bench) report(what, target string, met bool, format string, args ...any) {
	if !met {
		b.missed, target = true, target+" (missed)"
	}
	row := tableRow(what, fmt.Sprintf(format, args...), target)
	b.result.Rows = append(b.result.Rows, row)
	fmt.Println(row)
}

func tableRow(cells ...string) string {
	for i := range cells {
		cells[i] = strings.ReplaceAll(cells[i], "|", `\|`)
	}
	return "| " + strings.Join(cells, " | ") + " |"
}

// number keeps three digits, and is empty for what was not measured.
func number(value float64) string {
	if !(value > 0) || math.IsInf(value, 0) {
		return ""
	}
	decimals := 2 - int(math.Floor(math.Log10(value)))
	if unit := math.Pow10(-decimals); decimals <= 0 {
		return humanize.Comma(int64(math.Round(value/unit) * unit))
	}
	return fmt.Sprintf("%.*f", decimals, value)
}

func (c comparison) row(s *standing) string {
	if s.Failure != "" {
		return tableRow(c.Title, s.Name, "no result: "+s.Failure, "", "", "")
	}
	values := fmt.Sprintf("%s %s (%s to %s)", number(median(s.Values)), c.Unit, number(slices.Min(s.Values)), number(slices.Max(s.Values)))
	if len(s.Values) == 1 {
		values = fmt.Sprintf("%s %s (one run)", number(s.Values[0]), c.Unit)
	}
	return tableRow(c.Title, s.Name, values, number(1e6*median(s.CPU)), number(median(s.HeldMiB)), s.Setting)
}

func machine() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		return fmt.Sprintf("%d cores, %s", runtime.NumCPU(), model[1])
	}
	return fmt.Sprintf("%d cores", runtime.NumCPU())
}

func (b *bench) resultFile(name string) string { return filepath.Join(b.kept, name+".json") }

func (b *bench) save(name string) error {
	encoded, err := json.Marshal(b.result)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return os.WriteFile(b.resultFile(name), encoded, 0o666)
}

// publish writes the latest result of each measurement to the work folder and, if all are there in full, to the docs.
func (b *bench) publish(names []string) error {
	var all result
	var lacking []string
	for _, name := range names {
		var r result
		encoded, err := os.ReadFile(b.resultFile(name))
		if err != nil || json.Unmarshal(encoded, &r) != nil || r.Partial || r.Machine != machine() {
			lacking = append(lacking, name)
		}
		all.Rows, all.Comparisons = append(all.Rows, r.Rows...), append(all.Comparisons, r.Comparisons...)
		all.Costs.add(r.Costs)
	}
	tables, picture := all.markdown(), chart(all.Comparisons, machine())
	err := errors.Join(os.WriteFile(filepath.Join(b.kept, filepath.Base(page)), []byte(tables), 0o666), os.WriteFile(filepath.Join(b.kept, chartFile), picture, 0o666))
	if err != nil || lacking != nil {
		log.Printf("\nThe report is in %s. %s is left as it is, for want of a full run of %v.", b.kept, page, lacking)
		return err
	}
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	text = generated.ReplaceAll(text, []byte("${1}"+strings.ReplaceAll(tables, "$", "$$")+"${2}"))
	return errors.Join(os.WriteFile(page, text, 0o666), os.WriteFile(filepath.Join(filepath.Dir(page), chartFile), picture, 0o666))
}

func (r result) markdown() string {
	var text strings.Builder
	fmt.Fprintf(&text, "Measured on %s.\n\n![Bars for each loader; the tables below have the figures](%s)\n\n", machine(), chartFile)
	fmt.Fprintf(&text, "%s%s\n\n%s", targetsHeader, strings.Join(r.Rows, "\n"), detailsHeader)
	for _, c := range r.Comparisons {
		if c.InChartOnly {
			continue
		}
		for _, s := range c.Standings {
			text.WriteString(c.row(s) + "\n")
			c.Title = ""
		}
	}
	return text.String() + r.Costs.feeding()
}
