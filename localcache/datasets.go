package localcache

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"
)

const recordFormat = 1

// Dataset names the groups that are used together.
type Dataset struct {
	// Source says where the dataset lies. A new Version from the same Source replaces the old.
	Source  string   `json:"source"`
	Version string   `json:"version"`
	Groups  []string `json:"groups"`
}

func (d *Dataset) id() string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(d.Source+"\x00"+d.Version)))
}

// record is a dataset's file.
type record struct {
	Format int `json:"format"`
	Dataset
	Pinned bool   `json:"pinned,omitempty"`
	Note   []byte `json:"note,omitempty"`

	lastUsed time.Time
	leases   []lease
	// ownLease is the locked file of a dataset that this Cache uses, once it has one.
	ownLease *os.File
}

func (r *record) endLease() error {
	file := r.ownLease
	if file == nil {
		return nil
	}
	r.ownLease = nil
	_ = os.Remove(file.Name()) // an unlocked one is swept anyway
	return unlockAndClose(file)
}

// lease is a live process's use of a dataset. It is settled once that process has read a whole epoch.
type lease struct {
	began   time.Time
	settled bool
}

var (
	recordPattern = regexp.MustCompile(`^[0-9a-f]{64}\.(json|new)$`)
	leasePattern  = regexp.MustCompile(`^([0-9a-f]{64})\.([0-9]+)\.[A-Z2-7]+$`)
)

func (c *Cache) recordPath(d *Dataset) string { return c.path(datasetsDir, d.id()+".json") }

// records returns every dataset, the longest unused first. With the counter, it sweeps up after killed processes.
func (c *Cache) records(counter *sizeCounter) (records []*record) {
	leases := map[string][]lease{}
	for _, info := range list(c.path(leasesDir)) {
		match, path := leasePattern.FindStringSubmatch(info.Name()), c.path(leasesDir, info.Name())
		if match != nil && isHeld(path) {
			began, _ := strconv.ParseInt(match[2], 10, 64)
			leases[match[1]] = append(leases[match[1]], lease{time.Unix(0, began), info.Size() > 0})
		} else if match != nil && counter != nil {
			_ = os.Remove(path)
		}
	}
	for _, info := range list(c.path(datasetsDir)) {
		path := c.path(datasetsDir, info.Name())
		if r, err := c.readRecord(path); r != nil {
			r.lastUsed, r.leases = info.ModTime(), leases[r.id()]
			records = append(records, r)
		} else if err == nil && counter != nil && recordPattern.MatchString(info.Name()) {
			counter.remove(path)
		}
	}
	slices.SortFunc(records, func(a, b *record) int { return a.lastUsed.Compare(b.lastUsed) })
	return records
}

// readRecord returns nil and no error for a file that is no sound record.
func (c *Cache) readRecord(path string) (*record, error) {
	r := &record{}
	data, err := os.ReadFile(path)
	if isSound := err == nil && json.Unmarshal(data, r) == nil && c.recordPath(&r.Dataset) == path; !isSound {
		return nil, err
	}
	r.Groups = slices.DeleteFunc(r.Groups, func(group string) bool { return !isGroup(group) })
	return r, nil
}

