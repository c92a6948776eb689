package localcache

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/sys/setting"
)

// ErrFull means that there is no room, even after evicting what nobody needs.
var ErrFull = errors.New("no room")

const maxReserve = 50 << 30

// room is how much more the cache may take.
func (c *Cache) room(counter *sizeCounter) int64 {
	var disk syscall.Statfs_t
	free := int64(math.MaxInt64)
	if syscall.Statfs(c.root, &disk) == nil && disk.Blocks > 0 {
		free = int64(disk.Bavail) * int64(disk.Bsize) //nolint:unconvert // the field's type varies
		if c.opts.MaxBytes == 0 {
			free -= min(int64(disk.Blocks)*int64(disk.Bsize)/10, maxReserve) //nolint:unconvert // likewise
		}
	}
	if c.opts.MaxBytes == 0 {
		return free
	}
	return min(free, c.opts.MaxBytes-counter.used)
}

// MakeRoom evicts what nobody needs until so many entries, of so many bytes together, fit. It fails with ErrFull.
func (c *Cache) MakeRoom(entries, bytes int64) error {
	return c.withCounter(func(counter *sizeCounter) error {
		c.fullUntil = time.Time{}
		return c.makeRoom(counter, bytes+entries*onDisk(1))
	})
}

func (c *Cache) makeRoom(counter *sizeCounter, bytes int64) error {
	fits := func() bool { return c.room(counter) >= bytes }
	isOverSize := func() bool { return c.opts.MaxBytes > 0 && c.opts.MaxBytes-counter.used < bytes }
	if fits() {
		return nil
	}
	counter.used -= c.setAllotment(nil)
	if began := time.Now(); !fits() && began.After(c.fullUntil) {
		if isOverSize() && began.UnixNano() >= counter.nextRecount {
			counter.recount()
		}
		records := c.records(counter)
		c.evictIdle(counter, records, false, fits)
		if !fits() {
			c.evictUnread(counter, records)
		}
		if !fits() && counter.err == nil {
			c.fullUntil = time.Now().Add(time.Second + 100*time.Since(began))
		}
	}
	switch {
	case fits():
		return nil
	case isOverSize():
		return setting.Errorf("%w within its size of %s ({cache-size})", ErrFull, humanize.Bytes(uint64(c.opts.MaxBytes)))
	case c.opts.MaxBytes > 0:
		return fmt.Errorf("%w on its disk", ErrFull)
	}
	return setting.Errorf("%w on its disk, beside the reserve that it leaves free ({cache-size} sets another limit)", ErrFull)
}

func groupsOf(records []*record) map[string]bool {
	groups := map[string]bool{}
	for _, r := range records {
		for _, group := range r.Groups {
			groups[group] = true
		}
	}
	return groups
}

// evictIdle deletes groups of no dataset, and then the datasets that nobody uses, until enough is true.
func (c *Cache) evictIdle(counter *sizeCounter, records []*record, pinnedToo bool, enough func() bool) {
	c.sweepDrafts(counter)
	known := groupsOf(slices.Concat(records, c.inUse))
	for _, info := range list(c.path(groupsDir)) {
		if isGroup(info.Name()) && !known[info.Name()] && !enough() {
			c.removeGroup(counter, info.Name())
		}
	}
	isIdle := func(r *record) bool { return len(r.leases) == 0 && (pinnedToo || !r.Pinned) }
	spared := groupsOf(slices.Concat(slices.DeleteFunc(slices.Clone(records), isIdle), c.inUse))
	for _, pinned := range []bool{false, true} {
		for _, r := range records {
			if isIdle(r) && r.Pinned == pinned {
				c.evict(counter, r, spared, enough)
			}
		}
	}
}

func (c *Cache) evict(counter *sizeCounter, r *record, spared map[string]bool, enough func() bool) {
	for _, group := range r.Groups {
		if enough() {
			return
		}
		if !spared[group] {
			c.removeGroup(counter, group)
		}
	}
	if !counter.opened[r.id()] {
		counter.remove(c.recordPath(&r.Dataset))
	}
}

