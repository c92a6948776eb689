package picture

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
)

const maxViews = 1024

// target is one tensor of pictures, and the views of each sample that go in it.
type target struct {
	name    string
	steps   []*decode.Steps
	stacked bool
	// result is the conversion, but for the sizes. Pictures that need none go in a plain buffer.
	result               gpuupload.Pictures
	converts, leavesFlip bool
}

func newTarget(c *Config, view View) (*target, error) {
	t := &target{name: view.Name, stacked: view.Stacked || len(view.Steps) > 1}
	switch {
	case t.name == "":
		return nil, errors.New("it has no name")
	case len(view.Steps) == 0 || len(view.Steps) > maxViews:
		return nil, fmt.Errorf("it must have from 1 to %d lists of steps", maxViews)
	case c.decodesOnGPU() && c.IsSeen(t.name):
		return nil, errors.New("a stage cannot read pictures that are decoded on the GPU; use --decode-on cpu")
	case t.stacked && (c.IsSeen(t.name) || c.IsSeen(t.maskName())):
		return nil, errors.New("a stage cannot read a tensor that holds several views of a sample")
	}
	erasures := 0
	for i, text := range view.Steps {
		steps, err := decode.ParseSteps(text)
		if err != nil {
			return nil, err
		}
		result, err := conversion(c, steps)
		if err != nil {
			return nil, err
		}
		if i > 0 && (result != t.result || fixedShape(steps) != fixedShape(t.steps[0]) || steps.HasBucket() != t.steps[0].HasBucket()) {
			return nil, fmt.Errorf("the steps %q and %q give pictures of other sizes, channels or normalization, which cannot share a tensor", view.Steps[0], text)
		}
		t.steps, t.result, erasures = append(t.steps, steps), result, max(erasures, steps.MaxErasures())
	}
	t.result.Erasures = erasures
	t.converts = t.result.DType != "uint8" || t.result.ChannelsFirst || erasures > 0 || c.decodesOnGPU()
	t.leavesFlip = t.converts && !c.IsSeen(t.name)
	return t, t.result.Check()
}

func fixedShape(steps *decode.Steps) decode.Shape {
	shape, _ := steps.FixedShape()
	return shape
}

func conversion(c *Config, steps *decode.Steps) (gpuupload.Pictures, error) {
	result := gpuupload.Pictures{Rows: 1, Height: 1, Width: 1, Channels: steps.Channels(), DType: cmp.Or(c.DType, "uint8"), ChannelsFirst: c.ChannelsFirst}
	if !steps.Normalizes() {
		return result, nil
	}
	result.DType, result.Mean, result.Std = cmp.Or(c.DType, "float32"), [3]float32{0.485, 0.456, 0.406}, [3]float32{0.229, 0.224, 0.225} // ImageNet's
	if result.Channels == 1 {
		result.Mean, result.Std = [3]float32{0.449}, [3]float32{0.226}
	}
	if (c.Mean != nil && steps.Mean != nil) || (c.Std != nil && steps.Std != nil) {
		return result, errors.New("the step normalize has its own mean or deviation, so leave out --mean and --std")
	}
	mean, std := slices.Concat(c.Mean, steps.Mean), slices.Concat(c.Std, steps.Std)
	for into, given := range map[*[3]float32][]float32{&result.Mean: mean, &result.Std: std} {
		if len(given) > 1 && len(given) != result.Channels {
			return result, fmt.Errorf("%v is neither one number nor one for each of the %d channels", given, result.Channels)
		}
		copy(into[:result.Channels], slices.Repeat(given, result.Channels))
	}
	if slices.Contains(std, 0) {
		return result, errors.New("a standard deviation must be above 0")
	}
	return result, nil
}

func (t *target) maskName() string {
	if t.name == "image" {
		return "mask"
	}
	return t.name + ".mask"
}

// sampleBytes is the host memory for one sample's pictures and masks.
func (t *target) sampleBytes(c *Config, shape decode.Shape) int64 {
	result := t.result
	result.Height, result.Width = shape.Height, shape.Width
	bytes := int64(result.RowBytes())
	if t.converts && c.OnHost {
		bytes += int64(result.ResultRowBytes())
	}
	if c.Mask != "" {
		bytes += int64(shape.Width * shape.Height)
	}
	return bytes * int64(len(t.steps))
}