func (c *Cache) save(counter *sizeCounter, r *record) error {
	r.Format = recordFormat
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	size := onDisk(int64(len(data)))
	if err := c.makeRoom(counter, size); err != nil {
		return err
	}
	if other, _ := c.readRecord(c.recordPath(&r.Dataset)); other != nil && other.Pinned && r.ownLease != nil {
		return nil // another process pinned it while this one made room, and Use must not undo that
	}
	if err := counter.add(size); err != nil {
		return err
	}
	file, err := c.create(c.path(datasetsDir, r.id()+".new"), 0)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil && r.Pinned {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	old, statErr := os.Stat(c.recordPath(&r.Dataset))
	if err = os.Rename(file.Name(), c.recordPath(&r.Dataset)); err == nil && statErr == nil {
		counter.used -= countOf(old)
	}
	return err
}

// Use keeps a dataset from being evicted until Close, and deletes earlier versions of it that nobody uses. After an
// error the cache has warned; its entries can still be read.
func (c *Cache) Use(dataset Dataset) error {
	<-c.turn
	defer c.endTurn()
	c.inUse = append(c.inUse, &record{Dataset: dataset})
	err := c.prepare()
	if err == nil {
		err = c.updateCounter(c.register)
	}
	if err != nil {
		return c.warnOf(err)
	}
	return nil
}

// register tells other processes of the datasets that this Cache uses, where that failed before or was deleted since.
func (c *Cache) register(counter *sizeCounter) error {
	if c.hasLostLeases() {
		c.warnOfDeletion()
		for _, r := range c.inUse {
			_ = r.endLease() // its file is gone
		}
		if err := c.prepare(); err != nil {
			return err
		}
	}
	for _, r := range c.inUse {
		if r.ownLease == nil {
			err := c.use(counter, r)
			if counter.err != nil {
				_ = r.endLease() // so that the next allotment tries again
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// hasLostLeases looks at one lease only, as they are deleted together and every allotment asks.
func (c *Cache) hasLostLeases() bool {
	if len(c.inUse) == 0 || c.inUse[0].ownLease == nil {
		return false
	}
	_, err := os.Lstat(c.inUse[0].ownLease.Name())
	return errors.Is(err, fs.ErrNotExist)
}

func (c *Cache) use(counter *sizeCounter, r *record) (err error) {
	if r.ownLease, err = c.createLocked(c.path(leasesDir, fmt.Sprintf("%s.%d.%s", r.id(), c.opened.UnixNano(), rand.Text()))); err != nil {
		return err
	}
	c.sweepDrafts(counter)
	r.leases = []lease{{began: c.opened}}
	kept, replaced, known := []*record{r}, []*record{}, false
	for _, other := range c.records(counter) {
		switch {
		case other.id() == r.id():
			known = true
		case other.Source == r.Source && len(other.leases) == 0:
			replaced = append(replaced, other)
			r.Pinned = r.Pinned || other.Pinned // for the shards that the two share
		default:
			kept = append(kept, other)
		}
	}
	for _, old := range replaced {
		c.evict(counter, old, groupsOf(kept), func() bool { return false })
	}
	c.shrinkToLimit(counter)
	if !known {
		return c.save(counter, r)
	}
	touch(c.recordPath(&r.Dataset))
	return nil
}

// Settle says that this Cache has now read every entry that it needs, as after a whole epoch. Once all users of a
// dataset have settled, the entries that none of them read may be evicted.
func (c *Cache) Settle() {
	<-c.turn
	defer c.endTurn()
	for _, r := range c.inUse {
		_ = r.ownLease.Truncate(1) // fails where there is none, and unsettled is the safe state
	}
	c.fullUntil = time.Time{}
}

// Pin keeps a dataset that is in Use until it is pruned or replaced, with a note that Pinned returns.
func (c *Cache) Pin(dataset Dataset, note []byte) error {
	return c.withCounter(func(counter *sizeCounter) error {
		return c.save(counter, &record{Dataset: dataset, Pinned: true, Note: note})
	})
}

// Pinned returns the note of the newest version from a source, or nil if that version was not pinned.
func (c *Cache) Pinned(source string) (note []byte) {
	for _, r := range c.records(nil) {
		if r.Source == source {
			note = r.Note
		}
	}
	return note
}

// Usage describes what the cache holds of one dataset.
type Usage struct {
	Source, Version string
	Bytes           int64
	Pinned, InUse   bool
	LastUsed        time.Time
}

// List describes the datasets in the cache, the longest unused first. Groups that two share count for both.
func (c *Cache) List() (usages []Usage) {
	for _, r := range c.records(nil) {
		usage := Usage{Source: r.Source, Version: r.Version, Pinned: r.Pinned, InUse: len(r.leases) > 0, LastUsed: r.lastUsed}
		for _, group := range r.Groups {
			usage.Bytes += c.sizeUnder(c.path(groupsDir, group))
		}
		usages = append(usages, usage)
	}
	return usages
}
