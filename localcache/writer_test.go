package localcache

import (
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

const smallSize = 1000

func put(w *Writer, d Dataset, from, to int) (err error) {
	for n := from; n < to && err == nil; n++ {
		err = w.Put(key(d, n), make([]byte, smallSize), 0)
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

func TestAWriterNeedsTheSharedLockOnlyForAnAllotment(t *testing.T) {
	dir := t.TempDir()
	c, log := open(t, dir, 1<<30, shared)
	w := c.NewWriter()
	check.NoError(t, put(w, shared, 0, 1))
	other, _ := open(t, dir, 1<<30, shared)
	check.NoError(t, other.withCounter(func(*sizeCounter) error { return put(w, shared, 1, 100) }))
	w.Close()
	check.Equal(t, []int64{int64(len(list(c.path(groupsDir, shared.Groups[0])))), overcount(t, c)}, []int64{100, 0})
	check.Equal(t, log.String(), "")
}

func TestWritersKeepTheBoundTogether(t *testing.T) {
	const limit = 2 << 20
	dir := t.TempDir()
	var writers sync.WaitGroup
	for rank := range 4 {
		c, log := open(t, dir, limit, shared)
		writers.Go(func() {
			w := c.NewWriter()
			defer w.Close()
			if err := put(w, shared, 1000*rank, 1000*rank+1000); !errors.Is(err, ErrFull) || strings.Count(log.String(), "no room") != 1 {
				t.Errorf("%v, and the log has %q", err, log)
			}
		})
	}
	writers.Wait()
	c, _ := open(t, dir, limit, shared)
	used := rootBytes + c.sizeUnder(c.path(groupsDir))
	check.True(t, used <= limit && used > limit*9/10 && overcount(t, c) >= 0, "%d bytes are used, and the count is off by %d", used, overcount(t, c))
}

func TestAWriterLeavesTheSpareRoomWithoutAWarning(t *testing.T) {
	c, log := open(t, t.TempDir(), roomFor(5), shared)
	w := c.NewWriter()
	defer w.Close()
	var err error
	for n := 100; err == nil; n++ {
		err = w.Put(key(shared, n), make([]byte, smallSize), 3*onDisk(entrySize)+folderBytes)
	}
	check.True(t, errors.Is(err, ErrFull) && log.Len() == 0, "%v, and the log has %q", err, log)
	check.Equal(t, []int{epoch(t, c, shared, 0, 9), epoch(t, c, shared, 0, 9)}, []int{0, 3})
}

func TestAnAllotmentIsNeverUndercounted(t *testing.T) {
	dir := t.TempDir()
	suspendIn(t, "writer", dir)() // which ends without closing its Writer
	c, _ := open(t, dir, roomFor(9), shared)
	check.True(t, len(list(c.path(draftsDir))) == 0 && overcount(t, c) >= 0, "after a sweep, the count is off by %d", overcount(t, c))

	w := c.NewWriter()
	check.NoError(t, put(w, shared, 10, 11))
	_, err := c.Prune(1 << 30) // which recounts
	check.NoError(t, errors.Join(err, put(w, shared, 11, 14)))
	w.Close()
	check.True(t, overcount(t, c) >= 0, "after a recount, the count is off by %d", overcount(t, c))
}

func TestAWriterFillsADeletedCacheAgain(t *testing.T) {
	dir := t.TempDir()
	c, log := open(t, dir, 1<<30, shared)
	w := c.NewWriter()
	check.NoError(t, errors.Join(put(w, shared, 0, 3), os.RemoveAll(dir), put(w, shared, 0, 5)))
	w.Close()
	check.Equal(t, []int64{int64(len(list(c.path(groupsDir, shared.Groups[0])))), overcount(t, c)}, []int64{5, 0})
	check.Equal(t, []int{strings.Count(log.String(), "\n"), strings.Count(log.String(), "deleted")}, []int{1, 1})
}
