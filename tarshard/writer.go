package tarshard

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// Compression says how a shard is stored.
type Compression string

// The compressions. The empty string means None.
const (
	None = Compression(catalog.None)
	Gzip = Compression(catalog.Gzip)
	Zstd = Compression(catalog.Zstd)
)

// Extension is the usual ending of such a shard's name, or "" for an unknown compression.
func (c Compression) Extension() string {
	return map[Compression]string{"": ".tar", None: ".tar", Gzip: ".tar.gz", Zstd: ".tar.zst"}[c]
}

// TrailerSize is the length of the end-of-archive mark.
const TrailerSize = 2 * blockBytes

// WriterOptions configures a Writer.
type WriterOptions struct {
	Compression Compression
	// ChunkSamples is how many samples make a chunk, the unit in which readers fetch and cache. With 0, it is as many
	// as would fill 512 KiB if all were like the first.
	ChunkSamples int
}

// Writer writes one shard, and makes its index. The same samples give the same bytes on any number of cores.
type Writer struct {
	chunks       *chunkWriter
	header       [blockBytes]byte
	chunkSamples int
	table        *catalog.Table
	members      []catalog.Member // of the sample being written
	lastKey      string
	index        []byte
	err          error
}

// NewWriter starts a shard on w.
func NewWriter(w io.Writer, opts WriterOptions) (*Writer, error) {
	if opts.Compression.Extension() == "" {
		return nil, fmt.Errorf("unknown compression %q (use none, gzip or zstd)", opts.Compression)
	}
	writer := &Writer{chunks: &chunkWriter{out: w, compression: catalog.Compression(cmp.Or(opts.Compression, None))}, table: &catalog.Table{}}
	writer.chunkSamples = min(max(0, opts.ChunkSamples), catalog.MaxShardSamples)
	return writer, nil
}

// Write appends a sample. It refuses one that would not read back as it is, and the shard stays usable then.
func (w *Writer) Write(sample Sample) error {
	if w.err != nil {
		return w.err
	}
	if err := sample.Check(w.lastKey); err != nil {
		return err
	}
	w.lastKey = sample.Key
	w.err = w.write(sample)
	return w.err
}

func (w *Writer) write(sample Sample) error {
	// A chunk ends only when another sample comes, so that the last one takes the end-of-archive mark.
	if w.chunkSamples > 0 && w.table.Len() == w.chunkSamples {
		if err := w.chunks.endChunk(w.table, false); err != nil {
			return err
		}
		w.table = &catalog.Table{}
	}
	w.members = w.members[:0]
	for _, field := range sample.Fields {
		size := int64(len(field.Data))
		if err := writeHeader(w.chunks, &w.header, sample.Key, field.Name, size); err != nil {
			return err
		}
		w.members = append(w.members, catalog.Member{Field: field.Name, Ending: field.Name, Offset: w.chunks.tarSize, Size: size, CRC: catalog.Checksum(0, field.Data)})
		for _, data := range [][]byte{field.Data, zeros[:padded(size)-size]} {
			if _, err := w.chunks.Write(data); err != nil {
				return err
			}
		}
	}
	w.table.Add(catalog.Sample{Key: sample.Key, Members: w.members})
	if w.chunkSamples == 0 {
		w.chunkSamples = catalog.SamplesFilling(catalog.ChunkBytes, w.chunks.tarSize)
	}
	return nil
}

// Close ends the shard. It does not close the underlying writer.
func (w *Writer) Close() error {
	if w.err != nil {
		return w.err
	}
	_, w.err = w.chunks.Write(zeros[:])
	if w.err == nil {
		w.err = w.chunks.endChunk(w.table, true)
	}
	if w.err != nil {
		return w.err
	}
	w.index = w.chunks.index.Encode(w.chunks.compression, w.chunks.stored.Offset, max(1, w.chunkSamples))
	w.err = errors.New("the shard is closed")
	return nil
}

// Index returns the shard's index file once Close has succeeded.
func (w *Writer) Index() []byte { return w.index }
