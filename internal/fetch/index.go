package fetch

import (
	"context"
	"fmt"
	"os"
	"sort"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

const (
	// pageBytes is how much of a large index is loaded at once. Cache entries are numbered by it.
	pageBytes = 256 << 10
	// fewIndexBytes is how much of the indexes stays in memory though a disk has it too.
	fewIndexBytes = 4 << 20
)

// head is a shard's chunks, and the first chunk of each page of their tables, followed by their number.
type head struct {
	chunks []catalog.Chunk
	pages  []int
	// whole is the index's file, where that is small enough to have come with the head.
	whole []byte
}

func (h *head) pageOf(chunk int) int { return sort.SearchInts(h.pages, chunk+1) - 1 }

func (h *head) pageRange(page int) (offset, size int64) {
	first, last := h.chunks[h.pages[page]], h.chunks[h.pages[page+1]-1]
	return first.TableOffset, last.TableOffset + last.TableSize - first.TableOffset
}

func indexError(shard *dataset.Shard, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: its index %s: %w", shard.Name, shard.Index.URL(shard.IndexName()), err)
}

func (f *Fetcher) head(ctx context.Context, shard *dataset.Shard) (*head, error) {
	size, takesWhole := 3*shard.HeadSize(), shard.Index.IsRemote() && shard.IndexSize <= pageBytes
	if takesWhole { // which saves a round trip
		size += shard.IndexSize
	}
	return loadOnce(ctx, &f.indexes, indexKey{shard.Digest, -1}, size, func() (*head, error) {
		h, data := &head{}, make([]byte, shard.HeadSize())
		err := f.fillEntry(ctx, shard, entryKey(shard, headEntry, 0), data, func() (err error) {
			h.chunks, err = shard.ParseHead(data)
			return err
		}, func() error {
			if !takesWhole {
				return f.getter.read(ctx, indexFile(shard), 0, data)
			}
			h.whole = make([]byte, shard.IndexSize)
			err := f.getter.read(ctx, indexFile(shard), 0, h.whole)
			copy(data, h.whole)
			return err
		})
		if err != nil {
			return nil, indexError(shard, err)
		}
		for i, chunk := range h.chunks {
			if i == 0 || chunk.TableOffset+chunk.TableSize-h.chunks[h.pages[len(h.pages)-1]].TableOffset > pageBytes {
				h.pages = append(h.pages, i)
			}
		}
		h.pages = append(h.pages, len(h.chunks))
		return h, nil
	})
}

func (f *Fetcher) page(ctx context.Context, shard *dataset.Shard, h *head, page int) ([]byte, error) {
	offset, size := h.pageRange(page)
	return loadOnce(ctx, &f.indexes, indexKey{shard.Digest, page}, size, func() ([]byte, error) {
		data, unused := make([]byte, size), h.whole
		err := f.fillEntry(ctx, shard, entryKey(shard, pageEntry, page), data, func() error {
			for _, chunk := range h.chunks[h.pages[page]:h.pages[page+1]] {
				if catalog.Checksum(0, data[chunk.TableOffset-offset:][:chunk.TableSize]) != chunk.TableCRC {
					return catalog.ErrChecksum
				}
			}
			return nil
		}, func() error {
			if unused == nil {
				return f.getter.read(ctx, indexFile(shard), offset, data)
			}
			copy(data, unused[offset:])
			unused = nil
			return nil
		})
		return data, indexError(shard, err)
	})
}

// encodedTable returns a chunk's place, and its table as the index stores it.
func (f *Fetcher) encodedTable(ctx context.Context, shard *dataset.Shard, n int) (catalog.Chunk, []byte, error) {
	h, err := f.head(ctx, shard)
	if err != nil {
		return catalog.Chunk{}, nil, err
	}
	chunk, page := h.chunks[n], h.pageOf(n)
	if f.indexes.wouldPass(indexKey{shard.Digest, page}, fewIndexBytes) {
		if table := f.tableOnDisk(ctx, shard, h, n); table != nil {
			return chunk, table, nil
		}
	}
	data, err := f.page(ctx, shard, h, page)
	if err != nil {
		return chunk, nil, err
	}
	offset, _ := h.pageRange(page)
	return chunk, data[chunk.TableOffset-offset:][:chunk.TableSize], nil
}

// tableOnDisk reads one chunk's table from the cache or a local index, so that memory does not grow with the dataset.
// It is nil where neither has a sound one.
func (f *Fetcher) tableOnDisk(ctx context.Context, shard *dataset.Shard, h *head, n int) []byte {
	chunk, page := h.chunks[n], h.pageOf(n)
	table := make([]byte, chunk.TableSize)
	verify := func(err error) error {
		if err == nil && catalog.Checksum(0, table) != chunk.TableCRC {
			return catalog.ErrChecksum
		}
		return err
	}
	var found bool
	if offset, size := h.pageRange(page); f.CacheFor(shard) != nil {
		found = f.readEntry(ctx, shard, entryKey(shard, pageEntry, page), size, func(file *os.File) error {
			_, err := file.ReadAt(table, chunk.TableOffset-offset)
			return verify(err)
		})
	} else if !shard.Index.IsRemote() {
		found = verify(f.getter.read(ctx, indexFile(shard), chunk.TableOffset, table)) == nil
	}
	if !found {
		return nil
	}
	return table
}

func parseTable(shard *dataset.Shard, n int, chunk catalog.Chunk, encoded []byte) (*catalog.Table, error) {
	table, err := chunk.ParseTable(encoded, shard.SamplesIn(n))
	return table, indexError(shard, err)
}

func (f *Fetcher) table(ctx context.Context, shard *dataset.Shard, n int) (*catalog.Table, error) {
	chunk, encoded, err := f.encodedTable(ctx, shard, n)
	if err != nil {
		return nil, err
	}
	return parseTable(shard, n, chunk, encoded)
}

// Index returns a shard's whole index file, verified.
func (f *Fetcher) Index(ctx context.Context, shard *dataset.Shard) ([]byte, error) {
	index := make([]byte, shard.IndexSize)
	for try := 1; ; try++ {
		err := f.getter.read(ctx, indexFile(shard), 0, index)
		if err != nil {
			return nil, indexError(shard, err)
		}
		if err = shard.CheckIndex(index); err == nil || try >= triesFor(shard.Index) {
			return index, indexError(shard, err)
		}
		f.getter.spool.forget(indexFile(shard))
	}
}

// IndexFrom returns verified bytes of a shard's index file, through the cache: from an offset to the end of the head or
// the page that it lies in. They must not be changed.
func (f *Fetcher) IndexFrom(ctx context.Context, shard *dataset.Shard, offset int64) ([]byte, error) {
	h, err := f.head(ctx, shard)
	if err != nil {
		return nil, err
	}
	if offset >= shard.HeadSize() {
		page := h.pageOf(sort.Search(len(h.chunks), func(n int) bool { return h.chunks[n].TableOffset > offset }) - 1)
		data, err := f.page(ctx, shard, h, page)
		if err != nil {
			return nil, err
		}
		start, _ := h.pageRange(page)
		return data[offset-start:], nil
	}
	if h.whole != nil {
		return h.whole[offset:shard.HeadSize()], nil
	}
	data := make([]byte, shard.HeadSize())
	if err := f.fillEntry(ctx, shard, entryKey(shard, headEntry, 0), data, func() error {
		_, err := shard.ParseHead(data)
		return err
	}, func() error { return f.getter.read(ctx, indexFile(shard), 0, data) }); err != nil {
		return nil, indexError(shard, err)
	}
	return data[offset:], nil
}
