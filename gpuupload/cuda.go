//go:build cuda

package gpuupload

/*
#include <cuda.h>
*/
import "C"

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/sys/setting"

	"gorgonia.org/cu"
)

//go:embed kernel/convert.ptx
var kernelPTX string

// cudaDevice uses the device's primary context, which PyTorch and the CUDA runtime use too. It avoids cu.Ctx, whose
// finalizer would destroy that context.
type cudaDevice struct {
	ordinal int
	device  cu.Device
	context cu.CUContext
	// Kernels have a stream of their own, so that one batch is copied while the one before is converted.
	copies, kernels cu.Stream
	module          cu.Module
	kernel          cu.Function
	users           atomic.Int64 // the opener, and each buffer
	closing         sync.Once
}

func openCUDA(ordinal int) (Device, error) {
	count, err := cu.NumDevices()
	switch {
	case errors.Is(err, cu.SharedObjectInitFailed):
		return nil, errors.New("no NVIDIA driver: libcuda.so.1 was not found")
	case errors.Is(err, cu.NoDevice) || (err == nil && count == 0):
		return nil, errors.New("no CUDA device: the NVIDIA driver sees none" + visibleDevices())
	case err != nil:
		return nil, fmt.Errorf("starting the NVIDIA driver: %w", explain(err))
	case ordinal == ofThisRank:
		if ordinal, err = ordinalOfRank(count); err != nil {
			return nil, err
		}
	case ordinal >= count:
		return nil, fmt.Errorf("no CUDA device %d: the driver sees %d%s", ordinal, count, visibleDevices())
	}
	d := &cudaDevice{ordinal: ordinal}
	if d.device, err = cu.GetDevice(ordinal); err == nil {
		d.context, err = d.device.RetainPrimaryCtx()
	}
	if err != nil {
		return nil, fmt.Errorf("opening CUDA device %d: %w", ordinal, explain(err))
	}
	d.users.Store(1)
	if err := d.Do("preparing the device", d.prepare); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func visibleDevices() string {
	if list, isSet := os.LookupEnv("CUDA_VISIBLE_DEVICES"); isSet {
		return fmt.Sprintf(" (CUDA_VISIBLE_DEVICES is %q)", list)
	}
	return ""
}

func ordinalOfRank(count int) (int, error) {
	name := "LOCAL_RANK"
	if os.Getenv(name) == "" {
		name = "SLURM_LOCALID"
	}
	text := os.Getenv(name)
	rank, err := strconv.ParseUint(text, 10, 16)
	switch {
	case text == "":
		return 0, nil
	case err != nil:
		return 0, setting.Errorf("%s is %q, which is not the number of a GPU (or pass {device cuda:N})", name, text)
	case count == 1 && visibleDevices() != "": // the launcher shows each rank its own
		return 0, nil
	case int(rank) >= count:
		return 0, fmt.Errorf("no CUDA device %d, which %s asks for: the driver sees %d%s", rank, name, count, visibleDevices())
	}
	return int(rank), nil
}

func (d *cudaDevice) prepare() (err error) {
	// The driver clamps this to its highest priority. The model's kernels would otherwise hold ours up.
	const urgent = -100
	if d.copies, err = cu.MakeStream(cu.NonBlocking); err != nil {
		return err
	}
	if d.kernels, err = cu.MakeStreamWithPriority(urgent, cu.NonBlocking); err != nil {
		return err
	}
	// Loading may wait for the whole device, so it is done now and not beside a running model.
	if d.module, err = cu.LoadData(kernelPTX); err != nil {
		return err
	}
	d.kernel, err = d.module.Function("convert")
	return err
}

// Do is also for internal/gpudecode. It makes calls with the context current. That is a property of the thread, which the caller may use for a context
// of its own, so it is put back afterwards. So is the thread's capture mode: by default, allocating or waiting here
// would spoil a CUDA graph that the model is capturing meanwhile.
func (d *cudaDevice) Do(what string, calls func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cu.PushCurrentCtx(d.context)
	if err == nil {
		mode := C.CUstreamCaptureMode(C.CU_STREAM_CAPTURE_MODE_RELAXED)
		if err = asError(C.cuThreadExchangeStreamCaptureMode(&mode)); err == nil {
			err = errors.Join(explain(calls()), asError(C.cuThreadExchangeStreamCaptureMode(&mode)))
		}
		_, popErr := cu.PopCurrentCtx()
		err = errors.Join(err, popErr)
	}
	if err != nil {
		return fmt.Errorf("%s: %s: %w", d.Name(), what, err)
	}
	return nil
}

// asError gives a driver's code the type that cu has for it, and does not export.
func asError(code C.CUresult) error {
	if code == C.CUDA_SUCCESS {
		return nil
	}
	return codeLike(cu.Success, int(code))
}

func codeLike[T ~int](_ T, code int) T { return T(code) }

// explain spells out the failures of an installation, which cu knows only by number.
func explain(err error) error {
	for code, meaning := range map[C.CUresult]string{
		C.CUDA_ERROR_STUB_LIBRARY:                   "libcuda.so.1 is the toolkit's stub and not a driver: take its folder out of LD_LIBRARY_PATH",
		C.CUDA_ERROR_DEVICE_UNAVAILABLE:             "the GPU is taken by another process",
		C.CUDA_ERROR_JIT_COMPILER_NOT_FOUND:         "the driver's libnvidia-ptxjitcompiler.so.1 was not found",
		C.CUDA_ERROR_JIT_COMPILATION_DISABLED:       "the kernel is PTX, which CUDA_DISABLE_PTX_JIT forbids",
		C.CUDA_ERROR_SYSTEM_NOT_READY:               "the system is not ready: is nvidia-fabricmanager running?",
		C.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:         "libcuda.so.1 and the kernel module are of different versions",
		C.CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: "this GPU cannot use the forward-compatible libcuda.so.1",
	} {
		if errors.Is(err, asError(code)) {
			return fmt.Errorf("%s (error %d)", meaning, code)
		}
	}
	return err
}

func (*cudaDevice) isDevice()      {}
func (d *cudaDevice) Name() string { return "cuda:" + strconv.Itoa(d.ordinal) }

func (d *cudaDevice) Close() (err error) {
	d.closing.Do(func() { err = d.leave() })
	return err
}

func (d *cudaDevice) leave() error {
	if d.users.Add(-1) > 0 {
		return nil
	}
	err := d.Do("closing the device", func() (err error) {
		for _, stream := range []*cu.Stream{&d.copies, &d.kernels} {
			if *stream != cu.NoStream {
				err = errors.Join(err, stream.Destroy())
			}
		}
		if d.module != (cu.Module{}) {
			err = errors.Join(err, d.module.Unload())
		}
		return err
	})
	return errors.Join(err, d.device.ReleasePrimaryCtx())
}
