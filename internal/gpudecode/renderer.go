package gpudecode

import (
	"cmp"
	"errors"
	"runtime"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

const (
	defaultMemory = 1 << 30
	leastMemory   = 4 << 20
	// engines is how many batches can be on their way, so that one is decoded while the steps of another run.
	engines = 2
)

// Target is a gpuupload.PictureBuffer of a CUDA device, whose methods describe these.
type Target interface {
	gpuupload.PictureBuffer
	RenderTarget() uintptr
	Rendered(row, place int)
}

// Backend is the way in which nvJPEG decodes.
type Backend struct {
	// IsEngine says that the GPU's JPEG engine does it, and not its cores.
	IsEngine          bool
	lacksVideoLibrary bool
}

func (b Backend) String() string {
	if b.IsEngine {
		return "nvJPEG decodes on the GPU's JPEG engine (its hardware back end)"
	}
	reason := "the GPU has no JPEG engine"
	if b.lacksVideoLibrary {
		reason = "a JPEG engine needs libnvcuvid.so.1, which was not found (a container gets it with NVIDIA_DRIVER_CAPABILITIES=compute,utility,video)"
	}
	return "nvJPEG decodes on the GPU's cores (its hybrid back end), and batches of 50 or fewer on one thread of the host: " + reason
}

// gpu is the loaded kernel and library, on one device.
type gpu interface {
	newEngine(memory int) (engine, error)
	backend() Backend
	close() error
}

// engine has a stream, nvJPEG's state and memory to work in. Only the thread that made it may use it.
type engine interface {
	// render takes samples that fit in its memory together.
	render(samples []*Sample, targets []Target) error
	close() error
}

// Renderer makes samples' views on a GPU. It is safe for concurrent use.
type Renderer struct {
	gpu      gpu
	memory   int // of each engine
	requests chan func(engine)
	running  sync.WaitGroup
	closing  [engines]error
}

// Open loads nvJPEG and the kernel, and checks both against the host. It takes so much of the device's memory, or 1 GiB for
// 0. The device must stay open until Close.
func Open(device gpuupload.Device, memory int64) (*Renderer, error) {
	memory = cmp.Or(memory, defaultMemory)
	if memory < leastMemory {
		return nil, setting.Errorf("{gpu-decode-memory} must be at least %s", humanize.IBytes(leastMemory))
	}
	gpu, err := openGPU(device)
	if err != nil {
		return nil, err
	}
	r, started := &Renderer{gpu: gpu, memory: int(memory / engines), requests: make(chan func(engine))}, make(chan error)
	for number := 0; number < engines && err == nil; number++ {
		r.running.Go(func() { r.serve(number, started) })
		err = <-started
	}
	if err == nil {
		err = r.checkAgainstHost(device)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Renderer) serve(number int, started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	e, err := r.gpu.newEngine(r.memory)
	started <- err
	if err != nil {
		return
	}
	for request := range r.requests {
		request(e)
	}
	r.closing[number] = e.close()
}

// Backend is the one that nvJPEG could start.
func (r *Renderer) Backend() Backend { return r.gpu.backend() }

// Fits reports whether there is memory enough to render the sample.
func (r *Renderer) Fits(s *Sample) bool { return s.deviceBytes() <= r.memory }

// Render writes the samples' views into the targets that they lie in, and returns when that is done.
func (r *Renderer) Render(samples []*Sample, targets []Target) error {
	for len(samples) > 0 {
		count, size := 0, 0
		for ; count < len(samples) && size+samples[count].deviceBytes() <= r.memory; count++ {
			size += samples[count].deviceBytes()
		}
		if count == 0 {
			return setting.Errorf("one sample's views need {gpu-decode-memory} %s or more", humanize.IBytes(uint64(engines*samples[0].deviceBytes()+1<<20)))
		}
		done, some := make(chan error), samples[:count]
		r.requests <- func(e engine) { done <- routine.Recover(func() error { return e.render(some, targets) }) }
		if err := <-done; err != nil {
			return err
		}
		samples = samples[count:]
	}
	return nil
}

// Close frees the device's memory. No Render may be running.
func (r *Renderer) Close() error {
	close(r.requests)
	r.running.Wait()
	return errors.Join(append(r.closing[:], r.gpu.close())...)
}
