package localcache

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// All locks are flocks, which the kernel releases when their process dies.

// cancelGrace is how long a cancelled caller still waits for a lock, so that it can clean up after itself.
const cancelGrace = 50 * time.Millisecond

// maxLockWait is far longer than a running process keeps the counter locked. Tests shorten it.
var maxLockWait = 3 * time.Second

var errStalled = errors.New("another process keeps it locked, and may be suspended (resume or end that process)")

func flock(file *os.File, how int) error {
	for {
		if err := syscall.Flock(int(file.Fd()), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// unlockAndClose unlocks first because closing is not enough: a forked child, such as a PyTorch DataLoader's worker,
// has a copy of every open file, and would keep the lock for as long as it lives.
func unlockAndClose(file *os.File) error {
	return errors.Join(flock(file, syscall.LOCK_UN), file.Close())
}

// isHeld reports whether a live process has the file locked.
func isHeld(path string) bool {
	file, err := openFile(path, os.O_RDONLY)
	if err != nil {
		return false
	}
	defer unlockAndClose(file) //nolint:errcheck // nothing was written
	return errors.Is(flock(file, syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// whileUnheld runs work on a file that nobody has locked, and keeps it so meanwhile.
func whileUnheld(path string, work func()) {
	file, err := openFile(path, os.O_RDONLY)
	if err != nil {
		return
	}
	defer unlockAndClose(file) //nolint:errcheck // nothing was written
	if flock(file, syscall.LOCK_SH|syscall.LOCK_NB) == nil && hasName(file) {
		work()
	}
}

// createLocked makes a new file for isHeld to find. Only isHeld or whileUnheld can have it locked already, and only briefly.
func (c *Cache) createLocked(path string) (*os.File, error) {
	file, err := c.create(path, os.O_EXCL)
	if err != nil {
		return nil, err
	}
	for range 200 {
		if err = flock(file, syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			return file, nil
		}
		time.Sleep(time.Millisecond)
	}
	return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), os.Remove(path), file.Close())
}

// openLocked locks a file that all processes take in turn. It gives up after maxLockWait, and from then on fails at
// once until the holder has let go, so that one suspended process costs one wait.
func (c *Cache) openLocked(path string) (*os.File, error) {
	if c.isStalled.Load() {
		return nil, errStalled
	}
	file, err := c.create(path, 0)
	if err != nil {
		return nil, err
	}
	if flock(file, syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		return file, nil
	}
	// Nothing can interrupt flock, so it gets a goroutine that can be left behind.
	var lockErr error
	locked := make(chan struct{})
	go func() {
		lockErr = flock(file, syscall.LOCK_EX)
		close(locked)
	}()
	if err := c.await(locked, time.After(maxLockWait)); err != nil {
		isTimeout := errors.Is(err, errStalled)
		c.isStalled.Store(isTimeout)
		go func() {
			<-locked
			_ = unlockAndClose(file) // nothing was written
			c.isStalled.CompareAndSwap(isTimeout, false)
		}()
		return nil, err
	}
	if lockErr != nil {
		return nil, errors.Join(lockErr, file.Close())
	}
	return file, nil
}

// await receives from ready, unless the timeout or the end of the Cache's context comes first.
func (c *Cache) await(ready <-chan struct{}, timeout <-chan time.Time) error {
	select {
	case <-ready:
		return nil
	case <-timeout:
		return errStalled
	case <-c.ctx.Done():
	}
	select {
	case <-ready:
		return nil
	case <-time.After(cancelGrace):
		return c.ctx.Err()
	}
}
