// Package localcache is a bounded disk cache that any number of processes share. It knows bytes, not samples: callers
// name entries by content, and check what they read back.
//
// A full cache keeps what it has of the datasets in use, and takes no more. Training reads everything once an epoch, so
// a cache with room for half the data then serves half of each epoch. Evicting the least recently used would serve none.
package localcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Options configures a Cache.
type Options struct {
	// MaxBytes bounds the cache, downloads in flight included. With 0, the cache leaves a tenth of the disk free, or
	// 50 GiB if that is less.
	MaxBytes int64
	// Shared uses a part of the directory that all users can read and write, in place of this user's own.
	Shared bool
	// Logger is warned, once for each, that the cache is full or cannot be written, that it was deleted, and that another
	// process is in the way. nil means slog.Default.
	Logger *slog.Logger
}

// Cache is an open cache. It is safe for concurrent use.
//
// No call waits long for another process. If one is suspended while it has the cache locked, then writing fails after
// 3 seconds, and at once from then on until that process goes on or ends. Reading takes no lock.
type Cache struct {
	*state
	ctx context.Context
}

// state is what the results of WithContext share.
type state struct {
	dir, root string
	opts      Options
	opened    time.Time
	isStalled atomic.Bool // a wait for the counter has timed out, and its holder has not let go since

	allotting   sync.Mutex
	allotment   *allotment // or nil
	lastRefusal atomic.Pointer[refusal]

	refusalWarning, stallWarning, deletionWarning sync.Once

	// turn is a mutex that a cancelled caller can stop waiting for: whoever receives its one token holds it. It is held
	// with the counter, and guards the fields below.
	turn      chan struct{}
	inUse     []*record // also those whose files could not be written
	fullUntil time.Time // looking for something to evict is costly, so a failed look is trusted for a while
}

// What lies under the root.
const (
	counterFile = "ledger"   // see sizeCounter
	groupsDir   = "groups"   // a folder for each group, with a file for each entry
	draftsDir   = "parts"    // drafts: entries being written, each locked by its writer
	datasetsDir = "datasets" // a record of each dataset
	leasesDir   = "leases"   // a locked file for each use of a dataset
)

// DefaultDir is $SHARDCTL_CACHE, or else shardctl in the user's cache folder.
func DefaultDir() (string, error) {
	if dir := os.Getenv("SHARDCTL_CACHE"); dir != "" {
		return dir, nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "shardctl"), err
}

// Open opens the cache in dir. It writes only under one folder of its own there, and only once a dataset is in Use.
func Open(dir string, opts Options) (*Cache, error) {
	if opts.MaxBytes < 0 {
		return nil, errors.New("the cache's size cannot be negative")
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	owner := fmt.Sprint(os.Geteuid())
	if opts.Shared {
		owner = "shared"
	}
	c := &Cache{&state{dir: dir, root: filepath.Join(dir, "shardctl-v1-"+owner), opts: opts, opened: time.Now(), turn: make(chan struct{}, 1)}, context.Background()}
	c.endTurn()
	return c, c.checkOwner()
}

// WithContext returns the same cache, with calls that stop waiting, counting and evicting once ctx is cancelled.
func (c *Cache) WithContext(ctx context.Context) *Cache { return &Cache{c.state, ctx} }

func (c *Cache) endTurn() { c.turn <- struct{}{} }

// checkOwner refuses a private folder that somebody else prepared, as they could in /tmp.
func (c *Cache) checkOwner() error {
	if info, err := os.Lstat(c.root); err == nil && !c.opts.Shared && int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return fmt.Errorf("cache %s belongs to another user", c.root)
	}
	return nil
}

// Dir is the directory that the cache was opened in.
func (c *Cache) Dir() string { return c.dir }

// Close ends this Cache's use of its datasets.
func (c *Cache) Close() error {
	c.endAllotment()
	<-c.turn
	defer c.endTurn()
	var err error
	for _, r := range c.inUse {
		err = errors.Join(err, r.endLease())
	}
	c.inUse = nil
	return err
}

func (c *Cache) path(parts ...string) string {
	return filepath.Join(append([]string{c.root}, parts...)...)
}

func (c *Cache) prepare() error {
	if err := os.MkdirAll(filepath.Dir(c.dir), 0o777); err != nil {
		return err
	}
	for _, dir := range []string{c.dir, c.root, c.path(groupsDir), c.path(draftsDir), c.path(datasetsDir), c.path(leasesDir)} {
		if _, err := c.mkdir(dir); err != nil {
			return err
		}
	}
	return c.checkOwner()
}

func (c *Cache) mkdir(path string) (created bool, err error) {
	err = os.Mkdir(path, 0o700)
	if err == nil && c.opts.Shared {
		err = os.Chmod(path, 0o777)
	}
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}

// openFile passes O_NONBLOCK, which a regular file ignores, since Go would spend four system calls on setting and clearing it.
func openFile(path string, flags int) (*os.File, error) {
	return os.OpenFile(path, flags|syscall.O_NONBLOCK, 0o600)
}

func (c *Cache) create(path string, flags int) (*os.File, error) {
	file, err := openFile(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW|flags)
	if err == nil && c.opts.Shared {
		_ = file.Chmod(0o666) // fails where another user made it, and has done this
	}
	return file, err
}

// warnOf says, once for each kind of cause, that data goes uncached. It returns the cause.
func (c *Cache) warnOf(cause error) error {
	switch {
	case c.ctx.Err() != nil:
	case errors.Is(cause, errStalled):
		c.warn(&c.stallWarning, fmt.Sprintf("%v; until then nothing is added to the cache", cause))
	default:
		c.warn(&c.refusalWarning, fmt.Sprintf("%v; what it cannot take is streamed in every epoch", cause))
	}
	return cause
}

// warnOfFailedWrite is warnOf for an entry that had room, so that a missing file or folder means a deleted cache.
func (c *Cache) warnOfFailedWrite(cause error) error {
	if errors.Is(cause, fs.ErrNotExist) {
		c.warnOfDeletion()
		return cause
	}
	return c.warnOf(cause)
}

func (c *Cache) warnOfDeletion() {
	c.warn(&c.deletionWarning, "it was deleted while in use, and is filled again")
}

func (c *Cache) warn(once *sync.Once, text string) {
	once.Do(func() { c.opts.Logger.Warn(fmt.Sprintf("cache %s: %s", c.dir, text)) })
}
