package tarshard

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

const (
	// queuedPerCore keeps the cores busy while the oldest chunk, which is often begun last, is waited for.
	queuedPerCore = 8
	// maxQueuedBytes bounds the chunks that wait for a core, which matters when samples are large.
	maxQueuedBytes = 128 << 20
)

var (
	// gzipHeader has no name and no time.
	gzipHeader = []byte{0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255}

	buffers   = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	deflaters = sync.Pool{New: func() any {
		deflater, _ := flate.NewWriter(nil, flate.DefaultCompression) // fails only for a bad level
		return deflater
	}}
	zstdEncoder = sync.OnceValues(func() (*zstd.Encoder, error) { return zstd.NewWriter(nil) })
)

// chunkWriter takes the tar stream and stores it chunk by chunk, each compressed by itself so that it can be read by
// itself. A gzip shard stays one member, because Python's streaming tarfile stops in silence after the first.
type chunkWriter struct {
	out         io.Writer
	compression catalog.Compression
	index       catalog.IndexBuilder
	offset      int64 // stored bytes written

	tarSize int64 // of the open chunk
	crc     uint32
	open    *bytes.Buffer

	queue       []*compressJob
	queuedBytes int64
	gzipCRC     uint32
	gzipSize    uint32
}

type compressJob struct {
	table       *catalog.Table
	tar, stored *bytes.Buffer
	done        chan error
}

func (w *chunkWriter) Write(p []byte) (int, error) {
	w.tarSize += int64(len(p))
	if w.compression == catalog.None {
		w.crc = catalog.Checksum(w.crc, p)
		return w.out.Write(p)
	}
	if w.open == nil {
		w.open = emptyBuffer()
	}
	return w.open.Write(p)
}

func emptyBuffer() *bytes.Buffer {
	buffer := buffers.Get().(*bytes.Buffer)
	buffer.Reset()
	return buffer
}

func (w *chunkWriter) endChunk(table *catalog.Table, last bool) error {
	tarSize := w.tarSize
	w.tarSize = 0
	if w.compression == catalog.None {
		w.index.Add(catalog.Chunk{Offset: w.offset, Size: tarSize, TarSize: tarSize, CRC: w.crc}, table)
		w.offset, w.crc = w.offset+tarSize, 0
		return nil
	}
	w.startJob(table, last)
	for len(w.queue) > 0 && (last || len(w.queue) > queuedPerCore*runtime.GOMAXPROCS(0) || w.queuedBytes > maxQueuedBytes) {
		if err := w.storeOldest(); err != nil {
			return err
		}
	}
	return nil
}

func (w *chunkWriter) startJob(table *catalog.Table, last bool) {
	job := &compressJob{table: table, tar: w.open, stored: emptyBuffer(), done: make(chan error, 1)}
	first := w.offset == 0 && len(w.queue) == 0
	w.open, w.queue, w.queuedBytes = nil, append(w.queue, job), w.queuedBytes+int64(job.tar.Len())
	if w.compression == catalog.Zstd {
		go func() { job.done <- job.zstd() }()
		return
	}
	if first {
		job.stored.Write(gzipHeader)
		table.Restart.Lead = int64(len(gzipHeader))
	}
	w.gzipCRC = crc32.Update(w.gzipCRC, crc32.IEEETable, job.tar.Bytes())
	w.gzipSize += uint32(job.tar.Len())
	var trailer []byte
	if last {
		trailer = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, w.gzipCRC), w.gzipSize)
	}
	go func() { job.done <- job.deflate(trailer) }()
}

func (w *chunkWriter) storeOldest() error {
	job := w.queue[0]
	w.queue = w.queue[1:]
	if err := <-job.done; err != nil {
		return err
	}
	defer buffers.Put(job.tar)
	defer buffers.Put(job.stored)
	stored, tarSize := job.stored.Bytes(), int64(job.tar.Len())
	w.index.Add(catalog.Chunk{Offset: w.offset, Size: int64(len(stored)), TarSize: tarSize, CRC: catalog.Checksum(0, stored)}, job.table)
	w.offset += int64(len(stored))
	w.queuedBytes -= tarSize
	_, err := w.out.Write(stored)
	return err
}

func (j *compressJob) zstd() error {
	encoder, err := zstdEncoder()
	if err != nil {
		return err
	}
	j.stored.Grow(encoder.MaxEncodedSize(j.tar.Len()))
	j.stored.Write(encoder.EncodeAll(j.tar.Bytes(), j.stored.AvailableBuffer()))
	return nil
}

// deflate ends on a byte boundary with the stream left open, unless there is a trailer to end it with.
func (j *compressJob) deflate(trailer []byte) error {
	deflater := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(deflater)
	deflater.Reset(j.stored)
	if _, err := deflater.Write(j.tar.Bytes()); err != nil {
		return err
	}
	if trailer == nil {
		return deflater.Flush()
	}
	err := deflater.Close()
	j.stored.Write(trailer)
	return err
}
