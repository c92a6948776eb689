// Package crc32c computes CRC-32C. Every byte that is read is checked, so where the processor can multiply 512 bits
// without carries, it does that: the CRC instruction, which hash/crc32 uses, is half as fast.
package crc32c

import "hash/crc32"

var table = crc32.MakeTable(crc32.Castagnoli)

// Update adds data to a checksum, as crc32.Update does.
func Update(crc uint32, data []byte) uint32 {
	crc, data = updateBlocks(crc, data)
	return crc32.Update(crc, table, data)
}

// Sum is the checksum of what has been written to it.
type Sum uint32

func (s *Sum) Write(data []byte) (int, error) {
	*s = Sum(Update(uint32(*s), data))
	return len(data), nil
}

var zeros [16 << 10]byte

// RemovePrefix returns the checksum of the last size bytes of some data, given those of all of it and of the bytes before.
// A CRC is linear, so the prefix's share of the whole is what becomes of its checksum over that many zeros.
func RemovePrefix(whole, prefix uint32, size int64) uint32 {
	share := ^prefix // Update inverts what it takes and what it returns
	for ; size > 0; size -= int64(len(zeros)) {
		share = Update(share, zeros[:min(size, int64(len(zeros)))])
	}
	return whole ^ ^share
}
