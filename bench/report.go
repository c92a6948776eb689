package main

import (
	"bytes"
	"cmp"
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
	comparisonsHeader = "| loader | median | CPU µs | peak MiB | ratio |\n|---|---|---|---|---|\n"
	briefHeader       = "| job | shardctl from Python | ratio |\n|---|---|---|\n"
	findingsHeader    = "| measurement | result |\n|---|---|\n"
	page              = "docs/benchmarks.md"
	chartFile         = "performance.svg"
)

// generated is a part of the page that a run replaces. Its first line names the measurements that go there.
var generated = regexp.MustCompile(`(?s)<!-- figures: (.*?) -->\n.*?<!-- end -->`)

// result is what one measurement found. It is kept, so that running another alone leaves it in the report.
type result struct {
	Machine     string
	Partial     bool // some data or peers were left out
	Comparisons []comparison
	Findings    []string // rows for the figures that are in no comparison
	Features    []string // rows of the table of features
	Costs       costs
}

func (r *result) add(other result) {
	r.Comparisons, r.Findings = append(r.Comparisons, other.Comparisons...), append(r.Findings, other.Findings...)
	r.Features = append(r.Features, other.Features...)
	r.Costs.add(other.Costs)
}

// judge prints a figure beside its target. Targets are for the terminal, and stay out of the page.
func (b *bench) judge(what, target string, met bool, found string) {
	if !met {
		b.missed, target = true, target+" (missed)"
	}
	fmt.Printf("%s: %s; target: %s\n", what, found, cmp.Or(target, "none"))
}

// note gives a figure a row in the page.
func (b *bench) note(what, found string) {
	b.result.Findings = append(b.result.Findings, tableRow(what, found))
}

func (b *bench) report(what, target string, met bool, format string, args ...any) {
	found := fmt.Sprintf(format, args...)
	b.note(what, found)
	b.judge(what, target, met, found)
}

// tableRow leaves out empty cells at the end, which Markdown supplies.
func tableRow(cells ...string) string {
	for i := range cells {
		cells[i] = strings.ReplaceAll(cells[i], "|", `\|`)
	}
	return "| " + strings.TrimRight(strings.Join(cells, " | "), " |") + " |\n"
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

func span(values []float64) string {
	if len(values) == 1 {
		return "(one run)"
	}
	return fmt.Sprintf("(%s–%s)", number(slices.Min(values)), number(slices.Max(values)))
}

func (c comparison) rows() string {
	text := tableRow(fmt.Sprintf("**%s** (%s)", c.Title, c.Unit))
	for _, s := range c.Standings {
		name := s.Name
		if s.Setting != "" && s.Setting != fmt.Sprint("workers: ", cores) { // the page says once that this is usual
			name += " (" + s.Setting + ")"
		}
		if s.Failure != "" {
			text += tableRow(name, "no result: "+s.Failure)
			continue
		}
		text += tableRow(name, number(median(s.Values))+" "+span(s.Values), number(1e6*median(s.CPU)), number(median(s.HeldMiB)), strings.Join(s.Ratios, ", "))
	}
	return text
}

func machine() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		return fmt.Sprintf("%d cores, %s", runtime.NumCPU(), model[1])
	}
	return fmt.Sprintf("%d cores", runtime.NumCPU())
}

func (b *bench) resultFile(name string) string { return filepath.Join(b.kept, name+".result.json") }

func (b *bench) save(name string) error {
	encoded, err := json.Marshal(b.result)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return os.WriteFile(b.resultFile(name), encoded, 0o666)
}

// publish writes the latest result of each measurement to the work folder. The docs get the tables that were measured in
// full on their own kind of machine, and otherwise nothing until all were.
func (b *bench) publish(names []string) error {
	var all result
	var lacking []string
	results := map[string]result{}
	for _, name := range names {
		var r result
		encoded, err := os.ReadFile(b.resultFile(name))
		if err != nil || json.Unmarshal(encoded, &r) != nil || r.Partial || r.Machine != machine() {
			lacking = append(lacking, name)
		}
		results[name] = r
		all.add(r)
	}
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	rewritten := func(isWanted func(subjects []string) bool) []byte {
		return generated.ReplaceAllFunc(text, func(old []byte) []byte {
			subject := string(generated.FindSubmatch(old)[1])
			if !isWanted(strings.Fields(subject)) {
				return old
			}
			var part result
			for name := range strings.FieldsSeq(subject) {
				part.add(results[name])
			}
			others := map[string]string{"machine": "The figures were measured on " + machine() + ".\n", "feeding": all.Costs.feeding()}
			return fmt.Appendf(nil, "<!-- figures: %s -->\n%s<!-- end -->", subject, cmp.Or(others[subject], part.markdown()))
		})
	}
	write := func(dir string) error {
		whole := rewritten(func([]string) bool { return true })
		return errors.Join(os.WriteFile(filepath.Join(dir, filepath.Base(page)), whole, 0o666), os.WriteFile(filepath.Join(dir, chartFile), chart(all.Comparisons, machine()), 0o666))
	}
	if lacking == nil {
		return errors.Join(write(b.kept), write(filepath.Dir(page)))
	}
	log.Printf("\nThe report is in %s. %s keeps its figures of %v.", b.kept, page, lacking)
	isLacking := func(name string) bool { return !slices.Contains(names, name) || slices.Contains(lacking, name) }
	return errors.Join(write(b.kept), os.WriteFile(page, rewritten(func(subjects []string) bool {
		return bytes.Contains(text, []byte(machine()+".")) && !slices.ContainsFunc(subjects, isLacking)
	}), 0o666))
}

func (c comparison) briefRow() string {
	ours := c.of(fromPython)
	notes := slices.Clone(ours.Ratios)
	for _, s := range c.Standings {
		if s.Failure != "" {
			notes = append(notes, "no result from "+s.Name)
		}
	}
	return tableRow(c.Title, number(median(ours.Values))+" "+c.Unit, strings.Join(notes, ", "))
}

func (r result) markdown() string {
	rows := map[string]string{featuresHeader: strings.Join(r.Features, ""), findingsHeader: strings.Join(r.Findings, "")}
	for _, c := range r.Comparisons {
		if c.IsBrief {
			rows[briefHeader] += c.briefRow()
		} else if !c.InChartOnly {
			rows[comparisonsHeader] += c.rows()
		}
	}
	var tables []string
	for _, header := range []string{briefHeader, comparisonsHeader, featuresHeader, findingsHeader} {
		if rows[header] != "" {
			tables = append(tables, header+rows[header])
		}
	}
	return strings.Join(tables, "\n")
}
