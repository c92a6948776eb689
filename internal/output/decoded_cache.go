package output

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/output/decoded"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/localcache"
)

// leastTableBytes is the room for a chunk's small results, however small the chunk.
const leastTableBytes = 512 << 10

// Cacher is an Output with work whose result is the same in every epoch.
type Cacher interface {
	// CanCache reports whether it has such work. If it has not, the error may say why.
	CanCache() (bool, error)
	// UseCache is called before the first batch.
	UseCache(cache *DecodedCache)
}

// Needer is a Cacher that can do without the fields whose results are kept. If a result has gone by the time that it is
// wanted, Row returns ErrNotFetched.
type Needer interface {
	// Needs follows UseCache. It returns nil if all fields are always needed.
	Needs() fetch.Needs
}

// DecodedCache keeps outputs' results beside the shards in the disk cache, or in memory.
type DecodedCache struct {
	*decoded.Store
	// Unfetched is the room that the shards themselves are still going to need. They go first, since a result is of no
	// use without its shard, which would otherwise be fetched in every epoch.
	Unfetched atomic.Int64

	source *supply.Config
	where  string            // for messages
	disk   *localcache.Cache // nil in memory
}

// NewDecodedCache uses so many bytes of memory or, with 0, the fetcher's cache. ctx ends its waits for other processes.
func NewDecodedCache(ctx context.Context, source *supply.Config, memory int64) *DecodedCache {
	c := &DecodedCache{source: source}
	if memory > 0 {
		c.Store, c.where = decoded.InMemory(memory, source.Log), fmt.Sprintf("of its %s of memory", humanize.Bytes(uint64(memory)))
	} else {
		c.disk = source.Fetcher.Cache().WithContext(ctx)
		c.Store, c.where = decoded.OnDisk(c.disk, c.Unfetched.Load, source.Log), "in "+c.disk.Dir()
	}
	return c
}

// Announce tells the user how much room the results of so many samples will take.
func (c *DecodedCache) Announce(bytesPerSample float64, samples int64, isCounted bool) {
	neededFor := func(samples int64) string { return humanize.Bytes(uint64(bytesPerSample * float64(samples))) }
	whose := fmt.Sprintf(", for this rank's %d samples", samples)
	if !isCounted { // their number is a guess from the shards' size
		whose = fmt.Sprintf(" if the shards are not compressed: %s for every 1,000 samples", neededFor(1000))
	}
	c.source.Log.Info(fmt.Sprintf("the decoded cache will need about %s %s%s", neededFor(samples), c.where, whose))
}

// Results are those of one recipe.
type Results struct {
	cache  *DecodedCache
	groups map[*dataset.Shard]string
}

// Open registers a recipe: all that decides a result besides its input. That is the work, and the version of the code
// that does it.
func (c *DecodedCache) Open(work, version string) *Results {
	r := &Results{cache: c, groups: map[*dataset.Shard]string{}}
	for _, d := range c.source.Datasets {
		record, recipe := localcache.Dataset{Source: fmt.Sprintf("%s (decoded: %s)", d.Source.Name, work), Version: d.StoredVersion()}, work
		if version != "" {
			record.Version, recipe = decoded.Group(record.Version, version), work+"; "+version
		}
		for _, shard := range d.Shards {
			r.groups[shard] = decoded.Group(shard.ID(), recipe)
			record.Groups = append(record.Groups, r.groups[shard])
		}
		if c.disk != nil {
			_ = c.disk.Use(record) // it has warned, and reading goes on without it
		}
	}
	return r
}

// HasPicture reports whether the entry that PictureEntry names is there.
func (r *Results) HasPicture(shard *dataset.Shard, chunk int, sample int32, field string) bool {
	return r.cache.Has(decoded.PictureKey(r.groups[shard], chunk, sample, field))
}

// PictureEntry names what is made of a field without needing its bytes. Only the fields of an indexed shard have such a
// name, and not those that a join adds.
func (r *Results) PictureEntry(item supply.Item, field string) (_ Entry, isNamed bool) {
	return Entry{results: r, item: item, picture: field}, field != "" && item.Part.Shard.Digest != "" && item.Match == nil
}

// Entry is the place of one result.
type Entry struct {
	results *Results
	item    supply.Item
	picture string // the field that names it in place of origin, if any
	origin  decoded.Origin
	table   *decoded.Table // where it may share a file with its chunk's other results
}

// Entry names the result that step number makes of a field's bytes. Small results share a file.
func (r *Results) Entry(item supply.Item, step int, field string, data []byte, isSmall bool) Entry {
	e := Entry{results: r, item: item, origin: decoded.OriginOf(step, field, data)}
	if part := item.Part; isSmall && !r.cache.source.BySample {
		e.table = part.Attached(func() fetch.Attachment {
			return r.cache.Attach(r.groups[part.Shard], part.Chunk, max(leastTableBytes, part.Size()), r.cache.source.Fetcher.Charge)
		}).(*decoded.Table)
	}
	return e
}

func (e Entry) key() localcache.Key {
	group, chunk := e.results.groups[e.item.Part.Shard], e.item.Part.Chunk
	if e.picture != "" {
		return decoded.PictureKey(group, chunk, e.item.Sample, e.picture)
	}
	return decoded.SampleKey(group, chunk, e.item.Sample, e.origin)
}

// Get returns the result, or nil. It may lie in scratch, and must not be changed.
func (e Entry) Get(w *Worker, scratch *[]byte) (result []byte) {
	result = e.Peek(w, scratch)
	w.Tally.Count(result)
	return result
}

// Peek is Get, but counts no hit or miss.
func (e Entry) Peek(w *Worker, scratch *[]byte) (result []byte) {
	if e.table != nil {
		result = e.table.Get(e.origin)
	}
	if result == nil {
		began := time.Now()
		result = e.results.cache.Get(e.key(), scratch)
		w.Tally.Reading += time.Since(began)
	}
	return result
}

// GetRows is Get for some rows of a result that PutRows kept.
func (e Entry) GetRows(w *Worker, rows decoded.Rows, from, to int, scratch *[]byte) []byte {
	began := time.Now()
	result := e.results.cache.GetRows(e.key(), rows, from, to, scratch)
	w.Tally.Reading += time.Since(began)
	w.Tally.Count(result)
	if result != nil {
		w.Tally.Bytes += int64(rows.Size() - len(result))
	}
	return result
}

// PutRows keeps rows that lie stride apart in data, and reports whether there was room.
func (e Entry) PutRows(w *Worker, rows decoded.Rows, data []byte, stride int, scratch *[]byte) bool {
	w.Tally.Bytes += int64(rows.Size())
	return e.results.cache.PutRows(e.key(), rows, data, stride, scratch)
}

// Remove deletes a result that has a file of its own.
func (e Entry) Remove() { e.results.cache.Remove(e.key()) }

// Put keeps the result if there is room. It may write to the result's spare capacity.
func (e Entry) Put(w *Worker, result []byte) {
	w.Tally.Bytes += int64(len(result))
	e.Store(result)
}

// Store is Put, but counts nothing, and reports whether there was room.
func (e Entry) Store(result []byte) bool {
	return (e.table != nil && e.table.Put(e.origin, result)) || e.results.cache.Put(e.key(), result)
}
