package main

import (
	"encoding/xml"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

// scripted gives the figures in turn, each times the setting.
func scripted(name string, r role, settings []int, values ...float64) contender {
	return contender{name: name, role: r, settings: settings, unit: "workers", run: func(setting int) (figure, error) {
		if len(values) == 0 {
			return figure{}, errors.New("a traceback\nno <module>")
		}
		value := values[0] * float64(max(1, setting))
		values = values[1:]
		return figure{value: value}, nil
	}}
}

func TestPeersKeepTheirBestSettingAndRatiosGoByRound(t *testing.T) {
	b := &bench{}
	c, err := b.compare(comparison{Title: "a & b", Unit: "a second", Charted: true},
		scripted(us, ours, nil, 80, 30, 120),
		scripted("swept", rival, []int{2, 4, 1}, 10, 10, 10, 5, 10),
		scripted("slow", rival, nil, 1),
		scripted("broken", rival, nil))
	check.NoError(t, err)
	check.Equal(t, c.bestPeer().Values, []float64{40, 20, 40})
	check.Equal(t, c.bestPeer().Setting, "workers: 4")
	check.Equal(t, c.of("slow").Values, []float64{1})

	for _, test := range []struct {
		theirs *standing
		goal
		missed bool
	}{
		{c.bestPeer(), goal{ratio: 1.9}, false},
		{c.bestPeer(), goal{ratio: 1.9, atMost: true}, true},
		{c.bestPeer(), goal{ratio: 2.1}, true},
		{c.of("broken"), goal{ratio: 1}, true},
	} {
		b.missed = false
		b.hold("the rate", c.of(us), test.theirs, test.goal)
		check.Equal(t, b.missed, test.missed)
	}
	report := b.result.markdown()
	check.Equal(t, strings.Contains(report, "missed"), false)
	for _, want := range []string{"| shardctl | 80.0 (30.0–120) |  |  | 2.00x swept (1.50–3.00)", "| slow | 1.00 (one run) |\n", "| broken | no result: no <module> |"} {
		check.True(t, strings.Contains(report, want), "%q is not in\n%s", want, report)
	}
	check.NoError(t, xml.Unmarshal(chart(b.result.Comparisons, "<cpu>"), new(struct{})))

	_, err = b.compare(comparison{}, scripted(us, ours, nil))
	check.ErrorContains(t, err, "no <module>")
}

func TestOnlyAFullRunRewritesThePage(t *testing.T) {
	original, err := os.ReadFile(check.Root(page))
	check.NoError(t, err)
	t.Chdir(t.TempDir())
	check.NoError(t, errors.Join(os.Mkdir("docs", 0o777), os.WriteFile(page, original, 0o666)))
	for _, partial := range []bool{true, false} {
		b := &bench{kept: ".", result: result{Machine: machine(), Partial: partial, Findings: []string{"| costs $1 |\n"}}}
		check.NoError(t, errors.Join(b.save("decode"), b.publish([]string{"decode"})))
		text, err := os.ReadFile(page)
		check.NoError(t, err)
		check.Equal(t, strings.Contains(string(text), "| costs $1 |"), !partial)
		check.Equal(t, generated.ReplaceAllString(string(text), ""), generated.ReplaceAllString(string(original), ""))
	}
}

func TestThePageHasOnePlaceForEachMeasurement(t *testing.T) {
	text, err := os.ReadFile(check.Root(page))
	check.NoError(t, err)
	var placed []string
	for _, part := range generated.FindAllStringSubmatch(string(text), -1) {
		placed = append(placed, strings.Fields(part[1])...)
	}
	want := slices.AppendSeq([]string{"machine", "feeding"}, maps.Keys(measurements))
	slices.Sort(placed)
	slices.Sort(want)
	check.Equal(t, placed, want)
}

func TestAFeatureIsHeldAgainstTheFastestPeer(t *testing.T) {
	c := comparison{Title: "text", Standings: []*standing{
		{Name: "slow", Role: rival, Values: []float64{1, 1}}, {Name: "fast", Role: rival, Values: []float64{10, 20}},
		{Name: fromPython, Role: ours, Values: []float64{30, 40}}, {Name: "command", Role: ours, Values: []float64{90, 90}},
	}}
	check.Equal(t, featureRow(c), "| text | 35.0 |  | 90.0 | 15.0 fast | 2.50x (2.00–3.00) |\n")
}

func TestABriefRowNamesThePeersThatFailed(t *testing.T) {
	c := comparison{Title: "text", Unit: "rows/s", IsBrief: true, Standings: []*standing{
		{Name: "broken", Role: rival, Failure: "it crashed"}, {Name: fromPython, Role: ours, Values: []float64{30, 40}, Ratios: []string{"2x fast"}},
	}}
	check.Equal(t, result{Comparisons: []comparison{c}}.markdown(), briefHeader+"| text | 35.0 rows/s | 2x fast, no result from broken |\n")
}
