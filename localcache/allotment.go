package localcache

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
)

const (
	// An allotment is a small share of the room that is left, so that one process cannot take what the others need.
	allotmentShare, largestAllotment = 256, 64 << 20
	// allotmentSuffix ends the name of a locked, empty draft of the allotment's length, which a recount so includes.
	allotmentSuffix = ".allotment"
)

// allotment is room that the counter already includes, and that this process hands out by itself. The counter's lock is
// shared by all the ranks of a node, and taking it for each entry would cap them at a fraction of a fast link.
type allotment struct {
	file *os.File
	left int64 // guarded by Cache.allotting
	// users counts the Cache, while this is its current allotment, and whoever has taken room for a file that a recount
	// could still miss.
	users atomic.Int32
}

func (a *allotment) release() {
	if a.users.Add(-1) > 0 {
		return
	}
	_ = os.Remove(a.file.Name()) // an unlocked one is swept anyway
	_ = unlockAndClose(a.file)   // nothing was written
}

// takeAllotted returns nil if too little is left, or if the cache has been deleted since.
func (c *Cache) takeAllotted(bytes int64) *allotment {
	c.allotting.Lock()
	a := c.allotment
	if a == nil || a.left < bytes {
		c.allotting.Unlock()
		return nil
	}
	a.left -= bytes
	a.users.Add(1)
	c.allotting.Unlock()
	if !hasName(a.file) {
		a.release()
		return nil
	}
	return a
}

// setAllotment ends the current allotment, and returns the room that the counter has back from it. next may be nil.
func (c *Cache) setAllotment(next *allotment) (unused int64) {
	c.allotting.Lock()
	defer c.allotting.Unlock()
	old := c.allotment
	c.allotment = next
	if old == nil {
		return 0
	}
	defer old.release()
	if !hasName(old.file) {
		return 0
	}
	return old.left
}

// endAllotment gives back what is left, unless another process is in the way. The count then stays too high until a recount.
func (c *Cache) endAllotment() {
	c.allotting.Lock()
	hasOne := c.allotment != nil
	c.allotting.Unlock()
	if !hasOne {
		return
	}
	brief, cancel := context.WithCancel(c.ctx)
	cancel() // which leaves it cancelGrace
	_ = c.WithContext(brief).withCounter(func(counter *sizeCounter) error {
		counter.used -= c.setAllotment(nil)
		return nil
	})
	c.setAllotment(nil)
}

// takeRoom counts so many more bytes in a group. It takes no new allotment that would leave less than spare bytes of room.
// The caller must release the result once its file can be counted.
func (c *Cache) takeRoom(group string, bytes, spare int64) (a *allotment, err error) {
	if err := c.makeFolder(group); err != nil {
		return nil, err
	}
	a = c.takeAllotted(bytes)
	if a != nil {
		return a, nil
	}
	err = c.withPreparedCounter(func(counter *sizeCounter) (err error) {
		a = c.takeAllotted(bytes)
		if a == nil { // unless another goroutine has just renewed it
			a, err = c.allot(counter, bytes, spare)
		}
		return err
	})
	return a, err
}

// giveBack counts off room that was taken for a file which was never made. The allotment must not be released yet.
func (c *Cache) giveBack(a *allotment, bytes int64) {
	_ = c.withCounter(func(counter *sizeCounter) error { // without the counter, the count stays too high until a recount
		if hasName(a.file) {
			counter.used -= bytes
		}
		return nil
	})
}

// allot makes a new allotment, and takes so many bytes of it.
func (c *Cache) allot(counter *sizeCounter, bytes, spare int64) (_ *allotment, err error) {
	counter.used -= c.setAllotment(nil)
	if err := c.register(counter); err != nil {
		return nil, err
	}
	if err := c.makeRoom(counter, bytes+spare); err != nil {
		return nil, err
	}
	size := min((c.room(counter)-spare)/allotmentShare, largestAllotment)
	if size < 2*bytes || len(c.inUse) == 0 { // nobody would end the allotment of a closed Cache
		size = bytes
	}
	if err := counter.add(size); err != nil {
		return nil, err
	}
	a, name := &allotment{left: size - bytes}, fmt.Sprintf("%x%s", rand.Uint64(), allotmentSuffix) //nolint:gosec // it need only differ
	a.users.Store(1)
	if a.file, err = c.createLocked(c.path(draftsDir, name)); err == nil {
		if err = a.file.Truncate(size); err != nil {
			a.release()
		}
	}
	if err != nil {
		counter.used -= size
		return nil, err
	}
	if a.left > 0 {
		a.users.Add(1)
		c.setAllotment(a)
	}
	return a, nil
}

// makeFolder gives a group its folder, unless it has one.
func (c *Cache) makeFolder(group string) error {
	path := c.path(groupsDir, group)
	if exists(path) {
		return nil
	}
	return c.withPreparedCounter(func(counter *sizeCounter) error {
		if err := c.register(counter); err != nil {
			return err
		}
		if err := c.makeRoom(counter, folderBytes); err != nil {
			return err
		}
		if err := counter.add(folderBytes); err != nil {
			return err
		}
		created, err := c.mkdir(path)
		if !created {
			counter.used -= folderBytes
		}
		return err
	})
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
