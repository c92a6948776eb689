package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

func init() {
	measurements["where"] = func(b *bench) error { return errors.Join(b.whereAtScale(), b.whereOnPhotos()) }
}

// writeScored writes one shard whose samples have a random score from 0 to 1.
func writeScored(dir string, samples, size int) error {
	w, err := writer.Create(context.Background(), dir, writer.Options{ShardSamples: samples, Overwrite: true, NoFsync: true})
	if err != nil {
		return err
	}
	defer w.Abort()
	rng, content := rand.New(rand.NewPCG(1, 2)), make([]byte, size)
	for i := range samples {
		described := fmt.Appendf(nil, `{"score":%v,"side":%d}`, rng.Float64(), rng.IntN(2048))
		if err := w.Write(tarshard.Sample{Key: fmt.Sprint(i), Fields: []tarshard.Field{{Name: "bin", Data: content}, {Name: "json", Data: described}}}); err != nil {
			return err
		}
	}
	_, err = w.Close()
	return err
}

// serveCopies makes up a dataset of many shards from the first one in a folder.
func serveCopies(dir string, shards int) (*httptest.Server, error) {
	data, err := os.ReadFile(dir + "/" + catalog.ManifestName(catalog.PackedSet))
	if err != nil {
		return nil, err
	}
	manifest, err := catalog.ParseManifest(data)
	if err != nil {
		return nil, err
	}
	manifest.Shards = slices.Repeat(manifest.Shards[:1], shards)
	for i := range manifest.Shards {
		manifest.Shards[i].Name = fmt.Sprintf("shard-%06d.tar", i)
	}
	if data, err = manifest.Encode(); err != nil {
		return nil, err
	}
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := r.URL.Path; {
		case strings.HasSuffix(name, ".json"):
			http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
		case strings.HasSuffix(name, ".tar"):
			http.ServeFile(w, r, dir+"/shard-000000.tar")
		default:
			http.ServeFile(w, r, dir+name)
		}
	})), nil
}

// whereAtScale reads a first batch from many shards, which a server makes up from one real shard.
func (b *bench) whereAtScale() error {
	const samples = 100_000
	dir := b.path("scored")
	if err := writeScored(dir, samples, 100); err != nil {
		return err
	}
	for _, times := range []int{1, 10} {
		server, err := serveCopies(dir, 100*times)
		if err != nil {
			return err
		}
		defer server.Close()
		result, err := shardctl("read", server.URL, "--where", "json.side >= 512 and json.score > 0.3", "--cache", "off", "--steps", "1", "--json")
		if err != nil {
			return err
		}
		b.report(fmt.Sprintf("`--where` on two columns of %d million samples, up to the first batch", 10*times), fmt.Sprintf("%d s, %d MiB", 3*times, 300*times),
			result.seconds < float64(3*times) && int(result.peakMiB) < 300*times, "%.2f s, %d MiB", result.seconds, result.peakMiB)
	}
	return nil
}

type countingResponse struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (w countingResponse) Write(p []byte) (int, error) {
	w.sent.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

// whereOnPhotos counts the bytes that a server sends for a random tenth of samples as large as photos.
func (b *bench) whereOnPhotos() error {
	const samples, size = 2000, 110_000
	dir := b.path("scored-large")
	if err := writeScored(dir, samples, size); err != nil {
		return err
	}
	var sent atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(countingResponse{w, &sent}, r, dir+r.URL.Path)
	}))
	defer server.Close()
	if _, err := shardctl("read", server.URL, "--where", "json.score < 0.1", "--cache", "off", "--json"); err != nil {
		return err
	}
	share := float64(sent.Load()) / (samples * size)
	b.report("`--where` that keeps a random tenth of samples of 110 KB, without a cache", "under 0.3x of the bytes fetched", share < 0.3, "%.2fx", share)
	return nil
}
