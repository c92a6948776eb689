package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/shardctl/shardctl/internal/testkit/emulators"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/hubserver"
)

func init() {
	measurements["store-hub"] = (*bench).hubEpoch
	measurements["store-gcs"] = func(b *bench) error { return b.emulatedEpoch("fake-gcs-server", emulators.GCS) }
	measurements["store-azure"] = func(b *bench) error {
		return b.emulatedEpoch("Azurite", func() (*emulators.Server, error) { return emulators.Azure(b.dir) })
	}
	measurements["start-up"] = (*bench).startUp
}

func setEnv(env map[string]string) {
	for name, value := range env {
		_ = os.Setenv(name, value) // the names are valid
	}
}

// againstS3 compares a cold epoch from a source with one from MinIO, each over a far link of its own. link is the one that
// the source's shards come through, and serverCPU tells the CPU time of the server behind it so far.
func (b *bench) againstS3(p prepared, name, source string, link *faultproxy.Proxy, serverCPU func() float64) error {
	const s3 = "MinIO"
	s3Link := faultproxy.Start(b.minio.URL, distantLink)
	defer s3Link.Close()
	var cores []float64
	c, err := b.compare(comparison{Title: "A cold epoch from " + name, Unit: "MB/s"}, onUsedMemory(2<<30,
		b.copying(name, ours, p, link, func(cache string) (outcome, error) {
			before := serverCPU()
			result, err := shardctl("read", source, "--cache", cache)
			cores = append(cores, (serverCPU()-before)/result.seconds)
			return result, err
		}),
		b.copying(s3, yardstick, p, s3Link, func(cache string) (outcome, error) {
			return shardctl("read", p.remote(), "--endpoint", s3Link.URL, "--cache", cache)
		}))...)
	if err != nil {
		return err
	}
	b.note("cores that "+name+" takes", fmt.Sprintf("%.1f", median(cores)))
	b.hold(c.Title, c.of(name), c.of(s3), goal{ratio: 0.9, of: "our rate from " + s3})
	b.hold(c.Title, c.of(name), c.of(s3), goal{ratio: 1.1, atMost: true, of: s3, cost: cpuTime})
	return nil
}

func (b *bench) emulatedEpoch(name string, start func() (*emulators.Server, error)) error {
	p, err := b.remote(photoSet)
	if err != nil {
		return err
	}
	server, err := start()
	if err != nil {
		return err
	}
	defer server.Close()
	source := server.Root + "/photos"
	setEnv(server.Env(server.URL))
	if _, err := shardctl("sync", p.local(), "--to", source); err != nil {
		return err
	}
	link := faultproxy.Start(server.URL, distantLink)
	defer link.Close()
	setEnv(server.Env(link.URL))
	return b.againstS3(p, name, source, link, func() float64 { return cpuOf(server.PID) })
}

func (b *bench) hubEpoch() error {
	p, err := b.remote(photoSet)
	if err != nil {
		return err
	}
	server := hubserver.Start(b.dir, distantLink)
	defer server.Close()
	setEnv(map[string]string{"HF_ENDPOINT": server.Hub.URL, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"})
	foreign := b.path("foreign") // the shards alone, as most are on the Hub
	err = os.Mkdir(foreign, 0o777)
	for _, file := range p.files {
		err = errors.Join(err, os.Link(file, filepath.Join(foreign, filepath.Base(file))))
	}
	for name, folder := range map[string]string{"bench/packed": p.local(), "bench/foreign": foreign} {
		if err == nil {
			_, err = server.Push(name, "main", folder)
		}
	}
	if err == nil {
		err = b.againstS3(p, "the Hub's mock", "hf://datasets/bench/packed", server.CDN, ownCPU)
	}
	if err != nil {
		return err
	}
	const manifest = 2 // a small file takes two requests
	each := float64(server.Resolves.Swap(0)) / float64(*runs)
	b.report("resolve requests to the Hub, with indexes there", "at most 2 a shard, besides the manifest's", each-manifest <= 2*float64(len(p.files)),
		"%s for %d shards, their indexes and the manifest", number(each), len(p.files))
	if _, err := shardctl("read", "hf://datasets/bench/foreign", "--cache", "off"); err != nil {
		return err
	}
	b.report("the same, without them", "at most 2 a shard", server.Resolves.Load() <= 2*int64(len(p.files)), "%d for %d shards", server.Resolves.Load(), len(p.files))
	return nil
}

// startUp times a whole run that reads one small sample, so that what the stores' libraries cost every program shows.
func (b *bench) startUp() error {
	p, err := b.remote(smallSet.scaled(1))
	if err != nil {
		return err
	}
	repeats := 40
	if *quick {
		repeats = 3
	}
	starting := func(name, source string) contender {
		return contender{name: name, role: ours, run: func(int) (figure, error) {
			var times []float64
			for range repeats {
				result, err := shardctl("read", source, "--cache", "off", "--batch", "1", "--steps", "1")
				if err != nil {
					return figure{}, err
				}
				times = append(times, 1000*result.seconds)
			}
			return figure{value: median(times)}, nil
		}}
	}
	_, err = b.compare(comparison{Title: "Starting, and reading one sample", Unit: "ms", LowerWins: true},
		starting("from a folder", p.local()), starting("from MinIO on loopback", p.remote()))
	return err
}
