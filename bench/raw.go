package main

import (
	"fmt"
	"os/exec"
	"slices"
	"time"
)

func init() {
	measurements["small"] = (*bench).smallSamples
	measurements["raw"] = (*bench).rawPhotos
}

// rawTask lets a peer do without workers too, which saves it passing the bytes between processes.
func rawTask(d dataset) task {
	return task{set: d, seconds: 1.2, workers: workersFor(d, 0, cores, 2*cores), score: steadyRate}
}

func (b *bench) smallSamples() error {
	p, err := b.local(smallSet)
	if err != nil {
		return err
	}
	c, err := b.compare(comparison{Title: "1 KB samples, raw, from disk", Unit: "samples/s", Charted: true},
		append([]contender{reading(us, p.local(), "--epochs", "10"), inPython(p.local(), map[string]any{"decode": false, "epochs": 3})}, b.peers(p, rawTask(smallSet), allPeers...)...)...)
	if err == nil {
		b.hold(c.Title, c.of(us), c.of(webdataset.name), goal{ratio: 50, of: webdataset.name})
		b.hold("the same from a Python loop", c.of(fromPython), c.bestPeer(), goal{ratio: 1, of: "the fastest peer"})
	}
	return err
}

func (b *bench) rawPhotos() error {
	const passes = 20
	p, err := b.remote(photoSet)
	if err != nil {
		return err
	}
	cache := b.path("staged")
	if _, err := shardctl("sync", p.remote(), "--cache", cache); err != nil {
		return err
	}
	cat := contender{name: "cat", role: yardstick, run: func(int) (figure, error) {
		cmd, began, samples := exec.Command("cat", slices.Repeat(p.files, passes)...), time.Now(), float64(passes*p.size())
		if err := cmd.Run(); err != nil {
			return figure{}, err
		}
		return figure{value: samples / time.Since(began).Seconds(), cpu: (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds() / samples}, nil
	}}
	contenders := []contender{
		reading(us, p.remote(), "--cache", cache, "--epochs", fmt.Sprint(passes)), cat,
		inPython(p.remote(), map[string]any{"cache": cache, "decode": false, "epochs": passes / 4}),
	}
	c, err := b.compare(comparison{Title: "Photos, raw, from the cache", Unit: "images/s", Charted: true},
		onUsedMemory(512<<20, append(contenders, b.peers(p, rawTask(photoSet), webdataset)...)...)...)
	if err == nil {
		b.hold("photos, raw, from the cache", c.of(us), c.of(cat.name), goal{ratio: 0.7, of: cat.name})
		b.hold("the same from a Python loop", c.of(fromPython), c.of(webdataset.name), goal{ratio: 1, of: webdataset.name})
	}
	return err
}
