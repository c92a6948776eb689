package reader

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/sys/bufpool"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/writer"
)

func TestTensorsLineUpWithSamplesAroundBadOnes(t *testing.T) {
	good, bad := photoFiles(21), photoFiles(21)
	bad["00003.jpg"], bad["00008.cls"] = bad["00003.jpg"][:700], []byte("cat")
	delete(bad, "00009.jpg")
	rows := func(files fixture.Files, tail Tail) (map[string]string, Stats) {
		source, _ := files.Pack(t, "", writer.Options{})
		r, rows := open(t, source, Options{BatchSize: 8, Image: "resize=12,center-crop=10", SkipBad: true, Tail: tail}), map[string]string{}
		for batch, err := range r.Epoch(t.Context()) {
			check.NoError(t, err)
			image, classes := batch.Tensors["image"], batch.Tensors["cls"]
			check.Equal(t, []any{image.DType, image.Shape, classes.DType, classes.Shape}, []any{"uint8", []int{len(batch.Samples), 10, 10, 3}, "int64", []int{len(batch.Samples)}})
			check.True(t, len(batch.Samples) == 8 || tail == TailKeep, "a padded batch of %d", len(batch.Samples))
			for row, sample := range batch.Samples {
				pixels, _ := sample.Field("jpg")
				check.Equal(t, pixels, image.Data[300*row:][:300])
				check.Equal(t, fmt.Sprintf("%05d", binary.NativeEndian.Uint64(classes.Data[8*row:])), sample.Key)
				if !sample.Padding {
					check.Equal(t, rows[sample.Key], "")
					rows[sample.Key] = string(pixels)
				}
			}
		}
		return rows, r.Stats()
	}
	want, _ := rows(good, TailPad)
	got, stats := rows(bad, TailKeep)
	for _, key := range []string{"00003", "00008", "00009"} {
		delete(want, key)
	}
	check.Equal(t, got, want)
	check.Equal(t, []int64{stats.Samples, stats.Skipped, stats.Batches}, []int64{18, 3, 3})
}

func TestBadSamplesAreNamed(t *testing.T) {
	for want, damage := range map[string]func(fixture.Files){
		`shard-000000.tar: sample "00002": field jpg: truncated JPEG (pass Options.SkipBad`: func(f fixture.Files) { f["00002.jpg"] = f["00002.jpg"][:700] },
		`sample "00002": field cls: the sample does not have it`:                            func(f fixture.Files) { delete(f, "00002.cls") },
		`sample "00002": it has no picture`:                                                 func(f fixture.Files) { delete(f, "00002.jpg") },
	} {
		files := photoFiles(4)
		damage(files)
		source, _ := files.Pack(t, "", writer.Options{})
		r := open(t, source, Options{Image: "center-crop=8"})
		check.ErrorContains(t, epochError(t, r), want)
		check.ErrorContains(t, epochError(t, r), want) // it is not passed over by trying again
	}
	source, _ := photoFiles(4).Pack(t, "", writer.Options{})
	check.ErrorContains(t, epochError(t, open(t, source, Options{Image: "decode"})), "others in its batch", "center-crop")
	_, err := Open(t.Context(), source, Options{Fields: []string{"png"}})
	check.ErrorContains(t, err, `no sample has the field "png"`, "cls, jpg")
}

func TestSkippingStopsPastTheShare(t *testing.T) {
	for _, test := range []struct {
		samples, bad int
		share        float64
		fails        bool
	}{{100, 10, 0, false}, {100, 11, 0, true}, {100, 40, 0.5, false}, {3, 3, 0, true}} {
		files := photoFiles(test.samples)
		for _, key := range keysUpTo(test.bad) {
			files[key+".jpg"] = nil
		}
		source, _ := files.Pack(t, "", writer.Options{})
		err := epochError(t, open(t, source, Options{Image: "center-crop=8", BatchSize: 2, SkipBad: true, MaxBadShare: test.share}))
		if test.fails {
			check.ErrorContains(t, err, "samples are bad", "10%")
		} else {
			check.NoError(t, err)
		}
	}
}

