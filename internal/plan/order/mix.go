package order

import (
	"fmt"
	"sort"
)

const (
	// mixPeriod is the length of the pattern of sources, and so the precision of weights.
	mixPeriod  = 1 << 16
	maxSources = 256
)

// mix says which source each position draws from. Every lane repeats one pattern, each from its own starting point,
// so that any batch holds the sources in nearly their shares while a rank still keeps to its own lanes.
type mix struct {
	pattern []uint8
	before  [][]int32 // for each source, its draws before each place in the pattern
	phase   []int64   // of each lane
}

func newMix(weights []float64, phase []int64) (*mix, error) {
	if len(weights) > maxSources {
		return nil, fmt.Errorf("at most %d datasets can be mixed", maxSources)
	}
	m := &mix{pattern: make([]uint8, mixPeriod), before: make([][]int32, len(weights)), phase: phase}
	total := 0.0
	for s, weight := range weights {
		total += weight
		m.before[s] = make([]int32, mixPeriod+1)
	}
	credit := make([]float64, len(weights))
	for place := range m.pattern {
		richest := 0
		for s, weight := range weights {
			credit[s] += weight / total
			m.before[s][place+1] = m.before[s][place]
			if credit[s] > credit[richest] {
				richest = s
			}
		}
		credit[richest]--
		m.before[richest][place+1]++
		m.pattern[place] = uint8(richest)
	}
	for s := range weights {
		if m.before[s][mixPeriod] == 0 {
			return nil, fmt.Errorf("the weight of dataset %d is below the limit of 1 in %d", s+1, mixPeriod)
		}
	}
	return m, nil
}

func (m *mix) sourceAt(position int64) int {
	lanes := int64(len(m.phase))
	return int(m.pattern[(position/lanes+m.phase[position%lanes])%mixPeriod])
}

// draws counts how often a lane draws from a source before a position.
func (m *mix) draws(source int, lane, position int64) int64 {
	before, lanes := m.before[source], int64(len(m.phase))
	end := m.phase[lane] + (position+lanes-1-lane)/lanes
	return end/mixPeriod*int64(before[mixPeriod]) + int64(before[end%mixPeriod]-before[m.phase[lane]])
}

func (m *mix) allDraws(source int, position int64) (total int64) {
	for lane := range m.phase {
		total += m.draws(source, int64(lane), position)
	}
	return total
}

// positionAfter is the first position that has so many draws from a source before it.
func (m *mix) positionAfter(source int, draws int64) int64 {
	limit := (draws/int64(m.before[source][mixPeriod]) + 1 + int64(len(m.phase))) * mixPeriod
	return int64(sort.Search(int(limit), func(position int) bool { return m.allDraws(source, int64(position)) >= draws }))
}
