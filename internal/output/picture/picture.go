// Package picture is the output that decodes each sample's picture, and its mask, into one tensor for each view.
package picture

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/gpudecode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/convert"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Config is the part of reader.Options that is about pictures.
type Config struct {
	convert.Options
	Image, Mask string
	Views       []View
	Geometry    bool
	// HasVideo says that videos are decoded too, which the Options may be meant for.
	HasVideo        bool
	DecodeOn        string
	GPUDecodeMemory int64
	// IsSeen says that a stage reads a tensor, so that no flip may be left to its conversion.
	IsSeen func(tensor string) bool
	// NeedsBytes says that something besides this output may read a field as it is stored.
	NeedsBytes func(field string) bool
	// OnHost says that tensors stay in the host's memory.
	OnHost bool
	Log    *slog.Logger
}

// View is reader.View.
type View struct {
	Name    string
	Steps   []string
	Stacked bool
}

// Output implements output.Media and output.Cacher.
type Output struct {
	Config
	targets []*target
	steps   []*decode.Steps // those of all targets, in their order
	views   *decode.Views
	cache   []*output.Results // for each of views.Kept
	whole   *wholePictures    // nil unless they are kept

	gpu             *gpudecode.Renderer // nil where the host decodes
	planned, onHost atomic.Int64        // samples meant for the GPU, and those of them that it did not take
}

// New returns the outputs for the views: one for all whose pictures have one size in a batch, and one for each other.
func New(c Config) (outputs []output.Media, err error) {
	targets, err := c.targets()
	if err != nil {
		return nil, err
	}
	even := &Output{Config: c}
	for number, t := range targets {
		if t.steps[0].IsUneven() {
			outputs = append(outputs, &Uneven{Output: newOutput(c, t), target: t, number: uint64(number)})
			even.NeedsBytes = func(string) bool { return true }
		} else {
			even.targets = append(even.targets, t)
		}
	}
	if even.targets != nil {
		outputs = slices.Insert(outputs, 0, output.Media(newOutput(even.Config, even.targets...)))
	}
	return outputs, nil
}

func newOutput(c Config, targets ...*target) *Output {
	o := &Output{Config: c, targets: targets}
	for _, t := range targets {
		o.steps = append(o.steps, t.steps...)
	}
	o.views = decode.NewViews(o.steps...)
	return o
}

func (c *Config) targets() (targets []*target, err error) {
	if err := c.checkDecodeOn(); err != nil {
		return nil, err
	}
	views := c.Views
	if c.Image != "" {
		views = slices.Concat([]View{{Name: "image", Steps: []string{c.Image}}}, views)
	}
	if len(views) == 0 {
		converts := c.Geometry || c.DType != "" || c.ChannelsFirst || c.Mean != nil || c.Std != nil
		if c.Mask != "" || c.decodesOnGPU() || (converts && !c.HasVideo) {
			return nil, setting.Errorf("a mask, a dtype, channels first, the geometry, decoding on the GPU, a mean and a deviation are for pictures, so they need {image} or a view")
		}
		return nil, nil
	}
	var all []*decode.Steps
	for _, view := range views {
		if slices.ContainsFunc(targets, func(t *target) bool { return t.name == view.Name }) {
			return nil, fmt.Errorf("two views are named %q", view.Name)
		}
		t, err := newTarget(c, view)
		if err != nil && view.Name != "image" {
			err = fmt.Errorf("view %q: %w", view.Name, err)
		}
		if err != nil {
			return nil, err
		}
		targets, all = append(targets, t), append(all, t.steps...)
	}
	if (c.Mean != nil || c.Std != nil) && !slices.ContainsFunc(all, (*decode.Steps).Normalizes) {
		return nil, errors.New("a mean and a deviation are for the image step normalize, so add that")
	}
	first := bucketed(all)
	for _, steps := range all {
		if steps.HasBucket() && steps.Member() == 0 && (!slices.Equal(steps.Buckets(), first.Buckets()) || steps.Field != first.Field) {
			return nil, errors.New("a batch has one bucket, so all views with the step bucket must give it the same size and field")
		}
	}
	return targets, nil
}

func bucketed(all []*decode.Steps) *decode.Steps {
	if at := slices.IndexFunc(all, (*decode.Steps).HasBucket); at >= 0 {
		return all[at]
	}
	return nil
}

// Bucketed implements output.Bucketer.
func (o *Output) Bucketed() *decode.Steps { return bucketed(o.steps) }

// Tensors implements output.Media.
func (o *Output) Tensors() (names []string) {
	for _, t := range o.targets {
		names = append(names, t.name)
		if o.Mask != "" {
			names = append(names, t.maskName())
		}
	}
	return names
}

// Cost implements output.Output.
func (o *Output) Cost(int64) output.Cost {
	cost := output.Cost{IsSlow: true}
	for _, t := range o.targets {
		shape, isFixed := t.steps[0].FixedShape()
		cost.Bytes, cost.Varies = cost.Bytes+t.sampleBytes(&o.Config, shape), cost.Varies || !isFixed
	}
	return cost
}
