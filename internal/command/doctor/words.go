package doctor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// number keeps three digits, which is all that the measurements have.
func number(n float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", n), 64)
	return humanize.Commaf(rounded)
}

func bytesText(bytes float64) string { return humanize.Bytes(uint64(bytes)) }

// sizeWord is a size as a flag takes it.
func sizeWord(bytes int64) string { return strings.ReplaceAll(humanize.IBytes(uint64(bytes)), " ", "") }

func timeText(seconds float64) string {
	switch {
	case seconds < 1:
		return number(1000*seconds) + " ms"
	case seconds < 60:
		return number(seconds) + " s"
	}
	return time.Duration(seconds * float64(time.Second)).Round(time.Second).String()
}

func plural(count int, noun string) string { return english.Plural(count, noun, "") }

// Rate is the ceiling in words.
func (s Stage) Rate() string {
	if s.Ceiling == 0 {
		return "-"
	}
	return number(s.Ceiling)
}

// Need is the rate that the step needs, in words.
func (r *Report) Need() string { return Stage{Ceiling: r.Needed}.Rate() }

// Outcome is the expected gain in words.
func (a Advice) Outcome() string {
	text := map[bool]string{true: "up to ", false: "about "}[a.AtMost] + number(a.Rate) + " samples a second"
	if a.Gain > 1.05 {
		text += fmt.Sprintf(", %.1f times as many as now", a.Gain)
	}
	return text
}

func (e *exam) putInWords() {
	e.Verdict = e.verdict()
	add := func(topic, text string) { e.Findings = append(e.Findings, Finding{topic, text}) }
	if e.Run != nil {
		add("trial", e.Run.words(e.StepTime > 0))
	}
	for _, gpu := range e.GPUs {
		add("gpu", fmt.Sprintf("%s was %.0f%% busy meanwhile, with the work of all processes.", gpu.Name, 100*gpu.Utilization))
	}
	switch trip := "A round trip takes " + timeText(e.Store.RoundTrip); {
	case e.Store.LooksFar:
		add("store", trip+", so the store looks to be in another region.")
	case e.Store.Remote:
		add("store", trip+", so the store looks to be near.")
	}
	if e.Store.LooseFiles {
		add("layout", fmt.Sprintf("The source is loose files, of %s a sample, and each costs a request of its own.", bytesText(e.sample.fetchedBytes)))
		return
	}
	warnings := e.dataset.LayoutWarnings()
	if !e.dataset.Indexed {
		warnings = append(warnings, "the shards have no index, so each is read from its start, without checksums (shardctl index adds one)")
	}
	for _, warning := range warnings {
		add("layout", strings.ToUpper(warning[:1])+warning[1:]+".")
	}
	if len(warnings) == 0 {
		add("layout", plural(len(e.dataset.Shards), "indexed shard")+", with nothing amiss.")
	}
	for _, warning := range e.warnings.texts {
		add("warning", warning)
	}
	if budgets := int64(e.Ranks) * e.Reader.Memory; e.machine.Memory > 0 && budgets > e.machine.Memory {
		add("warning", fmt.Sprintf("--memory lets the readers take %s, and this node or container has %s.", bytesText(float64(budgets)), bytesText(float64(e.machine.Memory))))
	}
	add("room", e.Fit.words())
	add("compression", e.compressionWords())
}

func (e *exam) verdict() string {
	limit := e.slowest(func(s Stage) bool { return s.Limits })
	switch {
	case e.cause != "":
		return e.cause
	case limit == nil && e.Store.LooseFiles:
		return fmt.Sprintf("The store gives the %s samples a second that the step needs.", e.Need())
	case limit == nil:
		return fmt.Sprintf("The reader keeps up with the %s samples a second that the step needs. If training is slow, the cause is in the step itself.", e.Need())
	case e.Needed == 0:
		return fmt.Sprintf("The slowest stage is %q, at %s samples a second. Pass --step-time to learn whether that is enough.", limit.Name, limit.Rate())
	}
	text := fmt.Sprintf("The stage %q gives %s samples a second and the step needs %s, so the model waits about %.0f%% of the time.",
		limit.Name, limit.Rate(), e.Need(), 100*(1-limit.Ceiling/e.Needed))
	if next := e.slowest(func(s Stage) bool { return s.Counts && s.Kind != limit.Kind }); next != nil && next.Ceiling < e.Needed {
		text += fmt.Sprintf(" After that, %q is too slow as well, at %s.", next.Name, next.Rate())
	}
	return text
}

func (r *Run) words(hasSteps bool) string {
	if r.Batches == 0 {
		return fmt.Sprintf("No batch came in %s (a longer --duration waits for one).", timeText(r.FirstBatch))
	}
	text := fmt.Sprintf("One rank got its first batch after %s, and then %s samples a second on %.1f cores", timeText(r.FirstBatch), number(r.Rate), r.CoresBusy)
	if hasSteps {
		text += fmt.Sprintf(", waiting %.0f%% of the time", 100*r.WaitShare)
	}
	return text + "."
}

func (f *Fit) words() string {
	if f.Bytes == 0 {
		return "The store does not tell the size of the data."
	}
	fits := map[bool]string{true: "fits", false: "does not fit"}
	text := fmt.Sprintf("This node reads %s, which %s in RAM (%s to spare)", bytesText(float64(f.Bytes)), fits[f.InRAM], bytesText(float64(f.RAM)))
	if f.CacheDir != "" {
		text += fmt.Sprintf(" and %s in the cache at %s (room for %s, beside %s for checkpoints)", fits[f.OnDisk], f.CacheDir, bytesText(float64(f.CacheRoom)), bytesText(float64(f.Reserve)))
	}
	return text + "."
}

func (e *exam) compressionWords() string {
	var sizes []string
	outcome := "A change would not make this run faster."
	for _, trial := range slices.Backward(e.Compression) {
		sizes = append(sizes, fmt.Sprintf("%.0f%% with %s", 100*trial.Size, trial.Name))
		if trial.Pays {
			outcome = fmt.Sprintf("--compress %s would pay: %.1f times the rate, on this link and these cores.", trial.Name, trial.Gain)
		} else if fit := e.Fit; e.Store.Remote && !fit.OnDisk && fit.Bytes > 0 && trial.Size*float64(fit.Bytes) <= float64(fit.CacheRoom) && !strings.HasPrefix(outcome, "--") {
			outcome = fmt.Sprintf("With --compress %s the data would fit in the cache.", trial.Name)
		}
	}
	return fmt.Sprintf("Of their present size, %s took %s. %s", plural(len(e.sample.samples), "sample"), strings.Join(sizes, " and "), outcome)
}
