// Package decoded keeps the results of deterministic steps, on disk or in memory.
//
// A result is named by its shard's content, by the recipe that made it, and by its place. The name also has a hash of the
// very bytes that it was made from, unless the shard's index vouches for those. So there is no way to ask for a stale
// one. docs/format.md describes the entries.
package decoded

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/localcache"
)

// format is part of every group's name, so another format's entries are never opened.
const format = 1

// TrailerBytes is the spare capacity that saves Put a copy.
const TrailerBytes = 4

// Group names what a recipe makes of one shard.
func Group(shardID, recipe string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "decoded %d\x00%s\x00%s", format, shardID, recipe)))
}

// Origin identifies the input of one step.
type Origin [16]byte

// OriginOf hashes the input of the step with this number: a field, and its name where that says how it is parsed.
func OriginOf(step int, field string, data []byte) Origin {
	return xxh3.Hash128Seed(data, xxh3.HashStringSeed(field, uint64(step))).Bytes()
}

// SampleKey names an entry that holds one result.
func SampleKey(group string, chunk int, sample int32, origin Origin) localcache.Key {
	return localcache.Key{Group: group, Name: fmt.Sprintf("s%d-%x%x", chunk, sample, origin[:])}
}

// PictureKey names the entry of a picture in an indexed shard, whose digest covers the checksum of each field.
func PictureKey(group string, chunk int, sample int32, field string) localcache.Key {
	return localcache.Key{Group: group, Name: fmt.Sprintf("p%d-%x%016x", chunk, sample, xxh3.HashString(field))}
}

// Store is safe for concurrent use.
type Store struct {
	disk   *localcache.Cache
	memory *memoryStore
	log    *slog.Logger
	// reserve is the room on the disk that the shards themselves are still going to need.
	reserve func() int64
	warning sync.Once // that the reserve left no room

	mu       sync.Mutex
	tables   map[localcache.Key]*Table
	isClosed bool
}

// OnDisk returns a store under the cache's bound.
func OnDisk(cache *localcache.Cache, reserve func() int64, log *slog.Logger) *Store {
	return &Store{disk: cache, reserve: reserve, log: log, tables: map[localcache.Key]*Table{}}
}

// InMemory returns a store that holds so many bytes.
func InMemory(budget int64, log *slog.Logger) *Store {
	return &Store{memory: &memoryStore{left: budget, log: log, entries: map[localcache.Key][]byte{}}, tables: map[localcache.Key]*Table{}}
}

// Close frees the memory. Nothing that Get returned may be used afterwards.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isClosed = true
	if s.memory != nil {
		s.memory.close()
	}
}

// checksum covers the name too, so that one entry cannot pass for another.
func checksum(key localcache.Key, data []byte) uint32 {
	return catalog.Checksum(catalog.Checksum(0, []byte(key.Group+key.Name)), data)
}

// Get returns an entry, or nil. It may lie in scratch, and must not be changed.
func (s *Store) Get(key localcache.Key, scratch *[]byte) []byte {
	if s.memory != nil {
		return s.memory.get(key)
	}
	file, size := s.disk.Get(key)
	if file == nil {
		return nil
	}
	defer file.Close()
	err := errors.New("wrong size")
	if size >= TrailerBytes && size <= maxEntryBytes+TrailerBytes {
		*scratch = slices.Grow((*scratch)[:0], int(size))[:size]
		data, trailer := (*scratch)[:size-TrailerBytes], (*scratch)[size-TrailerBytes:]
		if _, err = io.ReadFull(file, *scratch); err == nil && binary.LittleEndian.Uint32(trailer) == checksum(key, data) {
			return data
		} else if err == nil {
			err = catalog.ErrChecksum
		}
	}
	s.discard(key, file.Name(), err)
	return nil
}

func (s *Store) discard(key localcache.Key, path string, damage error) {
	s.log.Warn(fmt.Sprintf("decoded cache entry %s is damaged (%v), and is made again", path, damage))
	s.disk.Remove(key)
}

const maxEntryBytes = 256 << 20

// Has reports whether there is an entry, without checking it.
func (s *Store) Has(key localcache.Key) bool {
	if s.memory != nil {
		return s.memory.get(key) != nil
	}
	file, _ := s.disk.Get(key)
	return file != nil && file.Close() == nil
}

// Remove deletes an entry from the disk. In memory, an entry stays until Put replaces it.
func (s *Store) Remove(key localcache.Key) {
	if s.disk != nil {
		s.disk.Remove(key)
	}
}

// Put keeps an entry, and reports whether there was room. It may write to data's spare capacity.
func (s *Store) Put(key localcache.Key, data []byte) bool {
	if len(data) > maxEntryBytes {
		return false
	}
	if s.memory != nil {
		return s.memory.put(key, data)
	}
	return s.write(key, binary.LittleEndian.AppendUint32(data, checksum(key, data)))
}

func (s *Store) write(key localcache.Key, entry []byte) bool {
	// The cache warns of its other failures, and the caller has its result anyway.
	reserve := max(0, s.reserve())
	err := s.disk.Put(key, entry, reserve)
	if reserve > 0 && errors.Is(err, localcache.ErrFull) {
		s.warning.Do(func() {
			s.log.Warn(fmt.Sprintf("cache %s: %v for both the shards and what is decoded of them; the shards go first, and the rest is decoded again", s.disk.Dir(), err))
		})
	}
	return err == nil
}
