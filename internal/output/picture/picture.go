// Package picture is the output that decodes each sample's picture, and its mask, into tensors.
package picture

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/decoded"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/tarshard"
)

const (
	imageTensor = "image"
	maskTensor  = "mask"
)

// Config is the part of reader.Options that is about pictures.
type Config struct {
	Image, Mask, DType string
	ChannelsFirst      bool
	Mean, Std          []float32
	// IsSeen says that a stage reads a tensor of this output, so that nothing may be left to the conversion.
	IsSeen func(tensor string) bool
	// OnHost says that tensors stay in the host's memory.
	OnHost bool
	Log    *slog.Logger
}

// Output implements output.Output and output.Cacher.
type Output struct {
	Config
	steps *decode.Steps
	// result is the conversion, but for the sizes. Pictures that need none go in a plain buffer.
	result   gpuupload.Pictures
	converts bool

	cachedSteps *decode.Steps
	cache       *output.Results
}

// New returns nil where pictures stay bytes.
func New(c Config) (output.Media, error) {
	if c.Image == "" {
		if c.Mask != "" || c.DType != "" || c.ChannelsFirst || c.Mean != nil || c.Std != nil {
			return nil, errors.New("a mask, a dtype, channels first, a mean and a deviation are for pictures, so they need --image")
		}
		return nil, nil
	}
	steps, err := decode.ParseSteps(c.Image)
	if err != nil {
		return nil, err
	}
	result := gpuupload.Pictures{Rows: 1, Height: 1, Width: 1, Channels: steps.Channels(), DType: cmp.Or(c.DType, "uint8"), ChannelsFirst: c.ChannelsFirst}
	if steps.Normalizes() {
		result.DType, result.Mean, result.Std = cmp.Or(c.DType, "float32"), [3]float32{0.485, 0.456, 0.406}, [3]float32{0.229, 0.224, 0.225} // ImageNet's
		if result.Channels == 1 {
			result.Mean, result.Std = [3]float32{0.449}, [3]float32{0.226}
		}
	}
	for into, given := range map[*[3]float32][]float32{&result.Mean: c.Mean, &result.Std: c.Std} {
		switch {
		case given != nil && !steps.Normalizes():
			return nil, errors.New("a mean and a deviation are for the image step normalize, so add that")
		case given != nil && len(given) != 1 && len(given) != result.Channels:
			return nil, fmt.Errorf("%v is neither one number nor one for each of the %d channels", given, result.Channels)
		}
		copy(into[:result.Channels], slices.Repeat(given, result.Channels))
	}
	if slices.Contains(c.Std, 0) {
		return nil, errors.New("a standard deviation must be above 0")
	}
	return &Output{Config: c, steps: steps, result: result, converts: result.DType != "uint8" || result.ChannelsFirst}, result.Check()
}

// Tensors implements output.Media.
func (o *Output) Tensors() []string {
	if o.Mask == "" {
		return []string{imageTensor}
	}
	return []string{imageTensor, maskTensor}
}

// Recipe implements output.Cacher.
func (o *Output) Recipe() (work, version string, err error) {
	if o.cachedSteps, err = o.steps.Split(); err != nil {
		return "", "", err
	}
	return o.cachedSteps.String(), decode.Identity(), nil
}

// UseCache implements output.Cacher.
func (o *Output) UseCache(results *output.Results) { o.cache = results }

// Cost implements output.Output.
func (o *Output) Cost(int64) output.Cost {
	shape, _ := o.steps.FixedShape()
	return output.Cost{Bytes: o.rowBytes(shape), IsSlow: true}
}

// rowBytes is the host memory for one sample's picture and mask.
func (o *Output) rowBytes(shape decode.Shape) int64 {
	result := o.result
	result.Height, result.Width = shape.Height, shape.Width
	bytes := int64(result.RowBytes())
	if o.converts && o.OnHost {
		bytes += int64(result.ResultRowBytes())
	}
	if o.Mask != "" {
		bytes += int64(shape.Width * shape.Height)
	}
	return bytes
}

// pictureIn picks the sample's picture: "jpg" before "png", which may be its mask, and either before "seg.png". Where
// no name tells, the content does.
func (o *Output) pictureIn(sample *output.Sample) *tarshard.Field {
	var best *tarshard.Field
	rank := func(field *tarshard.Field) int {
		if strings.HasPrefix(field.Name, "jp") {
			return -1
		}
		return strings.Count(field.Name, ".")
	}
	for i := range sample.Fields {
		if field := &sample.Fields[i]; field.Name != o.Mask && decode.IsImageField(field.Name) && (best == nil || rank(field) < rank(best)) {
			best = field
		}
	}
	for i := 0; best == nil && i < len(sample.Fields); i++ {
		if _, err := o.steps.OriginOf(sample.Fields[i].Data); err == nil && sample.Fields[i].Name != o.Mask {
			best = &sample.Fields[i]
		}
	}
	return best
}

