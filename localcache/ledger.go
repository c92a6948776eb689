package localcache

import (
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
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
type ledger struct {
	file        *os.File
	used        int64
	nextRecount int64 // in Unix nanoseconds
}

func (c *Cache) withLedger(update func(*ledger) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	file, err := c.create(c.path("ledger"))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := lock(file, syscall.LOCK_EX); err != nil {
		return err
	}
	l := &ledger{file: file}
	var stored [24]byte
	n, _ := file.ReadAt(stored[:], 0)
	le := binary.LittleEndian
	l.used, l.nextRecount = int64(le.Uint64(stored[:])), int64(le.Uint64(stored[8:]))
	before := *l
	if n < len(stored) || int64(le.Uint64(stored[16:])) != l.checksum() || l.used < rootBytes {
		c.recount(l)
	}
	if err = update(l); *l != before {
		_ = l.add(0) // a failure leaves the count too high, which a recount mends
	}
	return err
}

func (l *ledger) checksum() int64 { return ^(l.used*31 + l.nextRecount) }

func (l *ledger) add(bytes int64) error {
	l.used += bytes
	le := binary.LittleEndian
	_, err := l.file.WriteAt(le.AppendUint64(le.AppendUint64(le.AppendUint64(nil, uint64(l.used)), uint64(l.nextRecount)), uint64(l.checksum())), 0)
	if err != nil {
		l.used -= bytes
	}
	return err
}

// remove deletes a file or an empty folder.
func (l *ledger) remove(path string) {
	if info, err := os.Lstat(path); err == nil && os.Remove(path) == nil {
		l.used -= countOf(info)
	}
}

func countOf(info fs.FileInfo) int64 {
	if info.IsDir() {
		return folderBytes
	}
	return onDisk(info.Size())
}

// recount mends the ledger after a kill, or after somebody deleted files by hand.
func (c *Cache) recount(l *ledger) {
	began := time.Now()
	l.used = rootBytes
	// Parts come first: one that becomes an entry meanwhile is then counted twice, and not missed.
	for _, dir := range []string{partsDir, datasetsDir, groupsDir} {
		l.used += sizeUnder(c.path(dir))
	}
	l.nextRecount = time.Now().Add(100 * time.Since(began)).UnixNano()
}

func sizeUnder(dir string) (total int64) {
	for _, info := range list(dir) {
		if total += countOf(info); info.IsDir() {
			total += sizeUnder(filepath.Join(dir, info.Name()))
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
