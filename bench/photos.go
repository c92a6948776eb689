package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
)

// decoding takes turns with the peer, which is given its best number of workers in each round.
func (b *bench) decoding() error {
	const samples, shards = 6000, 12
	if err := b.pack(samples, "s3://datasets/photos", "--shard-samples", fmt.Sprint(samples/shards)); err != nil {
		return err
	}
	client, err := b.minio.Client()
	if err == nil { // the peer fetches with curl
		err = client.SetBucketPolicy(context.Background(), s3server.Bucket, `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Principal":"*","Action":"s3:GetObject","Resource":"arn:aws:s3:::datasets/*"}]}`)
	}
	if err != nil {
		return err
	}
	urls := fmt.Sprintf("%s/datasets/photos/shard-{000000..%06d}.tar", b.minio.URL, shards-1)
	var ours, theirs, ratios [2][]float64
	for range *runs {
		result, err := b.withEmptyCache("bin/shardctl", "read", "s3://datasets/photos", "--epochs", "2", "--cache", b.path("cache"), "--image", augment, "--json")
		if err != nil {
			return err
		}
		best, err := b.bestOfPeer(urls, samples)
		if err != nil {
			return err
		}
		for i, e := range result.epochs {
			ours[i], theirs[i], ratios[i] = append(ours[i], e.rate()), append(theirs[i], best[i]), append(ratios[i], e.rate()/best[i])
		}
	}
	for i, from := range []string{"epoch 1: from MinIO, filling the cache", "epoch 2: from the cache"} {
		b.report("decode, crop and flip, "+from, "2x", median(ratios[i]) >= 2, "%.2fx webdataset (%.2f to %.2f): %.0f against %.0f images/s",
			median(ratios[i]), slices.Min(ratios[i]), slices.Max(ratios[i]), median(ours[i]), median(theirs[i]))
	}
	return nil
}

func (b *bench) withEmptyCache(program string, args ...string) (outcome, error) {
	if err := os.MkdirAll(b.path("cache"), 0o777); err != nil {
		return outcome{}, err
	}
	result, err := measure(program, args...)
	return result, errors.Join(err, os.RemoveAll(b.path("cache")))
}

// bestOfPeer returns the best rate of each of two epochs.
func (b *bench) bestOfPeer(urls string, samples int) (best [2]float64, err error) {
	for _, workers := range []int{min(runtime.NumCPU(), 12), min(2*runtime.NumCPU(), 12)} {
		result, err := b.withEmptyCache(*python, "bench/webdataset_peer.py", urls, b.path("cache"), fmt.Sprint(workers), "2")
		if err != nil {
			return best, err
		}
		for i, e := range result.epochs {
			if int(e.Samples) != samples {
				return best, fmt.Errorf("webdataset read %.0f of %d samples", e.Samples, samples)
			}
			best[i] = max(best[i], e.rate())
		}
	}
	return best, nil
}

func (b *bench) pythonLoop() error {
	if err := b.pack(6000, b.path("python")); err != nil {
		return err
	}
	var ratios []float64
	for range 2**runs + 1 {
		inGo, err := shardctl("read", b.path("python"), "--epochs", "3", "--image", augment, "--json")
		if err != nil {
			return err
		}
		inPython, err := measure(*python, "bench/python_loop.py", b.path("python"), augment, "3")
		if err != nil {
			return err
		}
		ratios = append(ratios, (inGo.epochs[1].Seconds+inGo.epochs[2].Seconds)/(inPython.epochs[1].Seconds+inPython.epochs[2].Seconds))
	}
	b.report("the same from a Python loop", "95%", median(ratios) >= 0.95, "%.0f%% of the Go loop (%.0f to %.0f)", 100*median(ratios), 100*slices.Min(ratios), 100*slices.Max(ratios))
	return nil
}

func (b *bench) slowLink() error {
	if err := b.pack(3000, "s3://datasets/link"); err != nil {
		return err
	}
	info, err := shardctl("info", "s3://datasets/link", "--json")
	if err != nil {
		return err
	}
	link := faultproxy.Start(b.minio.URL, faultproxy.Link{Rate: 50e6})
	defer link.Close()
	result, err := shardctl("read", "s3://datasets/link", "--endpoint", link.URL, "--epochs", "2", "--cache", b.path("link-cache"), "--image", augment, "--json")
	if err != nil {
		return err
	}
	first, size := result.epochs[0], float64(info.epochs[0].Bytes)
	b.report(fmt.Sprintf("first batch, %.0f MB behind 50 MB/s", size/1e6), "33%", first.FirstBatch < first.Seconds/3,
		"%.2f s, %.0f%% of a %.1f s epoch", first.FirstBatch, 100*first.FirstBatch/first.Seconds, first.Seconds)
	fetched := float64(link.Bytes.Load()) / size
	b.report("fetched in those two epochs", "each byte once", fetched < 1.01 && result.epochs[1].NetworkBytes == 0,
		"%.3fx the shards; %d bytes in epoch 2", fetched, result.epochs[1].NetworkBytes)
	return nil
}

func (b *bench) memory() error {
	for _, samples := range []int{4000, 40000} {
		source := fmt.Sprint("s3://datasets/memory", samples)
		if err := b.pack(samples, source); err != nil {
			return err
		}
		info, err := shardctl("info", source, "--json")
		if err != nil {
			return err
		}
		size := info.epochs[0].Bytes
		for _, budget := range []int64{1024, 256} {
			link := faultproxy.Start(b.minio.URL, faultproxy.Link{})
			result, err := b.withEmptyCache("bin/shardctl", "read", source, "--endpoint", link.URL, "--epochs", "2", "--memory", fmt.Sprint(budget, "MiB"), "--cache", b.path("cache"), "--image", augment, "--json")
			link.Close()
			if err != nil {
				return err
			}
			b.report(fmt.Sprintf("peak resident memory, %.1f GB, `--memory %dMiB`", float64(size)/1e9, budget), fmt.Sprint(budget+100, " MiB"), result.peakMiB <= budget+100,
				"%d MiB, at %.0f images/s", result.peakMiB, result.epochs[1].rate())
			if mean := float64(link.Bytes.Load()) / float64(link.Requests.Load()); size > 4e9 && budget == 1024 {
				b.report("mean request in that run", "3 MB", mean >= 3e6, "%.2f MB", mean/1e6)
			}
		}
	}
	return nil
}
