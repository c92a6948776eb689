package doctor

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/store"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

const (
	maxCopiedBytes   = 12 << 20
	maxCopiedSamples = 4000
)

func (s *localCopy) isFull() bool {
	return s.bytes >= maxCopiedBytes || len(s.samples) >= maxCopiedSamples
}

func (s *localCopy) add(loaded *fetch.Part) {
	for n := int32(0); int(n) < loaded.Len() && !s.isFull(); n++ {
		_, fields, err := loaded.AppendFields(nil, n)
		if err != nil {
			continue // the trial decides whether a bad sample is an error
		}
		for i, field := range fields {
			fields[i].Data, s.bytes = bytes.Clone(field.Data), s.bytes+int64(len(field.Data))
		}
		s.samples = append(s.samples, tarshard.Sample{Key: strconv.Itoa(len(s.samples)), Fields: fields})
	}
}

func (e *exam) makeLocalCopy(ctx context.Context, fetcher *fetch.Fetcher) (err error) {
	if e.dataset.HasTables() { // first, while the fetcher holds no decoded rows
		if e.local.rowSeconds, err = e.measureRows(ctx, fetcher); err != nil {
			return err
		}
	}
	s, deadline := &e.local, time.Now().Add(e.time(copyShare))
	isEnough := func() bool { return s.isFull() || (len(s.samples) > 0 && time.Now().After(deadline)) }
	if e.dataset.Indexed {
		err = s.takeChunks(ctx, fetcher, e.dataset.Shards, isEnough)
	} else {
		err = s.takeStarts(ctx, fetcher, e.dataset.Shards, isEnough)
	}
	if err == nil && len(s.samples) == 0 {
		err = fmt.Errorf("%s: no sound sample was found (shardctl verify says why)", e.Source)
	}
	if err != nil {
		return err
	}
	s.sizes = map[catalog.Compression]float64{}
	for _, compression := range compressions {
		if s.sizes[compression], err = e.writeCopy(ctx, string(compression), compression, s.samples); err != nil {
			return err
		}
	}
	s.fetchedBytes, s.fetchedShare = s.sizes[s.compression], 1
	if samples, bytes := e.dataset.Totals(); e.dataset.Indexed {
		s.fetchedBytes = float64(bytes) / float64(samples)
		if share := s.shareOf(e.Reader.Fields); s.compression == catalog.None && share < 0.5 { // the other fields are not fetched
			s.fetchedBytes, s.fetchedShare = s.fetchedBytes*share, share
		}
	}
	if e.dataset.HasTables() {
		s.compression, s.sizes[tableRows] = tableRows, s.fetchedBytes/s.fetchedShare
	}
	return nil
}

// measureRows returns the CPU time that turns a table's row into a sample, which the copy does not show.
func (e *exam) measureRows(ctx context.Context, fetcher *fetch.Fetcher) (float64, error) {
	began, cpu, samples := time.Now(), cpuSeconds(), 0
	for loaded, err := range fetcher.Parts(ctx, e.dataset.Dataset) {
		if err != nil {
			return 0, err
		}
		samples += loaded.Len()
		if time.Since(began) > e.time(copyShare) {
			break
		}
	}
	return (cpuSeconds() - cpu) / float64(max(1, samples)), nil
}

// shareOf is the part of a plain shard that some fields take.
func (s *localCopy) shareOf(fields []string) float64 {
	if fields == nil {
		return 1
	}
	wanted := int64(0)
	for _, sample := range s.samples {
		for _, field := range sample.Fields {
			if slices.ContainsFunc(fields, func(name string) bool { return strings.EqualFold(name, field.Name) }) {
				wanted += tarshard.FieldSize(sample.Key, field.Name, int64(len(field.Data)))
			}
		}
	}
	return float64(max(1, wanted)) / float64(len(s.samples)) / s.sizes[catalog.None]
}

// takeChunks reads from all over the dataset, a few chunks at a time so that a slow link finishes some.
func (s *localCopy) takeChunks(ctx context.Context, fetcher *fetch.Fetcher, shards []*dataset.Shard, isEnough func() bool) error {
	const chunksAtOnce, maxChunks = 4, 256
	total := 0
	for _, shard := range shards {
		total += shard.Chunks()
	}
	var wants []fetch.Want
	for rest, start, count := shards, 0, min(total, maxChunks); len(wants) < count; {
		if chunk := len(wants)*total/count - start; chunk < rest[0].Chunks() {
			wants = append(wants, fetch.Want{Shard: rest[0], Chunk: chunk})
		} else {
			rest, start = rest[1:], start+rest[0].Chunks()
		}
	}
	seeded.Shuffle(seeded.New(), wants)
	s.compression = wants[0].Shard.Compression
	var mu sync.Mutex
	return routine.Each(ctx, chunksAtOnce, wants, func(ctx context.Context, _ int, want fetch.Want) error {
		mu.Lock()
		enough := isEnough()
		mu.Unlock()
		if enough {
			return nil
		}
		loaded := fetcher.Start(ctx, want)[0]
		defer loaded.Release()
		err := loaded.Wait(ctx)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			s.add(loaded)
		}
		return err
	})
}

func (s *localCopy) takeStarts(ctx context.Context, fetcher *fetch.Fetcher, shards []*dataset.Shard, isEnough func() bool) (err error) {
	if s.compression, err = detectCompression(ctx, shards[0]); err != nil {
		return fmt.Errorf("%s: %w", shards[0].URL(), err)
	}
	for loaded, err := range fetcher.Parts(ctx, &dataset.Dataset{Shards: shards}) {
		if err != nil {
			return err
		}
		s.add(loaded)
		if isEnough() {
			break
		}
	}
	return nil
}

func detectCompression(ctx context.Context, shard *dataset.Shard) (catalog.Compression, error) {
	body, _, err := shard.Place.Store.Get(ctx, shard.Place.Path(shard.Name), store.Range{})
	if err != nil {
		return "", err
	}
	defer body.Close()
	start, err := io.ReadAll(io.LimitReader(body, 2))
	return cmp.Or(map[string]catalog.Compression{"\x1f\x8b": catalog.Gzip, "\x28\xb5": catalog.Zstd, "\x50\x2a": catalog.Zstd}[string(start)], catalog.None), err
}

// writeCopy returns the copy's bytes a sample.
func (e *exam) writeCopy(ctx context.Context, name string, compression catalog.Compression, samples []tarshard.Sample) (float64, error) {
	w, err := writer.Create(ctx, filepath.Join(e.scratch, name), writer.Options{Compression: tarshard.Compression(compression), Logger: quiet})
	if err != nil {
		return 0, err
	}
	defer w.Abort()
	for _, sample := range samples {
		if err := w.Write(sample); err != nil {
			return 0, err
		}
	}
	result, err := w.Close()
	return float64(result.Bytes) / float64(len(samples)), err
}
