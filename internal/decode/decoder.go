package decode

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"log/slog"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Decoder runs steps on one sample at a time. Each goroutine needs its own.
type Decoder struct {
	views     *Views
	files     picture.Decoder
	renderer  renderer
	masks     maskSampler
	drawings  []drawing    // for each view
	kept      []keptResult // for each of Views.Kept
	jobs      []job        // room for one a view
	plans     []job        // for each view, in PlanViews
	single    [1]Row       // for Decode
	greyFrame []byte
}

// drawing is the operations of one view.
type drawing struct {
	steps.Drawing
	origin Origin
	fixed  int // how many come from the steps before the first random one
	end    int // how many are to be run, which is all but a flip that is left to the caller
}

// keptShape is that of the picture after the fixed operations, which there must be.
func (d *drawing) keptShape() Shape { return d.Ops[d.fixed-1].To }

// keptResult is the picture after the steps that several views, or several epochs, have in common.
type keptResult struct {
	pixels []byte // nil until a view of the sample needs them
	isNew  bool   // the cache lacks them
	memory []byte // where there is no cache
}

// NewDecoder returns a decoder. log takes the one warning that JPEGs are decoded slowly.
func (v *Views) NewDecoder(log *slog.Logger) *Decoder {
	return &Decoder{
		views: v, files: picture.Decoder{Log: log}, renderer: renderer{vectors: bestVectors()},
		drawings: make([]drawing, len(v.steps)), kept: make([]keptResult, len(v.kept)), jobs: make([]job, 0, len(v.steps)), plans: make([]job, len(v.steps)),
	}
}

// NewDecoder returns a decoder of one view.
func NewDecoder(steps *Steps, log *slog.Logger) *Decoder { return NewViews(steps).NewDecoder(log) }

// Decode is DecodeViews for one view, with no mask and no cache. It erases nothing. rng may be nil where no step is random.
func (d *Decoder) Decode(dst []byte, shape Shape, data []byte, rng *seeded.Rand) error {
	if rng != nil {
		d.drawings[0].Rand = *rng
	}
	d.single[0] = Row{Picture: File{Data: data}, Shape: shape, Pixels: dst}
	_, err := d.decodeGroups(d.single[:], nil, d.decodePictures)
	if rng != nil {
		*rng = d.drawings[0].Rand
	}
	return err
}

// DecodeViews fills a row for each view, with draws that depend only on the seed and the view's number. cache may be nil,
// and changes no byte. An error comes with the name of the field that is at fault.
func (d *Decoder) DecodeViews(rows []Row, seed uint64, cache Cache) (field string, err error) {
	d.seed(seed)
	return d.decodeGroups(rows, cache, d.decodePictures)
}

// ErrNeedsHost means that PlanViews cannot leave a sample to another device, and DecodeViews must take it.
var ErrNeedsHost = errors.New("the picture must be decoded on the host")

// PlanViews is DecodeViews, but sets each row's Plan instead of its Pixels. Masks, and results that the cache lacks, are
// still made here.
func (d *Decoder) PlanViews(rows []Row, seed uint64, cache Cache) (field string, err error) {
	d.seed(seed)
	return d.decodeGroups(rows, cache, d.planPictures)
}

func (d *Decoder) seed(seed uint64) {
	for view := range d.drawings {
		d.drawings[view].Rand = d.views.random(view, seed)
	}
}

func (d *Decoder) decodeGroups(rows []Row, cache Cache, makePictures func(group []int, rows []Row, header picture.Header, cache Cache) error) (field string, err error) {
	defer d.dropLargeBuffers()
	for _, group := range d.views.groups {
		file := rows[group[0]].Picture
		header, err := d.views.steps[group[0]].headerOf(file)
		if err != nil {
			return file.Name, err
		}
		for _, view := range group {
			frame, partner, err := d.views.frameOf(view, rows, header.Origin)
			if err == nil {
				err = d.draw(view, header.Origin, frame, &rows[view])
			}
			if err != nil {
				return cmp.Or(partner, file.Name), err
			}
		}
		if err := makePictures(group, rows, header, cache); err != nil {
			return file.Name, err
		}
		if field, err := d.decodeMasks(group, rows, header.Origin); err != nil {
			return field, err
		}
	}
	return "", nil
}

func (d *Decoder) draw(view int, origin Origin, frame Shape, row *Row) error {
	s, drawn := d.views.steps[view], &d.drawings[view]
	drawn.Bucket, row.upright, row.frame = row.Shape, Shape(origin.Upright()), frame
	if err := s.draw(drawn, origin, frame); err != nil {
		return err
	}
	if drawn.Shape != row.Shape {
		return OtherShapeError{s.Kind, drawn.Shape, row.Shape}
	}
	drawn.end, row.ops, row.Erasures = len(drawn.Ops), drawn.Ops, drawn.Erasures
	row.OwesFlip = row.LeavesFlip && drawn.end > drawn.fixed && drawn.Ops[drawn.end-1].Kind == steps.Flip
	if row.OwesFlip {
		drawn.end--
	}
	return nil
}

