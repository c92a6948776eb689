//go:build cuda

package gpudecode

/*
#include <cuda.h>
#include "kernel/task.h"

static CUresult allocate_pinned(void **pointer, size_t size) { return cuMemHostAlloc(pointer, size, 0); }
*/
import "C"

import (
	_ "embed"
	"errors"
	"fmt"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

//go:embed kernel/steps.ptx
var kernelPTX string

// These fail to compile where Go and the kernel disagree.
var (
	_ [C.sizeof_task]byte = [taskBytes]byte{}
	_ [C.LOOK_UP]byte     = [lookUp]byte{}
)

// cudaDevice is gpuupload's, whose Do makes calls with its context current.
type cudaDevice interface {
	Do(what string, calls func() error) error
}

type cudaGPU struct {
	cudaDevice
	library nvjpeg
	module  cu.Module
	kernel  cu.Function
}

func openGPU(device gpuupload.Device) (gpu, error) {
	cuda, isCUDA := device.(cudaDevice)
	if !isCUDA {
		return nil, setting.Errorf("{decode-on gpu} needs {device cuda}")
	}
	g := &cudaGPU{cudaDevice: cuda}
	err := g.Do("preparing to decode", func() (err error) {
		if g.library, err = openNVJPEG(); err != nil {
			return err
		}
		if g.module, err = cu.LoadData(kernelPTX); err != nil {
			return err
		}
		g.kernel, err = g.module.Function("run_tasks")
		return err
	})
	if err != nil {
		return nil, errors.Join(err, g.close())
	}
	return g, nil
}

func (g *cudaGPU) backend() Backend { return g.library.Backend }

func (g *cudaGPU) close() error {
	return g.Do("unloading the decoder", func() (err error) {
		if g.module != (cu.Module{}) {
			err = g.module.Unload()
		}
		if g.library.handle != 0 {
			err = errors.Join(err, g.library.close())
		}
		return err
	})
}

type cudaEngine struct {
	*cudaGPU
	stream  cu.Stream
	done    cu.Event
	decoder *jpegDecoder
	memory  cu.DevicePtr
	staging []byte // pinned
}

func (g *cudaGPU) newEngine(memory int) (engine, error) {
	e := &cudaEngine{cudaGPU: g}
	err := g.Do("preparing to decode", func() (err error) {
		const urgent = -100 // as for gpuupload's kernel
		if e.stream, err = cu.MakeStreamWithPriority(urgent, cu.NonBlocking); err != nil {
			return err
		}
		if e.done, err = cu.MakeEvent(cu.DisableTiming | cu.BlockingSyncEvent); err != nil {
			return err
		}
		if e.decoder, err = g.library.newDecoder(); err != nil {
			return err
		}
		if e.memory, err = cu.MemAlloc(int64(memory)); errors.Is(err, cu.OutOfMemory) {
			return setting.Errorf("%w (lower {gpu-decode-memory})", gpuupload.ErrOutOfMemory)
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, e.close())
	}
	return e, nil
}

func (e *cudaEngine) close() error {
	return e.Do("freeing the decoder", func() error {
		err := e.freeStaging()
		if e.memory != 0 {
			err = errors.Join(err, cu.MemFree(e.memory))
		}
		if e.decoder != nil {
			err = errors.Join(err, e.decoder.close())
		}
		if e.done != (cu.Event{}) {
			err = errors.Join(err, cu.DestroyEvent(&e.done))
		}
		if e.stream != cu.NoStream {
			err = errors.Join(err, e.stream.Destroy())
		}
		return err
	})
}

func (e *cudaEngine) freeStaging() (err error) {
	if e.staging != nil {
		err, e.staging = cu.MemFreeHost(unsafe.Pointer(&e.staging[0])), nil
	}
	return err
}

// growStaging leaves room to spare, since freeing pinned memory can stall the whole GPU.
func (e *cudaEngine) growStaging(size int) error {
	if size <= len(e.staging) {
		return nil
	}
	size = max(size+size/2, 4<<20)
	var pinned unsafe.Pointer
	if err := e.freeStaging(); err != nil {
		return err
	}
	if code := C.allocate_pinned(&pinned, C.size_t(size)); code != C.CUDA_SUCCESS { //nolint:gocritic // of what cgo generates
		return fmt.Errorf("%d bytes of pinned host memory could not be had (error %d)", size, code)
	}
	e.staging = unsafe.Slice((*byte)(pinned), size)
	return nil
}

// wait uses an event, since a wait for the stream itself would spin on a core.
func (e *cudaEngine) wait() error {
	if err := e.done.Record(e.stream); err != nil {
		return err
	}
	return e.done.Synchronize()
}

// render puts what is uploaded at the start of the memory, and then each sample's scratch.
func (e *cudaEngine) render(samples []*Sample, targets []Target) error {
	uploadBytes := 0
	for _, s := range samples {
		uploadBytes += s.uploadBytes()
	}
	scratches, next := make([]address, len(samples)), address(e.memory)+address(uploadBytes)
	for n, s := range samples {
		scratches[n], next = next, next+address(s.scratch)
	}
	return e.Do("decoding pictures", func() error {
		if err := e.refuseUnsupported(samples); err != nil {
			return err
		}
		for _, channels := range []int{3, 1} {
			if err := e.decodeFiles(jpegsOf(samples, scratches, channels)); err != nil {
				return err
			}
		}
		if err := e.growStaging(uploadBytes); err != nil {
			return err
		}
		ends, size := layOut(samples, e.staging, address(e.memory), scratches)
		if size == 0 {
			return nil
		}
		return errors.Join(e.runTasks(ends, size, targets), e.wait())
	})
}

func (e *cudaEngine) refuseUnsupported(samples []*Sample) error {
	for _, s := range samples {
		for _, file := range s.sources {
			if file.jpeg == nil {
				continue
			}
			if err := e.decoder.check(file.jpeg); isFaultOfAFile(err) {
				s.refuse()
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// jpegsOf lists the files that are decoded to so many channels, with their places on the device, and whose each is.
func jpegsOf(samples []*Sample, scratches []address, channels int) (files []source, owners []*Sample) {
	for n, s := range samples {
		for _, file := range s.sources {
			if file.jpeg != nil && file.channels == channels && !s.IsRefused {
				file.at = file.at.resolve(0, scratches[n])
				files, owners = append(files, file), append(owners, s)
			}
		}
	}
	return files, owners
}

// decodeFiles halves a batch that fails until it has found the files at fault, since nvJPEG does not name them.
func (e *cudaEngine) decodeFiles(files []source, owners []*Sample) error {
	if len(files) == 0 {
		return nil
	}
	err := e.decoder.decode(files, e.stream, e.wait)
	switch half := len(files) / 2; {
	case !isFaultOfAFile(err):
		return err
	case half == 0:
		owners[0].refuse()
		return nil
	default:
		if err := e.decodeFiles(files[:half], owners[:half]); err != nil {
			return err
		}
		return e.decodeFiles(files[half:], owners[half:])
	}
}

func (e *cudaEngine) runTasks(ends []int, size int, targets []Target) error {
	if err := cu.MemcpyHtoDAsync(e.memory, unsafe.Pointer(&e.staging[0]), int64(size), e.stream); err != nil {
		return err
	}
	for _, target := range targets {
		if err := target.(interface{ AwaitTarget(cu.Stream) error }).AwaitTarget(e.stream); err != nil {
			return err
		}
	}
	const threads, blocksPerTask = 256, 8
	start := 0
	for _, end := range ends {
		if end > start {
			tasks, blocks := uint64(e.memory)+uint64(start*taskBytes), uint64(blocksPerTask)
			if err := e.kernel.Launch((end-start)*blocksPerTask, 1, 1, threads, 1, 1, 0, e.stream, []unsafe.Pointer{unsafe.Pointer(&tasks), unsafe.Pointer(&blocks)}); err != nil {
				return err
			}
		}
		start = end
	}
	return nil
}

func (s *Sample) refuse() { s.IsRefused, s.tasks, s.rounds = true, s.tasks[:0], s.rounds[:0] }
