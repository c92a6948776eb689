package tarshard_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/tarshard"
)

func writeAround(t *testing.T, out io.Writer, compression tarshard.Compression, large []byte) (index []byte) {
	w, err := tarshard.NewWriter(out, tarshard.WriterOptions{Compression: compression, ChunkSamples: 2})
	check.NoError(t, err)
	for i, data := range [][]byte{large, {1}, {2}, large} {
		check.NoError(t, w.Write(tarshard.Sample{Key: string(rune('a' + i)), Fields: []tarshard.Field{{Name: "bin", Data: data}}}))
	}
	check.NoError(t, w.Close())
	return w.Index()
}

func TestChunksOfSeveralJobsInflateToTheTar(t *testing.T) {
	large := make([]byte, 9<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large[3<<20 : 5<<20]) // never fails
	var plain bytes.Buffer
	writeAround(t, &plain, tarshard.None, large)
	for _, compression := range []tarshard.Compression{tarshard.Gzip, tarshard.Zstd} {
		var stored bytes.Buffer
		index := writeAround(t, &stored, compression, large)
		shard, err := catalog.Describe("a.tar", index)
		check.NoError(t, err)
		var tar []byte
		check.NoError(t, shard.Tables(index, func(chunk catalog.Chunk, table *catalog.Table) error {
			data, inflated := stored.Bytes()[chunk.Offset:][:chunk.Size], make([]byte, chunk.TarSize)
			check.Equal(t, catalog.Checksum(0, data), chunk.CRC)
			err := catalog.Inflate(shard.Compression, table.Restart, data, inflated)
			tar = append(tar, inflated...)
			return err
		}))
		check.True(t, bytes.Equal(tar, plain.Bytes()), "%s gives another tar", compression)
	}
}

// heapWatcher notes the most memory that was in use during any write.
type heapWatcher struct{ peak uint64 }

func (h *heapWatcher) Write(p []byte) (int, error) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	h.peak = max(h.peak, stats.HeapAlloc)
	return len(p), nil
}

func TestALargeSampleIsNotCopiedWhole(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	large := make([]byte, 64<<20)
	var before, during heapWatcher
	_, _ = before.Write(nil) // never fails
	writeAround(t, &during, tarshard.Gzip, large)
	check.True(t, during.peak < before.peak+uint64(len(large)), "it took %d bytes more", during.peak-before.peak)
}