func TestDamageInAnIndexedShard(t *testing.T) {
	files := fixture.Random(1, 30, 2000)
	source, _ := files.Pack(t, "", writer.Options{NoShuffle: true})
	shard := filepath.Join(source, "shard-000000.tar")
	fixture.FlipBit(t, shard, 600)
	check.ErrorContains(t, epochError(t, open(t, source, Options{})), `sample "00000"`, "checksum mismatch")
	check.Equal(t, sortedKeys(readEpoch(t, open(t, source, Options{SkipBad: true}), files)), keysUpTo(30)[1:])

	check.NoError(t, os.Truncate(shard, 10240))
	_, err := Open(t.Context(), source, Options{})
	check.ErrorContains(t, err, "shard-000000.tar", "cut short")
	check.NoError(t, os.Remove(shard))
	_, err = Open(t.Context(), source, Options{})
	check.ErrorContains(t, err, "shard-000000.tar: not found")
}

func TestRetainedBatchesOutliveTheReader(t *testing.T) {
	files := photoFiles(60)
	for key, data := range fixture.Random(2, 60, 100<<10) {
		files[key] = data
	}
	source, _ := files.Pack(t, "", writer.Options{})
	r := open(t, source, Options{BatchSize: 2, Image: "random-resized-crop=80", Memory: 4 << 20})
	var held []*Batch
	var pixels [][]byte
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		batch.Retain()
		held, pixels = append(held, batch), append(pixels, bytes.Clone(batch.Tensors["image"].Data))
	}
	readEpoch(t, r, nil)
	check.NoError(t, r.Close())
	for i, batch := range held {
		data, _ := batch.Samples[1].Field("bin")
		check.True(t, bytes.Equal(batch.Tensors["image"].Data, pixels[i]) && bytes.Equal(data, files[batch.Samples[1].Key+".bin"]), "batch %d has changed", i)
		batch.Release()
	}
	check.ErrorContains(t, epochError(t, r), "closed")
}

func TestCancellingLosesNothing(t *testing.T) {
	source, _ := fixture.Random(3, 50, 100).Pack(t, "", writer.Options{})
	r := open(t, source, Options{BatchSize: 5})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var keys []string
	for batch, err := range r.Epoch(ctx) {
		if err != nil {
			check.True(t, errors.Is(err, context.Canceled) && len(keys) == 5, "after %d samples: %v", len(keys), err)
			continue
		}
		for _, sample := range batch.Samples {
			keys = append(keys, sample.Key)
		}
		cancel()
	}
	check.Equal(t, slices.Sorted(slices.Values(append(keys, keysOf(readEpoch(t, r, nil))...))), keysUpTo(50))
}

func TestOpeningAndClosingLeaksNothing(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	s3server.Fake(t)
	files := photoFiles(20)
	for key, data := range fixture.Random(2, 20, 60<<10) {
		files[key] = data
	}
	remote, _ := files.Pack(t, "s3://datasets/leaks", writer.Options{})
	local, _ := files.Pack(t, "", writer.Options{ShardSamples: 5, Compression: "gzip"})
	sources, cache := []string{remote, withoutIndex(t, local)}, t.TempDir()
	type usage struct{ goroutines, descriptors, heapMiB, mappedMiB int }
	cycle := func(times int) usage {
		for i := range times {
			r, err := Open(t.Context(), sources[i%2], Options{BatchSize: 2, Image: "center-crop=200", CacheDir: []string{cache, cache, CacheOff}[i%3], CacheSize: 1 << 30})
			check.NoError(t, err)
			_, err = tryRead(t, r, nil, 1)
			check.NoError(t, errors.Join(err, r.Close()))
			check.Equal(t, r.source.Fetcher.Held(), 0)
		}
		time.Sleep(200 * time.Millisecond) // for the servers to see their connections close
		descriptors, err := os.ReadDir("/proc/self/fd")
		check.NoError(t, err)
		runtime.GC()
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		return usage{runtime.NumGoroutine(), len(descriptors), int(memory.HeapAlloc >> 20), int(bufpool.Mapped() >> 20)}
	}
	before, after := cycle(12), cycle(100)
	// The proxy keeps a connection for each request that it has seen at once.
	check.True(t, after.goroutines < before.goroutines+40 && after.descriptors < before.descriptors+25 && after.heapMiB < before.heapMiB+8 && after.mappedMiB == before.mappedMiB, "before %+v, after %+v", before, after)
}
