package tarshard

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/crc32c"
)

// estimateBytes is how much of a shard's start decides the number of samples in a chunk.
const estimateBytes = 8 << 20

// BuildIndex reads a shard that any tool wrote, and returns its index file and the number of links passed over.
//
// Plain tars, gzip files and zstd files of several frames can then be read from the middle. A zstd file of one frame
// becomes one chunk, which a reader must fetch and hold whole.
func BuildIndex(r io.Reader) (index []byte, links int, err error) {
	x := &indexer{align: padded}
	index, err = x.build(r, func(stream io.Reader) (int64, error) {
		scanner := scanTar(io.NopCloser(stream))
		err := x.scan(scanner)
		links = scanner.Links()
		return scanner.stream.count, err
	})
	return index, links, err
}

// BuildIndexOf is BuildIndex for a file that is no tar, and whose samples have one field each. scan reads the inflated file
// to its end, and adds each sample as soon as it has been read, with the offset of its content.
func BuildIndexOf(r io.Reader, scan func(inflated io.Reader, add func(key, field string, offset int64, content []byte)) error) ([]byte, error) {
	x := &indexer{align: func(offset int64) int64 { return offset }}
	return x.build(r, func(stream io.Reader) (int64, error) {
		counted := &countingReader{Reader: stream}
		err := scan(smallReads{counted}, func(key, field string, offset int64, content []byte) {
			if x.restarts == nil {
				x.stored.mark(offset + int64(len(content)))
			}
			x.add(key, []catalog.Member{{Field: field, Ending: field, Offset: offset, Size: int64(len(content)), CRC: catalog.Checksum(0, content)}})
		})
		return counted.count, err
	})
}

// smallReads keeps a reader with a large buffer within reach of the checksums.
type smallReads struct{ io.Reader }

func (r smallReads) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 64<<10)]) }

// build calls scan with the inflated stream, and is told its size.
func (x *indexer) build(r io.Reader, scan func(io.Reader) (int64, error)) (_ []byte, err error) {
	x.stored = &rangeSummer{source: r, sums: map[int64]uint32{0: 0}}
	buffered := bufio.NewReaderSize(x.stored, 64<<10)
	if x.compression, err = sniff(buffered); err != nil {
		return nil, err
	}
	stream := io.Reader(buffered)
	if x.compression != catalog.None {
		x.restarts = &restartPoints{source: buffered, stored: x.stored}
		stream = x.restarts
	}
	switch x.compression {
	case catalog.Gzip:
		members := &gzipRestarts{restartPoints: x.restarts}
		x.restarts.begin, x.restarts.end, x.restarts.lookahead = members.beginMember, members.endMember, inflaterLookahead
	case catalog.Zstd:
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		defer decoder.Close()
		frames := zstdRestarts{x.restarts, decoder}
		x.restarts.begin, x.restarts.end = frames.beginFrame, frames.endFrame
	}
	size, err := scan(stream)
	if err == nil {
		_, err = io.Copy(io.Discard, buffered)
	}
	if err != nil {
		return nil, err
	}
	return x.finish(size)
}

type indexer struct {
	compression catalog.Compression
	stored      *rangeSummer
	restarts    *restartPoints
	align       func(offset int64) int64 // gives the end of a sample from that of its content

	samples      []catalog.Sample // with offsets from the start of the tar stream
	chunkSamples int
	indexed      int // samples that are in builder
	builder      catalog.IndexBuilder
}

func (x *indexer) canCut() bool { return x.compression != catalog.Zstd || x.restarts.frames > 1 }

// chunkBytes is the size to aim for.
func (x *indexer) chunkBytes() int64 {
	switch x.compression {
	case catalog.Gzip:
		return 2 * catalog.ChunkBytes // each chunk costs a 32 KiB window
	case catalog.Zstd:
		// The frame in which two chunks meet is fetched for both, so a chunk takes several, unless they are large.
		frame := x.restarts.inflated / int64(x.restarts.frames)
		return max(2*catalog.ChunkBytes, frame, min(4*frame, 16<<20))
	}
	return catalog.ChunkBytes
}

