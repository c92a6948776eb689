// Package audio is the output that decodes each sample's sound into the values "audio" and "audio.rate". Sounds differ in
// length, so the output that pads and stacks values makes their tensors.
package audio

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/mel"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/decoded"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

const (
	name = "audio"
	// revision is part of the decoded cache's key. Raise it with any change to a result, or to an entry's layout.
	revision = "audio 2"
	// randomStream keeps these draws apart from those of pictures and stages, which have the same seed.
	randomStream = 0x617564696f
	// mostCachedValues keeps an entry within what the decoded cache takes.
	mostCachedValues = 60 << 20
)

// Config is the part of reader.Options that is about sound.
type Config struct {
	Steps string
	// Clip, unless nil, tells of the video clip that a worker has just made.
	Clip func(w *output.Worker) output.Span
	// ClipIsRandom says that each epoch has another clip.
	ClipIsRandom bool
	// Noises is nil without a dataset of them. It is filled in before the first batch.
	Noises *Noises
	// IsSeen says that stages read the Waveform, and that Finish follows them.
	IsSeen bool
}

// Output implements output.Media and output.Cacher.
type Output struct {
	Config
	all, fixed, rest *steps.Sound
	features         *steps.Sound // what is left for Finish
	masks            steps.SpecAugment
	cache            *output.Results
}

// New returns nil where sound stays bytes.
func New(c Config) (output.Media, error) {
	if c.Steps == "" && c.Noises == nil {
		return nil, nil
	}
	list, err := steps.ParseSound(cmp.Or(c.Steps, "decode"))
	if err != nil {
		return nil, err
	}
	if _, noise, _ := list.AroundNoise(); (noise == nil) != (c.Noises == nil) {
		return nil, setting.Errorf("the audio step add-noise and {noise}, the dataset that it draws from, need each other")
	}
	if rate := list.Rate(); list.Features == "log-mel" && rate != 0 && rate != mel.WhisperRate {
		return nil, fmt.Errorf("audio step log-mel is Whisper's, which needs resample=%d and not %d (fbank takes any rate)", mel.WhisperRate, rate)
	}
	err = sound.LoadDecoder()
	if err == nil && list.Resamples() {
		err = sound.LoadResampler()
	}
	if err != nil {
		return nil, setting.Errorf("{audio}: %w", err)
	}
	o := &Output{Config: c, all: list, masks: list.Masks}
	if c.IsSeen {
		o.all, o.features = list.AroundFeatures()
	}
	o.fixed, o.rest = o.all.Split()
	return o, nil
}

// Tensors implements output.Media. There are none, since stages read the sound as a value.
func (o *Output) Tensors() []string { return nil }

// CanCache implements output.Cacher. It is for the video's output to say why a random clip cannot be cached.
func (o *Output) CanCache() (bool, error) { return !o.ClipIsRandom, nil }

// UseCache implements output.Cacher.
func (o *Output) UseCache(cache *output.DecodedCache) {
	o.cache = cache.Open("audio "+o.fixed.String(), revision)
}

// Cost implements output.Output. It counts the tensor at a guess; the values are accounted for as they are made.
func (o *Output) Cost(sampleBytes int64) output.Cost {
	const bytesPerStoredByte, mostBytesPerSecond = 8, 48_000 * 2 * 4
	return output.Cost{Bytes: int64(min(float64(bytesPerStoredByte*sampleBytes), o.all.Longest(sound.MaxSeconds)*mostBytesPerSecond)), IsSlow: true}
}

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (output.Filler, error) {
	return output.Filler{Row: func(w *output.Worker, row int) error { return o.decode(w, b, row) }}, nil
}

func (o *Output) decode(w *output.Worker, b *output.Batch, row int) error {
	sample, clip := &b.Samples[row], output.Span{}
	if o.Clip != nil {
		clip = o.Clip(w)
	}
	field, err := o.fieldFor(sample, clip.Field)
	if err != nil {
		return err
	}
	if field.Name != clip.Field {
		clip.From, clip.To = clip.From-clip.Zero, clip.To-clip.Zero
	}
	result, err := o.signalOf(w, b, row, field.Data, clip)
	if errors.Is(err, sound.ErrTooLong) {
		err = output.Mismatch{Err: err}
	}
	if err != nil {
		return output.InField(field.Name, err)
	}
	if sample.Decoded == "" {
		sample.Decoded = field.Name
	}
	if o.IsSeen {
		b.Set(row, Waveform, result.array(), false)
	} else {
		o.deliver(b, row, result)
	}
	b.Set(row, name+".rate", int64(result.rate), true)
	return nil
}

func (s signal) array() any {
	return output.Public.Array(output.Array{DType: "float32", Shape: []int{len(s.values) / s.width, s.width}, Data: bytesOf(s.values)})
}

