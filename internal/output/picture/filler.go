package picture

import (
	"errors"
	"fmt"
	"strings"

	"github.com/shardctl/shardctl/internal/sys/setting"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/convert"
	"github.com/shardctl/shardctl/tarshard"
)

// filler is the output's state for one batch.
type filler struct {
	*Output
	batch *output.Batch
	slots []slot // for each view
}

// slot is where one view of each sample goes.
type slot struct {
	*tensors
	view int // among its target's
}

// tensors are a target's, in one batch.
type tensors struct {
	*target
	shape       decode.Shape
	image, mask *output.Tensor
	geometry    *convert.Geometry
}

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (output.Filler, error) {
	f := &filler{Output: o, batch: b}
	for _, t := range o.targets {
		made, err := f.addTensors(t)
		if err != nil {
			return output.Filler{}, err
		}
		for view := range t.steps {
			f.slots = append(f.slots, slot{made, view})
		}
	}
	f.slots[0].image.ReplacesField = true
	if o.decodesOnGPU() {
		return f.onGPU(), nil
	}
	return output.Filler{Row: f.decode, Seal: f.convert}, nil
}

// shapeOf is the shape that a view's steps fix, or else that of the batch's first sound picture.
func (f *filler) shapeOf(view int) decode.Shape {
	steps, b := f.steps[view], f.batch
	if shape, isFixed := shapeIn(b, steps); isFixed {
		return shape
	}
	rows := make([]decode.Row, len(f.steps))
	for row, sample := range b.Peek() {
		if f.findPictures(rows, sample) != nil {
			continue
		}
		if shape, _, err := f.views.ShapeOf(view, rows, b.Items[row].Seed); err == nil {
			return shape
		}
	}
	return decode.Shape{Width: 1, Height: 1}
}

// shapeIn is the shape that the steps give every picture of a batch, if there is one.
func shapeIn(b *output.Batch, steps *decode.Steps) (shape decode.Shape, isFixed bool) {
	if steps.HasBucket() && b.Bucket != [2]int{} {
		return decode.Shape{Width: b.Bucket[0], Height: b.Bucket[1]}, true
	}
	return steps.FixedShape()
}

// findPictures sets the Picture of each view's row.
func (o *Output) findPictures(rows []decode.Row, sample *output.Sample) (err error) {
	for view := 0; view < len(rows) && err == nil; view++ {
		rows[view].Picture, err = o.pictureFor(o.steps[view], sample)
	}
	return err
}

func (f *filler) addTensors(t *target) (_ *tensors, err error) {
	b, shape := f.batch, f.shapeOf(len(f.slots))
	if size := t.sampleBytes(&f.Config, shape) * int64(len(b.Samples)); size > b.Budget.Ceiling {
		return nil, b.Budget.TooSmall(2*size, fmt.Sprintf("two batches of %v pictures", shape), "lower {batch}")
	}
	add := func(tensor output.Tensor) *output.Tensor {
		if tensor.IsFixed = true; t.stacked {
			tensor.Views = len(t.steps)
		}
		if err == nil {
			err = b.Add(&tensor)
		}
		return &tensor
	}
	result, made := t.result, &tensors{target: t, shape: shape}
	result.Rows, result.Height, result.Width = len(b.Samples)*len(t.steps), shape.Height, shape.Width
	pixels := &output.Array{DType: "uint8", Shape: []int{shape.Height, shape.Width, result.Channels}}
	image := output.Tensor{Name: t.name, DType: result.DType, RowShape: pixels.Shape, RowBytes: result.RowBytes(), HostRow: pixels}
	if result.ChannelsFirst {
		image.RowShape = []int{result.Channels, shape.Height, shape.Width}
	}
	if t.converts {
		image.Buffer, err = b.Pool.GetPictures(result)
	}
	if made.image = add(image); f.Mask != "" {
		levels := &output.Array{DType: "uint8", Shape: []int{shape.Height, shape.Width}}
		made.mask = add(output.Tensor{Name: t.maskName(), DType: "uint8", RowShape: levels.Shape, RowBytes: shape.Width * shape.Height, HostRow: levels})
	}
	if f.Geometry && err == nil {
		made.geometry, err = convert.AddGeometry(b, t.name, made.image.Views)
	}
	return made, err
}

// namedLikePicture takes "jpg" before "png", which may be its mask, and either before "seg.png". It may return nil.
func (o *Output) namedLikePicture(fields []tarshard.Field) (best *tarshard.Field) {
	rank := func(field *tarshard.Field) int {
		if strings.HasPrefix(field.Name, "jp") {
			return -1
		}
		return strings.Count(field.Name, ".")
	}
	for i := range fields {
		if field := &fields[i]; field.Name != o.Mask && decode.IsImageField(field.Name) && (best == nil || rank(field) < rank(best)) {
			best = field
		}
	}
	return best
}