// evictUnread deletes the entries of open datasets that none of their readers has touched in a whole epoch. Those were
// left by an earlier run, with another rank or another seed.
func (c *Cache) evictUnread(counter *sizeCounter, records []*record) {
	readSince := map[string]time.Time{} // the zero time spares everything
	for _, r := range records {
		if len(r.leases) == 0 && !r.Pinned {
			continue
		}
		since := time.Now()
		for _, lease := range r.leases {
			if lease.began.Before(since) {
				since = lease.began
			}
		}
		if r.Pinned || slices.ContainsFunc(r.leases, func(l lease) bool { return !l.settled }) {
			since = time.Time{}
		}
		for _, group := range r.Groups {
			if other, known := readSince[group]; !known || since.Before(other) {
				readSince[group] = since
			}
		}
	}
	for group, since := range readSince {
		if !since.IsZero() {
			c.removeEntries(counter, group, func(info fs.FileInfo) bool { return info.ModTime().Before(since) })
		}
	}
}

// shrinkToLimit makes a lowered limit hold at once, at the cost of any data but what is pinned.
func (c *Cache) shrinkToLimit(counter *sizeCounter) {
	within := func() bool { return c.opts.MaxBytes == 0 || counter.used <= c.opts.MaxBytes }
	if within() {
		return
	}
	counter.recount()
	records := c.records(counter)
	c.evictIdle(counter, records, false, within)
	pinned := groupsOf(slices.DeleteFunc(records, func(r *record) bool { return !r.Pinned }))
	for group := range groupsOf(c.inUse) {
		if !pinned[group] {
			c.removeEntries(counter, group, func(fs.FileInfo) bool { return !within() })
		}
	}
}

// removeEntries lets go of the counter while it lists the group, and now and then while it deletes, since evicting a
// large dataset takes minutes.
func (c *Cache) removeEntries(counter *sizeCounter, group string, chosen func(fs.FileInfo) bool) {
	const longestHold, pause = 20 * time.Millisecond, 2 * time.Millisecond
	var entries []fs.FileInfo
	c.letOthersIn(counter, func() { entries = list(c.path(groupsDir, group)) })
	for _, info := range entries {
		if time.Since(counter.lockedAt) > longestHold {
			c.letOthersIn(counter, func() { time.Sleep(pause) })
		}
		if counter.err != nil || counter.opened[group] {
			return
		}
		if isName(info.Name()) && chosen(info) {
			counter.remove(c.path(groupsDir, group, info.Name()))
		}
	}
}

// letOthersIn runs work without the counter, in the middle of an eviction, which must then spare what they have opened.
func (c *Cache) letOthersIn(counter *sizeCounter, work func()) {
	before := list(c.path(leasesDir))
	counter.unlocked(work)
	if counter.err == nil && !counter.isValid {
		counter.recount() // the cache was deleted meanwhile
	}
	for _, lease := range list(c.path(leasesDir)) {
		match := leasePattern.FindStringSubmatch(lease.Name())
		if match == nil || slices.ContainsFunc(before, func(old fs.FileInfo) bool { return old.Name() == lease.Name() }) {
			continue
		}
		counter.opened[match[1]] = true
		if r, _ := c.readRecord(c.path(datasetsDir, match[1]+".json")); r != nil {
			maps.Copy(counter.opened, groupsOf([]*record{r}))
		}
	}
}

func (c *Cache) removeGroup(counter *sizeCounter, group string) {
	c.removeEntries(counter, group, func(fs.FileInfo) bool { return true })
	// A download that began meanwhile needs the folder.
	if !counter.opened[group] && !slices.ContainsFunc(list(c.path(draftsDir)), func(draft fs.FileInfo) bool { return strings.HasPrefix(draft.Name(), group) }) {
		counter.remove(c.path(groupsDir, group))
	}
}

// sweepDrafts deletes the downloads and the allotments of killed processes.
func (c *Cache) sweepDrafts(counter *sizeCounter) {
	for _, info := range list(c.path(draftsDir)) {
		switch path := c.path(draftsDir, info.Name()); {
		case isDraft(info.Name()):
			whileUnheld(path, func() { counter.remove(path) })
		case strings.HasSuffix(path, allotmentSuffix) && counter.err == nil:
			whileUnheld(path, func() { _ = os.Remove(path) }) // it stays counted until a recount, since nobody knows how much was used
		}
	}
}

// Prune deletes datasets that nobody uses, pinned ones last, until the cache holds at most keep bytes. It returns the
// bytes freed.
func (c *Cache) Prune(keep int64) (freed int64, err error) {
	if _, err := os.Stat(c.root); errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	err = c.withCounter(func(counter *sizeCounter) error {
		total := counter.recount()
		c.evictIdle(counter, c.records(counter), true, func() bool { return total-counter.freed <= keep })
		freed = counter.freed
		return nil
	})
	if err != nil {
		err = fmt.Errorf("cache %s: %w", c.dir, err)
	}
	return freed, err
}