func (o *Output) deliver(b *output.Batch, row int, result signal) {
	o.masks.Apply(result.values, result.width, seeded.New(b.Items[row].Seed, randomStream, 1))
	b.Set(row, name, result.array(), true)
}

func (o *Output) rendererOf(w *output.Worker, b *output.Batch) *renderer {
	r := output.Local(w, o, func() *renderer { return &renderer{mixer: &mixer{Noises: o.Noises}} })
	r.mixer.batch = b
	return r
}

func reserving(w *output.Worker, b *output.Batch, row int) func(values int64) error {
	return func(values int64) error {
		if err := b.CheckFits(4 * values); err != nil { // one long recording must not end a run that skips bad samples
			return err
		}
		return b.Reserve(w, row, 4*values)
	}
}

// fieldFor picks the field that the steps name, or else the usual one.
func (o *Output) fieldFor(sample *output.Sample, videoField string) (tarshard.Field, error) {
	if o.all.Field != "" {
		return output.FileIn(sample, o.all.Field)
	}
	return soundOf(sample.Fields, videoField)
}

// soundOf takes "flac" before "noise.flac", and either before a video. Where no name tells, the content does.
func soundOf(fields []tarshard.Field, videoField string) (tarshard.Field, error) {
	for _, isWanted := range []func(f tarshard.Field) bool{
		func(f tarshard.Field) bool { return sound.IsField(f.Name) && !strings.Contains(f.Name, ".") },
		func(f tarshard.Field) bool { return sound.IsField(f.Name) },
		func(f tarshard.Field) bool { return f.Name == videoField },
		func(f tarshard.Field) bool { return ffmpeg.IsVideo(f.Name, f.Data) },
		func(f tarshard.Field) bool { return sound.Recognizes(f.Data) },
	} {
		if i := slices.IndexFunc(fields, isWanted); i >= 0 {
			return fields[i], nil
		}
	}
	return tarshard.Field{}, errors.New("it has no sound (a field such as flac, wav, mp3 or mp4)")
}

// signalOf runs the steps on a file, by way of the decoded cache if there is one.
func (o *Output) signalOf(w *output.Worker, b *output.Batch, row int, file []byte, clip output.Span) (signal, error) {
	r, rng, reserve := o.rendererOf(w, b), seeded.New(b.Items[row].Seed, randomStream), reserving(w, b, row)
	var entry output.Entry
	caches := o.cache != nil && !b.IsStandIn()
	if caches {
		part := ""
		if o.Clip != nil {
			part = fmt.Sprint(clip.From, clip.To)
		}
		entry = o.cache.Entry(b.Items[row], 0, part, file, false)
		if kept, isFound := parseEntry(entry.Get(w, &w.Scratch)); isFound {
			return r.run(o.rest, kept.source(), rng, reserve)
		}
	}
	s, err := sound.Open(file)
	if err != nil {
		return signal{}, err
	}
	defer s.Close()
	if o.Clip != nil {
		s.Select(clip.From, clip.To)
	}
	from := fileSource(s, o.all.IsMono)
	// What is kept lives only while the worker is at the sample. It may take a small part of the memory, unreserved.
	const shareOfValues = 8
	keptValues := o.fixed.Longest(float64(s.Frames)/float64(s.Rate)) * float64(from.channels*max(s.Rate, o.fixed.Rate()))
	// A lossy decoder gives slightly other values after a seek, so a clip that could be cached is read in one way.
	makesKept := caches || (o.Clip != nil && !o.ClipIsRandom)
	if !makesKept || keptValues > float64(min(mostCachedValues, b.MostValueBytes()/4/shareOfValues)) {
		return r.run(o.all, from, rng, reserve)
	}
	kept, err := r.run(o.fixed, from, rng, func(int64) error { return nil })
	if err != nil {
		return signal{}, err
	}
	if caches {
		w.Scratch = appendEntry(w.Scratch[:0], kept)
		entry.Put(w, w.Scratch)
	}
	return r.run(o.rest, kept.source(), rng, reserve)
}

func bytesOf(values []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
}

// appendEntry lays out a result for the decoded cache: its width and its rate as uint32, and then its values.
func appendEntry(dst []byte, s signal) []byte {
	dst = slices.Grow(dst, 8+4*len(s.values)+decoded.TrailerBytes)
	dst = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(dst, uint32(s.width)), uint32(s.rate))
	return append(dst, bytesOf(s.values)...)
}

// parseEntry does not copy the values.
func parseEntry(entry []byte) (s signal, ok bool) {
	if len(entry) < 12 {
		return s, false
	}
	s.width, s.rate = int(binary.LittleEndian.Uint32(entry)), int(binary.LittleEndian.Uint32(entry[4:]))
	s.values = unsafe.Slice((*float32)(unsafe.Pointer(&entry[8])), len(entry)/4-2)
	return s, s.width > 0
}
