package doctor

import (
	_ "embed"
	"fmt"
	"math"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/page"
)

//go:embed report.html
var content string

// reportPage adds what the template cannot work out.
type reportPage struct{ *Report }

// Save writes the report as an HTML page.
func (r *Report) Save(path string) error { return page.Save(path, page.New(content), reportPage{r}) }

// Length places a rate on a logarithmic scale from 0 to 1, since ceilings lie powers of ten apart.
func (p reportPage) Length(rate float64) float64 {
	low, high := p.powers()
	return max(0, math.Log10(rate)-low) / (high - low)
}

func (p reportPage) powers() (low, high float64) {
	low, high = unlimited, -unlimited
	for _, stage := range append([]Stage{{Ceiling: p.Needed}}, p.Stages...) {
		if stage.Ceiling > 0 {
			low, high = min(low, math.Log10(stage.Ceiling)), max(high, math.Log10(stage.Ceiling))
		}
	}
	return math.Floor(low - 0.3), math.Ceil(high)
}

// Scale labels the powers of ten.
func (p reportPage) Scale() (labels []string) {
	for power, high := p.powers(); power <= high; power++ {
		value, prefix := humanize.ComputeSI(math.Pow(10, power) * 1.0001)
		labels = append(labels, fmt.Sprintf("%.0f%s", value, prefix))
	}
	return labels
}

// Peak is the most bytes a second in any tick.
func (p reportPage) Peak() (peak int64) {
	for _, tick := range p.Run.Timeline {
		peak = max(peak, int64(tick.Network))
	}
	return peak
}

func (p reportPage) Seconds() string {
	return fmt.Sprintf("%.1f s", p.Run.Timeline[len(p.Run.Timeline)-1].End)
}

func (p reportPage) Waiting() string { return p.columns(func(t Tick) float64 { return t.WaitShare }) }

func (p reportPage) Traffic() string {
	return p.columns(func(t Tick) float64 { return t.Network / float64(max(1, p.Peak())) })
}

// columns is an SVG path with a column of width 1 for each tick.
func (p reportPage) columns(height func(Tick) float64) string {
	var path []byte
	for i, tick := range p.Run.Timeline {
		path = fmt.Appendf(path, "M%d.08 1v-%.3fh.84V1Z", i, height(tick))
	}
	return string(path)
}
