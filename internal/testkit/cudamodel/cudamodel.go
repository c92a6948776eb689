//go:build cuda

// Package cudamodel stands for a model that reads batches on the GPU's default stream, some time after it is asked to.
package cudamodel

import (
	"bytes"
	"runtime"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/shardctl/shardctl/internal/bufpool"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

// Model belongs to the goroutine that made it.
type Model struct {
	t    *testing.T
	seen [][]byte
}

// New takes device 0's primary context until the test ends.
func New(t *testing.T) *Model {
	runtime.LockOSThread()
	device, err := cu.GetDevice(0)
	check.NoError(t, err)
	context, err := device.RetainPrimaryCtx()
	check.NoError(t, err)
	check.NoError(t, cu.PushCurrentCtx(context))
	t.Cleanup(func() {
		_, err := cu.PopCurrentCtx()
		check.NoError(t, err)
		check.NoError(t, device.ReleasePrimaryCtx()) // the double fails this if memory has leaked
		runtime.UnlockOSThread()
	})
	return &Model{t: t}
}

// Read queues a read of device memory.
func (m *Model) Read(pointer uintptr, size int) {
	seen, err := bufpool.Map(size)
	check.NoError(m.t, err)
	check.NoError(m.t, cu.MemcpyDtoHAsync(unsafe.Pointer(&seen[0]), cu.DevicePtr(pointer), int64(size), cu.Stream{}))
	m.seen = append(m.seen, seen)
}

// Finish waits for the reads, and returns what each saw.
func (m *Model) Finish() (all [][]byte) {
	check.NoError(m.t, cu.Stream{}.Synchronize())
	for _, seen := range m.seen {
		all = append(all, bytes.Clone(seen))
		bufpool.Unmap(seen)
	}
	m.seen = nil
	return all
}
