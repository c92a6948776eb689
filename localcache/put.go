package localcache

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"
)

// refusal is the last error that Put got in place of room.
type refusal struct {
	err   error
	bytes int64
	when  time.Time
}

// holdsFor keeps a full cache from being asked again for each entry, unless that needs far less room.
func (r *refusal) holdsFor(bytes int64) bool {
	return r != nil && bytes >= r.bytes/2 && time.Since(r.when) < 100*time.Millisecond
}

// Put stores an entry that costs little to make twice: unlike Claim, it does not keep others from writing the same one.
// It fails with ErrFull where the entry would leave less than about spare bytes of room. The cache has warned of any
// error but that one with a spare above 0. It does not wait for the disk: readers check entries.
func (c *Cache) Put(key Key, data []byte, spare int64) error {
	if !key.valid() {
		return fmt.Errorf("bad cache key %v", key)
	}
	err := c.put(key, data, spare)
	if err == nil || (spare > 0 && errors.Is(err, ErrFull)) {
		return err
	}
	return c.warnOfFailedWrite(err)
}

func (c *Cache) put(key Key, data []byte, spare int64) error {
	size := onDisk(int64(len(data)))
	if last := c.lastRefusal.Load(); last.holdsFor(size + spare) {
		return last.err
	}
	room, err := c.takeRoom(key.Group, size, spare)
	if err != nil {
		c.lastRefusal.Store(&refusal{err, size + spare, time.Now()})
		return err
	}
	defer room.release()
	return c.write(key, data)
}

// write has its draft beside the entry, since Linux runs only one rename between folders at once on a file system. The
// draft is named like an entry, so that one which a kill leaves behind is evicted like one.
func (c *Cache) write(key Key, data []byte) error {
	file, err := c.create(c.entryPath(Key{key.Group, fmt.Sprintf("w0-%x", rand.Uint64())}), os.O_EXCL) //nolint:gosec // it need only differ
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		touch(file.Name())
		err = os.Rename(file.Name(), c.entryPath(key))
	}
	if err != nil {
		_ = os.Remove(file.Name()) // the count stays too high until a recount
	}
	return err
}
