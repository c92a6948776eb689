package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
)

const maxHistograms, binCount = 24, 40

// histogram counts the values of one column of numbers.
type histogram struct {
	columns.Stats
	// IsLogarithmic is for values of very different sizes, which would otherwise all fall in the first bin.
	IsLogarithmic bool
	Bins          [binCount]int64
}

// histogramsOf leaves out the class, which has its own plot, and the columns that have only one value.
func histogramsOf(ctx context.Context, counted subset) (histograms []*histogram, err error) {
	var all []columns.Stats
	if counted.kept == nil {
		all, err = columns.List(ctx, counted.Dataset) // from the footers alone
	} else {
		all, err = counted.kept.Stats(ctx, counted.Dataset)
	}
	if errors.Is(err, columns.ErrMissing) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(columns.Distinct(all), func(c columns.Stats) bool {
		return c.Kind != columns.Number || c.Name == dataset.ClassField || strings.HasPrefix(c.Name, dataset.ClassField+".") || c.Min == c.Max
	})
	slices.SortStableFunc(all, func(a, b columns.Stats) int { return cmp.Compare(columnRank(a.Name), columnRank(b.Name)) })
	byID := map[columns.ID]*histogram{}
	for _, stats := range all[:min(len(all), maxHistograms)] {
		byID[stats.ID] = &histogram{Stats: stats, IsLogarithmic: stats.Min > 0 && stats.Max > 100*stats.Min}
		histograms = append(histograms, byID[stats.ID])
	}
	if histograms == nil {
		return nil, nil
	}
	return histograms, counted.kept.EachColumn(ctx, counted.Dataset, func(id columns.ID) bool { return byID[id] != nil }, func(c *columns.Column) {
		byID[c.ID].add(c.Numbers)
	})
}

// columnRank puts width, seconds and added columns first, then those from JSON, and sizes last.
func columnRank(name string) int {
	if strings.HasSuffix(name, ".bytes") {
		return 2
	}
	return min(1, strings.Count(name, "."))
}

func (h *histogram) add(values []float64) {
	scale := func(value float64) float64 { return value / 2 } // so that no difference overflows
	if h.IsLogarithmic {
		scale = math.Log
	}
	low, high := scale(h.Min), scale(h.Max)
	for _, value := range values {
		if share := (scale(value) - low) / (high - low); share >= 0 { // and not NaN
			h.Bins[min(int(min(share, 1)*binCount), binCount-1)]++
		}
	}
}

// Ends are the least and the greatest value, as info prints them.
func (h *histogram) Ends() []string { return strings.Split(h.Range(), " to ") }

// Outline is an SVG path with a bar in each unit of width. A bin with any sample is high enough to be seen.
func (h *histogram) Outline() string {
	var path []byte
	for i, samples := range h.Bins {
		if samples > 0 {
			path = fmt.Appendf(path, "M%d 1V%.3fh.9V1Z", i, 1-max(0.02, float64(samples)/float64(slices.Max(h.Bins[:]))))
		}
	}
	return string(path)
}
