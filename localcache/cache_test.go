package localcache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

const entrySize = 100 << 10

// roomFor is a limit that takes so many entries.
func roomFor(entries int64) int64 { return entries*entrySize + entrySize*3/4 }

func dataset(source, version string) Dataset {
	return Dataset{Source: source, Version: version, Groups: []string{fmt.Sprintf("%x", sha256.Sum256([]byte(source+version)))}}
}

func key(d Dataset, n int) Key { return Key{d.Groups[0], fmt.Sprint("c", n)} }

func open(t *testing.T, dir string, limit int64, d Dataset) (*Cache, *bytes.Buffer) {
	t.Helper()
	var log bytes.Buffer
	c, err := Open(dir, Options{MaxBytes: limit, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	check.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	_ = c.Use(d) // some tests are of a cache that cannot be written
	return c, &log
}

// epoch reads entries from..to, fills in the missing ones, and counts the hits.
func epoch(t *testing.T, c *Cache, d Dataset, from, to int) (hits int) {
	t.Helper()
	for n := from; n < to; n++ {
		want := bytes.Repeat([]byte{byte(n)}, entrySize)
		if file, _ := c.Get(key(d, n)); file != nil {
			got, err := io.ReadAll(file)
			check.True(t, errors.Join(err, file.Close()) == nil && bytes.Equal(got, want), "entry %d is wrong", n)
			hits++
		} else if claim, err := c.Claim(key(d, n), entrySize); err == nil {
			check.NoError(t, claim.Commit(want))
		}
	}
	return hits
}

func apparentSize(t *testing.T, dir string) (total int64) {
	check.NoError(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		total += info.Size()
		return err
	}))
	return total
}

func TestAFullCacheKeepsWhatItHasAndWarnsOnce(t *testing.T) {
	dir, d := t.TempDir(), dataset("a", "1")
	c, log := open(t, dir, roomFor(5), d)
	for _, want := range []int{0, 5, 5} {
		check.Equal(t, epoch(t, c, d, 0, 10), want)
		check.True(t, apparentSize(t, dir) <= roomFor(5), "the cache holds %d bytes", apparentSize(t, dir))
		c.Settle()
	}
	check.Equal(t, strings.Count(log.String(), "no room"), 1)
}

func TestClaimsAreExclusiveAndCount(t *testing.T) {
	dir, d := t.TempDir(), dataset("a", "1")
	first, _ := open(t, dir, roomFor(1), d)
	second, _ := open(t, dir, roomFor(1), d)
	claim, err := first.Claim(key(d, 0), entrySize)
	check.NoError(t, err)
	_, err = second.Claim(key(d, 0), entrySize)
	check.True(t, errors.Is(err, ErrBusy), "a claimed entry: %v", err)
	_, err = second.Claim(key(d, 1), entrySize)
	check.True(t, errors.Is(err, ErrFull), "beside a download in flight: %v", err)
	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	check.True(t, second.Wait(brief, key(d, 0)) != nil, "Wait did not wait")

	check.NoError(t, claim.file.Close()) // as a kill does
	check.NoError(t, second.Wait(t.Context(), key(d, 0)))
	check.Equal(t, []int{epoch(t, second, d, 0, 1), epoch(t, first, d, 0, 1)}, []int{0, 1})
}

func TestAFullCacheMendsTheCountThatAKillLeftTooHigh(t *testing.T) {
	dir, d := t.TempDir(), dataset("a", "1")
	c, _ := open(t, dir, roomFor(5), d)
	check.NoError(t, c.withCounter(func(counter *sizeCounter) error {
		counter.nextRecount = 0 // as if some time had passed
		return counter.add(3 * entrySize)
	}))
	check.Equal(t, []int{epoch(t, c, d, 0, 10), epoch(t, c, d, 0, 10)}, []int{0, 5})
}