// shapeOf is the shape that the steps fix, or else that of the batch's first sound picture.
func (o *Output) shapeOf(b *output.Batch) decode.Shape {
	if shape, isFixed := o.steps.FixedShape(); isFixed {
		return shape
	}
	for sample := range b.Peek() {
		if picture := o.pictureIn(sample); picture != nil {
			if shape, err := o.steps.ShapeOf(picture.Data); err == nil {
				return shape
			}
		}
	}
	return decode.Shape{Width: 1, Height: 1}
}

// filler is the output's state for one batch.
type filler struct {
	*Output
	batch       *output.Batch
	shape       decode.Shape
	image, mask *output.Tensor
	owedFlips   []bool // which the conversion is to do
}

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (_ output.Filler, err error) {
	shape, rows := o.shapeOf(b), len(b.Samples)
	if size := o.rowBytes(shape) * int64(rows); size > b.Budget.Ceiling {
		return output.Filler{}, b.Budget.TooSmall(2*size, fmt.Sprintf("two batches of %v pictures", shape), "lower --batch")
	}
	result, f := o.result, &filler{Output: o, batch: b, shape: shape, owedFlips: make([]bool, rows)}
	result.Rows, result.Height, result.Width = rows, shape.Height, shape.Width
	pixels := &output.Array{DType: "uint8", Shape: []int{shape.Height, shape.Width, result.Channels}}
	f.image = &output.Tensor{Name: imageTensor, DType: result.DType, RowShape: pixels.Shape, RowBytes: result.RowBytes(), IsFixed: true, HostRow: pixels, ReplacesField: true}
	if result.ChannelsFirst {
		f.image.RowShape = []int{result.Channels, shape.Height, shape.Width}
	}
	if o.converts {
		f.image.Buffer, err = b.Pool.GetPictures(result)
		f.image.Seal = func(row int) { f.image.Buffer.Buffer.(gpuupload.PictureBuffer).Filled(row, f.owedFlips[row]) }
	}
	if err == nil {
		err = b.Add(f.image)
	}
	if err == nil && o.Mask != "" {
		levels := &output.Array{DType: "uint8", Shape: []int{shape.Height, shape.Width}}
		f.mask = &output.Tensor{Name: maskTensor, DType: "uint8", RowShape: levels.Shape, RowBytes: shape.Width * shape.Height, HostRow: levels}
		err = b.Add(f.mask)
	}
	return output.Filler{Row: f.row}, err
}

func (o *Output) newDecoder() *decode.Decoder {
	decoder := decode.NewDecoder(o.steps, o.Log)
	if o.converts && !o.IsSeen(imageTensor) {
		decoder.LeaveFlip()
	}
	return decoder
}

func (f *filler) row(w *output.Worker, row int) (err error) {
	sample, seed, decoder := &f.batch.Samples[row], f.batch.Items[row].Seed, output.Local(w, f.Output, f.newDecoder)
	picture := f.pictureIn(sample)
	if picture == nil {
		return errors.New("it has no picture for --image (a field such as jpg, png or webp)")
	}
	sample.Decoded = picture.Name
	if kept, shape := f.cached(w, decoder, row, picture.Data); kept != nil {
		err = decoder.Finish(f.image.Row(row), f.shape, kept, shape, seeded.New(seed))
	} else {
		err = decoder.Decode(f.image.Row(row), f.shape, picture.Data, seeded.New(seed))
	}
	if err != nil {
		if shape, shapeErr := f.steps.ShapeOf(picture.Data); shapeErr == nil && shape != f.shape {
			err = output.Mismatch{Err: err}
		}
		return output.InField(picture.Name, err)
	}
	if f.owedFlips[row] = decoder.OwesFlip(); f.mask == nil {
		return nil
	}
	mask, has := sample.Field(f.Mask)
	if !has {
		return output.InField(f.Mask, output.ErrMissing)
	}
	origin, err := f.steps.OriginOf(picture.Data)
	if err == nil {
		err = decoder.Mask(f.mask.Row(row), f.shape, mask, origin, seeded.New(seed))
	}
	return output.InField(f.Mask, err)
}

// cached returns the result of the steps before the first random one, from the decoded cache or else made now. It is
// nil where there is none, and decoding the picture then tells what is wrong with it, exactly as without a cache.
func (f *filler) cached(w *output.Worker, decoder *decode.Decoder, row int, data []byte) ([]byte, decode.Shape) {
	if f.cache == nil || f.batch.IsStandIn() {
		return nil, decode.Shape{}
	}
	shape, err := f.cachedSteps.ShapeOf(data)
	if err != nil {
		return nil, shape
	}
	entry, size := f.cache.Entry(f.batch.Items[row], 0, "", data, false), f.cachedSteps.Bytes(shape)
	if kept := entry.Get(w); len(kept) == size {
		return kept, shape
	}
	if w.Scratch = slices.Grow(w.Scratch[:0], size+decoded.TrailerBytes)[:size]; decoder.Keep(w.Scratch, shape, data) != nil {
		return nil, shape
	}
	entry.Put(w, w.Scratch)
	return w.Scratch, shape
}
