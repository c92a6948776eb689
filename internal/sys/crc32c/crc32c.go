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