func TestIdleDatasetsGiveWayButPinnedAndUsedOnesStay(t *testing.T) {
	dir := t.TempDir()
	idle, pinned, used, fresh := dataset("idle", "1"), dataset("pinned", "1"), dataset("used", "1"), dataset("fresh", "1")
	for _, d := range []Dataset{pinned, used, idle} {
		c, _ := open(t, dir, roomFor(6), d)
		epoch(t, c, d, 0, 2)
		if d.Source == "pinned" {
			check.NoError(t, c.Pin(d, []byte("note")))
		}
		if d.Source != "used" {
			check.NoError(t, c.Close())
		}
	}
	c, _ := open(t, dir, roomFor(6), fresh)
	epoch(t, c, fresh, 0, 6)
	check.Equal(t, []int{epoch(t, c, fresh, 0, 6), epoch(t, c, pinned, 0, 2), epoch(t, c, used, 0, 2), epoch(t, c, idle, 0, 2)}, []int{2, 2, 2, 0})
	check.Equal(t, string(c.Pinned("pinned")), "note")

	stranger := c.path(groupsDir, pinned.Groups[0], "notes.txt")
	check.NoError(t, os.WriteFile(stranger, nil, 0o600))
	freed, err := c.Prune(0)
	check.NoError(t, err)
	check.Equal(t, freed/entrySize, 2)
	check.Equal(t, len(c.List()), 2)
	_, err = os.Stat(stranger)
	check.NoError(t, err)
}

func TestANewVersionReplacesTheOld(t *testing.T) {
	dir, old := t.TempDir(), dataset("a", "1")
	c, _ := open(t, dir, roomFor(9), old)
	epoch(t, c, old, 0, 3)
	check.NoError(t, errors.Join(c.Pin(old, []byte("old")), c.Close()))
	c, _ = open(t, dir, roomFor(9), dataset("a", "2"))
	check.True(t, apparentSize(t, dir) < entrySize, "the old version is still there")
	check.Equal(t, c.Pinned("a"), nil)
}

func TestAnotherShareOfTheSameDatasetTakesOver(t *testing.T) {
	dir, d := t.TempDir(), dataset("a", "1")
	earlier, _ := open(t, dir, roomFor(4), d)
	epoch(t, earlier, d, 0, 4)
	check.NoError(t, earlier.Close())
	c, _ := open(t, dir, roomFor(4), d)
	for _, want := range []int{1, 1, 4} {
		check.Equal(t, epoch(t, c, d, 3, 7), want)
		c.Settle()
	}
}

func TestALoweredLimitHoldsAtOnce(t *testing.T) {
	dir, d := t.TempDir(), dataset("a", "1")
	c, _ := open(t, dir, roomFor(8), d)
	epoch(t, c, d, 0, 8)
	c, _ = open(t, dir, roomFor(3), d)
	check.True(t, apparentSize(t, dir) <= roomFor(3), "the cache holds %d bytes", apparentSize(t, dir))
	check.Equal(t, epoch(t, c, d, 0, 8), 3)
}

func TestAnUnwritableCacheWarnsOnce(t *testing.T) {
	file, d := filepath.Join(t.TempDir(), "file"), dataset("a", "1")
	check.NoError(t, os.WriteFile(file, nil, 0o600)) // permissions would not stop root
	c, log := open(t, filepath.Join(file, "cache"), 0, d)
	check.Equal(t, epoch(t, c, d, 0, 3)+epoch(t, c, d, 0, 3), 0)
	check.Equal(t, strings.Count(log.String(), "streamed in every epoch"), 1)
}

func TestPrivateUnlessShared(t *testing.T) {
	for shared, want := range map[bool]fs.FileMode{false: 0, true: 0o066} {
		dir, d := filepath.Join(t.TempDir(), "cache"), dataset("a", "1")
		c, err := Open(dir, Options{MaxBytes: roomFor(1), Shared: shared})
		check.NoError(t, errors.Join(err, c.Use(d)))
		epoch(t, c, d, 0, 1)
		check.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			check.True(t, info.Mode()&0o066 == want, "%s has mode %v", path, info.Mode())
			return err
		}))
		check.NoError(t, c.Close())
	}
}

func TestRecordFormat(t *testing.T) {
	d := dataset("s3://bucket/train", "1")
	c, _ := open(t, t.TempDir(), roomFor(1), d)
	check.NoError(t, c.Pin(d, []byte("note")))
	stored, err := os.ReadFile(c.recordPath(&d))
	check.NoError(t, err)
	check.Golden(t, "cache/v1/"+filepath.Base(c.recordPath(&d)), stored)
}
