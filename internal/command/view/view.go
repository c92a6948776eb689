// Package view makes the page of a dataset's samples, class balance and columns.
package view

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/page"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/tarshard"
)

const (
	defaultSamples = 120
	maxSamples     = 5000
	// Without an index, the samples come from the starts of so many shards, and so many bytes of them together.
	maxScannedShards = 16
	maxScannedBytes  = 256 << 20
)

//go:embed view.html
var content string

// Options says what a page shows.
type Options struct {
	Samples int
	Seed    uint64
	Where   string // only for the heading
	// These are as the reader takes them.
	Image, Mask string
	Views       []View
}

// View is reader.View.
type View struct {
	Name  string
	Steps []string
}

// Check refuses bad options.
func (o Options) Check() error {
	if o.Samples > maxSamples {
		return fmt.Errorf("a page holds at most %d samples", maxSamples)
	}
	_, err := o.cardMaker()
	return err
}

// allViews has Image too. A mask alone is shown on the picture as it is.
func (o Options) allViews() []View {
	if o.Image == "" && (o.Mask == "" || len(o.Views) > 0) {
		return o.Views
	}
	return append([]View{{"image", []string{cmp.Or(o.Image, "decode")}}}, o.Views...)
}

func (o Options) cardMaker() (cardMaker, error) {
	maker := cardMaker{mask: o.Mask}
	for _, view := range o.allViews() {
		shown, err := parseView(view)
		if err != nil {
			return maker, err
		}
		maker.views = append(maker.views, shown)
		maker.pictureField = maker.views[0].steps[0].Field
	}
	return maker, nil
}

// Page is what the template shows.
type Page struct {
	Source, Mask, Where    string
	Views                  []View
	Samples, Shards, Bytes int64
	// Counted is false where Samples are only those that were read.
	Counted    bool
	Balance    *balance
	Histograms []*histogram
	// CountsAll says that the histograms cover every shard.
	CountsAll bool
	Cards     []card
}

// HasPictures reports whether any card has one.
func (p *Page) HasPictures() bool {
	return slices.ContainsFunc(p.Cards, func(c card) bool { return c.Picture != nil })
}

// Save writes the page.
func (p *Page) Save(path string) error { return page.Save(path, page.New(content), p) }

// pick is a sample to show. Where the dataset has an index, it is loaded only once it is needed.
type pick struct {
	position int64
	shard    *dataset.Shard
	load     func(context.Context) (tarshard.Sample, error)
}

// Gather reads what a page shows. A bad sample is shown as such, and is no error.
func Gather(ctx context.Context, fetcher *fetch.Fetcher, d fetch.Dataset, kept where.Kept, opts Options, log *slog.Logger) (*Page, error) {
	p := &Page{Source: d.Source.Name, Mask: opts.Mask, Where: opts.Where, Views: opts.allViews(), Shards: int64(len(d.Shards)), Counted: true}
	p.Samples, p.Bytes = d.Totals()
	wanted, rng, classes := cmp.Or(opts.Samples, defaultSamples), seeded.New(opts.Seed), &classCounts{names: d.Classes, counts: map[string]int64{}}
	maker, err := opts.cardMaker()
	if err != nil {
		return nil, err
	}
	if err := d.CheckClasses(nil); err != nil {
		log.Warn(err.Error())
	}
	var picks []pick
	if d.Indexed {
		if kept != nil {
			p.Samples = kept.Count()
		}
		counted := countedPart(d.Dataset, kept)
		p.CountsAll = counted.isWhole
		if p.Histograms, err = histogramsOf(ctx, counted); err != nil { // the samples are still worth showing
			p.Histograms = nil
			log.Warn(fmt.Sprintf("the page has no histograms: %v", err))
		}
		picks, err = pickIndexed(fetcher, d.Dataset, kept, p.Samples, wanted, rng), classes.addIndexes(ctx, fetcher, d.Dataset, counted)
	} else {
		picks, err = p.pickScanned(ctx, fetcher, d.Dataset, wanted, rng, classes)
	}
	if err != nil {
		return nil, err
	}
	p.Balance, p.Cards = classes.balance(), make([]card, len(picks))
	err = routine.Each(ctx, max(8, runtime.GOMAXPROCS(0)), picks, func(ctx context.Context, i int, pick pick) error {
		sample, err := pick.load(ctx)
		if err != nil && d.Indexed && !isBadSample(err) {
			return err
		}
		maker := maker
		maker.rng, maker.classes, maker.log = seeded.New(opts.Seed, uint64(pick.position)), classes, log
		maker.isMute = i >= maxCardsWithSound
		p.Cards[i] = maker.card(pick.shard.Name, sample, err)
		return nil
	})
	return p, err
}