// boundary is where the nth sample's share of the tar stream begins.
func (x *indexer) boundary(n int) int64 {
	if n == 0 {
		return 0
	}
	members := x.samples[n-1].Members
	return x.align(members[len(members)-1].Offset + members[len(members)-1].Size)
}

func (x *indexer) scan(scanner *Scanner) error {
	var sums []crc32c.Sum
	buffer := make([]byte, 64<<10)
	sumField := func(_, _ string, size int64, content io.Reader) error {
		start := scanner.stream.count
		if x.restarts != nil {
			x.restarts.fileStart, x.restarts.fileEnd = start, start+size
		} else {
			x.stored.mark(padded(start + size))
		}
		sums = append(sums, 0)
		_, err := io.CopyBuffer(&sums[len(sums)-1], content, buffer)
		return err
	}
	for {
		sums = sums[:0]
		key, err := scanner.NextFunc(sumField)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		members := slices.Clone(scanner.members)
		for i := range members {
			if members[i].Offset < 0 {
				return fmt.Errorf("sample %q: field %s is a sparse file, which an index cannot point at", key, members[i].Field)
			}
			members[i].CRC = uint32(sums[i])
		}
		x.add(key, members)
	}
}

func (x *indexer) add(key string, members []catalog.Member) {
	x.samples = append(x.samples, catalog.Sample{Key: key, Members: members})
	if x.canCut() && x.boundary(len(x.samples)) >= estimateBytes {
		x.cutChunks()
	}
}

// cutChunks adds each chunk whose bytes have been read and that is not the last.
func (x *indexer) cutChunks() {
	if x.chunkSamples == 0 {
		x.chunkSamples = catalog.SamplesFilling(x.chunkBytes(), max(1, x.boundary(len(x.samples))/int64(max(1, len(x.samples)))))
	}
	for x.indexed+x.chunkSamples < len(x.samples) {
		tarEnd := x.boundary(x.indexed + x.chunkSamples)
		storedEnd, known := tarEnd, true
		if x.restarts != nil {
			storedEnd, known = x.restarts.storedEnd(tarEnd)
		}
		if !known || storedEnd > x.stored.size {
			return
		}
		x.addChunk(x.chunkSamples, tarEnd, storedEnd)
	}
}

func (x *indexer) addChunk(count int, tarEnd, storedEnd int64) {
	tarStart := x.boundary(x.indexed)
	table := &catalog.Table{}
	chunk := catalog.Chunk{Offset: tarStart, TarSize: tarEnd - tarStart}
	if x.restarts != nil {
		x.restarts.forgetBefore(tarStart)
		point := x.restarts.points[0]
		table.Restart = catalog.Restart{Bit: point.BitOffset, Drop: tarStart - point.UncompressedOffset, Window: point.Window}
		chunk.Offset = point.CompressedOffset
		if point.UncompressedOffset == 0 {
			chunk.Offset, table.Restart.Lead = 0, point.CompressedOffset // so that a checksum covers the file's header too
		}
	}
	chunk.Size, chunk.CRC = storedEnd-chunk.Offset, x.stored.sumOf(chunk.Offset, storedEnd)
	for _, sample := range x.samples[x.indexed:][:count] {
		sample.Members = slices.Clone(sample.Members)
		for i := range sample.Members {
			sample.Members[i].Offset -= tarStart
		}
		table.Add(sample)
	}
	x.builder.Add(chunk, table)
	x.indexed += count
}

func (x *indexer) finish(tarSize int64) ([]byte, error) {
	if x.canCut() {
		x.cutChunks()
		x.addChunk(len(x.samples)-x.indexed, tarSize, x.stored.size)
		return x.builder.Encode(x.compression, x.stored.size, x.chunkSamples), nil
	}
	if max(tarSize, x.stored.size) > catalog.MaxChunkBytes {
		return nil, fmt.Errorf("it has no restart points and is larger than the limit of %d GiB for such a shard", catalog.MaxChunkBytes>>30)
	}
	table := &catalog.Table{}
	for _, sample := range x.samples {
		table.Add(sample)
	}
	x.builder.Add(catalog.Chunk{Size: x.stored.size, TarSize: tarSize, CRC: x.stored.sumUpTo(x.stored.size)}, table)
	return x.builder.Encode(x.compression, x.stored.size, max(1, len(x.samples))), nil
}