// OtherShapeError is the fault of a sound picture that only has another size than its batch.
type OtherShapeError struct {
	kind      string
	got, want Shape
}

func (e OtherShapeError) Error() string {
	cure := map[string]string{"image": " or pad=largest"}[e.kind]
	return fmt.Sprintf("the %s comes out as %v and others in its batch as %v; end the %[1]s steps with a crop, such as center-crop=224%[4]s", e.kind, e.got, e.want, cure)
}

// keptFor returns the result that a view goes on from, or nil if it goes straight from the file.
func (d *Decoder) keptFor(view int, cache Cache) *keptResult {
	if number := d.views.keptOf[view]; number >= 0 && (cache != nil || d.views.users[number] > 1) {
		return &d.kept[number]
	}
	return nil
}

func (d *Decoder) decodePictures(group []int, rows []Row, header picture.Header, cache Cache) error {
	s, file := d.views.steps[group[0]], rows[group[0]].Picture
	d.forgetSample()
	var ofWhole Cache
	keepsAny := false
	for _, view := range group {
		if kept := d.keptFor(view, cache); kept == nil {
			ofWhole = cache
			d.addWholeView(view, rows[view].Pixels)
		} else if kept.pixels == nil {
			keepsAny = true
			d.findKept(kept, view, rows[view].Picture, cache)
		}
	}
	err := d.runJobs(file, header, s.colors(), ofWhole)
	if err != nil && keepsAny {
		// A kept result reads more of the file than a crop of it needs. Damage there must not fail a sample that passes
		// without a cache.
		d.jobs = d.jobs[:0]
		for _, view := range group {
			d.addWholeView(view, rows[view].Pixels)
		}
		return d.runJobs(file, header, s.colors(), nil)
	}
	for _, view := range group {
		if kept := d.keptFor(view, cache); kept != nil {
			d.putIfNew(view, cache)
			d.finish(view, rows[view].Pixels, kept.pixels)
		}
	}
	return err
}

func (d *Decoder) planPictures(group []int, rows []Row, header picture.Header, cache Cache) error {
	s, file := d.views.steps[group[0]], rows[group[0]].Picture
	isKept := func(view int) bool { return cache != nil && d.views.keptOf[view] >= 0 }
	d.forgetSample()
	for _, view := range group {
		if !isKept(view) && !header.IsPlainJPEG() {
			return ErrNeedsHost
		}
	}
	for _, view := range group {
		if kept := d.keptFor(view, cache); isKept(view) && kept.pixels == nil {
			d.findKept(kept, view, rows[view].Picture, cache)
		}
	}
	if d.runJobs(file, header, s.colors(), nil) != nil {
		return ErrNeedsHost // where a crop may yet miss the damage
	}
	for _, view := range group {
		drawn, j, plan := &d.drawings[view], &d.plans[view], Plan{Channels: s.Channels()}
		if isKept(view) {
			d.putIfNew(view, cache)
			plan.Pixels, plan.Shape = d.keptFor(view, cache).pixels, drawn.keptShape()
			j.plan(nil, Origin{Shape: picture.Shape(plan.Shape)}, drawn.Ops[drawn.fixed:drawn.end], 0)
		} else {
			plan.JPEG, plan.Shape = file.Data, Shape(header.Shape)
			j.plan(nil, header.Origin, drawn.Ops[:drawn.end], drawn.fixed)
		}
		plan.Stages, plan.IsTransposed = j.stages, j.isTransposed
		rows[view].Plan = plan
	}
	return nil
}

func (d *Decoder) forgetSample() {
	d.jobs = d.jobs[:0]
	for i := range d.kept {
		d.kept[i].pixels, d.kept[i].isNew = nil, false
	}
}

func (d *Decoder) putIfNew(view int, cache Cache) {
	if kept := &d.kept[d.views.keptOf[view]]; kept.isNew {
		cache.Put(d.views.keptOf[view], kept.pixels)
		kept.isNew = false
	}
}

func (d *Decoder) addJob(dst []byte, origin Origin, ops []steps.Op, fixed int) *job {
	d.jobs = d.jobs[:len(d.jobs)+1]
	j := &d.jobs[len(d.jobs)-1]
	j.plan(dst, origin, ops, fixed)
	return j
}

func (d *Decoder) addWholeView(view int, dst []byte) *job {
	drawn := &d.drawings[view]
	return d.addJob(dst, drawn.origin, drawn.Ops[:drawn.end], drawn.fixed)
}