func pickIndexed(fetcher *fetch.Fetcher, d *dataset.Dataset, kept where.Kept, total int64, wanted int, rng *seeded.Rand) (picks []pick) {
	chosen := map[int64]bool{}
	for limit := max(0, total-int64(wanted)); limit < total; limit++ { // Floyd's sampling
		position := rng.Below(limit + 1)
		if chosen[position] {
			position = limit
		}
		chosen[position] = true
	}
	samplesIn := func(number int) int64 {
		if kept != nil {
			return int64(len(kept[number]))
		}
		return d.Shards[number].Samples
	}
	number, start := 0, int64(0)
	for _, position := range slices.Sorted(maps.Keys(chosen)) {
		for position >= start+samplesIn(number) {
			number, start = number+1, start+samplesIn(number)
		}
		shard, place := d.Shards[number], position-start
		if kept != nil {
			place = int64(kept[number][place])
		}
		picks = append(picks, pick{position, shard, func(ctx context.Context) (tarshard.Sample, error) { return fetcher.Sample(ctx, shard, place) }})
	}
	return picks
}

// pickScanned draws from the samples that it reads by reservoir sampling, and counts the classes of all of them.
func (p *Page) pickScanned(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset, wanted int, rng *seeded.Rand, classes *classCounts) (picks []pick, err error) {
	shards, room := d.Shards, int64(maxScannedBytes)
	if p.Bytes > maxScannedBytes || slices.ContainsFunc(shards, func(shard *dataset.Shard) bool { return shard.Size < 0 }) {
		shards = spread(shards, maxScannedShards)
	}
	p.Counted = len(shards) == len(d.Shards)
	for i, shard := range shards {
		leave := room - room/int64(min(maxScannedShards, len(shards)-i))
		for chunk, err := range fetcher.Scan(ctx, shard) {
			if err != nil {
				return nil, err
			}
			if room < leave {
				chunk.Release()
				p.Counted = false
				break
			}
			for n := range int32(chunk.Len()) {
				sample, fault := sampleOf(chunk, n)
				if class, has := sample.Field(dataset.ClassField); has && fault == nil {
					classes.add(class, 1)
				}
				slot := rng.Below(p.Samples + 1)
				if len(picks) < wanted {
					slot, picks = int64(len(picks)), append(picks, pick{})
				}
				for f, field := range sample.Fields {
					room -= int64(len(field.Data))
					if slot < int64(wanted) {
						sample.Fields[f].Data = slices.Clone(field.Data)
					}
				}
				if slot < int64(wanted) {
					picks[slot] = pick{p.Samples, shard, func(context.Context) (tarshard.Sample, error) { return sample, fault }}
				}
				p.Samples++
			}
			chunk.Release()
		}
	}
	classes.partial = !p.Counted
	slices.SortFunc(picks, func(a, b pick) int { return cmp.Compare(a.position, b.position) })
	return picks, nil
}

// sampleOf returns a sample whose bytes are valid only while the loaded chunk is held.
func sampleOf(chunk *fetch.Part, n int32) (tarshard.Sample, error) {
	key, fields, err := chunk.AppendFields(nil, n)
	if err == nil {
		err = chunk.Shard.RenumberClass(fields)
	}
	return tarshard.Sample{Key: key, Fields: fields}, err
}
