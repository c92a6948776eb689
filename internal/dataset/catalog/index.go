package catalog

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/sys/crc32c"
)

const (
	indexMagic    = "SCIX"
	indexFormat   = 1
	headerBytes   = 40
	recordBytes   = 36
	maxIndexBytes = 4 << 30

	// ChunkBytes is the usual size of a chunk: what a first batch waits for in each lane, and a cache entry.
	ChunkBytes = 512 << 10
	// MaxChunkBytes bounds what a reader must hold at once, stored or inflated.
	MaxChunkBytes = 16 << 30
)

var (
	compressions = []Compression{None, Gzip, Zstd}

	// ErrChecksum means that bytes are not the ones that the index or the manifest describes.
	ErrChecksum = errors.New("checksum mismatch")
	errIndex    = errors.New("damaged index")
)

// Checksum continues a CRC-32C, which starts at 0.
func Checksum(crc uint32, data []byte) uint32 { return crc32c.Update(crc, data) }

// SamplesFilling is how many samples of a size it takes to fill so many bytes.
func SamplesFilling(bytes, sampleSize int64) int { return int((bytes + sampleSize - 1) / sampleSize) }

// Chunk places a fixed number of whole samples in a shard, and their table of members in the index.
type Chunk struct {
	Offset, Size int64 // in the stored shard
	CRC          uint32
	TarSize      int64 // of the chunk's part of the tar stream

	TableOffset, TableSize int64 // in the index
	TableCRC               uint32
}

// HeadSize is the length of the part of the shard's index that places its chunks.
func (s *Shard) HeadSize() int64 { return headerBytes + recordBytes*int64(s.Chunks()) }

// IndexBuilder collects a shard's chunks in order.
type IndexBuilder struct {
	records, tables  []byte
	samples, tarSize int64
}

// Add appends a chunk. It works out the chunk's table fields itself.
func (b *IndexBuilder) Add(chunk Chunk, table *Table) {
	start := len(b.tables)
	b.tables = table.appendTo(b.tables)
	b.samples += int64(table.Len())
	b.tarSize += chunk.TarSize

	le := binary.LittleEndian
	b.records = le.AppendUint64(b.records, uint64(chunk.Offset))
	b.records = le.AppendUint64(b.records, uint64(chunk.Size))
	b.records = le.AppendUint64(b.records, uint64(chunk.TarSize))
	b.records = le.AppendUint32(b.records, chunk.CRC)
	b.records = le.AppendUint32(b.records, uint32(len(b.tables)-start))
	b.records = le.AppendUint32(b.records, Checksum(0, b.tables[start:]))
}

// Encode returns the index's file, for a shard of size stored bytes.
func (b *IndexBuilder) Encode(compression Compression, size int64, chunkSamples int) []byte {
	le := binary.LittleEndian
	file := le.AppendUint32([]byte(indexMagic), indexFormat)
	file = le.AppendUint32(file, uint32(slices.Index(compressions, compression)))
	file = le.AppendUint32(file, uint32(chunkSamples))
	file = le.AppendUint64(file, uint64(b.samples))
	file = le.AppendUint64(file, uint64(size))
	file = le.AppendUint64(file, uint64(b.tarSize))
	return slices.Concat(file, b.records, b.tables)
}

// Describe returns the manifest's entry for the shard that a whole index file belongs to.
func Describe(name string, index []byte) (Shard, error) {
	shard, err := parseHeader(index)
	if err != nil {
		return Shard{}, err
	}
	shard.Name, shard.IndexSize = name, int64(len(index))
	if shard.HeadSize() > shard.IndexSize {
		return Shard{}, errIndex
	}
	shard.Digest = digest(index[:shard.HeadSize()])
	if err := shard.Validate(); err != nil {
		return Shard{}, err
	}
	if IsTableName(name) { // whose keys are not all in the index
		return shard, shard.CheckIndex(index)
	}
	shard.Keys, err = hashKeys(&shard, index)
	return shard, err
}