func (d *Decoder) addKeptPart(view int, dst []byte) *job {
	drawn := &d.drawings[view]
	return d.addJob(dst, drawn.origin, drawn.Ops[:drawn.fixed], drawn.fixed)
}

// findKept takes a result from the cache, or else adds the job that makes it.
func (d *Decoder) findKept(kept *keptResult, view int, file File, cache Cache) {
	drawn := &d.drawings[view]
	size, isFound := d.views.steps[view].Bytes(drawn.keptShape()), false
	if cache != nil {
		kept.pixels, isFound = cache.Get(d.views.keptOf[view], file, drawn.origin, size)
		kept.isNew = !isFound
	} else {
		kept.memory = grow(kept.memory, size)
		kept.pixels = kept.memory
	}
	if !isFound {
		d.addKeptPart(view, kept.pixels)
	}
}

// finish runs a view's remaining operations on a kept result, which it only reads.
func (d *Decoder) finish(view int, dst, kept []byte) {
	drawn, channels := &d.drawings[view], d.views.steps[view].Channels()
	shape := drawn.keptShape()
	d.jobs = d.jobs[:0]
	j := d.addJob(dst, Origin{Shape: picture.Shape(shape)}, drawn.Ops[drawn.fixed:drawn.end], 0)
	j.setFilters(1)
	d.renderer.run(j, picture.Pixels{Data: kept, Stride: shape.Width * channels}, channels)
}

// runJobs decodes the smallest rectangle that holds what all the jobs read, at the finest scale that any needs.
//
// Only a job that begins with fixed steps insists on a scale of its own, and may so cost another decode. A cache can
// stand in for those steps, so their pixels must not depend on the other views.
func (d *Decoder) runJobs(file File, header picture.Header, colors picture.Colors, cache Cache) error {
	coarsest := d.files.MaxReduction(header)
	shared := coarsest
	for i := range d.jobs {
		if j := &d.jobs[i]; !j.beginsFixed {
			shared = j.bestReduction(shared)
		}
	}
	for i := range d.jobs {
		if j := &d.jobs[i]; j.beginsFixed {
			j.setFilters(j.bestReduction(coarsest))
		} else {
			j.setFilters(shared)
		}
	}
	for reduction := 1; reduction <= coarsest; reduction *= 2 {
		var area image.Rectangle
		for i := range d.jobs {
			if j := &d.jobs[i]; j.reduction == reduction {
				area = area.Union(image.Rect(j.x.from, j.y.from, j.x.to, j.y.to))
			}
		}
		if area.Empty() {
			continue
		}
		decodeArea := Whole.Decode
		if cache != nil && reduction == shared {
			decodeArea = cache.Area
		}
		pixels, err := decodeArea(Whole{file, header, colors, reduction, &d.files}, area)
		if err != nil {
			return err
		}
		for i := range d.jobs {
			if j := &d.jobs[i]; j.reduction == reduction {
				d.renderer.run(j, pixels, colors.Channels)
			}
		}
	}
	return nil
}

// decodeMasks turns a mask that has no orientation of its own with its picture, unless its size shows that it is upright
// already.
func (d *Decoder) decodeMasks(group []int, rows []Row, origin Origin) (field string, err error) {
	first := slices.IndexFunc(group, func(view int) bool { return rows[view].MaskPixels != nil })
	if first < 0 {
		return "", nil
	}
	file := rows[group[first]].Mask
	mask, err := d.views.steps[group[0]].readHeader(file.Data)
	if err != nil {
		return file.Name, err
	}
	if mask.Orientation == 0 && mask.Shape == origin.Shape {
		mask.Orientation = origin.Orientation
	}
	for _, view := range group {
		if shape := Shape(mask.Upright()); shape != rows[view].upright && shape != rows[view].frame {
			return file.Name, fmt.Errorf("the mask is %v and its picture is %v", mask.Upright(), origin.Upright())
		}
	}
	values, err := d.files.DecodeMask(file.Data, mask)
	if err != nil {
		return file.Name, err
	}
	for _, view := range group {
		if row := &rows[view]; row.MaskPixels != nil {
			ops := row.ops
			if mask.Upright() != origin.Upright() { // it is that of the pair's largest picture
				ops = ops[1:]
			}
			d.masks.run(row.MaskPixels, values, mask.Origin, ops, d.views.steps[view].MaskFill)
		}
	}
	return "", nil
}

func (d *Decoder) dropLargeBuffers() {
	d.files.DropLargeBuffers()
	picture.DropIfLarge(&d.renderer.buffers[0], &d.renderer.buffers[1], &d.renderer.bordered, &d.masks.before, &d.masks.after)
	for i := range d.kept {
		picture.DropIfLarge(&d.kept[i].memory)
	}
}
