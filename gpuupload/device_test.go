package gpuupload

import (
	"bytes"
	"errors"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

// consumer stands for a model. It queues a read of a buffer, and gives what each read saw once they are all done.
type consumer interface {
	Read(pointer uintptr, size int)
	Finish() [][]byte
}

// wrongBatches sends batches round a ring of two buffers, and counts those that the consumer saw wrongly.
func wrongBatches(t *testing.T, device Device, model consumer, wait, recycle bool) (wrong int) {
	const size, batches = 4096, 20
	var ring [2]Buffer
	for i := range ring {
		var err error
		ring[i], err = device.Alloc(size)
		check.NoError(t, err)
	}
	for n := range batches {
		buffer := ring[n%len(ring)]
		copy(buffer.Host(), bytes.Repeat([]byte{byte(n + 1)}, size))
		check.NoError(t, buffer.Upload(size))
		if wait {
			check.NoError(t, buffer.Wait())
		}
		model.Read(buffer.Pointer(), size)
		if recycle {
			check.NoError(t, buffer.Recycle())
		}
	}
	for n, seen := range model.Finish() {
		if bytes.Count(seen, []byte{byte(n + 1)}) != size {
			wrong++
		}
	}
	check.NoError(t, errors.Join(device.Close(), ring[0].Free(), ring[1].Free()))
	return wrong
}

// hostConsumer reads at once, as a model on the host does.
type hostConsumer struct {
	Device
	buffers map[uintptr][]byte
	seen    [][]byte
}

func (c *hostConsumer) Alloc(size int) (Buffer, error) {
	buffer, err := c.Device.Alloc(size)
	c.buffers[buffer.Pointer()] = buffer.Host()
	return buffer, err
}

func (c *hostConsumer) Read(pointer uintptr, size int) {
	c.seen = append(c.seen, bytes.Clone(c.buffers[pointer][:size]))
}

func (c *hostConsumer) Finish() [][]byte { return c.seen }

func TestHost(t *testing.T) {
	device, err := Open("cpu")
	check.NoError(t, err)
	model := &hostConsumer{Device: device, buffers: map[uintptr][]byte{}}
	check.Equal(t, wrongBatches(t, model, model, true, true), 0)
	check.Equal(t, len(model.seen), 20)
}

func TestUnknownDevices(t *testing.T) {
	for _, name := range []string{"gpu", "cuda:", "cuda:-1", "cuda0"} {
		_, err := Open(name)
		check.ErrorContains(t, err, "unknown device")
	}
}
