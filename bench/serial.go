package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/shardctl/shardctl/reader"
)

func init() { measurements["serial"] = (*bench).serialWork }

// serialParts are the functions that run on one goroutine, or under one lock, whatever the number of cores.
var serialParts = []struct {
	name, function string
	isOfNode       bool // all the processes that share a cache take turns at it
}{
	{"the walk through the order", "indexed.(*Supply).Run", false},
	{"planning the batches", "planned.(*Supply).Run", false},
	{"handing out rows", "pipeline.(*Pipeline).assemble", false},
	{"the consumer", "main.consume", false},
	{"the cache's lock", "localcache.(*Cache).updateCounter", true},
}

// serialWork finds from a CPU profile the rate that no number of cores could pass.
func (b *bench) serialWork() error {
	const ranks, nodeTarget = 8, 100_000
	photos, err := b.local(fewPhotos)
	small, smallErr := b.local(smallSet)
	_, _, documentsErr := writeDocuments(b.path("documents"))
	if err = errors.Join(err, smallErr, documentsErr); err != nil {
		return err
	}
	cached := reader.Options{Image: "resize=256," + augment, CacheDir: b.path("cache"), CacheDecoded: true}
	for _, work := range []struct {
		title, source string
		options       reader.Options
		epochs, ranks int
		target        float64
	}{
		{"photos", photos.local(), reader.Options{Image: augment}, 2, ranks, nodeTarget},
		{"photos, as the decoded cache fills", photos.local(), cached, 1, ranks, nodeTarget},
		{"photos from the decoded cache", photos.local(), cached, 10, ranks, nodeTarget},
		{"1 KB samples", small.local(), reader.Options{}, 20, 1, 3e6},
		{"packed documents", b.path("documents"), reader.Options{Pack: map[string]int{"npy": 4096}}, 10, ranks, nodeTarget},
	} {
		work.options.BatchSize, work.options.Logger = 256, slog.New(slog.DiscardHandler)
		seconds, samples, err := b.profile(work.source, work.options, work.epochs)
		if err != nil {
			return err
		}
		var worst float64 // seconds a sample of the node
		var why string
		for _, part := range serialParts {
			each, sharers := seconds[part.function]/samples, float64(work.ranks)
			if part.isOfNode {
				sharers = 1
			}
			if each/sharers > worst {
				worst, why = each/sharers, fmt.Sprintf("%s takes %s µs a sample", part.name, number(1e6*each))
			}
		}
		if worst == 0 {
			return fmt.Errorf("%s: the profile names none of the serial functions", work.title)
		}
		b.report(fmt.Sprintf("the ceiling that serial work sets for %s, with ranks: %d", work.title, work.ranks), number(work.target)+" a second",
			1/worst >= work.target, "%s a second; %s", number(1/worst), why)
	}
	return nil
}

// profile returns the CPU seconds under each function, named without its package's folder.
func (b *bench) profile(source string, options reader.Options, epochs int) (seconds map[string]float64, samples float64, err error) {
	file, err := os.Create(b.path("cpu.pprof"))
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, 0, err
	}
	samples, err = consume(source, options, epochs)
	if pprof.StopCPUProfile(); err != nil {
		return nil, 0, err
	}
	table, err := exec.Command("go", "tool", "pprof", "-top", "-nodefraction=0", "-nodecount=0", "-unit=ms", file.Name()).Output()
	seconds = map[string]float64{}
	for line := range strings.Lines(string(table)) {
		if cells := strings.Fields(line); len(cells) >= 6 { // flat, its share, their sum, cumulative, its share, the name
			cumulative, _ := time.ParseDuration(cells[3]) // the heading has none
			seconds[cells[5][strings.LastIndexByte(cells[5], '/')+1:]] = cumulative.Seconds()
		}
	}
	return seconds, samples, err
}

func consume(source string, options reader.Options, epochs int) (samples float64, err error) {
	options.Epochs = epochs
	r, err := reader.Open(context.Background(), source, options)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	for range epochs {
		for batch, err := range r.Epoch(context.Background()) {
			if err != nil {
				return 0, err
			}
			samples += float64(len(batch.Samples))
		}
	}
	return samples, nil
}