// pictureFor picks the field that the steps name, or else one that is named like a picture. Where no name tells, the
// content does.
func (o *Output) pictureFor(steps *decode.Steps, sample *output.Sample) (decode.File, error) {
	if steps.Field != "" {
		data, has := sample.Field(steps.Field)
		if !has {
			return decode.File{}, output.InField(steps.Field, output.ErrMissing)
		}
		return decode.File{Name: steps.Field, Data: data}, nil
	}
	best := o.namedLikePicture(sample.Fields)
	for i := 0; best == nil && i < len(sample.Fields); i++ {
		if _, err := steps.OriginOf(sample.Fields[i].Data); err == nil && sample.Fields[i].Name != o.Mask {
			best = &sample.Fields[i]
		}
	}
	if best == nil {
		return decode.File{}, setting.Errorf("it has no picture for {image} (a field such as jpg, png or webp)")
	}
	return decode.File{Name: best.Name, Data: best.Data}, nil
}

// worker is what a goroutine keeps between samples.
type worker struct {
	decoder *decode.Decoder
	rows    []decode.Row
	cache   sampleCache
}

func (o *Output) workerOf(w *output.Worker) *worker {
	return output.Local(w, o, func() *worker {
		return &worker{decoder: o.views.NewDecoder(o.Log), rows: make([]decode.Row, len(o.steps)), cache: o.newSampleCache(w)}
	})
}

// recall reports whether the cache stands in for a picture that was omitted. If an entry has gone since, the picture is
// read after all.
func (f *filler) recall(w *worker, row int) (bool, error) {
	if !f.batch.Items[row].Part.HasOmitted() {
		return false, nil
	}
	picture, err := f.pictureFor(f.steps[0], &f.batch.Samples[row])
	if err != nil || len(picture.Data) > 0 {
		return false, err
	}
	if w.cache.recall(picture.Name) {
		return true, nil
	}
	return false, f.batch.Restore(row)
}

func (f *filler) decode(shared *output.Worker, row int) error {
	w := f.workerOf(shared)
	return f.decodeWith(w, row, w.decoder.DecodeViews)
}

func (f *filler) decodeWith(w *worker, row int, decodeViews func([]decode.Row, uint64, decode.Cache) (string, error)) (err error) {
	sample, item := &f.batch.Samples[row], f.batch.Items[row]
	cache, isRecalled := w.cache.begin(f.batch, row), false
	if cache != nil {
		if isRecalled, err = f.recall(w, row); err != nil {
			return err
		}
	}
	mask, hasMask := sample.Field(f.Mask)
	if err := f.findPictures(w.rows, sample); err != nil {
		return err
	}
	for i, s := range f.slots {
		view, place := &w.rows[i], s.image.Place(s.view, row)
		if isRecalled {
			view.Picture.Origin = &w.cache.kept[f.views.KeptOf(i)].origin
		}
		view.Shape, view.Pixels, view.LeavesFlip = s.shape, s.image.Row(place), s.leavesFlip
		if s.mask != nil {
			view.Mask, view.MaskPixels = decode.File{Name: f.Mask, Data: mask}, s.mask.Row(place)
		}
	}
	if sample.Decoded = w.rows[0].Picture.Name; f.Mask != "" && !hasMask {
		return output.InField(f.Mask, output.ErrMissing)
	}
	if field, err := decodeViews(w.rows, item.Seed, cache); err != nil {
		return output.InField(field, markMismatch(err))
	}
	for i, s := range f.slots {
		s.geometry.Set(s.view, row, &w.rows[i])
	}
	return nil
}

// markMismatch tells a picture that only has another size than its batch from a broken one.
func markMismatch(err error) error {
	if _, isOther := errors.AsType[decode.OtherShapeError](err); isOther {
		return output.Mismatch{Err: err}
	}
	return err
}

// convert hands a sample's pictures to the conversion, with the flips and erasures that were left to it.
func (f *filler) convert(shared *output.Worker, row int) error {
	w := f.workerOf(shared)
	for i, s := range f.slots {
		if !s.converts {
			continue
		}
		buffer, place := s.image.Buffer.Buffer.(gpuupload.PictureBuffer), s.image.Place(s.view, row)
		buffer.Filled(place, w.rows[i].OwesFlip)
		for number, box := range w.rows[i].Erasures {
			if err := gpuupload.Erase(buffer, place, number, gpuupload.Erasure(box)); err != nil {
				return err
			}
		}
	}
	return nil
}
