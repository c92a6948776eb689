package localcache

import (
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

const smallSize = 1000

func put(c *Cache, d Dataset, from, to int) (err error) {
	for n := from; n < to && err == nil; n++ {
		err = c.Put(key(d, n), make([]byte, smallSize), 0)
	}
	return err
}

// overcount is how far the shared count lies above what the files take.
func overcount(t *testing.T, c *Cache) (bytes int64) {
	check.NoError(t, c.withCounter(func(counter *sizeCounter) error {
		bytes = counter.used - rootBytes - c.sizeUnder(c.path(datasetsDir)) - c.sizeUnder(c.path(groupsDir))
		return nil
	}))
	return bytes
}

func TestWritingNeedsTheSharedLockOnlyForAnAllotment(t *testing.T) {
	dir := t.TempDir()
	c, log := open(t, dir, 1<<30, shared)
	check.NoError(t, put(c, shared, 0, 1))
	other, _ := open(t, dir, 1<<30, shared)
	check.NoError(t, other.withCounter(func(*sizeCounter) error {
		epoch(t, c, shared, 90, 100)
		return put(c, shared, 1, 90)
	}))
	check.NoError(t, c.Close())
	check.Equal(t, []int64{int64(len(list(c.path(groupsDir, shared.Groups[0])))), overcount(t, c)}, []int64{100, 0})
	check.Equal(t, log.String(), "")
}

func TestWritersKeepTheBoundTogether(t *testing.T) {
	const limit = 8 << 20
	dir := t.TempDir()
	var writers sync.WaitGroup
	for rank := range 4 {
		c, log := open(t, dir, limit, shared)
		writers.Go(func() {
			defer c.Close()
			if err := put(c, shared, 3000*rank, 3000*rank+3000); !errors.Is(err, ErrFull) || strings.Count(log.String(), "no room") != 1 {
				t.Errorf("%v, and the log has %q", err, log)
			}
		})
	}
	writers.Wait()
	c, _ := open(t, dir, limit, shared)
	used := rootBytes + c.sizeUnder(c.path(groupsDir))
	check.True(t, used <= limit && used > limit*9/10 && overcount(t, c) >= 0, "%d bytes are used, and the count is off by %d", used, overcount(t, c))
}

func TestPutLeavesTheSpareRoomWithoutAWarning(t *testing.T) {
	c, log := open(t, t.TempDir(), roomFor(5), shared)
	defer c.Close()
	var err error
	for n := 100; err == nil; n++ {
		err = c.Put(key(shared, n), make([]byte, smallSize), 3*onDisk(entrySize)+folderBytes)
	}
	check.True(t, errors.Is(err, ErrFull) && log.Len() == 0, "%v, and the log has %q", err, log)
	check.Equal(t, []int{epoch(t, c, shared, 0, 9), epoch(t, c, shared, 0, 9)}, []int{0, 3})
}

func TestAnAllotmentIsNeverUndercounted(t *testing.T) {
	dir := t.TempDir()
	suspendIn(t, "writer", dir)() // which ends without closing its Cache
	c, _ := open(t, dir, 1<<30, shared)
	check.True(t, len(list(c.path(draftsDir))) == 0 && overcount(t, c) >= 0, "after a sweep, the count is off by %d", overcount(t, c))

	check.NoError(t, put(c, shared, 10, 11))
	_, err := c.Prune(1 << 30) // which recounts
	check.NoError(t, errors.Join(err, put(c, shared, 11, 14)))
	check.NoError(t, c.Close())
	check.True(t, overcount(t, c) >= 0, "after a recount, the count is off by %d", overcount(t, c))
}

func TestPutFillsADeletedCacheAgain(t *testing.T) {
	dir := t.TempDir()
	c, log := open(t, dir, 1<<30, shared)
	check.NoError(t, errors.Join(put(c, shared, 0, 3), os.RemoveAll(dir), put(c, shared, 0, 5)))
	check.NoError(t, c.Close())
	check.Equal(t, []int64{int64(len(list(c.path(groupsDir, shared.Groups[0])))), overcount(t, c)}, []int64{5, 0})
	check.Equal(t, []int{strings.Count(log.String(), "\n"), strings.Count(log.String(), "deleted")}, []int{1, 1})
}

func TestOfManyWhoClaimAtOnceOneWritesTheEntry(t *testing.T) {
	const entries = 200
	dir := t.TempDir()
	var ranks sync.WaitGroup
	var written atomic.Int64
	for range 4 {
		c, log := open(t, dir, 1<<30, shared)
		ranks.Go(func() {
			for n := range entries {
				claim, err := c.Claim(key(shared, n), smallSize)
				for errors.Is(err, ErrBusy) && c.Wait(t.Context(), key(shared, n)) == nil && !exists(c.entryPath(key(shared, n))) {
					claim, err = c.Claim(key(shared, n), smallSize)
				}
				if err == nil && claim.Commit(make([]byte, smallSize)) == nil {
					written.Add(1)
				}
			}
			if err := c.Close(); err != nil || log.Len() > 0 {
				t.Errorf("%v, and the log has %q", err, log)
			}
		})
	}
	ranks.Wait()
	c, _ := open(t, dir, 1<<30, shared)
	extra := overcount(t, c)
	check.True(t, written.Load() == entries && extra >= 0 && extra < 10*entries*onDisk(0), "%d were written, and the count is off by %d", written.Load(), extra)
}
