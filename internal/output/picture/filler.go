package picture

import (
	"cmp"
	"errors"
	"strings"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/convert"
	"github.com/shardctl/shardctl/internal/sys/setting"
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

// shapeAt is the shape that a view of a row's picture comes out in.
func (f *filler) shapeAt(view, row int) (shape decode.Shape, err error) {
	rows := make([]decode.Row, len(f.steps))
	if err = f.findPictures(rows, &f.batch.Samples[row]); err == nil {
		shape, _, err = f.views.ShapeOf(view, rows, f.batch.Items[row].Seed)
	}
	return shape, err
}

// findPictures sets the Picture of each view's row.
func (o *Output) findPictures(rows []decode.Row, sample *output.Sample) (err error) {
	for view := 0; view < len(rows) && err == nil; view++ {
		rows[view].Picture, err = o.pictureFor(o.steps[view], sample)
	}
	return err
}

func (f *filler) addTensors(t *target) (_ *tensors, err error) {
	b, views := f.batch, 0
	shape := convert.ShapeOf(b, t.steps[0], func(row int) (decode.Shape, error) { return f.shapeAt(len(f.slots), row) })
	if t.stacked {
		views = len(t.steps)
	}
	made := &tensors{target: t, shape: shape}
	made.image, err = t.AddTensor(b, t.name, shape, views, 0)
	if f.Mask != "" && err == nil {
		levels := &output.Array{DType: "uint8", Shape: []int{shape.Height, shape.Width}}
		made.mask = &output.Tensor{Name: t.maskName(), DType: "uint8", RowShape: levels.Shape, Views: views, IsFixed: true, HostRow: levels}
		err = b.Add(made.mask)
	}
	if f.Geometry && err == nil {
		made.geometry, err = convert.AddGeometry(b, t.name, views)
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
		field, err := output.FileIn(sample, steps.Field)
		return decode.File{Name: field.Name, Data: field.Data}, err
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

func (f *filler) decode(shared *output.Worker, row int) error {
	w := f.workerOf(shared)
	return f.decodeWith(w, row, w.decoder.DecodeViews)
}

func (f *filler) decodeWith(w *worker, row int, decodeViews func([]decode.Row, uint64, decode.Cache) (string, error)) error {
	sample, item := &f.batch.Samples[row], f.batch.Items[row]
	cache := w.cache.begin(f.batch, row)
	mask, hasMask := sample.Field(f.Mask)
	if err := f.findPictures(w.rows, sample); err != nil {
		return err
	}
	isRecalled := cache != nil && len(w.rows[0].Picture.Data) == 0 && item.Part.IsPartial(item.Sample)
	if isRecalled && !w.cache.recall(w.rows[0].Picture.Name) {
		return output.ErrNotFetched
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
	sample.Decoded = w.rows[0].Picture.Name
	if f.Mask != "" && !hasMask {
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

func (f *filler) convert(shared *output.Worker, row int) (err error) {
	w := f.workerOf(shared)
	for i, s := range f.slots {
		err = cmp.Or(err, convert.Filled(s.image, s.view, row, &w.rows[i]))
	}
	return err
}
