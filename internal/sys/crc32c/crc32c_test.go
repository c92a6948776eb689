package crc32c

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestItIsTheStandardLibrarysChecksum(t *testing.T) {
	data, source := make([]byte, 3<<20), rand.NewChaCha8([32]byte{})
	_, _ = source.Read(data)
	sizes := []int{1<<20 - 1, 1 << 20, 1<<20 + 300, 1<<20 + 1024, 2<<20 + 5000}
	for size := range 3000 {
		sizes = append(sizes, size)
	}
	for i, size := range sizes {
		before, input := uint32(source.Uint64()), data[i%67:][:size]
		if got, want := Update(before, input), crc32.Update(before, table, input); got != want {
			t.Fatalf("%d bytes give %08x, and not %08x", size, got, want)
		}
	}
}

func BenchmarkChunk(b *testing.B) {
	data := make([]byte, 512<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for name, update := range map[string]func(uint32, []byte) uint32{
		"ours": Update, "hash/crc32": func(crc uint32, data []byte) uint32 { return crc32.Update(crc, table, data) },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				update(0, data)
			}
		})
	}
}
