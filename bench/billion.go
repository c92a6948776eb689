package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/tarshard"
)

func init() { measurements["billion"] = (*bench).billion }

// billion resumes in the middle of 100,000 shards, which a server makes up from one real shard.
func (b *bench) billion() error {
	const shards, samples = 100_000, 10_000
	entry, err := b.writeShard(samples)
	if err != nil {
		return err
	}
	manifest := &catalog.Manifest{Fields: map[string]int64{"bin": shards * samples}}
	for i := range shards {
		entry.Name = fmt.Sprintf("shard-%06d.tar", i)
		manifest.Shards = append(manifest.Shards, entry)
	}
	encoded, err := manifest.Encode()
	if err = errors.Join(err, os.WriteFile(b.path("one.json"), encoded, 0o666)); err != nil {
		return err
	}
	var requests, manifestReads atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if strings.HasSuffix(r.URL.Path, ".json") {
			manifestReads.Add(1)
		}
		http.ServeFile(w, r, b.path("one"+path.Ext(r.URL.Path)))
	}))
	defer server.Close()

	order := []string{"--lanes", "1024", "--world-size", "1024", "--rank", "700", "--cache", "off", "--steps", "1", "--json", "--state", b.path("state.json")}
	if _, err := shardctl(append([]string{"read", server.URL}, order...)...); err != nil {
		return err
	}
	state, err := os.ReadFile(b.path("state.json"))
	state = regexp.MustCompile(`"offset":[0-9]+`).ReplaceAll(state, fmt.Append(nil, `"offset":`, shards*samples/2))
	if err = errors.Join(err, os.WriteFile(b.path("state.json"), state, 0o666)); err != nil {
		return err
	}
	requests.Store(0)
	manifestReads.Store(0)
	result, err := shardctl(append([]string{"read", server.URL}, order...)...)
	if err != nil {
		return err
	}
	took := result.seconds
	b.report("resume amid a billion samples in 100,000 shards, as one of 1,024 ranks, and read a batch", "2 s, 300 MiB, one manifest read",
		took < 2 && result.peakMiB < 300 && manifestReads.Load() == 1 && requests.Load() < 1000,
		"%.2f s, %d MiB, %d manifest read, %d requests in all", took, result.peakMiB, manifestReads.Load(), requests.Load())
	return nil
}

func (b *bench) writeShard(samples int) (entry catalog.Shard, err error) {
	file, err := os.Create(b.path("one.tar"))
	if err != nil {
		return entry, err
	}
	defer file.Close()
	w, err := tarshard.NewWriter(file, tarshard.WriterOptions{})
	fields := []tarshard.Field{{Name: "bin", Data: make([]byte, 110_000)}}
	for i := 0; i < samples && err == nil; i++ {
		err = w.Write(tarshard.Sample{Key: fmt.Sprint(i), Fields: fields})
	}
	if err == nil {
		err = errors.Join(w.Close(), os.WriteFile(b.path("one.idx"), w.Index(), 0o666))
	}
	if err != nil {
		return entry, err
	}
	return catalog.Describe("one.tar", w.Index())
}
