package writer

import (
	"testing"

	"github.com/shardctl/shardctl/internal/sys/scratch"
)

// LimitScratchMemory makes a small source as one that is larger than memory.
func LimitScratchMemory(t *testing.T, bytes int) {
	before := scratch.MemoryBytes
	scratch.MemoryBytes = bytes
	t.Cleanup(func() { scratch.MemoryBytes = before })
}
