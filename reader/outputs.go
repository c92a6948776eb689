package reader

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/audio"
	"github.com/shardctl/shardctl/internal/output/convert"
	"github.com/shardctl/shardctl/internal/output/field"
	"github.com/shardctl/shardctl/internal/output/packed"
	"github.com/shardctl/shardctl/internal/output/picture"
	"github.com/shardctl/shardctl/internal/output/stack"
	"github.com/shardctl/shardctl/internal/output/stage"
	"github.com/shardctl/shardctl/internal/output/video"
	"github.com/shardctl/shardctl/internal/supply/planned"
)

// outputs are what the options ask to be made of each sample.
type outputs struct {
	opts    *Options
	list    []output.Output // in the order in which they run
	fields  *field.Output
	stages  *stage.Output
	cached  []output.Cacher
	fetched []string // the fields, or nil for all
	// decodesMedia says that an output decodes the bulk of each sample. The class then comes with it.
	decodesMedia bool
	plan         *planned.Plan // nil unless batches are planned from a column
}

// media are the outputs that decode one kind of data. Each function returns nil if the options do not ask for it.
var media = []func(o *Options, earlier []output.Output) (output.Media, error){
	func(o *Options, _ []output.Output) (output.Media, error) {
		var views []picture.View
		for _, view := range o.Views {
			views = append(views, picture.View(view))
		}
		return picture.New(picture.Config{
			Image: o.Image, Views: views, Geometry: o.Geometry, Mask: o.Mask, Options: o.conversion(), HasVideo: o.Video != "",
			DecodeOn: o.DecodeOn, GPUDecodeMemory: o.GPUDecodeMemory, IsSeen: o.stageReads, NeedsBytes: o.mayReadStored,
			OnHost: o.Device == "" || o.Device == "cpu", Log: o.Logger,
		})
	},
	func(o *Options, _ []output.Output) (output.Media, error) {
		return video.New(video.Config{
			Steps: o.Video, Geometry: o.Geometry, Options: o.conversion(), HasPictures: o.Image != "" || len(o.Views) > 0,
			IsSeen: o.stageReads(video.Name), OnHost: o.Device == "" || o.Device == "cpu",
		})
	},
	func(o *Options, earlier []output.Output) (output.Media, error) {
		config := audio.Config{Steps: o.Audio}
		for _, each := range earlier {
			if clips, isVideo := each.(*video.Output); isVideo {
				config.Clip = clips.LastClip
			}
		}
		return audio.New(config)
	},
}

func (o *Options) conversion() convert.Options {
	return convert.Options{DType: o.DType, ChannelsFirst: o.ChannelsFirst, Mean: o.Mean, Std: o.Std}
}

func (o *Options) padValues() output.PadValues {
	return output.PadValues{Named: o.PadValues, Others: o.PadValue}
}

func (o *Options) stageReads(name string) bool {
	return slices.ContainsFunc(o.Stages, func(s Stage) bool { return s.stage.From == name })
}

// mayReadStored reports whether a field's stored bytes may matter to more than the pictures. A join can add a field that
// is taken for the picture in its place.
func (o *Options) mayReadStored(field string) bool {
	reads := func(s Stage) bool { return s.stage.From == "" || output.IsPartOf(s.stage.From, field) }
	return o.Video != "" || o.Audio != "" || len(o.Join) > 0 || slices.ContainsFunc(o.Stages, reads)
}

