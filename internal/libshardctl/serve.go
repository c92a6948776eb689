//go:build cgo

package libshardctl

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/writer"
)

// request is any of Python's. ID names a reader or a writer; Python chooses it, so that it can close one whose opening
// was interrupted.
type request struct {
	Op, Location string
	ID           int64
	Reader       reader.Options
	Functions    []function
	Unstacked    bool
	InProcess    bool // says that the workers are threads
	Worker       struct {
		Socket, Address uintptr
		Size            int
	}
	Kept        []string // the fields that come as they are stored too
	Writer      writer.Options
	Compute     computeRequest
	State       json.RawMessage
	Environment map[string]string
	Arguments   []string // of the Python package, for messages to name
	Epoch       int
}

// object is a reader or a writer. Its lock keeps a request from overtaking an interrupted one.
type object struct {
	sync.Mutex
	loader      *loader
	workers     atomic.Pointer[workerPool]
	writer      *groupWriter
	computation computation
	writing     context.Context
	stopWriting context.CancelFunc
}

var objects sync.Map

const mostCountedAtOnce = 1 << 22

func serve(ctx context.Context, message, payload []byte) (any, error) {
	var req request
	decoder := json.NewDecoder(bytes.NewReader(message))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&req); err != nil {
		return nil, fmt.Errorf("%w: %w", reader.ErrOptions, err)
	}
	if req.Environment != nil {
		adoptEnvironment(req.Environment)
		setting.Use(setting.InPython(req.Arguments))
	}
	switch req.Op { // these must not wait for the object's lock
	case "place":
		rank, world, err := machine.RankFromEnv()
		return []int{rank, world}, err
	case "cores":
		return machine.Read().CoresPerRank(), nil
	}
	found, _ := objects.LoadOrStore(req.ID, &object{})
	o := found.(*object)
	if workers := o.workers.Load(); workers != nil && req.Op == "close" {
		workers.disconnect() // the request that has the lock may be waiting for one
	}
	o.Lock()
	defer o.Unlock()
	switch req.Op {
	case "add_worker":
		return nil, o.workers.Load().add(req.Worker.Socket, req.Worker.Address, req.Worker.Size)
	case "open":
		return o.open(ctx, &req)
	case "next":
		return o.loader.next(ctx)
	case "move":
		return o.loader.move(req.State, req.Epoch)
	case "steps":
		left, perEpoch, err := o.loader.reader.CountSteps(ctx)
		return []int{left, perEpoch}, err
	case "samples":
		return o.loader.reader.Len(), nil
	case "stats":
		return o.loader.reader.Stats(), nil
	case "create", "write", "commit", "compute":
		return o.write(ctx, &req, payload)
	case "close":
		objects.Delete(req.ID)
		if workers := o.workers.Swap(nil); workers != nil {
			defer workers.close()
		}
		o.computation.close()
		if o.writer != nil {
			o.writer.abort(o.stopWriting)
		}
		if o.loader != nil {
			return nil, o.loader.close()
		}
		return nil, nil
	}
	return nil, errors.New("unknown request " + req.Op)
}

// adoptEnvironment catches up with os.environ. Go copied the environment once, when the library was loaded.
func adoptEnvironment(current map[string]string) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if _, isSet := current[name]; !isSet && isSetting(name) {
			_ = os.Unsetenv(name) // the name came from the environment, so it is valid
		}
	}
	for name, value := range current {
		if old, isSet := os.LookupEnv(name); isSetting(name) && (!isSet || old != value) {
			_ = os.Setenv(name, value) // likewise
		}
	}
}

var isSetting = regexp.MustCompile(`^((AWS|AZURE|GOOGLE|HF|HUGGING_FACE|SHARDCTL|SLURM)_.*|STORAGE_EMULATOR_HOST|(LOCAL_)?(RANK|WORLD_SIZE)|CUDA_VISIBLE_DEVICES|HOME|XDG_CACHE_HOME)$`).MatchString

func (o *object) open(ctx context.Context, req *request) (any, error) {
	req.Reader.Logger = logger
	req.Reader.External = output.External{Unstacked: req.Unstacked, CollatesInOrder: req.InProcess, UnpacksJSON: true, KeepsStored: req.Kept != nil}
	req.Reader.External.Prepare = func(samples []output.Sample) any { return packAhead(samples, &req.Reader) }
	if o.loader != nil { // the same workers go on with another source
		if err := o.loader.close(); err != nil {
			return nil, err
		}
		o.loader = nil
	}
	if len(req.Functions) > 0 {
		o.workers.CompareAndSwap(nil, newWorkerPool())
		connect(o.workers.Load(), req.Functions, &req.Reader)
	}
	r, err := reader.Open(ctx, req.Location, req.Reader)
	if err != nil {
		return nil, err
	}
	o.loader = &loader{reader: r, opts: &req.Reader, kept: req.Kept, gpu: -1}
	if number, isCUDA := strings.CutPrefix(r.Device(), "cuda:"); isCUDA {
		o.loader.gpu, err = strconv.Atoi(number)
	}
	counting, cancel := context.WithCancel(ctx)
	defer cancel()
	if r.Len() > mostCountedAtOnce { // then only steps that need no planning are counted now
		cancel()
	}
	_, steps, _ := r.CountSteps(counting)
	return map[string]any{
		"samples": r.Len(), "steps": steps, "classes": r.Classes(), "fields": r.Fields(), "device": r.Device(), "position": o.loader.position(), "state_keys": supply.StateKeys(),
	}, err
}

// write gives the whole dataset up if it is interrupted, as nobody could tell whether the sample is in it.
func (o *object) write(ctx context.Context, req *request, payload []byte) (_ any, err error) {
	if o.writing == nil {
		o.writing, o.stopWriting = context.WithCancel(context.Background())
	}
	defer context.AfterFunc(ctx, o.stopWriting)()
	switch req.Op {
	case "compute":
		return o.computation.serve(o.writing, req, payload)
	case "create":
		req.Writer.Logger = logger
		created, err := writer.Create(o.writing, req.Location, req.Writer)
		if err == nil {
			o.writer = &groupWriter{Writer: created, isAppending: req.Writer.Append && !req.Writer.RepeatKeys}
		}
		return nil, err
	case "commit":
		return o.writer.commit()
	}
	return nil, o.writer.write(payload)
}

// tryWrite is the request write, for a sample that needs no waiting and has no fault.
func tryWrite(id int64, payload []byte) bool {
	found, isOpen := objects.Load(id)
	if !isOpen || !found.(*object).TryLock() {
		return false
	}
	o := found.(*object)
	defer o.Unlock()
	return o.writing.Err() == nil && o.writer.tryAdd(payload)
}
