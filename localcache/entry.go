package localcache

import (
	"os"
	"strings"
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

// The cache deletes only files that are named as it names them. Regular expressions would cost more than opening an entry.

const digits, hexDigits = "0123456789", "0123456789abcdef"

func consistsOf(text, set string) bool { return text != "" && strings.TrimLeft(text, set) == "" }

func isGroup(text string) bool { return len(text) == 64 && consistsOf(text, hexDigits) }

func isName(text string) bool {
	name, suffix, hasSuffix := strings.Cut(text, "-")
	return name != "" && 'a' <= name[0] && name[0] <= 'z' && consistsOf(name[1:], digits) && (!hasSuffix || consistsOf(suffix, hexDigits))
}

func isDraft(text string) bool {
	group, name, _ := strings.Cut(text, ".")
	return Key{group, name}.valid()
}

func (k Key) valid() bool { return isGroup(k.Group) && isName(k.Name) }

func (c *Cache) entryPath(key Key) string { return c.path(groupsDir, key.Group, key.Name) }

// Get opens an entry, and tells its size. The file is nil if there is none.
func (c *Cache) Get(key Key) (*os.File, int64) {
	if !key.valid() {
		return nil, 0
	}
	file, err := openFile(c.entryPath(key), os.O_RDONLY)
	if err != nil {
		return nil, 0
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, 0
	}
	if info.ModTime().Before(c.opened) {
		touch(file.Name()) // so that evictUnread spares it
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
		_ = c.withCounter(func(counter *sizeCounter) error {
			counter.remove(c.entryPath(key))
			return nil
		})
	}
}
