package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
)

const (
	augment       = "random-resized-crop=224,flip"
	fromPython    = us + " from Python"
	bareDecoder   = "libjpeg-turbo, decode only"
	uncached      = us + " without it"
	onResized     = "webdataset, resized shards"
	decodeSeconds = 3.5
)

var (
	cores     = runtime.NumCPU()
	fewPhotos = photoSet.scaled(16)
)

func init() {
	measurements["decode"] = (*bench).decoding
	measurements["cached"] = (*bench).decodedCache
}

// workersFor are the counts to try, none of which leaves a worker without a shard.
func workersFor(d dataset, counts ...int) (workers []int) {
	for _, count := range counts {
		count = min(count, d.shards)
		if len(workers) == 0 || count != workers[len(workers)-1] {
			workers = append(workers, count)
		}
	}
	return workers
}

func decodeTask(d dataset) task {
	return task{set: d, decode: true, seconds: decodeSeconds, workers: workersFor(d, cores, 2*cores), score: steadyRate}
}

func (b *bench) decoding() error {
	p, err := b.local(photoSet)
	if err != nil {
		return err
	}
	contenders := []contender{inPython(p.local(), map[string]any{"image": augment, "epochs": 1}), reading(us, p.local(), "--image", augment), {name: bareDecoder, role: yardstick, run: b.bareDecode}}
	c, err := b.compare(comparison{Title: "Photos: decode, crop, flip", Unit: "images/s", Charted: true}, append(contenders, b.peers(p, decodeTask(photoSet), allPeers...)...)...)
	if err != nil {
		return err
	}
	b.result.Costs.Decode = median(c.of(us).CPU)
	const what = "photos: decode, random-resized-crop, flip"
	b.hold(what, c.of(us), c.of(webdataset.name), goal{ratio: 2.4, of: webdataset.name})
	b.hold(what, c.of(us), c.bestPeer(), goal{ratio: 1.2, of: "the fastest peer"})
	b.hold(what, c.of(us), c.of(bareDecoder), goal{ratio: 0.8, of: "the bare decode"})
	b.hold("the same from a Python loop", c.of(fromPython), c.of(us), goal{ratio: 0.95, of: "the Go loop"})

	memory := comparison{Title: "Photos: peak memory of all processes", Unit: "MiB", LowerWins: true, Charted: true, InChartOnly: true}
	for _, s := range c.Standings {
		if s.Role != yardstick {
			memory.Standings = append(memory.Standings, &standing{Name: s.Name, Role: s.Role, Failure: s.Failure, Values: s.HeldMiB})
		}
	}
	b.result.Comparisons = append(b.result.Comparisons, memory)
	b.hold("peak memory in that work, with PyTorch imported on both sides", c.of(fromPython), c.of(webdataset.name), goal{ratio: 1, atMost: true, of: webdataset.name, cost: peakMemory})
	return nil
}

// bareDecode has the photos in memory already, and neither resizes nor batches them.
func (b *bench) bareDecode(int) (figure, error) {
	each := photoSet.size() / 2 / cores
	return onAllCores(rand.Perm(cores), each*cores, func(thread int) error { return bareCrops(b.photos, thread*each, each) })
}

func (b *bench) decodedCache() error {
	p, err := b.local(fewPhotos)
	if err != nil {
		return err
	}
	const steps = "resize=256," + augment
	var firstEpochs []float64
	second := contender{name: us, role: ours, run: func(int) (figure, error) {
		cache, err := b.emptyCache()
		if err = errors.Join(err, useMemory(2<<30)); err != nil {
			return figure{}, err
		}
		defer os.RemoveAll(cache)
		args := []string{p.local(), "--cache", cache, "--cache-decoded", "--image", steps}
		result, err := shardctl(append([]string{"read", "--json", "--epochs", "2"}, args...)...)
		if err != nil {
			return figure{}, err
		}
		warm, err := readRate(args...) // for the costs, without those of the first epoch
		warm.value, firstEpochs = result.epochs[1].rate(), append(firstEpochs, result.epochs[0].rate())
		return warm, err
	}}
	resized, err := b.resizedCopy(p)
	if err != nil {
		return err
	}
	contenders := b.peers(resized, decodeTask(fewPhotos), webdataset)
	for i := range contenders {
		contenders[i].name = onResized
	}
	contenders = append(append(contenders, b.peers(p, decodeTask(fewPhotos), webdataset)...), second, reading(uncached, p.local(), "--image", steps))
	c, err := b.compare(comparison{Title: "Photos: epoch 2, from the decoded cache", Unit: "images/s", Charted: true}, contenders...)
	if err != nil {
		return err
	}
	b.result.Costs.Cached = median(c.of(us).CPU)
	const what = "photos from the decoded cache, epoch 2"
	b.hold(what, c.of(us), c.of(webdataset.name), goal{ratio: 10, of: webdataset.name})
	b.hold(what, c.of(us), c.of(onResized), goal{ratio: 1, of: onResized})
	slowdowns := ratios(c.of(uncached).Values, firstEpochs)
	b.report("the first epoch, which fills the decoded cache", "at most 1.4x the time without it", median(slowdowns) <= 1.4,
		"%sx the time without it %s", number(median(slowdowns)), span(slowdowns))
	return nil
}

// resizedCopy is what a peer without a decoded cache can do in its place: read photos that were made smaller beforehand.
func (b *bench) resizedCopy(p prepared) (prepared, error) {
	smaller := p.dataset
	smaller.name += "-resized"
	dest := filepath.Join(b.kept, smaller.name, "tar")
	if err := once(dest+".written", func() error {
		_, err := shardctl("pack", p.local(), dest, "--overwrite", "--resize", "256", "--shard-samples", fmt.Sprint(p.size()/p.shards))
		return err
	}); err != nil {
		return p, err
	}
	return b.local(smaller)
}
