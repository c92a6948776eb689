package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/fetch"
)

const (
	// Class numbers below maxGuessed are recognized by their checksums. Up to maxLookedUp other values are read.
	maxGuessed  = 100_000
	maxLookedUp = 200
	// Up to maxBars classes get a bar each. Of more, the outline and the extremes are shown.
	maxBars  = 24
	extremes = 6
)

// classCounts counts the samples of each class.
type classCounts struct {
	names   []string
	counts  map[string]int64 // by the text of the field
	partial bool
}

func classText(field []byte) string {
	const maxClassBytes = 200
	text := clip(strings.TrimSpace(strings.TrimPrefix(string(field), "\ufeff")), maxClassBytes)
	if number, err := strconv.Atoi(text); err == nil {
		return strconv.Itoa(number)
	}
	return text
}

func (t *classCounts) add(field []byte, samples int64) { t.counts[classText(field)] += samples }

func (t *classCounts) nameOf(class string) string {
	switch number, err := strconv.Atoi(class); {
	case err != nil:
		return cmp.Or(class, "(empty)")
	case number >= 0 && number < len(t.names):
		return t.names[number]
	}
	return "class " + class
}

func isBadSample(err error) bool {
	return errors.Is(err, catalog.ErrChecksum) || errors.Is(err, dataset.ErrUnknownClass)
}

// addIndexes counts classes without reading the shards: the index has each field's size and checksum, which tell one
// short text from another.
func (t *classCounts) addIndexes(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset, counted subset) error {
	if _, has := d.Fields[dataset.ClassField]; !has {
		return nil
	}
	t.partial = !counted.isWhole
	if d.HasParquet() {
		_, err := columns.Numbers(ctx, counted.Dataset, dataset.ClassField, func(shard int, classes []float64) {
			for place, class := range classes {
				if !math.IsNaN(class) && counted.kept.Has(shard, place) {
					t.counts[strconv.Itoa(int(class))]++
				}
			}
		})
		return err
	}
	type fingerprint struct {
		list int // the shard's ClassList, as one number may mean another class in another set
		size int64
		crc  uint32
	}
	type group struct {
		fingerprint
		samples      int64
		shard, place int // of the first
	}
	var groups []*group
	byFingerprint := map[fingerprint]*group{}
	for sample, err := range fetcher.List(ctx, counted.Dataset) {
		if err != nil {
			return err
		}
		if !counted.kept.Has(sample.Shard, sample.Place) {
			continue
		}
		for _, member := range sample.Members {
			if m := (fingerprint{counted.Shards[sample.Shard].ClassList, member.Size, member.CRC}); member.Field == dataset.ClassField {
				if byFingerprint[m] == nil {
					byFingerprint[m] = &group{fingerprint: m, shard: sample.Shard, place: sample.Place}
					groups = append(groups, byFingerprint[m])
				}
				byFingerprint[m].samples++
			}
		}
	}
	for number := range max(maxGuessed, len(t.names)) {
		for _, ending := range []string{"", "\n", "\r\n"} {
			text := []byte(strconv.Itoa(number) + ending)
			for list := range len(d.ClassLists) + 1 {
				if g := byFingerprint[fingerprint{list, int64(len(text)), catalog.Checksum(0, text)}]; g != nil && g.samples > 0 {
					if class, err := counted.Shards[g.shard].JoinedClass(text); err == nil {
						t.add(class, g.samples)
					} else {
						t.partial = true
					}
					g.samples = 0
				}
			}
		}
	}
	groups = slices.DeleteFunc(groups, func(g *group) bool { return g.samples == 0 })
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(b.samples, a.samples) })
	t.partial = t.partial || len(groups) > maxLookedUp
	for _, g := range groups[:min(len(groups), maxLookedUp)] {
		sample, err := fetcher.Sample(ctx, counted.Shards[g.shard], int64(g.place))
		if err != nil && !isBadSample(err) {
			return err
		}
		if class, has := sample.Field(dataset.ClassField); has {
			t.add(class, g.samples)
		} else {
			t.partial = true
		}
	}
	return nil
}

// balance is the plot of the classes, the largest first.
type balance struct {
	Classes []bar
	Samples int64
	Whole   bool
}

type bar struct {
	Name          string
	Samples       int64
	Share, Length float64 // of all samples, and of the largest class
}

// balance is nil where no sample has a class.
func (t *classCounts) balance() *balance {
	if len(t.counts) == 0 {
		return nil
	}
	b := &balance{Whole: !t.partial}
	for number := range t.names {
		t.counts[strconv.Itoa(number)] += 0 // an empty class is worth seeing
	}
	for class, samples := range t.counts {
		b.Classes, b.Samples = append(b.Classes, bar{Name: t.nameOf(class), Samples: samples}), b.Samples+samples
	}
	slices.SortFunc(b.Classes, func(x, y bar) int { return cmp.Or(cmp.Compare(y.Samples, x.Samples), cmp.Compare(x.Name, y.Name)) })
	for i := range b.Classes {
		class := &b.Classes[i]
		class.Share, class.Length = float64(class.Samples)/float64(b.Samples), float64(class.Samples)/float64(b.Classes[0].Samples)
	}
	return b
}

func (b *balance) IsLong() bool    { return len(b.Classes) > maxBars }
func (b *balance) Largest() []bar  { return b.Classes[:extremes] }
func (b *balance) Smallest() []bar { return b.Classes[len(b.Classes)-extremes:] }

// Outline is an SVG path with a step of width 1 for each class.
func (b *balance) Outline() string {
	path := []byte("M0 1")
	for i, class := range b.Classes {
		if i == 0 || class.Samples != b.Classes[i-1].Samples {
			path = fmt.Appendf(path, "H%dV%.4f", i, 1-class.Length)
		}
	}
	return fmt.Sprintf("%sH%dV1Z", path, len(b.Classes))
}

func (b *balance) Remark() string {
	largest, smallest := b.Classes[0], b.Classes[len(b.Classes)-1]
	switch empty := slices.IndexFunc(b.Classes, func(class bar) bool { return class.Samples == 0 }); {
	case empty >= 0:
		return fmt.Sprintf("None of them is in %d of the classes.", len(b.Classes)-empty)
	case largest.Samples == smallest.Samples:
		return "All classes are of one size."
	}
	return fmt.Sprintf("The largest class is %.2f times the size of the smallest.", 1/smallest.Length)
}
