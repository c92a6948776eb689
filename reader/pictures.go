package reader

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/tarshard"
)

const (
	imageTensor = "image"
	maskTensor  = "mask"
)

// imaging is what becomes of pictures.
type imaging struct {
	steps *decode.Steps
	// result is the conversion, but for the sizes. Pictures that need none go in a plain buffer.
	result   gpuupload.Pictures
	converts bool
	// leavesFlip hands a last flip to the conversion. A stage that looks at the picture needs it done.
	leavesFlip bool
}

// newImaging returns nil where fields stay bytes.
func (o *Options) newImaging() (*imaging, error) {
	if o.Image == "" {
		if o.Mask != "" || o.DType != "" || o.ChannelsFirst || o.Mean != nil || o.Std != nil {
			return nil, errors.New("a mask, a dtype, channels first, a mean and a deviation are for pictures, so they need --image")
		}
		return nil, nil
	}
	steps, err := decode.ParseSteps(o.Image)
	if err != nil {
		return nil, err
	}
	result := gpuupload.Pictures{Rows: 1, Height: 1, Width: 1, Channels: steps.Channels(), DType: cmp.Or(o.DType, "uint8"), ChannelsFirst: o.ChannelsFirst}
	if steps.Normalizes() {
		result.DType, result.Mean, result.Std = cmp.Or(o.DType, "float32"), [3]float32{0.485, 0.456, 0.406}, [3]float32{0.229, 0.224, 0.225} // ImageNet's
		if result.Channels == 1 {
			result.Mean, result.Std = [3]float32{0.449}, [3]float32{0.226}
		}
	}
	for into, given := range map[*[3]float32][]float32{&result.Mean: o.Mean, &result.Std: o.Std} {
		switch {
		case given != nil && !steps.Normalizes():
			return nil, errors.New("a mean and a deviation are for the image step normalize, so add that")
		case given != nil && len(given) != 1 && len(given) != result.Channels:
			return nil, fmt.Errorf("%v is neither one number nor one for each of the %d channels", given, result.Channels)
		}
		copy(into[:result.Channels], slices.Repeat(given, result.Channels))
	}
	if slices.Contains(o.Std, 0) {
		return nil, errors.New("a standard deviation must be above 0")
	}
	converts := result.DType != "uint8" || result.ChannelsFirst
	return &imaging{steps, result, converts, converts && !slices.ContainsFunc(o.Stages, func(s Stage) bool { return s.from == imageTensor })}, result.Check()
}

// rowBytes is the host memory for one sample's picture and mask.
func (r *Reader) rowBytes(shape decode.Shape) int64 {
	result := r.imaging.result
	result.Height, result.Width = shape.Height, shape.Width
	bytes := int64(result.RowBytes())
	if r.imaging.converts && r.tensors.isHost() {
		bytes += int64(result.ResultRowBytes())
	}
	if r.opts.Mask != "" {
		bytes += int64(shape.Width * shape.Height)
	}
	return bytes
}

// pictureIn picks the sample's picture: "jpg" before "png", which may be its mask, and either before "seg.png". Where
// no name tells, the content does.
func (r *Reader) pictureIn(sample *Sample) *tarshard.Field {
	var best *tarshard.Field
	rank := func(field *tarshard.Field) int {
		if strings.HasPrefix(field.Name, "jp") {
			return -1
		}
		return strings.Count(field.Name, ".")
	}
	for i := range sample.Fields {
		if field := &sample.Fields[i]; field.Name != r.opts.Mask && decode.IsImageField(field.Name) && (best == nil || rank(field) < rank(best)) {
			best = field
		}
	}
	for i := 0; best == nil && i < len(sample.Fields); i++ {
		if _, err := r.imaging.steps.OriginOf(sample.Fields[i].Data); err == nil && sample.Fields[i].Name != r.opts.Mask {
			best = &sample.Fields[i]
		}
	}
	return best
}

// findPicture also makes the batch's tensors for the first. It returns an error only where the whole batch fails.
func (b *builder) findPicture(row int) error {
	sample, steps := &b.batch.Samples[row], b.reader.imaging.steps
	picture := b.reader.pictureIn(sample)
	if picture == nil {
		b.faults[row] = fmt.Errorf("%s: sample %q: it has no picture for --image (a field such as jpg, png or webp)", sample.Shard, sample.Key)
		return nil
	}
	if sample.Decoded = picture.Name; b.image != nil {
		return nil
	}
	shape, fixed := steps.FixedShape()
	if !fixed {
		var err error
		if shape, err = steps.ShapeOf(picture.Data); err != nil {
			b.fail(row, picture.Name, err)
			return nil
		}
	}
	return b.allocatePictures(shape)
}

func (b *builder) allocatePictures(shape decode.Shape) (err error) {
	r, rows := b.reader, len(b.batch.Samples)
	if size := r.rowBytes(shape) * int64(rows); size > r.opts.Memory {
		return tooSmall(r.opts.Memory, 2*size, fmt.Sprintf("two batches of %v pictures", shape), "lower --batch")
	}
	result := r.imaging.result
	result.Rows, result.Height, result.Width = rows, shape.Height, shape.Width
	image := &column{name: imageTensor, dtype: result.DType, rowShape: []int{shape.Height, shape.Width, result.Channels}, rowBytes: result.RowBytes()}
	if result.ChannelsFirst {
		image.rowShape = []int{result.Channels, shape.Height, shape.Width}
	}
	if r.imaging.converts {
		image.pictures, err = r.tensors.getPictures(result)
		image.buffer = image.pictures
	}
	if err == nil {
		err = b.add(image)
	}
	if b.shape, b.image = shape, image; err == nil && r.opts.Mask != "" {
		b.mask = &column{name: maskTensor, dtype: "uint8", rowShape: []int{shape.Height, shape.Width}, rowBytes: shape.Width * shape.Height}
		err = b.add(b.mask)
	}
	return err
}

// decodePicture fills a row of the picture's tensor, and of the mask's. It names the field that is at fault.
func (w *worker) decodePicture(b *builder, row int) (field string, err error) {
	r, sample, item := w.reader, &b.batch.Samples[row], b.plan.items[row]
	data, _ := sample.Field(sample.Decoded)
	if kept, shape := w.keptPicture(item, data); kept != nil {
		err = w.decoder.Finish(b.image.row(row), b.shape, kept, shape, seeded.New(item.seed))
	} else {
		err = w.decoder.Decode(b.image.row(row), b.shape, data, seeded.New(item.seed))
	}
	if err != nil || b.mask == nil {
		return sample.Decoded, err
	}
	origin, err := r.imaging.steps.OriginOf(data)
	mask, has := sample.Field(r.opts.Mask)
	if err != nil || !has {
		return r.opts.Mask, cmp.Or(err, errMissing)
	}
	return r.opts.Mask, w.decoder.Mask(b.mask.row(row), b.shape, mask, origin, seeded.New(item.seed))
}
