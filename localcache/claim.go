package localcache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// ErrBusy is Claim's answer for an entry that somebody else has written, or is writing.
var ErrBusy = errors.New("the entry is there, or is being written")

// A claim's holder touches its file every heartbeat, to show that it runs. It stops after maxHeartbeats, so that nobody
// waits for ever on a bad connection either. A claim that has gone untouched for staleAfter is passed over.
const (
	heartbeat     = time.Second
	maxHeartbeats = 25
	staleAfter    = 5 * time.Second
)

// Claim is the sole right to write an entry, and the room for it. End it with Commit or Abandon. Others may write the
// entry too once the claim has gone unrenewed for 30 seconds, or its process has been suspended for 5.
type Claim struct {
	cache      *Cache
	key        Key
	file       *os.File
	timer      *time.Timer
	writeErr   error
	heartbeats atomic.Int32 // since it was made or renewed
}

// findClaim returns the file in which an entry is being written, or else the one in which it can be. A stale claim
// keeps its file, which its holder may yet rename, so the next claim takes another name.
func (c *Cache) findClaim(key Key) (path string, isBusy bool) {
	path = c.path(draftsDir, key.Group+"."+key.Name)
	for stale := 1; isHeld(path); stale++ {
		if info, err := os.Stat(path); err != nil || time.Since(info.ModTime()).Abs() < staleAfter {
			return path, true
		}
		c.warn(&c.stallWarning, "another process's download has stalled, and that process may be suspended; this one fetches those bytes itself")
		path = c.path(draftsDir, fmt.Sprintf("%s.r%d-%x", key.Group, stale, key.Name))
	}
	return path, false
}

// Claim asks to write an entry of so many bytes. After ErrBusy, Wait and Get. After any other error the cache has
// warned, and the caller goes on without it.
func (c *Cache) Claim(key Key, size int64) (*Claim, error) {
	if !key.valid() {
		return nil, fmt.Errorf("bad cache key %v", key)
	}
	path, isFree := c.freePath(key)
	if !isFree {
		return nil, ErrBusy
	}
	if exists(path) { // its process was killed
		_ = c.withCounter(func(counter *sizeCounter) error { // without the counter, takeRoom or createDraft fails
			whileUnheld(path, func() { counter.remove(path) })
			return nil
		})
	}
	room, err := c.takeRoom(key.Group, onDisk(size), 0)
	if err != nil {
		if _, isFree := c.freePath(key); !isFree { // a rival has taken the last room for this very entry
			return nil, ErrBusy
		}
		return nil, c.warnOf(err)
	}
	defer room.release()
	claim := &Claim{cache: c, key: key}
	if claim.file, err = c.createDraft(key, path, size); err == nil {
		claim.keepFresh()
		return claim, nil
	}
	c.giveBack(room, onDisk(size)-onDisk(0)) // a sweep may have counted off the empty draft
	if errors.Is(err, ErrBusy) {
		return nil, err
	}
	return nil, c.warnOfFailedWrite(err)
}

// freePath returns where to write an entry, unless that is there or is being written.
func (c *Cache) freePath(key Key) (path string, isFree bool) {
	path, isBusy := c.findClaim(key) // first, since a draft may become the entry at any time
	return path, !isBusy && !exists(c.entryPath(key))
}

// createDraft needs no lock but the draft's own: of those who try at once, one creates the file.
func (c *Cache) createDraft(key Key, path string, size int64) (*os.File, error) {
	file, err := c.createLocked(path)
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil, ErrBusy
	case err != nil:
		return nil, err
	case !hasName(file): // it was swept before it was locked, by somebody who may now be writing the entry
		_ = unlockAndClose(file)
		return nil, ErrBusy
	case exists(c.entryPath(key)):
		err = ErrBusy
	default:
		err = file.Truncate(size) // so that a count of the files includes it from the start
	}
	if err != nil {
		_, _ = os.Remove(path), unlockAndClose(file)
		return nil, err
	}
	return file, nil
}

func (claim *Claim) keepFresh() {
	file := claim.file
	claim.timer = time.AfterFunc(heartbeat, func() {
		for {
			if _, err := file.Stat(); err != nil {
				return // the claim has ended
			}
			if claim.heartbeats.Add(1) <= maxHeartbeats {
				touch(file.Name())
			}
			time.Sleep(heartbeat)
		}
	})
}

// Renew shows that a long write goes on, so that others keep waiting for it. It returns the first failure of WriteAt.
func (claim *Claim) Renew() error {
	claim.heartbeats.Store(0)
	touch(claim.file.Name())
	return claim.writeErr
}

// WriteAt writes some of an entry that is too large to hold in memory; Commit(nil) then stores it. A failure is left
// for Commit to report, so that a download that is being copied here goes on.
func (claim *Claim) WriteAt(data []byte, offset int64) (int, error) {
	if claim.writeErr == nil {
		_, claim.writeErr = claim.file.WriteAt(data, offset)
	}
	return len(data), nil
}

// Commit stores the entry, which must have the claimed size. It does not wait for the disk: readers check entries.
func (claim *Claim) Commit(data []byte) error {
	_, _ = claim.WriteAt(data, 0)
	err := claim.writeErr
	if err == nil && !hasName(claim.file) {
		err = fs.ErrNotExist
	}
	if err == nil {
		touch(claim.file.Name())
		err = syscall.Rename(claim.file.Name(), claim.cache.entryPath(claim.key)) // os.Rename first looks whether the entry is a folder
	}
	if err == nil {
		return claim.end()
	}
	claim.Abandon()
	return claim.cache.warnOfFailedWrite(err)
}

// hasName is false once the cache has been deleted. The name may then be that of somebody else's draft.
func hasName(draft *os.File) bool {
	own, _ := draft.Stat()
	named, _ := os.Lstat(draft.Name())
	return os.SameFile(own, named)
}

// Abandon gives the claim up. It does nothing after Commit, or on a nil Claim.
func (claim *Claim) Abandon() {
	if claim == nil || claim.file == nil {
		return
	}
	_ = claim.cache.withCounter(func(counter *sizeCounter) error { // without the counter, the file is left for a later sweep
		if hasName(claim.file) {
			counter.remove(claim.file.Name())
		}
		return nil
	})
	_ = claim.end() // its content is of no use
}

func (claim *Claim) end() error {
	file := claim.file
	claim.file = nil
	claim.timer.Stop()
	return unlockAndClose(file)
}

// Wait returns when nobody has a claim on the entry that Claim would respect, or with ctx's error.
func (c *Cache) Wait(ctx context.Context, key Key) error {
	for pause := time.Millisecond; key.valid(); pause = min(2*pause, 20*time.Millisecond) {
		if _, isBusy := c.findClaim(key); !isBusy {
			break
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
