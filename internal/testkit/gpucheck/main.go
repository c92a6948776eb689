//go:build cuda

// Command gpucheck is the part of "make gpu-check" that needs no Python: it compares the kernels with the host, and the
// rate of uploads with that of a bare copy.
package main

/*
#include <cuda.h>
*/
import "C"

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/shardctl/shardctl/gpuupload"
)

var mean, std = [3]float32{0.485, 0.456, 0.406}, [3]float32{0.229, 0.224, 0.225}

func main() {
	name, batch := flag.String("device", "cuda", "the GPU"), flag.Int("batch", 256, "pictures in a batch")
	steps := flag.Int("steps", 200, "batches in each measurement, and pictures in each comparison")
	flag.Parse()
	log.SetFlags(0)
	device, err := gpuupload.Open(*name)
	if err == nil {
		err = errors.Join(compareKernel(device), comparePixels(device, *steps), compareRates(device, *batch, *steps), device.Close())
	}
	if err != nil {
		log.Fatal("FAILED: ", err)
	}
}

func compareKernel(device gpuupload.Device) error {
	host, err := gpuupload.Open("cpu")
	if err != nil {
		return err
	}
	count := 0
	for _, dtype := range []string{"uint8", "float32", "float16", "bfloat16"} {
		for kind := range 8 {
			for _, width := range []int{1, 31, 224, 1025} {
				p := gpuupload.Pictures{Rows: 5, Height: 37, Width: width, Channels: 1 + kind&2, DType: dtype, ChannelsFirst: kind&1 == 1, Erasures: 2}
				if kind >= 4 && dtype == "uint8" {
					continue
				} else if kind >= 4 {
					p.Mean, p.Std = mean, std
				}
				got, gpuErr := convert(device, p)
				want, hostErr := convert(host, p)
				if err := cmp.Or(gpuErr, hostErr); err != nil {
					return err
				}
				count++
				if !bytes.Equal(got, want) {
					return fmt.Errorf("the kernel's values differ from the host's for %+v", p)
				}
			}
		}
	}
	fmt.Printf("kernel: the host's values, bit for bit, in %d conversions on %s\n", count, device.Name())
	return nil
}

func convert(device gpuupload.Device, p gpuupload.Pictures) ([]byte, error) {
	buffer, err := filled(device, p)
	if err != nil {
		return nil, err
	}
	err = buffer.Upload(len(buffer.Host()))
	result, resultErr := buffer.Result()
	result = bytes.Clone(result)
	return result, errors.Join(err, resultErr, buffer.Free())
}

func filled(device gpuupload.Device, p gpuupload.Pictures) (gpuupload.PictureBuffer, error) {
	buffer, err := device.AllocPictures(p)
	if err != nil {
		return nil, err
	}
	_, _ = rand.NewChaCha8([32]byte{}).Read(buffer.Host()) // it cannot fail
	for row := range p.Rows {
		buffer.Filled(row, row%2 == 1)
		for number := range min(row, p.Erasures) {
			box := gpuupload.Erasure{Y: int32(9 * number), Width: int32(p.Width+1) / 2, Height: 20, Value: [3]float32{-1, 0.3, 300}, NoiseSeed: uint32(row % 3), IsOneColor: row == 4}
			if err := gpuupload.Erase(buffer, row, number, box); err != nil {
				return nil, errors.Join(err, buffer.Free())
			}
		}
	}
	return buffer, nil
}

func compareRates(device gpuupload.Device, batch, steps int) error {
	const target = 0.9
	p := gpuupload.Pictures{Rows: batch, Height: 224, Width: 224, Channels: 3, DType: "bfloat16", Mean: mean, Std: std}
	size := p.Rows * p.RowBytes()
	ours, err := timeUploads(device, p, steps)
	if err != nil {
		return err
	}
	bare, err := timeBareCopies(device, size, steps)
	if err != nil {
		return err
	}
	gigabytes, share, verdict := float64(size*steps)/1e9, bare.Seconds()/ours.Seconds(), "met"
	if share < target {
		verdict = "MISSED"
	}
	fmt.Printf("upload: %.2f GB/s with the kernel, %.2f GB/s for a bare pinned copy: %.1f%% (target 90%%: %s)\n",
		gigabytes/ours.Seconds(), gigabytes/bare.Seconds(), 100*share, verdict)
	return nil
}

// fastest leaves out the first try's warming up, and other programs' bursts.
func fastest(try func() error) (best time.Duration, err error) {
	for range 3 {
		began := time.Now()
		if err := try(); err != nil {
			return 0, err
		}
		took := time.Since(began)
		best = min(took, cmp.Or(best, took))
	}
	return best, nil
}

func timeUploads(device gpuupload.Device, p gpuupload.Pictures, steps int) (_ time.Duration, err error) {
	var ring [3]gpuupload.Buffer
	for i := range ring {
		if ring[i], err = filled(device, p); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, ring[i].Free()) }()
	}
	return fastest(func() (err error) {
		for step := 0; step < steps && err == nil; step++ {
			buffer := ring[step%len(ring)]
			err = errors.Join(buffer.Recycle(), buffer.Upload(len(buffer.Host())))
		}
		return errors.Join(err, ring[(steps-1)%len(ring)].Wait())
	})
}

// timeBareCopies uses nothing of gpuupload but the device's name.
func timeBareCopies(device gpuupload.Device, size, steps int) (_ time.Duration, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ordinal, err := strconv.Atoi(strings.TrimPrefix(device.Name(), "cuda:"))
	if err != nil {
		return 0, fmt.Errorf("%s is not a GPU", device.Name())
	}
	gpu, err := cu.GetDevice(ordinal)
	if err != nil {
		return 0, err
	}
	context, err := gpu.RetainPrimaryCtx()
	if err = cmp.Or(err, cu.PushCurrentCtx(context)); err != nil {
		return 0, err
	}
	var pinned unsafe.Pointer
	if code := C.cuMemHostAlloc(&pinned, C.size_t(size), 0); code != C.CUDA_SUCCESS { //nolint:gocritic // of what cgo generates
		return 0, fmt.Errorf("no pinned memory (error %d)", code)
	}
	target, err := cu.MemAlloc(int64(size))
	if err != nil {
		return 0, err
	}
	best, err := fastest(func() (err error) {
		for step := 0; step < steps && err == nil; step++ {
			err = cu.MemcpyHtoDAsync(target, pinned, int64(size), cu.NoStream)
		}
		return errors.Join(err, cu.NoStream.Synchronize())
	})
	err = errors.Join(err, cu.MemFree(target), cu.MemFreeHost(pinned))
	_, popErr := cu.PopCurrentCtx()
	return best, errors.Join(err, popErr, gpu.ReleasePrimaryCtx())
}
