package picture

import (
	"errors"
	"fmt"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output/convert"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

const maxViews = 1024

// target is one tensor of pictures, and the views of each sample that go in it.
type target struct {
	name    string
	steps   []*decode.Steps
	stacked bool
	convert.Conversion
	leavesFlip bool
}

func newTarget(c *Config, view View) (_ *target, err error) {
	t := &target{name: view.Name}
	switch {
	case t.name == "":
		return nil, errors.New("it has no name")
	case len(view.Steps) == 0 || len(view.Steps) > maxViews:
		return nil, fmt.Errorf("it must have from 1 to %d lists of steps", maxViews)
	case c.decodesOnGPU() && c.IsSeen(t.name):
		return nil, setting.Errorf("a stage cannot read pictures that are decoded on the GPU; use {decode-on cpu}")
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
		if i > 0 && (result != t.Result || formOf(steps) != formOf(t.steps[0])) {
			return nil, fmt.Errorf("the steps %q and %q give pictures of other sizes, channels or normalization, which cannot share a tensor", view.Steps[0], text)
		}
		t.steps, t.Result, erasures = append(t.steps, steps.Members()...), result, max(erasures, steps.MaxErasures())
	}
	t.stacked = view.Stacked || len(t.steps) > 1
	if err := t.checkUneven(c); err != nil {
		return nil, err
	}
	t.Conversion, err = convert.New(t.Result, erasures)
	t.Converts = t.Converts || c.decodesOnGPU()
	t.leavesFlip = t.Converts && !c.IsSeen(t.name)
	return t, err
}

// form is what the views in one tensor must agree on.
type form struct {
	shape               decode.Shape // unless it varies
	hasBucket, takesAll bool
	padMultiple         int
	patches             steps.Patches
}

func formOf(s *decode.Steps) form {
	f := form{hasBucket: s.HasBucket(), takesAll: s.TakesAll, padMultiple: s.PadMultiple, patches: s.Patches}
	if f.padMultiple == 0 && f.patches.Side == 0 {
		f.shape, _ = s.FixedShape()
	}
	return f
}

func (t *target) checkUneven(c *Config) error {
	switch s := t.steps[0]; {
	case s.IsUneven() && c.decodesOnGPU():
		return setting.Errorf("from=*, pad=largest and patches lay pictures out on the host; use {decode-on cpu}")
	case s.TakesAll && c.Mask != "":
		return setting.Errorf("a sample has one mask, so {mask} does not go with from=*")
	case s.Patches.Side > 0 && s.Patches.Count == 0 && t.stacked:
		return errors.New("the patches of several views can share a tensor only with the option count")
	}
	return nil
}

func (t *target) maskName() string {
	if t.name == "image" {
		return "mask"
	}
	return t.name + ".mask"
}

// sampleBytes is the host memory for one sample's pictures and masks.
func (t *target) sampleBytes(c *Config, shape decode.Shape) int64 {
	bytes := t.HostBytes(shape, c.OnHost)
	if c.Mask != "" {
		bytes += int64(shape.Width * shape.Height)
	}
	return bytes * int64(len(t.steps))
}
