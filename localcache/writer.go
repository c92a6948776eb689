package localcache

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"sync"
	"time"
)

const (
	// An allotment is a share of the room that is left, so that one writer cannot take what the others need.
	allotmentShare, largestAllotment = 32, 64 << 20
	// allotmentSuffix ends the name of a locked, empty draft of the allotment's length, which a recount so includes.
	allotmentSuffix = ".allotment"
	// refusalPause keeps a full cache from being asked for each entry, unless that needs far less room.
	refusalPause = 100 * time.Millisecond
)

// Writer stores many small entries that cost little to make twice. A Claim takes the lock that all processes share for
// each entry. A Writer takes it once for an allotment of room, and so does not keep others from writing the same entry.
// It is safe for concurrent use.
type Writer struct {
	cache *Cache

	mu           sync.Mutex
	allotment    *os.File // nil while there is none
	left         int64
	refusal      error
	refusedAt    time.Time
	refusedBytes int64
}

// NewWriter returns a Writer, which must be closed.
func (c *Cache) NewWriter() *Writer { return &Writer{cache: c} }

// Put stores an entry, unless that would leave less than spare bytes of room, and then fails with ErrFull. The cache has
// warned of any error but that of a spare above 0. It does not wait for the disk: readers check entries.
func (w *Writer) Put(key Key, data []byte, spare int64) error {
	if !key.valid() {
		return fmt.Errorf("bad cache key %v", key)
	}
	if err := w.spend(onDisk(int64(len(data))), spare); err != nil {
		return err
	}
	// The draft lies beside its entry, since Linux lets only one rename between folders run on a file system at once.
	// It is named like an entry, so that one which a kill leaves behind is evicted like one.
	c := w.cache
	file, err := c.create(c.entryPath(Key{key.Group, fmt.Sprintf("w0-%x", rand.Uint64())})) //nolint:gosec // it need only differ
	if errors.Is(err, fs.ErrNotExist) {
		return w.putFirst(key, data)
	} else if err != nil {
		return c.warnOf(err)
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		touch(file.Name())
		err = os.Rename(file.Name(), c.entryPath(key))
	}
	if err != nil {
		_ = os.Remove(file.Name()) // the count stays too high until a recount
		return c.warnOf(err)
	}
	return nil
}

// putFirst stores the first entry of a group, or the first since the cache was deleted. A claim makes the folders.
func (w *Writer) putFirst(key Key, data []byte) error {
	w.mu.Lock()
	if w.left += onDisk(int64(len(data))); !hasName(w.allotment) {
		w.dropAllotment()
	}
	w.mu.Unlock()
	claim, err := w.cache.Claim(key, int64(len(data)))
	if err != nil {
		return err
	}
	return claim.Commit(data)
}

// spend takes room from the allotment, which it renews if need be.
func (w *Writer) spend(bytes, spare int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.left < bytes && (time.Since(w.refusedAt) > refusalPause || bytes+spare < w.refusedBytes/2) {
		w.refusal = w.cache.withPreparedCounter(func(counter *sizeCounter) error { return w.renew(counter, bytes, spare) })
		if w.refusal != nil {
			w.refusedAt, w.refusedBytes = time.Now(), bytes+spare
		}
	}
	switch {
	case w.left >= bytes:
		w.left -= bytes
		return nil
	case spare > 0 && errors.Is(w.refusal, ErrFull):
		return w.refusal
	}
	return w.cache.warnOf(w.refusal)
}

func (w *Writer) renew(counter *sizeCounter, least, spare int64) (err error) {
	c := w.cache
	w.giveBack(counter)
	if err := c.register(counter); err != nil {
		return err
	}
	if err := c.makeRoom(counter, least+spare); err != nil {
		return err
	}
	size := max(least, min((c.room(counter)-spare)/allotmentShare, largestAllotment))
	if err := counter.add(size); err != nil {
		return err
	}
	name := fmt.Sprintf("%x%s", rand.Uint64(), allotmentSuffix) //nolint:gosec // it need only differ
	if w.allotment, err = c.createLocked(c.path(draftsDir, name)); err == nil {
		err = w.allotment.Truncate(size)
	}
	if err != nil {
		counter.used -= size
		w.dropAllotment()
		return err
	}
	w.left = size
	return nil
}

// giveBack lowers the count by what was not spent. The rest now stands for the entries.
func (w *Writer) giveBack(counter *sizeCounter) {
	if hasName(w.allotment) { // or else it was counted in a cache that has been deleted
		counter.used -= w.left
	}
	w.dropAllotment()
}

func (w *Writer) dropAllotment() {
	if w.allotment != nil {
		_ = os.Remove(w.allotment.Name()) // an unlocked one is swept anyway
		_ = unlockAndClose(w.allotment)   // nothing was written
	}
	w.allotment, w.left = nil, 0
}

// Close gives back the room that was not used.
func (w *Writer) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if hasName(w.allotment) {
		_ = w.cache.withCounter(func(counter *sizeCounter) error { // without the counter, the count stays too high until a recount
			w.giveBack(counter)
			return nil
		})
	}
	w.dropAllotment()
}
