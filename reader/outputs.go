package reader

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/apart"
	"github.com/shardctl/shardctl/internal/output/audio"
	"github.com/shardctl/shardctl/internal/output/convert"
	"github.com/shardctl/shardctl/internal/output/field"
	"github.com/shardctl/shardctl/internal/output/packed"
	"github.com/shardctl/shardctl/internal/output/picture"
	"github.com/shardctl/shardctl/internal/output/stack"
	"github.com/shardctl/shardctl/internal/output/stage"
	"github.com/shardctl/shardctl/internal/output/video"
	"github.com/shardctl/shardctl/internal/supply/planned"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// outputs are what the options ask to be made of each sample.
type outputs struct {
	opts    *Options
	list    []output.Output // in the order in which they run
	media   []output.Output // which may lie inside one of apart
	apart   []*apart.Output
	fields  *field.Output
	stages  *stage.Output
	cached  []output.Cacher
	fetched []string      // the fields, or nil for all
	plan    *planned.Plan // nil unless batches are planned from a column
}

// media are the outputs that decode one kind of data. Each function returns none if the options do not ask for it.
var media = []func(o *Options, earlier []output.Output) ([]output.Media, error){
	func(o *Options, _ []output.Output) ([]output.Media, error) {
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
	func(o *Options, _ []output.Output) ([]output.Media, error) {
		return ifAny(video.New(video.Config{
			Steps: o.Video, Geometry: o.Geometry, Options: o.conversion(), HasPictures: o.Image != "" || len(o.Views) > 0,
			IsSeen: o.stageReads(video.Name), OnHost: o.Device == "" || o.Device == "cpu",
		}))
	},
	func(o *Options, earlier []output.Output) ([]output.Media, error) {
		config := audio.Config{Steps: o.Audio, IsSeen: o.lastOnWaveform() >= 0}
		if o.Noise != "" {
			config.Noises = &audio.Noises{}
		}
		for _, each := range earlier {
			if clips, isVideo := each.(*video.Output); isVideo {
				if clips.HasSeveralClips() && o.Audio != "" {
					return nil, setting.Errorf("{audio} is the sound of one clip, so it does not go with the option count")
				}
				config.Clip, config.ClipIsRandom = clips.LastClip, clips.IsRandom()
			}
		}
		return ifAny(audio.New(config))
	},
}

func ifAny(one output.Media, err error) ([]output.Media, error) {
	if one == nil {
		return nil, err
	}
	return []output.Media{one}, err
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

// lastOnWaveform is the number of the last stage that has to come before the features, or -1.
func (o *Options) lastOnWaveform() (last int) {
	last = -1
	for number, s := range o.Stages {
		if o.Audio != "" && (s.stage.From == audio.Waveform || s.stage.To == audio.Waveform) {
			last = number
		}
	}
	return last
}

// mayReadStored reports whether a field's stored bytes may matter to more than the pictures. A join can add a field that
// is taken for the picture in its place.
func (o *Options) mayReadStored(field string) bool {
	reads := func(s Stage) bool { return s.stage.From == "" || output.IsPartOf(s.stage.From, field) }
	isDecodedTwice := len(o.External.Pictures)+min(1, len(o.Image)+len(o.Views)) > 1
	return o.Video != "" || o.Audio != "" || len(o.Join) > 0 || isDecodedTwice || slices.ContainsFunc(o.Stages, reads)
}

func (o *Options) decoders() output.Decoders {
	decoders := output.Decoders{}
	add := func(extension string, decoder output.Decoder) {
		decoders[strings.ToLower(strings.TrimPrefix(extension, "."))] = decoder
	}
	for extension, decode := range o.Decoders {
		if decode != nil {
			add(extension, func(data []byte, _ uint64) (any, error) { return decode(data) })
		}
	}
	for extension, decoder := range o.External.Decoders {
		add(extension, decoder)
	}
	return decoders
}

func (o *Options) collates() bool     { return o.Collate != nil || o.External.Collate != nil }
func (o *Options) stacksValues() bool { return !o.collates() && !o.External.Unstacked }

func newOutputs(o *Options) (_ *outputs, err error) {
	transform := o.External.Transform
	out := &outputs{opts: o, fetched: o.Fields, fields: &field.Output{ParsesAll: o.Decode, Decoders: o.decoders(), Except: []string{o.Mask}, KeepsApart: len(o.Pack) > 0}}
	out.fields.RepacksJSON = o.External.UnpacksJSON
	if err := out.addMakers(); err != nil {
		return nil, err
	}
	if out.plan, err = o.batchPlan(out.media); err != nil {
		return nil, err
	}
	makesValues := len(out.media) > 0 || len(out.fields.Decoders) > 0 || len(o.Stages) > 0 || transform != nil
	varies := slices.ContainsFunc(out.list, func(each output.Output) bool {
		_, isApart := each.(*apart.Output)
		return !isApart && each.Cost(0).Varies
	})
	switch {
	case transform != nil && o.DecodeOn == "gpu":
		return nil, setting.Errorf("a transform cannot read pictures that are decoded on the GPU; use {decode-on cpu}")
	case len(out.media) > 0 && (transform != nil || (varies && !o.stacksValues() && o.DecodeOn != "gpu")):
		out.list = []output.Output{out.setApart(&apart.Output{Outputs: out.list, IsKept: transform == nil})}
	case !makesValues && !o.Decode:
		out.list = nil
	}
	if len(out.media) > 0 {
		out.list = slices.Insert(out.list, 0, output.Output(field.ClassProbe{Output: out.fields}))
	}
	if transform != nil {
		out.list = append(out.list, stage.Transform(transform))
	}
	for _, name := range slices.Sorted(maps.Keys(o.Pack)) {
		out.list = append(out.list, &packed.Output{Field: name, First: o.PackFirst, RowTokens: o.Pack[name], PadValue: o.padValues().Of(name)})
		if !out.fields.Decoders.Has(name) && transform == nil && len(o.Stages) == 0 {
			out.fields.Except = append(out.fields.Except, name)
		}
	}
	if o.stacksValues() && (makesValues || (o.Decode && len(o.Pack) == 0)) {
		out.list = append(out.list, &stack.Output{IsBulk: len(out.media) == 0, PadValues: o.padValues()})
	}
	if o.Decode && slices.Contains(o.Fields, "npy") && !slices.Contains(rows.WithJSON(o.Fields), "json") {
		out.fetched, out.fields.HidesJSON = append(slices.Clip(o.Fields), "json"), true
	}
	return out, out.findCached()
}

// addMakers lists the outputs that make a sample's pictures, sounds and values.
func (out *outputs) addMakers() (err error) {
	o := out.opts
	inputs := stage.Inputs{Fields: slices.Concat(o.Fields, rows.WithJSON(o.Fields)), Decoders: out.fields.Decoders}
	if o.Audio != "" {
		inputs.Values = []string{"audio", "audio.rate", audio.Waveform}
	}
	for _, create := range media {
		decoders, err := create(o, out.media)
		if err != nil {
			return err
		}
		for _, decoder := range decoders {
			out.media, inputs.Tensors = append(out.media, decoder), append(inputs.Tensors, decoder.Tensors()...)
		}
	}
	out.list = slices.Clone(out.media)
	var afterStages []output.Output // whose filters may spare the work
	for number, each := range o.External.Pictures {
		decoders, err := picture.New(picture.Config{
			Views: []picture.View{{Name: each.Name, Steps: []string{each.Steps}}}, IsSeen: func(string) bool { return true },
			NeedsBytes: o.mayReadStored, OnHost: true, Log: o.Logger,
		})
		if err != nil {
			return err
		}
		// Saved states expect the draws of this stream.
		finished := out.setApart(&apart.Output{Outputs: []output.Output{decoders[0]}, Finish: each.Finish, Stream: uint64(len(o.Stages) + 2*number)})
		out.media = append(out.media, decoders[0])
		if o.stageReads(each.Name) {
			out.list, inputs.Values = append(out.list, finished), append(inputs.Values, each.Name)
		} else {
			afterStages = append(afterStages, finished)
		}
	}
	var stages []stage.Stage
	for _, s := range o.Stages {
		stages = append(stages, s.stage)
	}
	out.stages, err = stage.New(stages, inputs)
	out.list = append(append(out.list, out.fields, out.stages), afterStages...)
	if last := o.lastOnWaveform(); last >= 0 && err == nil {
		if slices.ContainsFunc(stages[:last+1], func(s stage.Stage) bool { return s.From == "audio" }) {
			return errors.New(`"audio" is made of "waveform", so its stages must come after those`)
		}
		out.stages.After = map[int]func(*output.Worker, *output.Batch, int) error{last: mediaOf[*audio.Output](out).Finish}
	}
	return err
}

// mediaOf returns the output of a kind, or nil.
func mediaOf[T output.Output](out *outputs) (found T) {
	for _, each := range out.media {
		if own, isOfKind := each.(T); isOfKind {
			return own
		}
	}
	return found
}

func (out *outputs) setApart(o *apart.Output) *apart.Output {
	out.apart = append(out.apart, o)
	return o
}

// deviceUsers must be opened and closed.
func (out *outputs) deviceUsers() (users []output.DeviceUser) {
	for _, each := range out.media {
		if user, ok := each.(output.DeviceUser); ok {
			users = append(users, user)
		}
	}
	for _, each := range out.apart {
		users = append(users, each)
	}
	return users
}

func (out *outputs) findCached() error {
	o := out.opts
	if !o.CacheDecoded {
		return nil
	}
	var refusal error
	for _, each := range append(slices.Clip(out.media), out.stages) {
		if cacher, ok := each.(output.Cacher); ok {
			can, err := cacher.CanCache()
			refusal = errors.Join(refusal, err)
			if can {
				out.cached = append(out.cached, cacher)
			}
		}
	}
	switch {
	case out.cached == nil && refusal == nil:
		return setting.Errorf("{cache-decoded} has nothing to keep: it needs {image}, {audio}, {video} or a deterministic stage")
	case out.cached == nil:
		return refusal
	case o.CacheDir == CacheOff && o.DecodedMemory == 0:
		return setting.Errorf("{cache-decoded} needs a cache, or {decoded-memory SIZE}")
	case refusal != nil:
		o.Logger.Warn(fmt.Sprintf("some results are not cached: %v", refusal))
	}
	return nil
}

// require settles which fields every sample must have: those that were asked for, or else those that make tensors. It
// returns the ones to check at once. The others are checked after the filters, which may turn such a sample away.
func (out *outputs) require(datasets []fetch.Dataset) (atOnce []string) {
	o, required, allHaveClasses, areIndexed := out.opts, out.opts.Fields, true, true
	isBySource := o.BatchBy == planned.SourceColumn // so each dataset may have fields of its own
	for _, d := range datasets {
		_, hasClasses := d.Fields[dataset.ClassField]
		allHaveClasses, areIndexed = allHaveClasses && hasClasses, areIndexed && d.Indexed
		for name, count := range d.Fields {
			if o.Audio != "" && fields.KindOf(name) == fields.WAV { // other samples may have their sound in another format
				continue
			}
			if o.Fields == nil && !isBySource && count > 0 && out.isStackedAsStored(name) {
				required = append(required, name)
			}
		}
	}
	if o.Fields != nil || isBySource {
		allHaveClasses = slices.Contains(o.Fields, dataset.ClassField)
	}
	if len(out.media) == 0 || o.Fields != nil || areIndexed {
		out.fields.Classes.Store(new(len(out.media) > 0 && allHaveClasses)) // the class comes with a picture or a sound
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

// isStackedAsStored reports whether a field becomes a tensor, and no function could make up for a sample that lacks it.
func (out *outputs) isStackedAsStored(field string) bool {
	o := out.opts
	isMade := o.External.Transform != nil || slices.ContainsFunc(o.Stages, func(s Stage) bool { return s.stage.To == field })
	return o.Decode && o.stacksValues() && len(o.Pack) == 0 && !isMade && fields.KindOf(field).IsNumeric() && !out.fields.Decoders.Has(field)
}
