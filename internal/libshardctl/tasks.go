// Package libshardctl is the C interface under the Python package, and is private to that package:
// python/shardctl/_native.py is its one caller. cmd/shardctl/library.go makes a shared library of it.
//
// Each request runs as a task that Python polls, so that Ctrl-C is heard while it waits.
package libshardctl

/*
#include <stdint.h>
#include <stdlib.h>
*/
import "C"

import (
	"context"
	"errors"
	"runtime/cgo"
	"sync"
	"time"
	"unsafe"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/writer"
)

type task struct {
	cancel context.CancelFunc
	done   chan struct{}
	result any
	err    error
	reply  unsafe.Pointer // the latest
}

var replyBuffers = sync.Pool{New: func() any { return new([]byte) }}

// shardctlStart takes a request as JSON, and a value that goes with it as MessagePack.
//
//export shardctlStart
func shardctlStart(text *C.char, data unsafe.Pointer, size C.size_t) C.uintptr_t {
	restoreSignalHandlers()
	message, payload := []byte(C.GoString(text)), append([]byte(nil), unsafe.Slice((*byte)(data), size)...)
	ctx, cancel := context.WithCancel(context.Background())
	t := &task{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		routine.GrowStack()
		t.err = routine.Recover(func() (err error) {
			t.result, err = serve(ctx, message, payload)
			return err
		})
	}()
	return C.uintptr_t(cgo.NewHandle(t))
}

// shardctlWait returns a reply as MessagePack, which lasts until the next call for that task.
//
//export shardctlWait
func shardctlWait(handle C.uintptr_t, milliseconds C.int, size *C.size_t) unsafe.Pointer {
	t := cgo.Handle(handle).Value().(*task)
	reply := map[string]any{} // with neither a result nor an error, the task is still running
	select {
	case <-t.done:
		if reply["result"] = t.result; t.err != nil {
			raised, _ := errors.AsType[*output.Raised](t.err)
			reply = map[string]any{"error": t.err.Error(), "kind": kindOf(t.err), "raised": raised}
		}
	case <-time.After(time.Duration(milliseconds) * time.Millisecond):
	}
	reply["logs"] = logs.take()
	buffer := replyBuffers.Get().(*[]byte)
	defer replyBuffers.Put(buffer)
	packed, err := new(wire).pack((*buffer)[:0], reply)
	if err != nil {
		packed, _ = new(wire).pack(nil, map[string]any{"error": err.Error()})
	}
	*buffer = packed
	C.free(t.reply)
	t.reply, *size = C.CBytes(packed), C.size_t(len(packed))
	return t.reply
}

// kindOf chooses the class of Python's exception.
func kindOf(err error) string {
	switch {
	case errors.Is(err, reader.ErrOptions), errors.Is(err, writer.ErrOptions), errors.Is(err, gpuupload.ErrUnknownDevice):
		return "usage"
	case errors.Is(err, gpuupload.ErrOutOfMemory):
		return "gpu_memory"
	case errors.Is(err, errWorkerEnded):
		return "worker_ended"
	}
	return ""
}

// shardctlEnd forgets a task, and cancels it if it is still running.
//
//export shardctlEnd
func shardctlEnd(handle C.uintptr_t) {
	t := cgo.Handle(handle).Value().(*task)
	t.cancel()
	C.free(t.reply)
	cgo.Handle(handle).Delete()
}

// shardctlHandOver makes a CUDA stream wait for a lent tensor. It returns nil, or an error for shardctlFree.
//
//export shardctlHandOver
func shardctlHandOver(tensor unsafe.Pointer, stream C.uintptr_t) *C.char {
	if err := routine.Recover(func() error { return loans.handOver(tensor, uintptr(stream)) }); err != nil {
		return C.CString(err.Error())
	}
	return nil
}

//export shardctlFree
func shardctlFree(text *C.char) { C.free(unsafe.Pointer(text)) }
