package main

import (
	"fmt"
)

const (
	growth     = 10
	flatWithin = 1.2
)

var (
	manyPhotos = fewPhotos.scaled(growth * fewPhotos.shards)
	manySmall  = smallSet.scaled(growth * smallSet.shards)
)

func init() {
	measurements["scale"] = (*bench).tenfold
	measurements["budget"] = (*bench).memoryBudget
}

// tenfold reads as many samples on both sides. It decodes none, which would hide any cost that grows with the data.
// The lanes are few enough for the smaller side to fill their windows, or its memory would be bounded by its size.
func (b *bench) tenfold() error {
	for what, sets := range [][2]dataset{{fewPhotos, manyPhotos}, {smallSet, manySmall}} {
		var contenders []contender
		for i, epochs := range []int{growth, 1} {
			p, err := b.local(sets[i])
			if err != nil {
				return err
			}
			contenders = append(contenders, reading(fmt.Sprintf("%s GB", number(p.bytes/1e9)), p.local(), "--lanes", "8", "--epochs", fmt.Sprint(epochs)))
		}
		title := []string{"photos", "1 KB samples"}[what] + ", raw, at ten times the data"
		c, err := b.compare(comparison{Title: title, Unit: "samples/s"}, contenders...)
		if err != nil {
			return err
		}
		few, many := c.Standings[0], c.Standings[1]
		time, memory := median(ratios(few.Values, many.Values)), median(ratios(many.HeldMiB, few.HeldMiB))
		many.Ratios = []string{fmt.Sprintf("%.2fx the time a sample and %.2fx the memory", time, memory)}
		b.judge(title, fmt.Sprintf("each at most %gx", flatWithin), time <= flatWithin && memory <= flatWithin, many.Ratios[0])
	}
	return nil
}

func (b *bench) memoryBudget() error {
	const allowance = 100 // MiB for the program itself
	p, err := b.remote(manyPhotos)
	if err != nil {
		return err
	}
	whole, err := shardctl("read", p.remote(), "--cache", "off", "--json")
	if err != nil {
		return err
	}
	meanRequest := p.bytes / 1e6 / whole.epochs[0].Requests
	b.report(fmt.Sprintf("the mean request in an epoch of %.1f GB", p.bytes/1e9), "3 MB", meanRequest >= 3, "%s MB", number(meanRequest))
	for _, budget := range []int64{1024, 256} {
		cache, err := b.emptyCache()
		if err != nil {
			return err
		}
		result, err := shardctl("read", p.remote(), "--steps", "128", "--memory", fmt.Sprint(budget, "MiB"), "--cache", cache, "--image", augment, "--json")
		if err != nil {
			return err
		}
		b.report(fmt.Sprintf("peak resident memory, decoding from %.1f GB on MinIO, `--memory %dMiB`", p.bytes/1e9, budget), fmt.Sprint(budget+allowance, " MiB"),
			result.peakMiB <= budget+allowance, "%d MiB, at %s images/s", result.peakMiB, number(result.total().rate()))
	}
	return nil
}
