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

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/store"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

const (
	maxSampleBytes = 12 << 20
	maxSampleCount = 4000
)

var compressions = []catalog.Compression{catalog.None, catalog.Zstd, catalog.Gzip}

// sample is some of the dataset's own samples, copied to local shards. Reading those flat out tells what the cores
// can do with this data, by the reader's own code and with no store in the way.
type sample struct {
	samples []tarshard.Sample
	bytes   int64
	// compression is the dataset's. sizes has the bytes a sample of the copy in each.
	compression catalog.Compression
	sizes       map[catalog.Compression]float64
	// fetchedBytes is what the reader fetches for one sample of the dataset, and fetchedShare its part of all the bytes.
	fetchedBytes, fetchedShare float64
}

func (s *sample) isFull() bool { return s.bytes >= maxSampleBytes || len(s.samples) >= maxSampleCount }

func (s *sample) add(part *fetch.Part) {
	for n := int32(0); int(n) < part.Len() && !s.isFull(); n++ {
		listed, data, err := part.Sample(n)
		if err != nil {
			continue // whether that is an error is for the trial to say
		}
		copied := tarshard.Sample{Key: strconv.Itoa(len(s.samples))}
		for _, member := range listed.Members {
			copied.Fields = append(copied.Fields, tarshard.Field{Name: member.Field, Data: bytes.Clone(data[member.Offset:][:member.Size])})
			s.bytes += member.Size
		}
		s.samples = append(s.samples, copied)
	}
}

func (e *exam) takeSample(ctx context.Context, fetcher *fetch.Fetcher) (err error) {
	s, deadline := &e.sample, time.Now().Add(e.time(sampleShare))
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
	return nil
}

// shareOf is the part of a plain shard that some fields take.
func (s *sample) shareOf(fields []string) float64 {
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
func (s *sample) takeChunks(ctx context.Context, fetcher *fetch.Fetcher, shards []*dataset.Shard, isEnough func() bool) error {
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
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(chunksAtOnce)
	for _, want := range wants {
		group.Go(func() error {
			mu.Lock()
			enough := isEnough()
			mu.Unlock()
			if enough {
				return nil
			}
			part := fetcher.Start(ctx, want)[0]
			defer part.Release()
			err := part.Wait(ctx)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				s.add(part)
			}
			return err
		})
	}
	return group.Wait()
}

func (s *sample) takeStarts(ctx context.Context, fetcher *fetch.Fetcher, shards []*dataset.Shard, isEnough func() bool) (err error) {
	if s.compression, err = sniff(ctx, shards[0]); err != nil {
		return fmt.Errorf("%s: %w", shards[0].URL(), err)
	}
	for part, err := range fetcher.Parts(ctx, &dataset.Dataset{Shards: shards}) {
		if err != nil {
			return err
		}
		if s.add(part); isEnough() {
			break
		}
	}
	return nil
}

func sniff(ctx context.Context, shard *dataset.Shard) (catalog.Compression, error) {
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
