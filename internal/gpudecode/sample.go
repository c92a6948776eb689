package gpudecode

import (
	"slices"
	"unsafe"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Sample is the work for all the views of one sample. It can be reused, and then allocates nothing.
type Sample struct {
	// IsRefused says that nvJPEG could not decode the sample, so that Render wrote none of its views.
	IsRefused bool

	sources []source
	upload  []byte // pixels, and tables that tasks begin with
	scratch int
	tasks   []task
	// rounds says for each task which launch it goes in. It depends only on tasks of earlier rounds.
	rounds []int
	round  int // of the next task of the view that is being added
}

// picture is pixels on the device.
type picture struct {
	at address
	decode.Shape
	channels int
}

func (p picture) stride() int { return p.Width * p.channels }

// source is a picture that views begin with.
type source struct {
	picture
	first *byte  // of the bytes on the host, which tells that two views have the same
	jpeg  []byte // nil for pixels
}

// Reset empties the sample.
func (s *Sample) Reset() {
	clear(s.sources) // or they would keep their files alive
	*s = Sample{sources: s.sources[:0], upload: s.upload[:0], tasks: s.tasks[:0], rounds: s.rounds[:0]}
}

// uploadBytes is what crosses the bus for the sample, but for its JPEG files.
func (s *Sample) uploadBytes() int { return aligned(len(s.tasks)*taskBytes) + len(s.upload) }

func (s *Sample) deviceBytes() int { return s.uploadBytes() + s.scratch }

func (s *Sample) reserve(size int) address {
	at := inScratch | address(s.scratch)
	s.scratch += aligned(size)
	return at
}

// send uploads a copy of data, followed by zeros up to size.
func (s *Sample) send(data []byte, size int) address {
	start := len(s.upload)
	s.upload = slices.Grow(s.upload, aligned(size))[:start+aligned(size)]
	clear(s.upload[start+copy(s.upload[start:], data):])
	return inUpload | address(start)
}

// AddPixels adds a view that the host has finished. target is the address of its row on the device.
func (s *Sample) AddPixels(target uintptr, pixels []byte, shape decode.Shape) {
	channels := len(pixels) / (shape.Width * shape.Height)
	s.round = 0
	s.add(task{kind: crop}, picture{s.send(pixels, len(pixels)), shape, channels}, picture{address(target), shape, channels})
}

// AddPlan adds a view that is yet to be made. The plan's JPEG must stay as it is until Render returns.
func (s *Sample) AddPlan(target uintptr, plan *decode.Plan) error {
	last := len(plan.Stages) - 1 // that needs somewhere to write
	for plan.Stages[last].WorksInPlace() {
		last--
	}
	current := s.sourceOf(plan)
	s.round = 1 // after the weights
	for i := range plan.Stages {
		stage := &plan.Stages[i]
		if stage.WorksInPlace() {
			if err := s.adjust(stage.Op, current); err != nil {
				return err
			}
			continue
		}
		out := picture{address(target), decode.Shape{Width: stage.X.Out, Height: stage.Y.Out}, plan.Channels}
		if i != last {
			out.at = s.reserve(out.stride() * out.Height)
		}
		s.make(stage, current, out, i == 0 && plan.IsTransposed)
		current = out
	}
	return nil
}

func (s *Sample) sourceOf(plan *decode.Plan) picture {
	data := plan.Pixels
	if plan.JPEG != nil {
		data = plan.JPEG
	}
	for _, known := range s.sources {
		if known.first == &data[0] && known.channels == plan.Channels {
			return known.picture
		}
	}
	p := picture{Shape: plan.Shape, channels: plan.Channels}
	if plan.JPEG != nil {
		p.at = s.reserve(p.stride() * p.Height)
	} else {
		p.at = s.send(data, len(data))
	}
	s.sources = append(s.sources, source{p, &data[0], plan.JPEG})
	return p
}

// add completes a task with its pictures, and returns it. The result is valid until the next call.
func (s *Sample) add(t task, in, out picture) *task {
	t.in, t.inWidth, t.inHeight, t.inStride = in.at, int32(in.Width), int32(in.Height), int32(in.stride())
	t.out, t.width, t.height, t.rowStep = out.at, int32(out.Width), int32(out.Height), int32(out.stride())
	t.channels, t.columnStep = int32(out.channels), int32(out.channels)
	s.tasks, s.rounds, s.round = append(s.tasks, t), append(s.rounds, s.round), s.round+1
	return &s.tasks[len(s.tasks)-1]
}

func (s *Sample) make(stage *decode.Stage, in, out picture, transposes bool) {
	switch op := stage.Op; {
	case stage.OnlyCopies() && !transposes:
		s.add(task{kind: crop, path: decode.WarpPath{X: int64(stage.X.Start + stage.X.Offset), Y: int64(stage.Y.Start + stage.Y.Offset)}}, in, out)
	case op == nil:
		s.resize(stage, in, out, transposes)
	case op.Kind == steps.Blur:
		weights := func(length, kernel int) task {
			return s.addWeights(task{kind: blurWeights, amount: op.Amount}, length, 2*decode.BlurRadius(op.Amount, kernel)+1)
		}
		s.filter(weights(in.Width, op.Kernel.Width), weights(in.Height, op.Kernel.Height), in, in.stride(), out)
	case op.Kind == steps.Sharpness:
		s.add(task{kind: sharpen, amount: op.Amount}, in, out)
	case op.Kind == steps.Crop:
		s.add(task{kind: crop, path: decode.WarpPath{X: int64(op.Box.X), Y: int64(op.Box.Y)}, padding: int32(op.Padding), fill: fillOf(op, in)}, in, out)
	default:
		weights := unsafe.Slice((*byte)(unsafe.Pointer(decode.WeightsOf(op))), unsafe.Sizeof(decode.WarpWeights{}))
		s.add(task{kind: warp, path: decode.PathOf(op), filter: int32(op.Filter), fill: fillOf(op, in), table: s.send(weights, len(weights))}, in, out)
	}
}

func fillOf(op *steps.Op, p picture) [4]byte {
	fill := decode.FillOf(op, p.channels)
	return [4]byte{fill[0], fill[1], fill[2]}
}

// resize works along the axes of the stored picture, as the host does, so that it rounds alike.
func (s *Sample) resize(stage *decode.Stage, in, out picture, transposes bool) {
	x, y := stage.X, stage.Y
	if transposes {
		x, y, out.Width, out.Height = y, x, out.Height, out.Width
	}
	weights := func(a decode.Axis) task {
		t := task{kind: resizeWeights, filter: int32(stage.Filter), length: int32(a.Length), scaled: int32(a.Scaled), offset: int32(a.Offset)}
		if a.Mirrored {
			t.isMirrored = 1
		}
		return s.addWeights(t, a.Out, a.Taps(stage.Filter))
	}
	part := picture{in.at + address(y.Start*in.stride()+x.Start*in.channels), decode.Shape{Width: x.Length, Height: y.Length}, in.channels}
	if last := s.filter(weights(x), weights(y), part, in.stride(), out); transposes {
		last.columnStep, last.rowStep = int32(out.Height*out.channels), int32(out.channels)
	}
}

func (s *Sample) addWeights(t task, pixels, taps int) task {
	t.width, t.taps, t.table = int32(pixels), int32(taps), s.reserve(4*pixels*(2+taps))
	s.tasks, s.rounds = append(s.tasks, t), append(s.rounds, 0)
	return t
}

// filter adds a task down the columns and one along the rows, which it returns.
func (s *Sample) filter(across, down task, in picture, inStride int, out picture) *task {
	between := picture{s.reserve(in.stride() * out.Height), decode.Shape{Width: in.Width, Height: out.Height}, in.channels}
	s.add(task{kind: filterDown, table: down.table, taps: down.taps}, in, between).inStride = int32(inStride)
	return s.add(task{kind: filterAcross, table: across.table, taps: across.taps}, between, out)
}

// adjustments are the tasks that each operation in place consists of.
var adjustments = map[steps.Kind][]taskKind{
	steps.Brightness: {brightness}, steps.Contrast: {sumGreys, contrast}, steps.Saturation: {saturation}, steps.Hue: {hue},
	steps.Posterize: {posterize}, steps.Solarize: {solarize}, steps.SolarizeAdd: {solarizeAdd}, steps.Permute: {permute},
	steps.AutoContrast: {countLevels, stretchTable, lookUp}, steps.Equalize: {countLevels, equalizeTable, lookUp},
}

func (s *Sample) adjust(op *steps.Op, p picture) error {
	kinds, table := adjustments[op.Kind], address(0)
	switch {
	case kinds == nil:
		return setting.Errorf("an image step has an operation (number %d) that the GPU has no kernel for; use {decode-on cpu}", op.Kind)
	case kinds[0] == sumGreys:
		table = s.send(nil, 8)
	case kinds[0] == countLevels:
		table = s.send(nil, 4*256*p.channels)
	}
	for _, kind := range kinds {
		s.add(task{kind: kind, amount: op.Amount, table: table}, p, p)
	}
	return nil
}

// layOut gives samples their room from base on. It writes all that must be uploaded to staging, which stands for the start
// of that room: first the tasks, round by round, and then each sample's bytes. It returns where each round's tasks end.
func layOut(samples []*Sample, staging []byte, base address, scratches []address) (ends []int, size int) {
	for _, s := range samples {
		for _, round := range s.rounds {
			ends = append(ends, make([]int, max(0, round+1-len(ends)))...)
			ends[round]++
		}
	}
	count := 0
	for round, tasks := range ends {
		ends[round], count = count, count+tasks // for now, where its next task goes
	}
	tasks, size := unsafe.Slice((*task)(unsafe.Pointer(&staging[0])), count), aligned(count*taskBytes)
	for n, s := range samples {
		upload := base + address(size)
		size += copy(staging[size:], s.upload)
		for i, t := range s.tasks {
			t.in, t.out, t.table = t.in.resolve(upload, scratches[n]), t.out.resolve(upload, scratches[n]), t.table.resolve(upload, scratches[n])
			tasks[ends[s.rounds[i]]] = t
			ends[s.rounds[i]]++
		}
	}
	return ends, size
}
