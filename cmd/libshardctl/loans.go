package main

/*
#include <stdlib.h>
#include "dlpack.h"
*/
import "C"

import (
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/shardctl/shardctl/reader"
)

// loans keeps each batch for as long as Python holds one of its tensors.
var loans loanBook

type loanBook struct {
	mu        sync.Mutex
	open      []loan
	isWatched bool
}

type loan struct {
	batch  *reader.Batch
	tensor *C.lent_tensor
}

type tensorReply struct {
	DLPack  uintptr `json:"dlpack"`
	Address uintptr `json:"address"` // on the host
	DType   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
}

func (b *loanBook) lend(batch *reader.Batch, gpu int) map[string]tensorReply {
	b.mu.Lock()
	defer b.mu.Unlock()
	replies := map[string]tensorReply{}
	for name, tensor := range batch.Tensors {
		batch.Retain()
		lent := describe(tensor, gpu)
		b.open = append(b.open, loan{batch, lent})
		replies[name] = tensorReply{uintptr(unsafe.Pointer(lent)), uintptr(unsafe.Pointer(&tensor.Data[0])), tensor.DType, tensor.Shape}
	}
	b.watch()
	return replies
}

// describe takes the number of the GPU, or -1 for the host.
func describe(tensor reader.Tensor, gpu int) *C.lent_tensor {
	const cpuDevice, cudaDevice = 1, 2
	types := map[string][2]C.uint8_t{"int64": {0, 64}, "uint8": {1, 8}, "float32": {2, 32}}
	lent := C.shardctl_new_tensor()
	lent.data, lent.device_type, lent.dimensions = C.uintptr_t(tensor.Pointer), cpuDevice, C.int32_t(len(tensor.Shape))
	if lent.type_code, lent.type_bits = types[tensor.DType][0], types[tensor.DType][1]; gpu >= 0 {
		lent.device_type, lent.device_id = cudaDevice, C.int32_t(gpu)
	}
	step := 1
	for i, size := range slices.Backward(tensor.Shape) {
		lent.sizes[i], lent.steps[i] = C.int64_t(size), C.int64_t(step)
		step *= size
	}
	return lent
}

// watch collects by the clock too, for tensors that Python drops after its last call.
func (b *loanBook) watch() {
	if len(b.open) > 0 && !b.isWatched {
		b.isWatched = true
		time.AfterFunc(time.Second, func() {
			b.collect()
			b.mu.Lock()
			defer b.mu.Unlock()
			b.isWatched = false
			b.watch()
		})
	}
}

func (b *loanBook) collect() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open = slices.DeleteFunc(b.open, func(l loan) bool {
		if C.shardctl_is_returned(l.tensor) == 0 {
			return false
		}
		C.free(unsafe.Pointer(l.tensor))
		l.batch.Release()
		return true
	})
}
