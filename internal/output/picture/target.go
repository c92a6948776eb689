package picture

import (
	"errors"
	"fmt"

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
	}
	erasures := 0
	for i, text := range view.Steps {
		steps, err := decode.ParseSteps(text)
		if err != nil {
			return nil, err
		}
		result, err := c.For(steps)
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
