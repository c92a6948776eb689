package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"runtime/pprof"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/reader"
)

var rankJob = flag.String("rank-job", "", "be one of the ranks that the measurement serial starts")

func init() { measurements["serial"] = (*bench).serialWork }

// serialParts are the functions that run on one goroutine, or under one lock, whatever the number of cores.
var serialParts = []struct {
	name, functions string
	isOfNode        bool // all the processes that share a cache take turns at it
}{
	{"ordering", "indexed.(*Supply).Run", false},
	{"planning", "planned.(*Supply).Run", false},
	{"handing out rows", "pipeline.(*Pipeline).assemble", false},
	{"the consumer", "main.consume", false},
	{"lending buffers", "bufpool.(*Pool).lend", false},
	{"creating cache files", "localcache.(*Cache).createLocked localcache.(*Claim).publish", true},
	{"the cache's lock", "localcache.(*Cache).updateCounter", true},
}

// job is what one rank reads.
type job struct {
	Source, Image, Cache, Profile string
	CacheDecoded                  bool
	Pack                          map[string]int
	Epochs, Rank, Ranks           int
}

// serialWork finds from CPU profiles the rate that no number of cores could pass.
func (b *bench) serialWork() error {
	const ranks, nodeTarget, processTarget = 8, 100_000.0, 3e6
	photos, err := b.remote(photoSet)
	small, smallErr := b.local(smallSet)
	_, _, documentsErr := writeDocuments(b.path("documents"))
	if err = errors.Join(err, smallErr, documentsErr); err != nil {
		return err
	}
	const keptSteps = "resize=256," + augment
	for _, work := range []struct {
		title string
		job
		isWarm       bool // it reads the cache that the one before filled
		isPerProcess bool // the target is processTarget, and not nodeTarget
	}{
		{"photos, as the cache fills", job{Source: photos.remote(), Image: augment, Epochs: 1}, false, false},
		{"photos, as the decoded cache fills", job{Source: photos.remote(), Image: keptSteps, CacheDecoded: true, Epochs: 1}, false, false},
		{"photos from the decoded cache", job{Source: photos.remote(), Image: keptSteps, CacheDecoded: true, Epochs: 5}, true, false},
		{"1 KB samples", job{Source: small.local(), Epochs: 40}, false, true},
		{"packed documents", job{Source: b.path("documents"), Pack: map[string]int{"npy": 4096}, Epochs: 10}, false, false},
	} {
		var results []string
		isMet, target := true, number(nodeTarget)+" a second"
		if work.isPerProcess {
			target = number(processTarget) + " a second a process"
		}
		for _, work.Ranks = range []int{1, ranks} {
			ceiling, why, err := b.ceiling(work.job, work.isWarm)
			if err != nil {
				return fmt.Errorf("%s: %w", work.title, err)
			}
			least := nodeTarget
			if work.isPerProcess {
				least = processTarget * float64(work.Ranks)
			}
			isMet, results = isMet && ceiling >= least, append(results, fmt.Sprintf("%s (%s)", number(ceiling), why))
		}
		b.report(work.title, target, isMet, "%s and %s", results[0], results[1])
	}
	return nil
}

// runRanks runs all ranks at once, and returns their profiles and the number of their samples.
func (b *bench) runRanks(all job, round int) (profiles []string, samples float64, err error) {
	var group errgroup.Group
	counts := make([]float64, all.Ranks)
	for rank := range all.Ranks {
		own := all
		own.Rank, own.Profile = rank, b.path(fmt.Sprintf("round%d-rank%d.pprof", round, rank))
		profiles = append(profiles, own.Profile)
		group.Go(func() error {
			text, _ := json.Marshal(own) // it has only plain values
			result, err := measure(os.Args[0], "-rank-job", string(text))
			counts[rank] = result.total().Samples
			return err
		})
	}
	err = group.Wait()
	for _, count := range counts {
		samples += count
	}
	return profiles, samples, err
}

// ceiling returns the ranks' rate together if only the slowest serial part held them back. It adds up the rounds'
// profiles, since one epoch gives such a part only a few of the profiler's ticks.
func (b *bench) ceiling(all job, isWarm bool) (rate float64, why string, err error) {
	var profiles []string
	var samples, worst float64
	for round := range *runs {
		all.Cache = b.path("cache")
		if !isWarm {
			if _, err := b.emptyCache(); err != nil {
				return 0, "", err
			}
		}
		more, count, err := b.runRanks(all, round)
		if err != nil {
			return 0, "", err
		}
		profiles, samples = append(profiles, more...), samples+count
	}
	seconds, err := secondsUnder(profiles)
	for _, part := range serialParts {
		each, sharers := 0.0, float64(all.Ranks)
		for function := range strings.FieldsSeq(part.functions) {
			each += seconds[function] / samples
		}
		if part.isOfNode {
			sharers = 1
		}
		if each/sharers > worst {
			worst, why = each/sharers, part.name
		}
	}
	if err == nil && worst == 0 {
		err = errors.New("the profile names none of the serial functions")
	}
	return 1 / worst, why, err
}

// secondsUnder adds up the CPU time under each function, named without its package's folder.
func secondsUnder(profiles []string) (map[string]float64, error) {
	table, err := exec.Command("go", append([]string{"tool", "pprof", "-top", "-nodefraction=0", "-nodecount=0", "-unit=ms"}, profiles...)...).Output()
	seconds := map[string]float64{}
	for line := range strings.Lines(string(table)) {
		if cells := strings.Fields(line); len(cells) >= 6 { // flat, its share, their sum, cumulative, its share, the name
			cumulative, _ := time.ParseDuration(cells[3]) // the heading has none
			seconds[cells[5][strings.LastIndexByte(cells[5], '/')+1:]] = cumulative.Seconds()
		}
	}
	return seconds, err
}

// runRank does a job under the profiler, and prints the number of its samples.
func runRank(text string) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	file, err := os.Create(j.Profile)
	if err != nil {
		return err
	}
	defer file.Close()
	ctx := context.Background()
	r, err := reader.Open(ctx, j.Source, reader.Options{
		BatchSize: 256, Image: j.Image, CacheDir: j.Cache, CacheDecoded: j.CacheDecoded, Pack: j.Pack,
		Epochs: j.Epochs, Rank: j.Rank, WorldSize: j.Ranks, Logger: slog.Default(),
	})
	if err != nil {
		return err
	}
	defer r.Close()
	if err := pprof.StartCPUProfile(file); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	samples, err := consume(ctx, r, j.Epochs)
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(epoch{Samples: samples}))
}

func consume(ctx context.Context, r *reader.Reader, epochs int) (samples float64, err error) {
	for range epochs {
		for batch, err := range r.Epoch(ctx) {
			if err != nil {
				return 0, err
			}
			samples += float64(len(batch.Samples))
		}
	}
	return samples, nil
}
