// Command bench measures bin/shardctl beside its peers, and writes the tables and the chart of docs/benchmarks.md.
// Run it with make bench, on Linux.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
)

var (
	data     = flag.String("data", "", "a folder of photos (default: drawn ones)")
	python   = flag.String("python", "python3", "the interpreter DIR/bench/bin/python of scripts/bench-tools; the other peers lie beside it")
	only     = flag.String("only", "", "run the measurements whose names match")
	peerList = flag.String("peers", "", "run the peers whose names match")
	workDir  = flag.String("work", "", "keep the prepared data and the results in this folder (default: a temporary one)")
	runs     = flag.Int("runs", 3, "how often to repeat a comparison")
	quick    = flag.Bool("quick", false, "try everything once on little data; the figures mean nothing")
	prepare  = flag.Bool("prepare", false, "only prepare the data in -work")
)

// measurements are what -only chooses from. A file adds its own in init.
var measurements = map[string]func(*bench) error{}

// order is that of a run and of the chart. Other measurements follow by name.
var order = []string{
	"recipe-open_clip", "recipe-timm", "recipe-dinov2", "recipe-lambda", "recipe-function", "accuracy",
	"decode", "cached", "video-storing", "video-memory", "small", "raw", "serial", "where", "buckets", "padding", "packing", "join",
	"far", "network", "stalls", "first", "store-hub", "store-gcs", "store-azure", "start-up", "text", "tuning", "steps", "scale", "budget", "billion", "planned-scale",
}

type bench struct {
	dir    string // emptied after each measurement
	kept   string // prepared data and results
	minio  *s3server.Server
	photos [][]byte
	hosts  map[string]*host
	result result // of the measurement that is running
	missed bool
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *quick {
		*runs = 1
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	if *rankJob != "" {
		return runRank(*rankJob)
	}
	names := slices.Concat(order, slices.DeleteFunc(slices.Sorted(maps.Keys(measurements)), func(name string) bool { return slices.Contains(order, name) }))
	wanted, err := regexp.Compile(*only)
	if _, peersErr := regexp.Compile(*peerList); err != nil || peersErr != nil {
		return errors.Join(err, peersErr)
	}
	if !slices.ContainsFunc(names, wanted.MatchString) || *runs < 1 {
		return fmt.Errorf("nothing to run: the measurements are %v", names)
	}
	if *workDir == "" {
		if *workDir, err = os.MkdirTemp("", "shardctl-bench"); err != nil {
			return err
		}
		defer os.RemoveAll(*workDir)
		go removeOnInterrupt(*workDir)
	}
	b := &bench{hosts: map[string]*host{}}
	if b.photos, err = pictures.Load(*data, photoSet.size()); err != nil {
		return err
	}
	stop, err := b.start()
	if err != nil {
		return err
	}
	defer stop()
	if *prepare {
		return b.prepareAll()
	}
	fmt.Println(machine())
	var failures []error
	for _, name := range names {
		if wanted.MatchString(name) {
			failures = append(failures, b.runOne(name))
		}
	}
	if b.missed {
		failures = append(failures, errors.New("a target was missed"))
	}
	return errors.Join(append(failures, b.publish(names))...)
}

// removeOnInterrupt leaves no gigabytes behind after Ctrl-C, which ends the programs that we started too.
func removeOnInterrupt(dir string) {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	<-interrupts
	log.Fatal(errors.Join(errors.New("interrupted"), os.RemoveAll(dir)))
}

func (b *bench) runOne(name string) error {
	began := time.Now()
	b.result = result{Machine: machine(), Partial: *quick || *peerList != ""}
	err := errors.Join(measurements[name](b), b.clear())
	log.Printf("  (%s took %.0f s)", name, time.Since(began).Seconds())
	if err != nil {
		err = fmt.Errorf("%s: %w", name, err)
		log.Print(err)
		return err
	}
	return b.save(name)
}

// path is a place for a measurement's own files.
func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
