package picture

import (
	"errors"
	"sync"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/gpudecode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

func (c *Config) decodesOnGPU() bool { return c.DecodeOn == "gpu" }

func (c *Config) checkDecodeOn() error {
	switch {
	case c.DecodeOn != "" && c.DecodeOn != "cpu" && !c.decodesOnGPU():
		return setting.Errorf("{decode-on} is %q, and must be cpu or gpu", c.DecodeOn)
	case c.decodesOnGPU() && c.OnHost:
		return setting.Errorf("{decode-on gpu} leaves the pictures on the GPU, so add {device cuda}")
	case !c.decodesOnGPU() && c.GPUDecodeMemory != 0:
		return setting.Errorf("{gpu-decode-memory} is the budget of {decode-on gpu}, so add that")
	}
	return nil
}

// Open implements output.DeviceUser.
func (o *Output) Open(device gpuupload.Device) (err error) {
	if !o.decodesOnGPU() {
		return nil
	}
	if o.gpu, err = gpudecode.Open(device, o.GPUDecodeMemory); err != nil {
		return err
	}
	if backend := o.gpu.Backend(); backend.IsEngine {
		o.Log.Info(backend.String())
	} else {
		o.Log.Warn(backend.String())
	}
	return nil
}

// Close implements output.DeviceUser.
func (o *Output) Close() (err error) {
	if o.gpu != nil {
		err, o.gpu = o.gpu.Close(), nil
	}
	return err
}

var spareSamples = sync.Pool{New: func() any { return new(gpudecode.Sample) }}

// gpuFiller plans each row on the workers, and has the GPU make them all once those are done.
type gpuFiller struct {
	*filler
	targets []gpudecode.Target  // for each slot
	starts  []uintptr           // of each of those on the device
	samples []*gpudecode.Sample // of the rows that have yet to be rendered
	// homes has the place on the device of each row's pictures, which stay there when their sample moves to another row.
	homes []int
}

func (f *filler) onGPU() output.Filler {
	g := &gpuFiller{filler: f, samples: make([]*gpudecode.Sample, max(len(f.batch.Items), len(f.batch.Samples)))}
	for row := range g.samples {
		g.homes = append(g.homes, row)
	}
	for _, s := range f.slots {
		target := s.image.Buffer.Buffer.(gpudecode.Target)
		g.targets, g.starts = append(g.targets, target), append(g.starts, target.RenderTarget())
	}
	return output.Filler{Row: g.plan, Seal: g.seal, Check: g.render, Moved: g.moved}
}

func (g *gpuFiller) moved(to, from int) { g.homes[to], g.homes[from] = g.homes[from], g.homes[to] }

func (g *gpuFiller) address(slot, row int) uintptr {
	s := g.slots[slot]
	return g.starts[slot] + uintptr(s.image.Place(s.view, g.homes[row])*s.image.RowBytes)
}

func (g *gpuFiller) plan(shared *output.Worker, row int) error {
	w, sample := g.workerOf(shared), spareSamples.Get().(*gpudecode.Sample)
	g.samples[row] = sample
	g.planned.Add(1)
	err := g.decodeWith(w, row, w.decoder.PlanViews)
	for i := 0; err == nil && i < len(g.slots); i++ {
		err = sample.AddPlan(g.address(i, row), &w.rows[i].Plan)
	}
	if errors.Is(err, decode.ErrNeedsHost) || (err == nil && !g.gpu.Fits(sample)) {
		return g.decodeOnHost(w, row)
	}
	return err
}

// decodeOnHost leaves the GPU nothing to do for a sample but to copy its views into place.
func (g *gpuFiller) decodeOnHost(w *worker, row int) error {
	g.samples[row].Reset()
	if err := g.decodeWith(w, row, w.decoder.DecodeViews); err != nil {
		return err
	}
	for i := range g.slots {
		g.samples[row].AddPixels(g.address(i, row), w.rows[i].Pixels, w.rows[i].Shape)
	}
	// A few such files are usual, and not worth a word.
	if g.onHost.Add(1) == 1000 {
		g.Log.Info(setting.Sprintf("1000 of the first %d pictures were decoded on the host, since the GPU takes only baseline JPEG that fits in {gpu-decode-memory}", g.planned.Load()))
	}
	return nil
}

func (g *gpuFiller) seal(shared *output.Worker, row int) error {
	err := g.convert(shared, row)
	for i, s := range g.slots {
		g.targets[i].Rendered(s.image.Place(s.view, row), s.image.Place(s.view, g.homes[row]))
	}
	return err
}

// render lets the host judge each file that nvJPEG refuses, so that a bad sample is the same bad sample as without a GPU.
func (g *gpuFiller) render() error {
	defer g.releaseSamples()
	if err := g.gpu.Render(g.goodSamples(), g.targets); err != nil {
		return err
	}
	var shared output.Worker
	var redone []*gpudecode.Sample
	for row, sample := range g.samples {
		if sample == nil || g.batch.Faults[row] != nil || !sample.IsRefused {
			continue
		}
		if err := routine.Recover(func() error { return g.decodeOnHost(g.workerOf(&shared), row) }); err != nil {
			g.batch.Fail(row, err)
		} else {
			redone = append(redone, sample)
		}
	}
	return g.gpu.Render(redone, g.targets)
}

func (g *gpuFiller) goodSamples() (good []*gpudecode.Sample) {
	for row, sample := range g.samples {
		if sample != nil && g.batch.Faults[row] == nil {
			good = append(good, sample)
		}
	}
	return good
}

func (g *gpuFiller) releaseSamples() {
	for _, sample := range g.samples {
		if sample != nil {
			sample.Reset()
			spareSamples.Put(sample)
		}
	}
	clear(g.samples)
}
