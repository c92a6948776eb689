package fetch

import (
	"container/list"
	"context"
	"sync"
)

type indexKey struct {
	digest string
	page   int // -1 for the head
}

// indexCache keeps the heads and pages used last, and loads each once however many ask at the same time.
type indexCache struct {
	mu          sync.Mutex
	entries     map[indexKey]*list.Element
	recent      list.List
	size, limit int64
}

type indexEntry struct {
	key    indexKey
	size   int64
	loaded chan struct{}
	value  any // nil if loading failed
}

func loadOnce[T any](ctx context.Context, c *indexCache, key indexKey, size int64, load func() (T, error)) (value T, err error) {
	for {
		entry, isNew := c.find(key, size)
		if isNew {
			defer close(entry.loaded)
			if value, err = load(); err != nil {
				c.forget(entry) // each who asks gets an error of their own, as this one's context may have caused it
			} else {
				entry.value = value
			}
			return value, err
		}
		select {
		case <-entry.loaded:
			if entry.value != nil {
				return entry.value.(T), nil
			}
		case <-ctx.Done():
			return value, ctx.Err()
		}
	}
}

func (c *indexCache) find(key indexKey, size int64) (entry *indexEntry, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.entries[key]; element != nil {
		c.recent.MoveToFront(element)
		return element.Value.(*indexEntry), false
	}
	for c.size+size > c.limit && c.recent.Len() > 1 {
		c.remove(c.recent.Back())
	}
	if c.entries == nil {
		c.entries = map[indexKey]*list.Element{}
	}
	entry = &indexEntry{key: key, size: size, loaded: make(chan struct{})}
	c.entries[key], c.size = c.recent.PushFront(entry), c.size+size
	return entry, true
}

// resize is for an entry whose size was not known before it was loaded.
func (c *indexCache) resize(key indexKey, size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.entries[key]; element != nil {
		entry := element.Value.(*indexEntry)
		c.size, entry.size = c.size+size-entry.size, size
	}
}

// wouldPass reports whether an entry is missing while the others take more than so many bytes.
func (c *indexCache) wouldPass(key indexKey, bytes int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries[key] == nil && c.size > bytes
}

func (c *indexCache) forget(entry *indexEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.entries[entry.key]; element != nil && element.Value == entry {
		c.remove(element)
	}
}

func (c *indexCache) remove(element *list.Element) {
	entry := c.recent.Remove(element).(*indexEntry)
	delete(c.entries, entry.key)
	c.size -= entry.size
}
