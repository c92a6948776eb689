package localcache

import (
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	diskBlock   = 4096
	folderBytes = diskBlock
	// rootBytes stands for the cache's own folders, its ledger and its leases.
	rootBytes = 8 * diskBlock
)

// onDisk is what a file counts for: whole blocks, and its name in a folder.
func onDisk(size int64) int64 { return (size+diskBlock-1)/diskBlock*diskBlock + 64 }

// ledger is the count of bytes in the cache, which all processes keep in one locked file. It is raised before a file
// is made and lowered after one is deleted, so a kill can leave it too high but never too low.
//
// Work that grows with the cache lets go of the lock as it goes. If it cannot get it back, the ledger has failed: it
// changes nothing more, and withLedger returns the reason.
type ledger struct {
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

// tally is the content of the ledger's file, which a checksum follows.
type tally struct {
	used        int64
	nextRecount int64 // in Unix nanoseconds
}

func (t tally) checksum() int64 { return ^(t.used*31 + t.nextRecount) }

func (c *Cache) withLedger(update func(*ledger) error) error {
	if err := c.await(c.turn, nil); err != nil {
		return err
	}
	defer c.endTurn()
	return c.updateLedger(update)
}

// updateLedger is withLedger for a caller who has the turn.
func (c *Cache) updateLedger(update func(*ledger) error) (err error) {
	l := &ledger{cache: c, opened: map[string]bool{}}
	defer l.unlock()
	if l.lock(); !l.isValid {
		l.recount()
	}
	if l.err == nil {
		err = update(l)
	}
	if l.err != nil {
		return l.err
	}
	return err
}

func (l *ledger) lock() {
	if l.file, l.err = l.cache.openLocked(l.cache.path("ledger")); l.err != nil {
		return
	}
	var data [24]byte
	n, _ := l.file.ReadAt(data[:], 0) // a short file is not valid
	word := func(i int) int64 { return int64(binary.LittleEndian.Uint64(data[8*i:])) }
	l.tally = tally{used: word(0), nextRecount: word(1)}
	l.stored, l.lockedAt = l.tally, time.Now()
	l.isValid = n == len(data) && word(2) == l.checksum() && l.used >= rootBytes
}

func (l *ledger) unlock() {
	if l.file == nil {
		return
	}
	if l.tally != l.stored {
		_ = l.add(0) // a failure leaves the count too high, which a recount mends
	}
	_ = unlockAndClose(l.file) // likewise
	l.file = nil
}

// unlocked lets other processes at the ledger while work runs.
func (l *ledger) unlocked(work func()) {
	if l.err != nil {
		return
	}
	l.unlock()
	work()
	if l.err = l.cache.ctx.Err(); l.err == nil {
		l.lock()
	}
}

// add changes the count, and writes it at once.
func (l *ledger) add(bytes int64) error {
	if l.err != nil {
		return l.err
	}
	next, le := tally{l.used + bytes, l.nextRecount}, binary.LittleEndian
	_, err := l.file.WriteAt(le.AppendUint64(le.AppendUint64(le.AppendUint64(nil, uint64(next.used)), uint64(next.nextRecount)), uint64(next.checksum())), 0)
	if err == nil {
		l.tally, l.stored = next, next
	}
	return err
}

// remove deletes a file or an empty folder.
func (l *ledger) remove(path string) {
	if info, err := os.Lstat(path); err == nil && l.err == nil && os.Remove(path) == nil {
		l.used, l.freed = l.used-countOf(info), l.freed+countOf(info)
	}
}

func countOf(info fs.FileInfo) int64 {
	if info.IsDir() {
		return folderBytes
	}
	return onDisk(info.Size())
}

// recount mends the ledger after a kill, or after somebody deleted files by hand, and returns what it counted.
//
// It counts without the lock, so it may miss a file that is added meanwhile. The result therefore replaces the ledger's
// only if nobody has written to that since, as is usual in a full cache.
func (l *ledger) recount() (total int64) {
	began := time.Now()
	if l.isValid {
		l.nextRecount = began.Add(time.Minute).UnixNano() // so that no other process counts at the same time
		_ = l.add(0)                                      // if one does, only time is lost
	}
	usedBefore, writtenBefore := l.used, l.lastWritten()
	l.unlocked(func() {
		total = rootBytes
		// Parts come first: one that becomes an entry meanwhile is then counted twice, and not missed.
		for _, dir := range []string{partsDir, datasetsDir, groupsDir} {
			total += l.cache.sizeUnder(l.cache.path(dir))
		}
	})
	if l.err != nil {
		return total
	}
	if !l.isValid || (l.used == usedBefore && l.lastWritten().Equal(writtenBefore)) {
		l.used, l.isValid = total, true
	}
	l.nextRecount = time.Now().Add(100 * time.Since(began)).UnixNano()
	return total
}

func (l *ledger) lastWritten() time.Time {
	info, err := l.file.Stat()
	if err != nil {
		return time.Now()
	}
	return info.ModTime()
}

func (c *Cache) sizeUnder(dir string) (total int64) {
	for _, info := range list(dir) {
		if total += countOf(info); info.IsDir() && c.ctx.Err() == nil {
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
