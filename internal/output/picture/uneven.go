package picture

import (
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/convert"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/tarshard"
)

// unevenStream keeps these draws apart from those of other views and of stages.
const unevenStream = 0x756e6576656e

// Uneven is the output of one tensor whose pictures differ in size or number. Its shape is known only once the batch's
// good samples are, so pictures wait as bytes and are then converted straight into their places.
type Uneven struct {
	*Output
	*target
	number uint64 // among the targets
}

// decodedPicture is one view of one of a sample's pictures.
type decodedPicture struct {
	field        string
	shape        decode.Shape
	pixels, mask []byte
	erasures     []steps.Erasure
	geometry     steps.Geometry
}

type unevenFiller struct {
	*Uneven
	first *decode.Steps // which has the form of all views
	batch *output.Batch
	// pictures has for each row, and each view, the sample's pictures.
	pictures [][][]decodedPicture

	mu     sync.Mutex
	memory []*[]byte
}

var spareMemory = sync.Pool{New: func() any { return new([]byte) }}

// Cost implements output.Output. It counts one picture of a usual size.
func (u *Uneven) Cost(int64) output.Cost {
	first, one := u.target.steps[0], u.Result
	one.Channels = 1
	bytes := first.TypicalBytes() * (1 + one.ResultRowBytes()*max(1, first.Patches.Frames))
	return output.Cost{Bytes: int64(bytes * len(u.target.steps)), Varies: true, IsSlow: true}
}

// Begin implements output.Output.
func (u *Uneven) Begin(b *output.Batch) (output.Filler, error) {
	f := &unevenFiller{Uneven: u, first: u.target.steps[0], batch: b, pictures: make([][][]decodedPicture, max(len(b.Items), len(b.Samples)))}
	if b.Pending == nil {
		b.Pending = map[string]output.HostRows{}
	}
	b.Pending[u.name] = plane{f, false}
	if u.Mask != "" {
		b.Pending[u.maskName()] = plane{f, true}
	}
	moved := func(to, from int) { f.pictures[to] = f.pictures[from] }
	return output.Filler{Row: f.decode, Seal: f.dropFiles, Moved: moved, Arranged: f.layOut}, nil
}

// filesOf returns for each of a sample's pictures a row for each view.
func (f *unevenFiller) filesOf(sample *output.Sample) (pictures [][]decode.Row, err error) {
	views := len(f.target.steps)
	if !f.first.TakesAll {
		rows := make([]decode.Row, views)
		return [][]decode.Row{rows}, f.findPictures(rows, sample)
	}
	for _, field := range sample.Fields {
		if decode.IsImageField(field.Name) {
			pictures = append(pictures, slices.Repeat([]decode.Row{{Picture: decode.File{Name: field.Name, Data: field.Data}}}, views))
		}
	}
	slices.SortFunc(pictures, func(a, b []decode.Row) int { return decode.ComparePictureNames(a[0].Picture.Name, b[0].Picture.Name) })
	return pictures, nil
}

func (f *unevenFiller) decode(shared *output.Worker, row int) error {
	w, sample, item := f.workerOf(shared), &f.batch.Samples[row], f.batch.Items[row]
	files, err := f.filesOf(sample)
	if err != nil {
		return err
	}
	mask, hasMask := sample.Field(f.Mask)
	if f.Mask != "" && !hasMask {
		return output.InField(f.Mask, output.ErrMissing)
	}
	made := make([][]decodedPicture, len(f.target.steps))
	for number, rows := range files {
		seed := seeded.New(item.Seed, unevenStream, f.number, uint64(number)).Uint64()
		for view := range rows {
			rows[view].Mask = decode.File{Name: f.Mask, Data: mask}
			if err := f.makeRoom(shared, row, rows, view, seed); err != nil {
				return err
			}
		}
		if field, err := w.decoder.DecodeViews(rows, seed, w.cache.begin(f.batch, row)); err != nil {
			return output.InField(field, err)
		}
		for view := range rows {
			r := &rows[view]
			made[view] = append(made[view], decodedPicture{r.Picture.Name, r.Shape, r.Pixels, r.MaskPixels, slices.Clone(r.Erasures), r.Geometry()})
		}
	}
	f.pictures[row] = made
	return nil
}

// makeRoom gives a view its shape and its memory.
func (f *unevenFiller) makeRoom(w *output.Worker, row int, rows []decode.Row, view int, seed uint64) error {
	s, r := f.target.steps[view], &rows[view]
	shape, isFixed := convert.ShapeIn(f.batch, s)
	var field string
	var err error
	if !isFixed {
		shape, field, err = f.views.ShapeOf(view, rows, seed)
	}
	if err == nil && s.Patches.Side > 0 {
		if _, err = s.Patches.In(shape); err != nil {
			err = output.Mismatch{Err: err}
		}
	}
	if err != nil {
		return output.InField(field, err)
	}
	size, maskSize := s.Bytes(shape), min(1, len(f.Mask))*shape.Width*shape.Height
	if err := f.batch.CheckFits(int64(size + maskSize)); err != nil {
		return output.InField(r.Picture.Name, err)
	}
	if err := f.batch.Reserve(w, row, int64(size+maskSize)); err != nil {
		return err
	}
	memory := spareMemory.Get().(*[]byte)
	*memory = slices.Grow((*memory)[:0], size+maskSize)[:size+maskSize]
	r.Shape, r.Pixels = shape, (*memory)[:size]
	if maskSize > 0 {
		r.MaskPixels = (*memory)[size:]
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.memory = append(f.memory, memory)
	return nil
}

// dropFiles takes the pictures out of the sample's fields, as the tensor stands for them.
func (f *unevenFiller) dropFiles(_ *output.Worker, row int) error {
	sample := &f.batch.Samples[row]
	decoded := slices.Concat(f.pictures[row]...)
	sample.Fields = slices.DeleteFunc(sample.Fields, func(field tarshard.Field) bool {
		return field.Name != sample.Decoded && slices.ContainsFunc(decoded, func(p decodedPicture) bool { return p.field == field.Name })
	})
	return nil
}
