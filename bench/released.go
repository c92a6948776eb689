package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
)

// releasedCommit is the one that scripts/check-api names too.
const releasedCommit, released = "678864500903b93c89e697fc820c562994d4326b", "the first release"

func init() { measurements["released"] = (*bench).againstRelease }

// releasedProgram builds the first release's command.
func (b *bench) releasedProgram() (string, error) {
	source := filepath.Join(b.kept, "released")
	return filepath.Join(source, "shardctl"), once(source+".built", func() error {
		script := `mkdir -p "$1" && git archive "$2" | tar -x -C "$1" && cd "$1" && go build ./cmd/shardctl`
		if output, err := exec.Command("sh", "-c", script, "sh", source, releasedCommit).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
}

// releasedPackage builds the first release's Python package in place, and returns the folder that has it.
func (b *bench) releasedPackage() (string, error) {
	source := filepath.Join(b.kept, "released")
	return filepath.Join(source, "python"), once(source+".library", func() error {
		build := exec.Command("go", "build", "-C", source, "-buildmode=c-shared", "-o", "python/shardctl/_bin/libshardctl.so", "./cmd/libshardctl")
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
}

// againstRelease shows a gain or a loss without a peer, whose ratios move with the processor.
func (b *bench) againstRelease() error {
	program, err := b.releasedProgram()
	if err != nil {
		return err
	}
	for _, work := range []struct {
		title, unit string
		set         dataset
		flags       []string
		gain        float64
	}{
		{"photos: decode, crop, flip", "images/s", fewPhotos, []string{"--image", augment}, 1.2},
		{"1 KB samples, raw", "samples/s", smallSet, []string{"--epochs", "20"}, 1.4},
	} {
		p, err := b.local(work.set)
		if err != nil {
			return err
		}
		args := append([]string{p.local()}, work.flags...)
		old := contender{name: released, role: yardstick, run: func(int) (figure, error) { return readRateOf(program, args...) }}
		c, err := b.compare(comparison{Title: "Against the first release: " + work.title, Unit: work.unit}, onUsedMemory(512<<20, reading(us, args...), old)...)
		if err != nil {
			return err
		}
		b.hold(work.title, c, c.of(us), c.of(released), goal{ratio: work.gain, of: released})
		b.holdCPU("the CPU time of that", c.of(us), c.of(released), 1.05)
	}
	return b.againstReleaseFromPython()
}

func (b *bench) againstReleaseFromPython() error {
	folder, err := b.releasedPackage()
	p, dataErr := b.local(smallSet)
	if err = errors.Join(err, dataErr); err != nil {
		return err
	}
	settings := map[string]any{"decode": false, "epochs": 4}
	old := inPython(p.local(), settings, "PYTHONPATH="+folder)
	old.name, old.role = released, yardstick
	const title = "1 KB samples, raw, from a Python loop"
	c, err := b.compare(comparison{Title: "Against the first release: " + title, Unit: "samples/s"}, inPython(p.local(), settings), old)
	if err == nil {
		b.hold(title, c, c.of(fromPython), c.of(released), goal{ratio: 2, of: released})
	}
	return err
}

// holdCPU reports the ratio of two contenders' CPU time a sample.
func (b *bench) holdCPU(what string, ours, theirs *standing, most float64) {
	if theirs == nil {
		return
	}
	each := ratios(ours.CPU, theirs.CPU)
	b.report(what, fmt.Sprintf("at most %gx %s", most, theirs.Name), median(each) <= most, "%sx %s (%s to %s): %s against %s µs a sample",
		number(median(each)), theirs.Name, number(slices.Min(each)), number(slices.Max(each)), number(1e6*median(ours.CPU)), number(1e6*median(theirs.CPU)))
}
