package localcache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"syscall"
	"time"
)

// Key names an entry.
type Key struct {
	// Group is 64 hexadecimal digits that identify content, such as one shard's.
	Group string
	// Name is a lower-case letter and a number, and optionally a dash and hexadecimal digits.
	Name string
}

// The cache deletes only files that are named as it names them.
var (
	groupPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)
	namePattern  = regexp.MustCompile(`^[a-z][0-9]+(-[0-9a-f]+)?$`)
	partPattern  = regexp.MustCompile(`^[0-9a-f]{64}\.[a-z][0-9]+(-[0-9a-f]+)?$`)
)

func (k Key) valid() bool {
	return groupPattern.MatchString(k.Group) && namePattern.MatchString(k.Name)
}

func (c *Cache) entryPath(key Key) string { return c.path(groupsDir, key.Group, key.Name) }
func (c *Cache) partPath(key Key) string  { return c.path(partsDir, key.Group+"."+key.Name) }

// The reasons for which Claim refuses, besides a failure to write.
var (
	ErrBusy = errors.New("the entry is there, or is being written")
	ErrFull = errors.New("no room")
)

// Get opens an entry, and tells its size. The file is nil if there is none.
func (c *Cache) Get(key Key) (*os.File, int64) {
	if !key.valid() {
		return nil, 0
	}
	file, err := os.Open(c.entryPath(key))
	if err != nil {
		return nil, 0
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, 0
	}
	if info.ModTime().Before(c.opened) {
		touch(file.Name()) // see Settle
	}
	return file, info.Size()
}

// touch sets the time explicitly, since the kernel's own stamps lag the clock.
func touch(path string) {
	now := time.Now()
	if os.Chtimes(path, now, now) != nil {
		_ = syscall.Utimes(path, nil) // needs no ownership
	}
}

// Remove deletes a damaged entry.
func (c *Cache) Remove(key Key) {
	if key.valid() {
		_ = c.withLedger(func(l *ledger) error {
			l.remove(c.entryPath(key))
			return nil
		})
	}
}

// Claim is the sole right to write an entry, and the room for it. End it with Commit or Abandon.
type Claim struct {
	cache *Cache
	key   Key
	file  *os.File
}

// Claim asks to write an entry of so many bytes. After ErrBusy, Wait and Get. After any other error the cache has
// warned, and the caller goes on without it.
func (c *Cache) Claim(key Key, size int64) (*Claim, error) {
	if !key.valid() {
		return nil, fmt.Errorf("bad cache key %v", key)
	}
	claim := &Claim{cache: c, key: key}
	err := c.withLedger(func(l *ledger) error {
		// A part becomes an entry without the ledger, so it must be looked for first.
		if isHeld(c.partPath(key)) {
			return ErrBusy
		}
		if _, err := os.Stat(c.entryPath(key)); err == nil {
			return ErrBusy
		}
		l.remove(c.partPath(key))
		if err := c.makeRoom(l, onDisk(size)+folderBytes); err != nil {
			return err
		}
		return claim.begin(l, size)
	})
	switch {
	case errors.Is(err, ErrBusy):
		return nil, err
	case err != nil:
		return nil, c.refuse(err)
	}
	return claim, nil
}

func (claim *Claim) begin(l *ledger, size int64) (err error) {
	c := claim.cache
	if err := l.add(onDisk(size) + folderBytes); err != nil {
		return err
	}
	created, err := c.mkdir(c.path(groupsDir, claim.key.Group))
	if !created {
		l.used -= folderBytes
	}
	if err == nil {
		claim.file, err = c.create(c.partPath(claim.key))
	}
	if err == nil {
		// The part has its full length from the start, so that a count of the files includes it.
		if err = errors.Join(lock(claim.file, syscall.LOCK_EX), claim.file.Truncate(size)); err != nil {
			_ = os.Remove(claim.file.Name())
			_ = claim.file.Close()
		}
	}
	if err != nil {
		l.used -= onDisk(size)
	}
	return err
}

// Commit stores the entry, which must have the claimed size. It does not wait for the disk: readers check entries.
func (claim *Claim) Commit(data []byte) error {
	_, err := claim.file.WriteAt(data, 0)
	if err == nil {
		touch(claim.file.Name())
		err = os.Rename(claim.file.Name(), claim.cache.entryPath(claim.key))
	}
	if err != nil {
		claim.Abandon()
		return claim.cache.refuse(err)
	}
	file := claim.file
	claim.file = nil
	return file.Close()
}

// Abandon gives the claim up. It does nothing after Commit, or on a nil Claim.
func (claim *Claim) Abandon() {
	if claim == nil || claim.file == nil {
		return
	}
	_ = claim.cache.withLedger(func(l *ledger) error {
		l.remove(claim.file.Name())
		return nil
	})
	_ = claim.file.Close()
	claim.file = nil
}

// Wait returns when nobody has a claim on the entry, or with ctx's error.
func (c *Cache) Wait(ctx context.Context, key Key) error {
	for pause := time.Millisecond; key.valid() && isHeld(c.partPath(key)); pause = min(2*pause, 20*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
