package fetch

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/localcache"
)

// maxTries is how often bytes that fail their checksum are fetched. A link that spoils a third of its replies then
// loses less than one chunk in a billion.
const maxTries = 20

// The kinds of cache entry.
const (
	headEntry    = "h" // an index's head
	pageEntry    = "t" // the member tables of some chunks
	chunkEntry   = "c" // a chunk as it is stored, or after a dash the selected members of one
	streamEntry  = "b" // 1 MiB of a shard without an index, and its checksum
	rangeEntry   = "r" // a range of a Parquet file, and its checksum
	columnsEntry = "k" // a file of columns that sync has staged, named by its hash
	resultEntry  = "n" // the numbers that Once has worked out, and their checksum
	versionEntry = "e" // empty: e0-HASH for a version of the store's that has the shard's content, and e1 once there is any
)

func entryKey(shard *dataset.Shard, kind string, n int) localcache.Key {
	return localcache.Key{Group: shard.ID(), Name: fmt.Sprint(kind, n)}
}

func triesFor(place dataset.Place) int {
	if place.IsRemote() {
		return maxTries
	}
	return 1
}

// readEntry calls read with an entry of the right size, and reports whether that succeeded. Otherwise the entry is
// damaged, and is deleted.
func (f *Fetcher) readEntry(ctx context.Context, shard *dataset.Shard, key localcache.Key, size int64, read func(*os.File) error) bool {
	cache := f.CacheFor(shard)
	if cache == nil {
		return false
	}
	file, found := cache.Get(key)
	if file == nil {
		return false
	}
	defer file.Close()
	err := errors.New("wrong size")
	if found == size {
		if err = read(file); err == nil {
			return true
		}
	}
	f.config.Log.Warn(fmt.Sprintf("cache entry %s of %s is damaged (%v), and is fetched again", key.Name, shard.Name, err))
	cache.WithContext(ctx).Remove(key)
	return false
}

// hasEntry reports whether the cache has an entry of the right size, without reading it.
func (f *Fetcher) hasEntry(ctx context.Context, shard *dataset.Shard, key localcache.Key, size int64) bool {
	return f.readEntry(ctx, shard, key, size, func(*os.File) error { return nil })
}

// claim asks to write an entry. It is nil where there is no cache, or no room in it.
func (f *Fetcher) claim(ctx context.Context, shard *dataset.Shard, key localcache.Key, size int64) (claim *localcache.Claim, busy bool) {
	cache := f.CacheFor(shard)
	if cache == nil {
		return nil, false
	}
	claim, err := cache.WithContext(ctx).Claim(key, size)
	busy = errors.Is(err, localcache.ErrBusy)
	if !busy && ctx.Err() == nil {
		f.wasRefused.Store(err != nil)
	}
	return claim, busy && !f.config.NoWaiting
}

// awaitEntry waits for somebody else's download, which the cache bounds, and reports whether waiting again would be of
// use.
func (f *Fetcher) awaitEntry(ctx context.Context, key localcache.Key, round int) bool {
	const maxRounds = 4 // an entry that is damaged and cannot be deleted is busy for good
	return f.cache.Wait(ctx, key) == nil && round < maxRounds
}

func commit(claim *localcache.Claim, data []byte) {
	if claim != nil {
		_ = claim.Commit(data) // the cache has warned, and the bytes are still good
	}
}

// fillEntry fills data from the cache or else with download, and keeps it in the cache. verify is applied to both.
func (f *Fetcher) fillEntry(ctx context.Context, shard *dataset.Shard, key localcache.Key, data []byte, verify, download func() error) error {
	var claim *localcache.Claim
	for round, busy := 0, true; busy; round++ {
		if f.readEntry(ctx, shard, key, int64(len(data)), func(file *os.File) error {
			if _, err := file.ReadAt(data, 0); err != nil {
				return err
			}
			return verify()
		}) {
			return nil
		}
		claim, busy = f.claim(ctx, shard, key, int64(len(data)))
		busy = busy && f.awaitEntry(ctx, key, round)
	}
	defer claim.Abandon()
	for try := 1; ; try++ {
		if err := download(); err != nil {
			return err
		}
		err := verify()
		if err == nil {
			commit(claim, data)
		}
		if !errors.Is(err, catalog.ErrChecksum) || try >= triesFor(shard.Index) {
			return err
		}
		f.getter.spool.forget(indexFile(shard)) // only an index can fail here, as a stream's checksum is made from what came
	}
}

// fillChecked is fillEntry for a shard's bytes that no index has a checksum of. The last bytes of entry are for one.
func (f *Fetcher) fillChecked(ctx context.Context, shard *dataset.Shard, key localcache.Key, entry []byte, download func(data []byte) error) error {
	data, crc, isCached := entry[:len(entry)-crcBytes], entry[len(entry)-crcBytes:], true
	defer func() { f.noteOrigin(ctx, shard, isCached) }()
	return f.fillEntry(ctx, shard, key, entry, func() error {
		if isCached && binary.LittleEndian.Uint32(crc) != catalog.Checksum(0, data) {
			return catalog.ErrChecksum
		}
		return nil
	}, func() error {
		isCached = false
		err := download(data)
		if f.CacheFor(shard) != nil {
			binary.LittleEndian.PutUint32(crc, catalog.Checksum(0, data))
		}
		return err
	})
}

// Once returns the result of some work from the cache, where the first of a machine's processes to ask puts it. The
// description must cover all that it depends on, and the result has so many bytes.
func (f *Fetcher) Once(ctx context.Context, shard *dataset.Shard, description string, size int, work func() ([]byte, error)) ([]byte, error) {
	if f.cache == nil {
		return work()
	}
	key := localcache.Key{Group: shard.ID(), Name: fmt.Sprintf("%s0-%.12x", resultEntry, sha256.Sum256([]byte(description)))}
	for {
		if file, _ := f.cache.Get(key); file != nil {
			data := make([]byte, size+crcBytes)
			_, err := file.ReadAt(data, 0)
			if errors.Join(err, file.Close()) == nil && binary.LittleEndian.Uint32(data[size:]) == catalog.Checksum(0, data[:size]) {
				return data[:size], nil
			}
			f.cache.Remove(key)
			return work()
		}
		claim, err := f.cache.WithContext(ctx).Claim(key, int64(size+crcBytes))
		if errors.Is(err, localcache.ErrBusy) && ctx.Err() == nil {
			_ = f.cache.Wait(ctx, key) // the work may take longer than it waits
			continue
		}
		defer claim.Abandon()
		data, err := work()
		if err == nil {
			commit(claim, binary.LittleEndian.AppendUint32(data, catalog.Checksum(0, data)))
		}
		return data, err
	}
}
