package localcache

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	diskBlock   = 4096
	folderBytes = diskBlock
	// rootBytes stands for the cache's own folders, its counter and its leases.
	rootBytes = 8 * diskBlock
)

// onDisk is what a file counts for: whole blocks, and its name in a folder.
func onDisk(size int64) int64 { return (size+diskBlock-1)/diskBlock*diskBlock + 64 }

// sizeCounter is the count of bytes in the cache, which all processes keep in one locked file. It is raised before a file
// is made and lowered after one is deleted, so a kill can leave it too high but never too low.
//
// Work that grows with the cache lets go of the lock as it goes. If it cannot get it back, the counter has failed: it
// changes nothing more, and withCounter returns the reason.
type sizeCounter struct {
	cache *Cache
	file  *os.File // nil while unlocked
	err   error

	tally
	stored   tally // as the file has it
	isValid  bool  // the file is neither new nor damaged
	lockedAt time.Time

	freed int64
	// opened holds the groups and ids of the datasets that others opened while the lock was let go.
	opened map[string]bool
}

// tally is the content of the counter's file, which a checksum follows.
type tally struct {
	used        int64
	nextRecount int64 // in Unix nanoseconds
}

func (t tally) checksum() int64 { return ^(t.used*31 + t.nextRecount) }

func (c *Cache) withCounter(update func(*sizeCounter) error) error {
	if err := c.await(c.turn, nil); err != nil {
		return err
	}
	defer c.endTurn()
	return c.updateCounter(update)
}

// withPreparedCounter is withCounter, but makes the cache's folders again if they were deleted while it was in use.
func (c *Cache) withPreparedCounter(update func(*sizeCounter) error) error {
	if err := c.await(c.turn, nil); err != nil {
		return err
	}
	defer c.endTurn()
	err := c.updateCounter(update)
	if errors.Is(err, fs.ErrNotExist) && len(c.inUse) > 0 && c.prepare() == nil {
		return c.updateCounter(update)
	}
	return err
}

// updateCounter is withCounter for a caller who has the turn.
func (c *Cache) updateCounter(update func(*sizeCounter) error) (err error) {
	counter := &sizeCounter{cache: c, opened: map[string]bool{}}
	defer counter.unlock()
	counter.lock()
	if !counter.isValid {
		counter.recount()
	}
	if counter.err == nil {
		err = update(counter)
	}
	if counter.err != nil {
		return counter.err
	}
	return err
}

func (counter *sizeCounter) lock() {
	counter.file, counter.err = counter.cache.openLocked(counter.cache.path(counterFile))
	if counter.err != nil {
		return
	}
	var data [24]byte
	n, _ := counter.file.ReadAt(data[:], 0) // a short file is not valid
	word := func(i int) int64 { return int64(binary.LittleEndian.Uint64(data[8*i:])) }
	counter.tally = tally{used: word(0), nextRecount: word(1)}
	counter.stored, counter.lockedAt = counter.tally, time.Now()
	counter.isValid = n == len(data) && word(2) == counter.checksum() && counter.used >= rootBytes
}

func (counter *sizeCounter) unlock() {
	if counter.file == nil {
		return
	}
	if counter.tally != counter.stored {
		_ = counter.add(0) // a failure leaves the count too high, which a recount mends
	}
	_ = unlockAndClose(counter.file) // likewise
	counter.file = nil
}

// unlocked lets other processes at the counter while work runs.
func (counter *sizeCounter) unlocked(work func()) {
	if counter.err != nil {
		return
	}
	counter.unlock()
	work()
	counter.err = counter.cache.ctx.Err()
	if counter.err == nil {
		counter.lock()
	}
}

// add changes the count, and writes it at once.
func (counter *sizeCounter) add(bytes int64) error {
	if counter.err != nil {
		return counter.err
	}
	next, le := tally{counter.used + bytes, counter.nextRecount}, binary.LittleEndian
	_, err := counter.file.WriteAt(le.AppendUint64(le.AppendUint64(le.AppendUint64(nil, uint64(next.used)), uint64(next.nextRecount)), uint64(next.checksum())), 0)
	if err == nil {
		counter.tally, counter.stored = next, next
	}
	return err
}

// remove deletes a file or an empty folder.
func (counter *sizeCounter) remove(path string) {
	if info, err := os.Lstat(path); err == nil && counter.err == nil && os.Remove(path) == nil {
		counter.used, counter.freed = counter.used-countOf(info), counter.freed+countOf(info)
	}
}

func countOf(info fs.FileInfo) int64 {
	if info.IsDir() {
		return folderBytes
	}
	return onDisk(info.Size())
}

// recount mends the counter after a kill, or after somebody deleted files by hand, and returns what it counted.
//
// It counts without the lock, so it may miss a file that is added meanwhile. The result therefore replaces the counter's
// only if nobody has written to that since, as is usual in a full cache.
func (counter *sizeCounter) recount() (total int64) {
	began := time.Now()
	if counter.isValid {
		counter.nextRecount = began.Add(time.Minute).UnixNano() // so that no other process counts at the same time
		_ = counter.add(0)                                      // if one does, only time is lost
	}
	usedBefore, writtenBefore := counter.used, counter.lastWritten()
	counter.unlocked(func() {
		total = rootBytes
		// Drafts come first: one that becomes an entry meanwhile is then counted twice, and not missed.
		for _, dir := range []string{draftsDir, datasetsDir, groupsDir} {
			total += counter.cache.sizeUnder(counter.cache.path(dir))
		}
	})
	if counter.err != nil {
		return total
	}
	if !counter.isValid || (counter.used == usedBefore && counter.lastWritten().Equal(writtenBefore)) {
		counter.used, counter.isValid = total, true
	}
	counter.nextRecount = time.Now().Add(100 * time.Since(began)).UnixNano()
	return total
}

func (counter *sizeCounter) lastWritten() time.Time {
	info, err := counter.file.Stat()
	if err != nil {
		return time.Now()
	}
	return info.ModTime()
}

func (c *Cache) sizeUnder(dir string) (total int64) {
	for _, info := range list(dir) {
		total += countOf(info)
		if info.IsDir() && c.ctx.Err() == nil {
			total += c.sizeUnder(filepath.Join(dir, info.Name()))
		}
	}
	return total
}

// list describes what is in a folder. Files come and go meanwhile, so it ignores errors.
func list(dir string) (infos []fs.FileInfo) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	return infos
}
