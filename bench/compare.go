package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/sys/bufpool"
)

const us = "shardctl"

// role says whose side a contender is on.
type role string

const (
	ours      role = "ours"
	rival     role = "peer"      // if it fails, the report says why and the others go on
	yardstick role = "yardstick" // does only part of the work, as a bound
)

// figure is what one turn measured. A cost that was not measured is 0.
type figure struct {
	value   float64
	cpu     float64 // seconds a sample
	heldMiB float64
}

type contender struct {
	name     string
	role     role
	settings []int  // all are tried in the first round, and the best goes on
	unit     string // of a setting
	run      func(setting int) (figure, error)
}

// standing is a contender's figures, round by round.
type standing struct {
	Name, Setting, Failure string
	Role                   role
	Values, CPU, HeldMiB   []float64
	Ratios                 []string // to other contenders, in words
}

type comparison struct {
	Title, Unit        string
	LowerWins, Charted bool
	IsBrief            bool // the page has only our rate, and its ratios
	InChartOnly        bool // its figures are a column of another's
	Standings          []*standing
}

// compare lets the contenders take turns, so that a machine that slows down does so for all.
func (b *bench) compare(c comparison, contenders ...contender) (comparison, error) {
	for _, who := range contenders {
		c.Standings = append(c.Standings, &standing{Name: who.name, Role: who.role})
	}
	for range *runs {
		for i, s := range c.Standings {
			if s.Failure != "" || c.outOfTheRace(s) {
				continue
			}
			best, err := c.turn(&contenders[i], s)
			if err != nil && s.Role != rival {
				return c, err
			}
			if err != nil {
				log.Printf("%s: %v", s.Name, err)
				s.Values, s.Failure = nil, err.Error()[strings.LastIndexByte(err.Error(), '\n')+1:]
				continue
			}
			s.Values, s.CPU, s.HeldMiB = append(s.Values, best.value), append(s.CPU, best.cpu), append(s.HeldMiB, best.heldMiB)
		}
	}
	b.result.Comparisons = append(b.result.Comparisons, c)
	log.Print(c.rows())
	return c, nil
}

// outOfTheRace spares the time of repeating a peer that is far behind another, and that no target names.
func (c comparison) outOfTheRace(s *standing) bool {
	const farBehind = 4
	if s.Role != rival || s.Name == webdataset.name || s.Name == s5cmd || len(s.Values) != 1 {
		return false
	}
	ratio := s.Values[0] / median(c.bestPeer().Values)
	return max(ratio, 1/ratio) > farBehind
}

// turn tries the contender's settings, and leaves it the best alone.
func (c comparison) turn(who *contender, s *standing) (best figure, err error) {
	if who.settings == nil {
		return who.run(0)
	}
	var failures []error
	settings := who.settings
	for _, setting := range settings {
		got, err := who.run(setting)
		if err != nil {
			log.Printf("%s with %d %s: %v", who.name, setting, who.unit, err)
			failures = append(failures, err)
		} else if best.value == 0 || c.beats(got.value, best.value) {
			best, who.settings, s.Setting = got, []int{setting}, fmt.Sprint(who.unit, ": ", setting)
		}
	}
	if len(failures) == len(settings) {
		return best, errors.Join(failures...)
	}
	if len(failures) > 0 {
		s.Setting += fmt.Sprintf(" (%d others failed)", len(failures))
	}
	return best, nil
}

func (c comparison) beats(a, b float64) bool { return a != b && a < b == c.LowerWins }

// of returns nil for a contender that did not run.
func (c comparison) of(name string) *standing {
	if i := slices.IndexFunc(c.Standings, func(s *standing) bool { return s.Name == name && s.Failure == "" }); i >= 0 {
		return c.Standings[i]
	}
	return nil
}

func (c comparison) bestPeer() (best *standing) {
	for _, s := range c.Standings {
		if s.Role == rival && s.Failure == "" && (best == nil || c.beats(median(s.Values), median(best.Values))) {
			best = s
		}
	}
	return best
}

// ratios compares figures of the same round.
func ratios(a, b []float64) []float64 {
	result := make([]float64, min(len(a), len(b)))
	for i := range result {
		result[i] = a[i] / b[i]
	}
	return result
}

// goal is a bound on the ratio of two contenders' figures.
type goal struct {
	ratio  float64
	atMost bool
	of     string // the other side, in words
	cost   string // cpuTime or peakMemory, to compare that in place of the figure itself
}

const cpuTime, peakMemory = "'s CPU time", "'s memory"

func (s *standing) series(cost string) []float64 {
	return map[string][]float64{"": s.Values, cpuTime: s.CPU, peakMemory: s.HeldMiB}[cost]
}

// hold puts the ratio of the two in our row of the report, and judges it.
func (b *bench) hold(what string, ours, theirs *standing, g goal) {
	target := fmt.Sprintf("%gx %s%s", g.ratio, g.of, g.cost)
	if g.atMost {
		target = "at most " + target
	}
	if theirs == nil {
		if *peerList == "" {
			b.judge(what, target, false, g.of+" did not run")
		}
		return
	}
	each := ratios(ours.series(g.cost), theirs.series(g.cost))
	ratio := fmt.Sprintf("%sx %s%s %s", number(median(each)), theirs.Name, g.cost, span(each))
	ours.Ratios = append(ours.Ratios, ratio)
	b.judge(what, target, median(each) <= g.ratio == g.atMost, ratio)
}

// reading is a contender that runs shardctl read, and counts all of its epochs' time.
func reading(name string, args ...string) contender {
	return contender{name: name, role: ours, run: func(int) (figure, error) { return readRate(args...) }}
}

// inPython is a contender that loops over a shardctl.Loader with those settings.
func inPython(source string, settings map[string]any) contender {
	return contender{name: fromPython, role: ours, run: func(int) (figure, error) {
		text, err := json.Marshal(settings)
		if err != nil {
			return figure{}, err
		}
		result, err := measure(*python, "bench/python_loop.py", source, string(text))
		total := result.total()
		return figure{value: total.rate(), cpu: total.CPU / total.Samples, heldMiB: result.heldMiB}, err
	}}
}

func readRate(args ...string) (figure, error) {
	result, err := shardctl(slices.Concat([]string{"read", "--json"}, args)...)
	total := result.total()
	return figure{value: total.rate(), cpu: result.cpu / total.Samples, heldMiB: result.heldMiB}, err
}

// useMemory touches so much memory and frees it. A virtual machine gives free memory back to its host within seconds,
// and whoever ran after a contender that needs none would pay for getting it again.
func useMemory(bytes int) error {
	if bytes == 0 {
		return nil
	}
	memory, err := bufpool.Map(bytes)
	if err == nil {
		bufpool.Unmap(memory)
		_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // see clear
	}
	return err
}

func onUsedMemory(bytes int, contenders ...contender) []contender {
	for i, c := range contenders {
		contenders[i].run = func(setting int) (figure, error) {
			if err := useMemory(bytes); err != nil {
				return figure{}, err
			}
			return c.run(setting)
		}
	}
	return contenders
}
