//go:build cgo

package libshardctl

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

const (
	// A worker gets as many calls at a time as it can answer in groupTime, so that a round trip counts for little.
	groupTime    = 2 * time.Millisecond
	largestGroup = 64
	headerBytes  = 8 // a message's length
)

var errWorkerEnded = errors.New("a worker that runs your functions has ended, at this sample or one beside it")

// workerPool hands calls to Python's workers, which python/shardctl/_workers.py starts. Nothing passes the interpreter of
// the training loop, whose lock would be the limit.
type workerPool struct {
	calls   chan *call
	wanted  atomic.Pointer[context.Context] // until it ends, calls are still of use
	alive   atomic.Int64
	serving sync.WaitGroup

	mu          sync.Mutex
	connections []*net.UnixConn
}

type call struct {
	function int
	seed     uint64
	argument any
	result   any
	err      error
	done     chan struct{}
}

func newWorkerPool() *workerPool { return &workerPool{calls: make(chan *call, 4096)} }

// add takes over the descriptor of a worker's socket. Python keeps the memory until the pool is closed.
func (p *workerPool) add(descriptor, address uintptr, size int) error {
	file := os.NewFile(descriptor, "socket")
	connection, err := net.FileConn(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("connecting to a worker: %w", err)
	}
	w := &worker{connection: connection, wire: wire{memory: unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size)}}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.connections = append(p.connections, connection.(*net.UnixConn))
	p.alive.Add(1)
	p.serving.Go(func() { p.serve(w) })
	return nil
}

// call waits for a function's result.
func (p *workerPool) call(function int, seed uint64, argument any) (any, error) {
	c := &call{function: function, seed: seed, argument: argument, done: make(chan struct{})}
	p.calls <- c
	<-c.done
	return c.result, c.err
}

// serve ends with its worker. The last one stays to fail the calls that still come.
func (p *workerPool) serve(w *worker) {
	var group []*call
	var failure error
	for size := 1; ; {
		group = p.take(group[:0], size)
		if len(group) == 0 {
			return
		}
		began, err := time.Now(), failure
		if err == nil {
			err = (*p.wanted.Load()).Err()
		}
		isLeaving := false
		if err == nil {
			failure = routine.Recover(func() error { return w.answer(group) })
			if failure != nil {
				failure = fmt.Errorf("%w: %w", output.ErrFatal, failure)
				err, isLeaving = failure, p.alive.Add(-1) > 0
			}
			size = int(min(max(1, groupTime*time.Duration(len(group))/(time.Since(began)+1)), largestGroup))
		}
		for _, c := range group {
			if err != nil {
				c.err = err
			}
			close(c.done)
		}
		clear(group)
		if isLeaving {
			return
		}
	}
}

// take waits for one call, and adds this worker's share of those that are waiting.
func (p *workerPool) take(group []*call, most int) []*call {
	first, isOpen := <-p.calls
	if !isOpen {
		return group
	}
	group, most = append(group, first), min(most, 1+len(p.calls)/int(max(1, p.alive.Load())))
	for len(group) < most {
		select {
		case next, isOpen := <-p.calls:
			if !isOpen {
				return group
			}
			group = append(group, next)
		default:
			return group
		}
	}
	return group
}

// disconnect fails the calls under way, so that closing never waits for a function.
func (p *workerPool) disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, connection := range p.connections {
		_ = connection.CloseWrite() // a fork may hold a copy, so Close would not tell the worker
		_ = connection.Close()
	}
	p.connections = nil
}

// close must follow the reader's.
func (p *workerPool) close() {
	p.disconnect()
	close(p.calls)
	p.serving.Wait()
}

type worker struct {
	connection net.Conn
	wire       wire
	message    []byte
}

// answer gives each call its result, or the exception that its function raised.
func (w *worker) answer(group []*call) error {
	requests := make([]any, len(group))
	for i, c := range group {
		requests[i] = []any{c.function, c.seed, c.argument}
	}
	replies, err := w.exchange(requests)
	if err != nil {
		return err
	}
	for i, each := range replies.([]any) {
		reply := each.([]any)
		if len(reply) == 1 {
			group[i].result = reply[0]
			continue
		}
		raised := &output.Raised{Summary: reply[0].(string), Traceback: reply[1].(string)}
		for _, name := range reply[2:] {
			raised.Types = append(raised.Types, name.(string))
		}
		group[i].err = raised
	}
	return nil
}

func (w *worker) exchange(request any) (_ any, err error) {
	w.wire.wanted = 0
	if w.message, err = w.wire.pack(append(w.message[:0], make([]byte, headerBytes)...), request); err != nil {
		return nil, err
	}
	binary.LittleEndian.PutUint64(w.message, uint64(len(w.message)-headerBytes))
	if _, err = w.connection.Write(w.message); err == nil {
		err = w.read(headerBytes)
	}
	if err == nil {
		err = w.read(int(binary.LittleEndian.Uint64(w.message)))
	}
	if err != nil {
		return nil, errWorkerEnded
	}
	return w.wire.unpack(w.message)
}

func (w *worker) read(size int) error {
	w.message = slices.Grow(w.message[:0], size)[:size]
	_, err := io.ReadFull(w.connection, w.message)
	return err
}
