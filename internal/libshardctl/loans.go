package libshardctl

/*
#include <stdlib.h>
#include "dlpack.h"
*/
import "C"

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unsafe"

	"github.com/shardctl/shardctl/reader"
)

// loans retains each tensor for as long as Python holds it.
var loans loanBook

type loanBook struct {
	mu        sync.Mutex
	open      []loan
	isWatched bool
}

type loan struct {
	reader.Tensor
	lent    *C.lent_tensor
	isOnGPU bool
}

// lend takes the number of the GPU, or -1 for the host.
func (b *loanBook) lend(batch *reader.Batch, gpu int) map[string]any {
	b.mu.Lock()
	defer b.mu.Unlock()
	replies := map[string]any{}
	for name, tensor := range batch.Tensors {
		lent := describe(tensor, gpu)
		tensor.Retain()
		b.open = append(b.open, loan{tensor, lent, gpu >= 0})
		replies[name] = map[string]any{
			"dlpack": uint64(uintptr(unsafe.Pointer(lent))), "address": uint64(tensor.Pointer), "dtype": tensor.DType, "shape": tensor.Shape,
		}
	}
	b.watch()
	return replies
}

// typeCodes are DLPack's, by a type's name without its bits.
var typeCodes = map[string]C.uint8_t{"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}

func describe(tensor reader.Tensor, gpu int) *C.lent_tensor {
	const cpuDevice, cudaDevice = 1, 2
	dimensions := len(tensor.Shape)
	lent := C.shardctl_new_tensor(C.int(dimensions))
	lent.data, lent.device_type = C.uintptr_t(tensor.Pointer), cpuDevice
	if gpu >= 0 {
		lent.device_type, lent.device_id = cudaDevice, C.int32_t(gpu)
	}
	kind := strings.TrimRightFunc(tensor.DType, unicode.IsDigit)
	bits, _ := strconv.Atoi(tensor.DType[len(kind):]) // bool has none
	lent.type_code, lent.type_bits = typeCodes[kind], C.uint8_t(max(8, bits))
	shape, strides, stride := unsafe.Slice(lent.shape, dimensions), unsafe.Slice(lent.strides, dimensions), 1
	for i, size := range slices.Backward(tensor.Shape) {
		shape[i], strides[i] = C.int64_t(size), C.int64_t(stride)
		stride *= size
	}
	return lent
}

func (b *loanBook) handOver(tensor unsafe.Pointer, stream uintptr) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open[slices.IndexFunc(b.open, func(l loan) bool { return unsafe.Pointer(l.lent) == tensor })].HandOver(stream)
}

// watch collects by the clock too, for tensors that Python drops after its last call. It leaves a GPU's alone: releasing
// one records an event on the loop's stream, which at an arbitrary moment may be capturing a graph.
func (b *loanBook) watch() {
	if !b.isWatched && slices.ContainsFunc(b.open, func(l loan) bool { return !l.isOnGPU }) {
		b.isWatched = true
		time.AfterFunc(time.Second, func() {
			b.collect(false)
			b.mu.Lock()
			defer b.mu.Unlock()
			b.isWatched = false
			b.watch()
		})
	}
}

// collect releases the tensors that Python has dropped.
func (b *loanBook) collect(onGPUsToo bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open = slices.DeleteFunc(b.open, func(l loan) bool {
		if (l.isOnGPU && !onGPUsToo) || C.shardctl_is_returned(l.lent) == 0 {
			return false
		}
		C.free(unsafe.Pointer(l.lent))
		l.Release()
		return true
	})
}