func digest(head []byte) string {
	sum := sha256.Sum256(head)
	return hex.EncodeToString(sum[:])
}

func parseHeader(index []byte) (Shard, error) {
	le := binary.LittleEndian
	if len(index) < headerBytes || string(index[:4]) != indexMagic {
		return Shard{}, errIndex
	}
	if format := le.Uint32(index[4:]); format != indexFormat {
		return Shard{}, fmt.Errorf("index has format %d, and this release reads %d (upgrade shardctl)", format, indexFormat)
	}
	compression := le.Uint32(index[8:])
	shard := Shard{
		ChunkSamples: int64(le.Uint32(index[12:])),
		Samples:      int64(le.Uint64(index[16:])),
		Size:         int64(le.Uint64(index[24:])),
		TarSize:      int64(le.Uint64(index[32:])),
	}
	if compression >= uint32(len(compressions)) || shard.ChunkSamples < 1 || shard.Samples < 0 || shard.Samples > MaxShardSamples {
		return Shard{}, errIndex
	}
	shard.Compression = compressions[compression]
	return shard, nil
}

// ParseHead reads the first HeadSize bytes of the shard's index, and holds them against the manifest's entry.
func (s *Shard) ParseHead(head []byte) ([]Chunk, error) {
	if int64(len(head)) != s.HeadSize() || digest(head) != s.Digest {
		return nil, ErrChecksum
	}
	described, err := parseHeader(head)
	if err != nil {
		return nil, err
	}
	described.Name, described.IndexSize, described.Digest, described.Keys = s.Name, s.IndexSize, s.Digest, s.Keys
	if described != *s {
		return nil, errors.New("the manifest and the index disagree about the shard")
	}
	le := binary.LittleEndian
	chunks := make([]Chunk, s.Chunks())
	tableOffset, tarSize := s.HeadSize(), int64(0)
	for i := range chunks {
		record := head[headerBytes+i*recordBytes:]
		c := Chunk{
			Offset:      int64(le.Uint64(record)),
			Size:        int64(le.Uint64(record[8:])),
			TarSize:     int64(le.Uint64(record[16:])),
			CRC:         le.Uint32(record[24:]),
			TableOffset: tableOffset,
			TableSize:   int64(le.Uint32(record[28:])),
			TableCRC:    le.Uint32(record[32:]),
		}
		if c.Offset < 0 || c.Size <= 0 || c.Size > s.Size-c.Offset || c.TarSize <= 0 || (s.Compression == None && c.TarSize != c.Size) {
			return nil, errIndex
		}
		if max(c.Size, c.TarSize) > MaxChunkBytes {
			return nil, fmt.Errorf("a chunk is larger than the limit of %d GiB", MaxChunkBytes>>30)
		}
		chunks[i] = c
		tableOffset += c.TableSize
		tarSize += c.TarSize
	}
	if tableOffset != s.IndexSize || tarSize != s.TarSize {
		return nil, errIndex
	}
	return chunks, nil
}

// SamplesIn is the number of samples in one of the shard's chunks.
func (s *Shard) SamplesIn(chunk int) int {
	return int(min(s.ChunkSamples, s.Samples-int64(chunk)*s.ChunkSamples))
}

// Tables parses a whole index file, and calls visit for each chunk in turn.
func (s *Shard) Tables(index []byte, visit func(Chunk, *Table) error) error {
	if int64(len(index)) != s.IndexSize {
		return ErrChecksum
	}
	chunks, err := s.ParseHead(index[:s.HeadSize()])
	if err != nil {
		return err
	}
	for i, chunk := range chunks {
		table, err := chunk.ParseTable(index[chunk.TableOffset:][:chunk.TableSize], s.SamplesIn(i))
		if err == nil {
			err = visit(chunk, table)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// CheckIndex holds a whole index file against the manifest's entry.
func (s *Shard) CheckIndex(index []byte) error {
	return s.Tables(index, func(Chunk, *Table) error { return nil })
}
