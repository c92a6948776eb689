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
	// maxJobBytes is the most that is compressed at once. A chunk with a large sample takes several jobs, so that it
	// is never held whole, and all cores work on it.
	maxJobBytes = 4 << 20
	// largeBufferBytes has room for a job that does not compress.
	largeBufferBytes = maxJobBytes + 64<<10
	// maxQueuedBytes bounds the jobs that wait on a machine with many cores.
	maxQueuedBytes = 128 << 20
)

var (
	// gzipHeader has no name and no time.
	gzipHeader = []byte{0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255}

	// Large jobs have a pool of their own, or in time they would make all the many small buffers large.
	smallBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	largeBuffers = sync.Pool{New: func() any { return bytes.NewBuffer(make([]byte, 0, largeBufferBytes)) }}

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
	stored      catalog.Chunk // what has been stored of the oldest unfinished chunk

	tarSize int64 // of the newest chunk
	open    *bytes.Buffer

	queue       []*compressJob
	queuedBytes int64
	gzipCRC     uint32
	gzipSize    uint32
}

type compressJob struct {
	table       *catalog.Table // of the chunk that this job ends, or nil
	tar, stored *bytes.Buffer
	done        chan error
}

func (w *chunkWriter) Write(p []byte) (int, error) {
	w.tarSize += int64(len(p))
	if w.compression == catalog.None {
		return len(p), w.store(p, len(p))
	}
	for rest := p; len(rest) > 0; {
		if w.open != nil && w.open.Len() == maxJobBytes {
			if err := w.compress(nil, false); err != nil {
				return 0, err
			}
		}
		if w.open == nil {
			w.open = emptyBuffer(len(rest))
		}
		n := min(len(rest), maxJobBytes-w.open.Len())
		if size := w.open.Len() + n; size > w.open.Cap() {
			w.open = moveIfLarge(w.open, size)
		}
		w.open.Write(rest[:n])
		rest = rest[n:]
	}
	return len(p), nil
}

// store writes bytes that stand for tarSize bytes of the tar.
func (w *chunkWriter) store(data []byte, tarSize int) error {
	w.stored.Size += int64(len(data))
	w.stored.TarSize += int64(tarSize)
	w.stored.CRC = catalog.Checksum(w.stored.CRC, data)
	_, err := w.out.Write(data)
	return err
}

func (w *chunkWriter) addToIndex(table *catalog.Table) {
	w.index.Add(w.stored, table)
	w.stored = catalog.Chunk{Offset: w.stored.Offset + w.stored.Size}
}

func isLarge(size int) bool { return size > maxJobBytes/4 }

func emptyBuffer(size int) *bytes.Buffer {
	if isLarge(size) {
		return largeBuffers.Get().(*bytes.Buffer)
	}
	return smallBuffers.Get().(*bytes.Buffer)
}

func moveIfLarge(buffer *bytes.Buffer, size int) *bytes.Buffer {
	if !isLarge(size) {
		return buffer
	}
	defer recycle(buffer)
	large := emptyBuffer(size)
	large.Write(buffer.Bytes())
	return large
}

func recycle(buffer *bytes.Buffer) {
	buffer.Reset()
	if buffer.Cap() >= largeBufferBytes {
		largeBuffers.Put(buffer)
	} else {
		smallBuffers.Put(buffer)
	}
}

func (w *chunkWriter) endChunk(table *catalog.Table, last bool) error {
	w.tarSize = 0
	if w.compression == catalog.None {
		w.addToIndex(table)
		return nil
	}
	return w.compress(table, last)
}

// compress queues the open buffer, and stores older jobs until the queue is within its bounds.
func (w *chunkWriter) compress(table *catalog.Table, last bool) error {
	w.startJob(table, last)
	cores := runtime.GOMAXPROCS(0)
	for len(w.queue) > 0 && (last || len(w.queue) > queuedPerCore*cores || w.queuedBytes > min(2*maxJobBytes*int64(cores), maxQueuedBytes)) {
		if err := w.storeOldest(); err != nil {
			return err
		}
	}
	return nil
}

func (w *chunkWriter) startJob(table *catalog.Table, last bool) {
	job := &compressJob{table: table, tar: w.open, stored: emptyBuffer(w.open.Len()), done: make(chan error, 1)}
	first := w.stored.Offset+w.stored.Size == 0 && len(w.queue) == 0
	w.open, w.queue, w.queuedBytes = nil, append(w.queue, job), w.queuedBytes+int64(job.tar.Len())
	if w.compression == catalog.Zstd {
		go func() { job.done <- job.zstd() }()
		return
	}
	if first {
		job.stored.Write(gzipHeader)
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
	defer recycle(job.tar)
	defer recycle(job.stored)
	w.queuedBytes -= int64(job.tar.Len())
	if err := w.store(job.stored.Bytes(), job.tar.Len()); err != nil || job.table == nil {
		return err
	}
	if w.compression == catalog.Gzip && w.stored.Offset == 0 {
		job.table.Restart.Lead = int64(len(gzipHeader))
	}
	w.addToIndex(job.table)
	return nil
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
