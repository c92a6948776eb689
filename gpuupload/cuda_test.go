//go:build cuda

package gpuupload

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/cudamodel"
)

// These tests run against testdata/driver.c: make test-cuda.

func TestCUDAKernelConvertsAsPortableGoDoes(t *testing.T) { testConversions(t, "cuda:0") }

// cycle sends batches through one buffer, to a model on the default stream and to one on a stream of its own.
type cycle struct {
	pictures            bool
	noHandOver, noReuse bool // the caller's mistakes: noReuse leaves out Recycle
	skipWait            int  // the buffer's own, counted from the start of the third batch
}

func (c cycle) run(t *testing.T) (err error) {
	t.Setenv("CUDA_DOUBLE_SKIP_WAIT", "")
	models := []*cudamodel.Model{cudamodel.New(t), cudamodel.NewOnStream(t)}
	device, err := Open("cuda:0")
	check.NoError(t, err)
	var buffer Buffer
	if c.pictures {
		buffer, err = device.AllocPictures(Pictures{Rows: 2, Height: 4, Width: 9, Channels: 3, DType: "float16", Mean: imageNetMean, Std: imageNetStd})
	} else {
		buffer, err = device.Alloc(4096)
	}
	check.NoError(t, errors.Join(err, device.Close()))

	var want [][]byte
	for batch := range 5 {
		if batch == 2 {
			t.Setenv("CUDA_DOUBLE_SKIP_WAIT", strconv.Itoa(c.skipWait))
		}
		if c.pictures {
			want = append(want, fill(buffer.(PictureBuffer), 2, batch))
		} else {
			want = append(want, levels(4096, batch))
			copy(buffer.Host(), want[batch])
		}
		err = errors.Join(err, buffer.Upload(len(buffer.Host())))
		for _, model := range models {
			if !c.noHandOver {
				check.NoError(t, buffer.HandOver(model.Stream()))
			}
			model.Read(buffer.Pointer(), len(want[batch]))
		}
		if !c.noReuse {
			check.NoError(t, buffer.Recycle())
		}
	}
	for _, model := range models {
		seen, refused := model.Outcome()
		err = errors.Join(err, refused)
		if !slices.EqualFunc(seen, want, bytes.Equal) {
			err = errors.Join(err, errors.New("a model saw wrong bytes"))
		}
	}
	check.NoError(t, buffer.Free())
	return err
}

func TestCUDAHandOver(t *testing.T) {
	check.NoError(t, cycle{}.run(t))
	check.NoError(t, cycle{pictures: true}.run(t))
}

func TestCUDADoubleNoticesEachMissingWait(t *testing.T) {
	t.Setenv("CUDA_DOUBLE_QUIET", "1")
	// A batch has two waits for the consumers, two hand-overs and a wait for the copy. Pictures have two more, between
	// the copy and the kernel.
	for pictures, waits := range map[bool]int{false: 5, true: 7} {
		mistakes := []cycle{{pictures: pictures, noHandOver: true}, {pictures: pictures, noReuse: true}}
		for wait := range waits {
			mistakes = append(mistakes, cycle{pictures: pictures, skipWait: wait + 1})
		}
		for _, mistake := range mistakes {
			t.Run(fmt.Sprintf("%+v", mistake), func(t *testing.T) {
				check.True(t, mistake.run(t) != nil, "the double did not notice")
			})
		}
	}
}

// withBuffer gives a test an upload of 4096 bytes that has been started.
func withBuffer(t *testing.T, test func(Buffer)) {
	device, err := Open("cuda:0")
	check.NoError(t, err)
	buffer, err := device.Alloc(4096)
	check.NoError(t, err)
	copy(buffer.Host(), levels(4096, 0))
	check.NoError(t, buffer.Upload(4096))
	test(buffer)
	check.NoError(t, errors.Join(buffer.Free(), device.Close()))
}

func TestCUDAFreeWaitsForTheModel(t *testing.T) {
	for _, handle := range []uintptr{0, 1, 2} { // the default stream's names
		model := cudamodel.New(t)
		withBuffer(t, func(buffer Buffer) {
			check.NoError(t, buffer.HandOver(handle))
			model.Read(buffer.Pointer(), 4096)
		})
		check.Equal(t, model.Finish(), [][]byte{levels(4096, 0)})
	}
}

func TestCUDAWaitServesAnyStream(t *testing.T) {
	model := cudamodel.NewOnStream(t)
	withBuffer(t, func(buffer Buffer) {
		check.NoError(t, buffer.Wait())
		model.Read(buffer.Pointer(), 4096)
		check.Equal(t, model.Finish(), [][]byte{levels(4096, 0)})
	})
}

func TestCUDATimesTheCopyAndSpoilsNoCapture(t *testing.T) {
	t.Setenv("CUDA_DOUBLE_BYTES_PER_SECOND", "204800")
	t.Setenv("CUDA_DOUBLE_CAPTURING", "1")
	withBuffer(t, func(buffer Buffer) {
		transfer, err := buffer.Uploaded()
		check.NoError(t, err)
		check.True(t, transfer.Bytes == 4096 && transfer.Time > 19*time.Millisecond, "got %+v for a copy of 20 ms", transfer)
	})
}

func TestCUDAFollowsTheLocalRank(t *testing.T) {
	for _, c := range []struct{ devices, visible, rank, slurm, name, want string }{
		{devices: "4", name: "cuda", want: "cuda:0"},
		{devices: "4", rank: "2", slurm: "1", name: "cuda", want: "cuda:2"},
		{devices: "4", slurm: "1", name: "cuda", want: "cuda:1"},
		{devices: "4", rank: "2", name: "cuda:3", want: "cuda:3"},
		{devices: "1", visible: "5", rank: "5", name: "cuda", want: "cuda:0"},
		{devices: "2", visible: "4,5", rank: "2", name: "cuda", want: `no CUDA device 2, which LOCAL_RANK asks for: the driver sees 2 (CUDA_VISIBLE_DEVICES is "4,5")`},
		{devices: "2", rank: "one", name: "cuda", want: `LOCAL_RANK is "one"`},
		{devices: "1", name: "cuda:1", want: "no CUDA device 1: the driver sees 1"},
		{devices: "0", name: "cuda", want: "no CUDA device: the NVIDIA driver sees none"},
	} {
		t.Setenv("CUDA_DOUBLE_DEVICES", c.devices)
		t.Setenv("CUDA_VISIBLE_DEVICES", c.visible)
		t.Setenv("LOCAL_RANK", c.rank)
		t.Setenv("SLURM_LOCALID", c.slurm)
		device, err := Open(c.name)
		if err != nil {
			check.ErrorContains(t, err, c.want)
			continue
		}
		check.Equal(t, device.Name(), c.want)
		check.NoError(t, device.Close())
	}
}

func TestCUDAOutOfMemory(t *testing.T) {
	t.Setenv("CUDA_DOUBLE_MEMORY", "1000000")
	device, err := Open("cuda:0")
	check.NoError(t, err)
	_, err = device.Alloc(2 << 30)
	check.ErrorContains(t, err, "out of pinned host memory: 2147483648 bytes", "Options.BatchSize")
	_, err = device.AllocPictures(Pictures{Rows: 10, Height: 100, Width: 100, Channels: 3, DType: "float32"})
	check.ErrorContains(t, err, "cuda:0", "out of GPU memory: 1200000 bytes", "Options.BatchSize")
	check.NoError(t, device.Close()) // which fails if either has leaked
}
