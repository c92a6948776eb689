//go:build !amd64

package crc32c

func updateBlocks(crc uint32, data []byte) (uint32, []byte) { return crc, data }