func newOutputs(o *Options) (_ *outputs, err error) {
	out := &outputs{opts: o, fetched: o.Fields, fields: &field.Output{ParsesAll: o.Decode, Decoders: o.Decoders, Except: []string{o.Mask}, KeepsApart: len(o.Pack) > 0}}
	inputs := stage.Inputs{Fields: o.Fields, Decoders: o.Decoders}
	if o.Audio != "" {
		inputs.Values = []string{"audio", "audio.rate"}
	}
	for _, create := range media {
		if decoder, err := create(o, out.list); err != nil {
			return nil, err
		} else if decoder != nil {
			out.list, inputs.Tensors, out.decodesMedia = append(out.list, decoder), append(inputs.Tensors, decoder.Tensors()...), true
		}
	}
	var stages []stage.Stage
	for _, s := range o.Stages {
		stages = append(stages, s.stage)
	}
	if out.stages, err = stage.New(stages, inputs); err != nil {
		return nil, err
	}
	if out.plan, err = o.batchPlan(out.list); err != nil {
		return nil, err
	}
	makesValues := out.decodesMedia || len(o.Decoders) > 0 || len(stages) > 0
	if makesValues || o.Decode {
		out.list = append(out.list, out.fields, out.stages)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Pack)) {
		out.list = append(out.list, &packed.Output{Field: name, First: o.PackFirst, RowTokens: o.Pack[name], PadValue: o.padValues().Of(name)})
		if !output.Decoders(o.Decoders).Has(name) {
			out.fields.Except = append(out.fields.Except, name)
		}
	}
	if o.Collate == nil && (makesValues || (o.Decode && len(o.Pack) == 0)) {
		out.list = append(out.list, &stack.Output{IsBulk: !out.decodesMedia, PadValues: o.padValues()})
	}
	if o.Decode && slices.Contains(o.Fields, "npy") && !slices.Contains(o.Fields, "json") {
		out.fetched, out.fields.HidesJSON = append(slices.Clip(o.Fields), "json"), true
	}
	return out, out.findCached()
}

func (out *outputs) findCached() error {
	o := out.opts
	if !o.CacheDecoded {
		return nil
	}
	var refusal error
	for _, each := range out.list {
		if cacher, ok := each.(output.Cacher); ok {
			can, err := cacher.CanCache()
			if refusal = errors.Join(refusal, err); can {
				out.cached = append(out.cached, cacher)
			}
		}
	}
	switch {
	case out.cached == nil && refusal == nil:
		return errors.New("--cache-decoded has nothing to keep: it needs --image, --audio or a deterministic stage")
	case out.cached == nil:
		return refusal
	case o.CacheDir == CacheOff && o.DecodedMemory == 0:
		return errors.New("--cache-decoded needs a cache, or --decoded-memory SIZE")
	case refusal != nil:
		o.Logger.Warn(fmt.Sprintf("only the stages' results are cached: %v", refusal))
	}
	return nil
}

// require settles which fields every sample must have: those that were asked for, or else those that make tensors. It
// returns the ones to check at once. The others are checked after the filters, which may turn such a sample away.
func (out *outputs) require(datasets []fetch.Dataset) (atOnce []string) {
	o, required, allHaveClasses, areIndexed := out.opts, out.opts.Fields, true, true
	for _, d := range datasets {
		_, hasClasses := d.Fields[dataset.ClassField]
		allHaveClasses, areIndexed = allHaveClasses && hasClasses, areIndexed && d.Indexed
		for name, count := range d.Fields {
			if o.Audio != "" && fields.KindOf(name) == fields.WAV { // other samples may have their sound in another format
				continue
			}
			if o.Fields == nil && o.Decode && o.Collate == nil && len(o.Pack) == 0 && count > 0 && fields.KindOf(name).IsNumeric() && !output.Decoders(o.Decoders).Has(name) {
				required = append(required, name)
			}
		}
	}
	if o.Fields != nil {
		allHaveClasses = slices.Contains(o.Fields, dataset.ClassField)
	}
	if !out.decodesMedia || o.Fields != nil || areIndexed {
		out.fields.Classes.Store(new(out.decodesMedia && allHaveClasses))
	}
	out.fields.FilterSeesClass = out.stages.FilterSees(dataset.ClassField)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(required))) {
		if out.stages.FilterSees(name) {
			out.stages.Required = append(out.stages.Required, name)
		} else {
			atOnce = append(atOnce, name)
		}
	}
	return atOnce
}

// collate makes the tensors that Options.Collate returns.
func (o *Options) collate(b *output.Batch) error {
	arrays, err := output.CallUser(func() (map[string]Array, error) { return o.Collate(publicSamples(b.Samples)) })
	for _, name := range slices.Sorted(maps.Keys(arrays)) {
		if err == nil {
			err = b.AddWhole(name, output.Array(arrays[name]))
		}
	}
	if err != nil {
		return fmt.Errorf("collating step %d of epoch %d: %w", b.Start.Step, b.Start.Epoch, err)
	}
	return nil
}
