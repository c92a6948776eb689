package doctor

import (
	"fmt"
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
