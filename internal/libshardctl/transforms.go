//go:build cgo

package libshardctl

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/picture"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/reader"
)

// sharedBytes holds the largest picture that is decoded. Only the pages that are used take up memory.
const sharedBytes = 1 << 29

// transformedPicture is a picture whose transform ends in Python, after those steps.
type transformedPicture struct{ Name, Steps string }

// transformPool hands decoded pictures to the processes. Pixels travel in shared memory, and never pass the interpreter
// of the training loop, whose lock would be the limit. python/shardctl/_processes.py is the other side.
type transformPool struct {
	all  []*transformProcess
	idle chan *transformProcess
	// failure is set once a process has ended. It fails the loop, since the samples that were then skipped are not bad.
	failure atomic.Pointer[error]
	// spare holds the memory of results that have been delivered. Fresh memory costs more than copying a picture does.
	spare sync.Pool
}

type transformProcess struct {
	socket   *os.File
	replies  *bufio.Reader
	memory   []byte
	decoders map[int]*decode.Decoder // by the picture's number
}

// transformed is a transform's result. Python is sent the layout, which says how to make its tensors of the array.
type transformed struct {
	array  reader.Array
	layout string
	field  string // that held the picture
}

// connect adds two stages for each picture, after the user's own, whose filters may spare the work.
func (p *transformPool) connect(pictures []transformedPicture, opts *reader.Options) error {
	p.idle = make(chan *transformProcess, len(p.all))
	for _, process := range p.all {
		p.idle <- process
	}
	for number, each := range pictures {
		steps, err := decode.ParseSteps(each.Steps)
		if err != nil {
			return fmt.Errorf("%w: %w", reader.ErrOptions, err)
		}
		run := func(sample reader.Sample, rng *rand.Rand) (transformed, error) {
			return p.transform(number, steps, &sample, rng)
		}
		arrayOf := func(result transformed, _ *rand.Rand) (reader.Array, error) { return result.array, nil }
		opts.Stages = append(opts.Stages, reader.Map("", each.Name+".layout", run), reader.Map(each.Name+".layout", each.Name, arrayOf))
		if !opts.Decode && opts.Decoders[dataset.ClassField] == nil { // a picture always comes with its class as a number
			opts.Decoders[dataset.ClassField] = func(text []byte) (any, error) { return strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64) }
		}
	}
	return nil
}

// add prepares for a process that Python is about to fork. It returns the shared memory's address and size, our end of
// a connection, which the process must close, and the other end, which is Python's.
func (p *transformPool) add() (any, error) {
	memory, err := syscall.Mmap(-1, 0, sharedBytes, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED|syscall.MAP_ANON|syscall.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("sharing memory with a process for the transform: %w", err)
	}
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("connecting to a process for the transform: %w", err), syscall.Munmap(memory))
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	socket := os.NewFile(uintptr(ends[0]), "socket")
	p.all = append(p.all, &transformProcess{socket, bufio.NewReader(socket), memory, map[int]*decode.Decoder{}})
	return []any{uint64(uintptr(unsafe.Pointer(&memory[0]))), sharedBytes, ends[0], ends[1]}, nil
}

func (p *transformPool) transform(number int, steps *decode.Steps, sample *reader.Sample, rng *rand.Rand) (result transformed, err error) {
	file, err := picture.FileOf(sample.Sample, steps)
	if err != nil {
		return result, err
	}
	process := <-p.idle
	defer func() { p.idle <- process }()
	if process.decoders[number] == nil {
		process.decoders[number] = decode.NewDecoder(steps, logger)
	}
	shape, err := steps.ShapeOf(file.Data)
	if err == nil {
		err = process.decoders[number].Decode(process.memory[:steps.Bytes(shape)], shape, file.Data, seeded.New(rng.Uint64()))
	}
	if err != nil {
		return result, output.InField(file.Name, err)
	}

	var reply struct {
		Failure, Layout, DType string
		Shape                  []int
		Bytes                  int
	}
	if err := process.ask([]any{number, shape.Width, shape.Height, steps.Channels(), rng.Uint64()}, &reply); err != nil {
		err = fmt.Errorf("a process of the transform ended on sample %q or before it (it crashed, or was killed for lack of memory): %w", sample.Key, err)
		p.failure.CompareAndSwap(nil, &err)
		return result, err
	}
	if reply.Failure != "" {
		return result, errors.New("the transform failed: " + reply.Failure)
	}
	var data []byte
	if spare, ok := p.spare.Get().(*[]byte); ok {
		data = *spare
	}
	// The reader pads arrays along their first axis. With one of length 1, it refuses a result of another shape instead.
	array := reader.Array{DType: reply.DType, Shape: append([]int{1}, reply.Shape...), Data: append(data[:0], process.memory[:reply.Bytes]...)}
	return transformed{array, reply.Layout, file.Name}, nil
}

// recycle takes back the memory of results that have been copied for Python. Padding shares that of the valid samples.
func (p *transformPool) recycle(batch *reader.Batch) {
	for row := 0; len(p.all) > 0 && row < len(batch.Valid()); row++ {
		for _, value := range batch.Samples[row].Values {
			if result, is := value.(transformed); is {
				p.spare.Put(&result.array.Data)
			}
		}
	}
}

// ask sends a line of JSON, and reads one.
func (p *transformProcess) ask(request, reply any) error {
	if err := json.NewEncoder(p.socket).Encode(request); err != nil {
		return err
	}
	line, err := p.replies.ReadBytes('\n')
	if err != nil {
		return err
	}
	return json.Unmarshal(line, reply)
}

// close must follow the reader's, which may be decoding into the memory until then.
func (p *transformPool) close() (err error) {
	for _, process := range p.all {
		err = errors.Join(err, process.socket.Close(), syscall.Munmap(process.memory))
	}
	p.all = nil
	return err
}

// isTransformed reports whether a field's picture has been made into a value.
func isTransformed(sample *reader.Sample, field string) bool {
	for _, value := range sample.Values {
		if result, is := value.(transformed); is && result.field == field {
			return true
		}
	}
	return false
}
