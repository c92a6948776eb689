package decoded

import (
	"log/slog"
	"sync"

	"github.com/shardctl/shardctl/internal/sys/bufpool"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/localcache"
)

const (
	slabBytes = 16 << 20
	// entryOverhead is an entry's key and its place in the map, twice over since they are on Go's heap.
	entryOverhead = 256
)

// memoryStore holds entries outside Go's heap. Once full it keeps what it has, as the disk cache does.
type memoryStore struct {
	log     *slog.Logger
	warning sync.Once

	mu      sync.RWMutex
	entries map[localcache.Key][]byte
	slabs   [][]byte
	free    []byte // of the last slab
	left    int64  // of the budget
}

func (a *memoryStore) get(key localcache.Key) []byte {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.entries[key]
}

// put copies without the lock, so that workers do not take turns. Nobody calls it beside close.
func (a *memoryStore) put(key localcache.Key, data []byte) bool {
	room := a.take(len(data))
	if room == nil {
		return false
	}
	copy(room, data)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.entries[key] = room
	return true
}

func (a *memoryStore) take(size int) (room []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.left < entryOverhead || (len(a.free) < size && !a.grow(size)) {
		a.warning.Do(func() {
			a.log.Warn(setting.Spell("the decoded cache has used up its memory ({decoded-memory}); the rest is decoded in every epoch"))
		})
		return nil
	}
	room, a.free, a.left = a.free[:size:size], a.free[size:], a.left-entryOverhead
	return room
}

// grow adds a slab of whole entries of this size, and leaves enough of the budget for their overhead.
func (a *memoryStore) grow(entryBytes int) bool {
	size := int64(entryBytes) * min(int64(1+slabBytes/entryBytes), a.left/int64(entryBytes+entryOverhead))
	if size == 0 {
		return false
	}
	slab, err := bufpool.Map(int(size))
	if err == nil {
		a.slabs, a.free, a.left = append(a.slabs, slab), slab, a.left-size
	}
	return err == nil
}

func (a *memoryStore) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, slab := range a.slabs {
		bufpool.Unmap(slab)
	}
	a.entries, a.slabs, a.free = nil, nil, nil
}
