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
	"runtime"
	"runtime/cgo"
	"time"
	"unsafe"

	"github.com/tinylib/msgp/msgp"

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
	pinner runtime.Pinner // of its latest reply
}

// openReply is a map that lacks only its logs. A batch is packed as one, so that nothing has to copy it.
type openReply []byte

func beginReply(buffer []byte, name string) []byte {
	return msgp.AppendString(msgp.AppendMapHeader(buffer[:0], 2), name)
}

func newReply(name string, value any) openReply {
	packed, err := new(wire).pack(beginReply(nil, name), value)
	if err != nil {
		return failure(err)
	}
	return openReply(packed)
}

func failure(err error) openReply {
	raised, _ := errors.AsType[*output.Raised](err)
	return newReply("failure", map[string]any{"error": err.Error(), "kind": kindOf(err), "raised": raised})
}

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
	var reply openReply
	select {
	case <-t.done:
		reply, _ = t.result.(openReply)
		if t.err != nil {
			reply = failure(t.err)
		} else if reply == nil {
			reply = newReply("result", t.result)
		}
	case <-time.After(time.Duration(milliseconds) * time.Millisecond):
		reply = newReply("running", true)
	}
	packed, _ := new(wire).pack(msgp.AppendString(reply, "logs"), logs.take()) // texts can always be packed
	t.pinner.Unpin()
	t.pinner.Pin(&packed[0])
	*size = C.size_t(len(packed))
	return unsafe.Pointer(&packed[0])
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
	t.pinner.Unpin()
	cgo.Handle(handle).Delete()
}

// shardctlTryWrite spares most samples the cost of a task. It returns 0 if it has done nothing.
//
//export shardctlTryWrite
func shardctlTryWrite(id C.int64_t, data unsafe.Pointer, size C.size_t) (isDone C.int) {
	_ = routine.Recover(func() error { // the task meets a failure again
		if tryWrite(int64(id), unsafe.Slice((*byte)(data), size)) {
			isDone = 1
		}
		return nil
	})
	return isDone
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
