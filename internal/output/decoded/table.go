package decoded

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/localcache"
)

// recordOverhead is what a record costs in a Table's map.
const recordOverhead = 64

// Table holds the small results of one chunk, which would each waste a file. It is read when it is first used, and
// written when its last user detaches.
type Table struct {
	store  *Store
	key    localcache.Key
	users  int // guarded by store.mu
	limit  int64
	charge func(bytes int64)

	mu      sync.Mutex
	records map[Origin][]byte
	bytes   int64
	hasNew  bool
}

// Attach returns a chunk's table, which takes no more once it holds limit bytes. charge is told as it grows and shrinks.
func (s *Store) Attach(group string, chunk int, limit int64, charge func(bytes int64)) *Table {
	key := localcache.Key{Group: group, Name: fmt.Sprint("v", chunk)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tables[key] == nil {
		s.tables[key] = &Table{store: s, key: key, limit: limit, charge: charge}
	}
	s.tables[key].users++
	return s.tables[key]
}

// Get returns a result, or nil. It must not be changed.
func (t *Table) Get(origin Origin) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.records == nil {
		t.records = map[Origin][]byte{}
		t.load()
	}
	return t.records[origin]
}

// Put takes a result that Get did not have, and reports whether there was room.
func (t *Table) Put(origin Origin, result []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytes+int64(len(result)) > t.limit {
		return false
	}
	t.add(origin, bytes.Clone(result))
	t.hasNew = true
	return true
}

func (t *Table) add(origin Origin, result []byte) {
	if t.records[origin] == nil {
		size := int64(len(result) + recordOverhead)
		t.records[origin], t.bytes = result, t.bytes+size
		t.charge(size)
	}
}

func (t *Table) load() {
	for rest := t.store.Get(t.key, new([]byte)); len(rest) > len(Origin{}); {
		origin, after := Origin(rest), rest[len(Origin{}):]
		size, width := binary.Uvarint(after)
		if width <= 0 || size > uint64(len(after)-width) {
			return
		}
		t.add(origin, after[width:][:size])
		rest = after[width:][size:]
	}
}

// Detach ends one Attach.
func (t *Table) Detach() {
	s := t.store
	s.mu.Lock()
	defer s.mu.Unlock() // so that the next user reads what is written here
	t.users--
	if t.users > 0 {
		return
	}
	delete(s.tables, t.key)
	if t.hasNew && !s.isClosed {
		t.load() // another rank may have written its share of the chunk meanwhile
		var data []byte
		for _, origin := range slices.SortedFunc(maps.Keys(t.records), func(a, b Origin) int { return bytes.Compare(a[:], b[:]) }) {
			data = append(binary.AppendUvarint(append(data, origin[:]...), uint64(len(t.records[origin]))), t.records[origin]...)
		}
		s.Remove(t.key)
		s.Put(t.key, data)
	}
	t.charge(-t.bytes)
}
