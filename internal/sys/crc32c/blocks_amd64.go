package crc32c

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

const (
	blockBytes = 256
	// mostBytes bounds one call, since assembly cannot be preempted.
	mostBytes = 1 << 20
)

var (
	canFold = cpu.X86.HasAVX512F && cpu.X86.HasAVX512VPCLMULQDQ && cpu.X86.HasSSE42
	// Multiplying the two halves of 16 bytes by these moves them one block on, and leaves the remainder as it was.
	factors = [2]uint64{powerOfX(8*blockBytes + 32), powerOfX(8*blockBytes - 32)}
)

// powerOfX is x^n modulo the polynomial, in the reversed order of bits that the checksum uses.
func powerOfX(n int) uint64 {
	power := uint32(1) << 31
	for range n {
		power = power>>1 ^ crc32.Castagnoli&-(power&1)
	}
	return uint64(power) << 1
}

// updateBlocks takes the whole blocks of a long input, and returns the rest.
func updateBlocks(crc uint32, data []byte) (uint32, []byte) {
	for canFold && len(data) >= 4*blockBytes {
		size := min(len(data), mostBytes) / blockBytes * blockBytes
		crc, data = ^fold(^crc, data[:size], &factors), data[size:]
	}
	return crc, data
}

// fold takes two or more whole blocks, and inverts no bits before or after.
//
//go:noescape
func fold(crc uint32, data []byte, factors *[2]uint64) uint32
