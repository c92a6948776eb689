package reader

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
)

func TestMain(m *testing.M) {
	retry.Default.Stall, retry.Default.Unreachable = 2*time.Second, 100*time.Millisecond
	retry.Default.FirstPause, retry.Default.MaxPause = time.Millisecond, 20*time.Millisecond
	retry.Default.LeastSilence = time.Hour // or a busy machine would add to the requests that tests count
	check.Main(m)
}

type cleanupT interface {
	check.T
	Cleanup(func())
}

// open returns a reader that must have let go of every part once it is closed.
func open(t cleanupT, source string, opts Options) *Reader {
	t.Helper()
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	if opts.CacheSize == 0 {
		opts.CacheSize = 1 << 30 // whatever the disk has free
	}
	r, err := Open(context.Background(), source, opts)
	check.NoError(t, err)
	t.Cleanup(func() {
		check.NoError(t, r.Close())
		check.Equal(t, r.source.Fetcher.Held(), 0)
	})
	return r
}

// step is a batch: for each valid sample its key, and a checksum of its fields.
type step struct {
	keys    []string
	sums    []uint32
	padding int
}

// tryRead reads up to limit steps of an epoch. With files, it holds every field against them.
func tryRead(t check.T, r *Reader, files fixture.Files, limit int) (steps []step, err error) {
	t.Helper()
	for batch, err := range r.Epoch(context.Background()) {
		if err != nil {
			return steps, err
		}
		s := step{padding: len(batch.Samples) - len(batch.Valid())}
		for _, sample := range batch.Valid() {
			sum := uint32(0)
			for _, field := range sample.Fields {
				check.True(t, files == nil || bytes.Equal(field.Data, files[sample.Key+"."+field.Name]), "%s.%s is wrong", sample.Key, field.Name)
				sum = crc32.Update(sum, crc32.IEEETable, field.Data)
			}
			s.keys, s.sums = append(s.keys, sample.Key), append(s.sums, sum)
		}
		steps = append(steps, s)
		if len(steps) == limit {
			break
		}
	}
	return steps, nil
}

func readEpoch(t check.T, r *Reader, files fixture.Files) []step {
	t.Helper()
	steps, err := tryRead(t, r, files, -1)
	check.NoError(t, err)
	return steps
}

func epochError(t check.T, r *Reader) error {
	_, err := tryRead(t, r, nil, -1)
	return err
}

func keysOf(steps []step) (keys []string) {
	for _, s := range steps {
		keys = append(keys, s.keys...)
	}
	return keys
}

func sortedKeys(steps []step) []string { return slices.Sorted(slices.Values(keysOf(steps))) }

func keysUpTo(count int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprintf("%05d", i))
	}
	return keys
}

func photoFiles(count int) fixture.Files {
	files := fixture.Files{}
	for i, key := range keysUpTo(count) {
		files[key+".jpg"], files[key+".cls"] = pictures.JPEG(i, 40+i%9, 30), fmt.Appendf(nil, "%d\n", i)
	}
	return files
}

// withoutIndex makes a packed folder look like somebody else's shards.
func withoutIndex(t *testing.T, dir string) string {
	check.NoError(t, os.RemoveAll(filepath.Join(dir, ".shardctl")))
	return dir
}
