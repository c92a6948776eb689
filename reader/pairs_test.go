//go:build cgo

package reader

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/crc32"
	"image"
	"image/png"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/videos"
	"github.com/shardctl/shardctl/writer"
)

// A variant turns on one setting, with the others that it needs. Settings that share a name exclude each other.
type variant struct {
	name string
	Options
	// has says which samples take part, by number. nil means that it leaves none out.
	has func(n int) bool
}

const pairSamples = 24

func variants(t *testing.T, joined, noise string) []variant {
	isEven := func(n int) bool { return n%2 == 0 }
	return []variant{
		{"batch", Options{BatchSize: 2}, nil},
		{"tail=drop", Options{Tail: TailDrop}, nil},
		{"tail=pad", Options{Tail: TailPad}, nil},
		{"padding", Options{Padding: PaddingDrop}, nil},
		{"budget", Options{BatchBudget: map[string]float64{"npy.length": 20}}, nil},
		{"pack", Options{Pack: map[string]int{"npy": 6}}, nil},
		{"pack=two", Options{Pack: map[string]int{"npy": 6, "labels.npy": 6}, PackFirst: "npy", TooLong: TooLongTruncate}, nil},
		{"pack=drop", Options{Pack: map[string]int{"npy": 6}, TooLong: TooLongDrop}, func(n int) bool { return n%9 < 6 }},
		{"batch-by", Options{BatchBy: "source"}, nil},
		{"balance", Options{Balance: "txt.bytes:power=0.5"}, nil}, // all have the same, so each comes once
		{"no-shuffle", Options{NoShuffle: true}, nil},
		{"order", Options{Seed: 3, Lanes: 2, Window: 2, Redeal: true}, nil},
		{"repeats", Options{Repeats: 2}, nil},
		{"weights", Options{Weights: []float64{1, 1}}, nil},
		{"epoch-steps", Options{EpochSteps: 3}, nil},
		{"keep-keys", Options{KeepKeys: keysUpTo(pairSamples)[2:]}, func(n int) bool { return n >= 2 }},
		{"drop-keys", Options{DropKeys: []string{"00005", "00017"}}, func(n int) bool { return n%12 != 5 }},
		{"where", Options{Where: "cls % 2 == 0"}, isEven},
		{"split", Options{Split: SplitTrain, ValShare: 0.2, SplitSeed: 1, SplitBy: SplitByKey}, nil},
		{"join", Options{Join: []string{joined}}, nil},
		{"where=joined", Options{Join: []string{joined}, Where: "json.score % 2 == 0"}, isEven},
		{"budget=joined", Options{Join: []string{joined}, BatchBudget: map[string]float64{"json.score": 60}}, nil},
		{"fields", Options{Fields: []string{"png", "npy", "labels.npy", "cls", "mp4", "wav", "txt", "seg.png"}}, nil},
		{"image=plain", Options{Image: "resize=8,random-crop=6,normalize", DType: "float16", ChannelsFirst: true, Mean: []float32{0.5}, Std: []float32{0.5}}, nil},
		{"image=bucket", Options{Image: "ignore-exif,bucket=32:step=16"}, nil},
		{"views", Options{Views: []View{{Name: "local", Steps: []string{"resize=8,random-crop=4", "resize=8,random-crop=4"}}}}, nil},
		{"image=mask", Options{Image: "resize=8,random-crop=6", Geometry: true, Mask: "seg.png"}, nil},
		{"image=largest", Options{Image: "random-shortest-size=6/9,pad=largest:multiple=4", Geometry: true, Mask: "seg.png"}, nil},
		{"image=patches", Options{Image: "from=*,resize-area=16..200:multiple=4,normalize,patches=2:merge=2:frames=2", CacheDecoded: true, DecodedMemory: 1 << 20}, nil},
		{"image=pair", Options{Image: "from=png+seg.png,bucket=32:step=16"}, nil},
		{"audio=plain", Options{Audio: "random-crop=10ms"}, nil},
		{"audio=noise", Options{Audio: "mono,add-noise=5..20,pad=30ms,fbank=8,spec-augment", Noise: noise}, nil},
		{"clips", Options{Video: "clip=1:count=2,random-crop=4"}, nil},
		{"video=plain", Options{Video: "clip=1,random-crop=4"}, nil},
		{"video=bucket", Options{Video: "clip=1,bucket=32:step=16", Geometry: true}, nil},
		{"decode", Options{Decode: true, PadValue: 1, PadValues: map[string]float64{}}, nil},
		{"decoders", Options{Decoders: map[string]func([]byte) (any, error){"txt": func(data []byte) (any, error) { return int64(len(data)), nil }}}, nil},
		{"stages", Options{Stages: []Stage{Map("cls", "draw", func(_ int64, r *rand.Rand) (int64, error) { return r.Int64(), nil })}}, nil},
		{"collate", Options{Collate: func(samples []Sample) (map[string]Array, error) {
			return map[string]Array{"rows": {DType: "uint8", Shape: []int{1}, Data: []byte{byte(len(samples))}}}, nil
		}}, nil},
		{"transform", Options{External: output.External{Transform: func(s *output.Sample, seed uint64) (map[string]any, error) {
			values := map[string]any{"draw": int64(seed)}
			maps.Copy(values, s.Values)
			for name, value := range values { // as Python marks them
				if array, isArray := value.(Array); isArray && len(array.Shape) > 1 {
					values[name] = output.LaidOut{Array: output.Array(array), Layout: output.PadsAll}
				}
			}
			return values, nil
		}}}, nil},
		{"python-image", Options{External: output.External{Pictures: []output.ExternalPicture{{Name: "theirs", Steps: "resize=8,random-crop=6", Finish: func(pixels output.Array, _ uint64) (map[string]any, error) {
			return map[string]any{"theirs": Array{DType: "uint8", Shape: pixels.Shape, Data: bytes.Clone(pixels.Data)}}, nil
		}}}}}, nil},
		{"video=cached", Options{Video: "clip=1:start=center,resize=8,random-crop=4", CacheDecoded: true, DecodedMemory: 1 << 20}, nil},
		{"skip", Options{SkipBad: true, MaxBadShare: 0.5}, nil},
		{"image=cached", Options{Image: "resize=8,random-crop=6", CacheDecoded: true, DecodedMemory: 1 << 20}, nil},
		{"cache", Options{CacheDir: t.TempDir(), CacheSize: 1 << 30, CacheShared: true}, nil},
		{"tuning", Options{Memory: 128 << 20, Workers: 1, Connections: 1, ReadAhead: 1}, nil},
	}
}

// unpaired are the settings that say where a reader runs and reports, and not what it reads. Each has tests of its own.
var unpaired = []string{"Rank", "WorldSize", "Epochs", "Device", "DecodeOn", "GPUDecodeMemory", "IndexDir", "S3", "Logger", "Trace", "MetricsAddress"}

// refusedPairs have no meaning. Each has what the error must say. The names stand for all their variants.
var refusedPairs = map[[2]string]string{
	{"tail=pad", "padding"}:   "adds the padding that Options.Padding \"drop\" leaves out",
	{"tail", "budget"}:        "batches have no fixed size",
	{"budget", "pack"}:        "rows are decided in one way",
	{"balance", "weights"}:    "both set the shares",
	{"audio", "clips"}:        "the sound of one clip",
	{"no-shuffle", "weights"}: "without shuffling",
}

func refusalOf(a, b variant) string {
	for _, first := range []string{a.name, strings.Split(a.name, "=")[0]} {
		for _, second := range []string{b.name, strings.Split(b.name, "=")[0]} {
			if words := refusedPairs[[2]string{first, second}] + refusedPairs[[2]string{second, first}]; words != "" {
				return words
			}
		}
	}
	return ""
}

// merged is false where both set one field to different things.
func merged(a, b Options) (Options, bool) {
	to, from := reflect.ValueOf(&a).Elem(), reflect.ValueOf(b)
	for i := range from.NumField() {
		switch field := from.Field(i); {
		case field.IsZero():
		case to.Field(i).IsZero():
			to.Field(i).Set(field)
		case !reflect.DeepEqual(field.Interface(), to.Field(i).Interface()):
			return a, false
		}
	}
	return a, true
}

func TestEverySettingIsPaired(t *testing.T) {
	for field := range reflect.TypeFor[Options]().Fields() {
		isSet := func(v variant) bool { return !reflect.ValueOf(v.Options).FieldByName(field.Name).IsZero() }
		check.True(t, slices.ContainsFunc(variants(t, "joined", "noise"), isSet) != slices.Contains(unpaired, field.Name), "%s needs a variant, or a place in unpaired", field.Name)
	}
}

// pairData has two halves of samples with every kind of field, and a dataset to join in another order.
func pairData(t *testing.T) (halves, joined string) {
	f := videos.NewFolder(t)
	clip, voice := f.Make("-f lavfi -i testsrc2=32x16 -frames:v 2 a.mp4"), f.Make(videos.Tone+" -t 0.03 a.wav")
	parts, scores := []fixture.Files{{}, {}}, fixture.Files{}
	for n, key := range keysUpTo(pairSamples) {
		var picture bytes.Buffer
		check.NoError(t, png.Encode(&picture, pictures.Draw(n, 12+n%3*8, 20)))
		var mask bytes.Buffer
		check.NoError(t, png.Encode(&mask, image.NewGray(image.Rect(0, 0, 12+n%3*8, 20))))
		tokens := append(fields.NPYHeader("uint8", []int{1 + n%9}), make([]byte, 1+n%9)...)
		maps.Copy(parts[n/(pairSamples/2)], fixture.Files{
			key + ".png": picture.Bytes(), key + ".seg.png": mask.Bytes(), key + ".cls": fmt.Append(nil, n), key + ".txt": []byte(key), key + ".mp4": clip, key + ".wav": voice,
			key + ".npy": tokens, key + ".labels.npy": tokens,
		})
		scores[key+".json"] = fmt.Appendf(nil, `{"score": %d}`, n+2)
	}
	pack := func(files fixture.Files) string {
		dir, _ := files.Pack(t, "", writer.Options{KeepTogether: true})
		return dir
	}
	return pack(parts[0]) + "::" + pack(parts[1]), pack(scores)
}

// pairStep is a batch's keys, and a checksum of its tensors.
type pairStep struct {
	keys []string
	sum  uint32
}

// readPass reads up to the end of the current pass through the data, or else so many steps.
func readPass(t *testing.T, r *Reader, limit int) (steps []pairStep) {
	for pass := r.at.Data.Epoch; r.at.Data.Epoch == pass && len(steps) != limit; {
		for batch, err := range r.Epoch(t.Context()) {
			check.NoError(t, err)
			var step pairStep
			for _, sample := range batch.Valid() {
				step.keys = append(step.keys, sample.Key)
			}
			for _, name := range slices.Sorted(maps.Keys(batch.Tensors)) {
				step.sum = crc32.Update(step.sum, crc32.IEEETable, batch.Tensors[name].Data)
			}
			steps = append(steps, step)
			if r.at.Data.Epoch != pass || len(steps) == limit {
				break
			}
		}
	}
	return steps
}

// checkPair reads a pass on two ranks, and its rest again from a state.
func checkPair(t *testing.T, source string, opts Options, has func(int) bool) {
	opts.BatchSize, opts.WorldSize = cmp.Or(opts.BatchSize, 3), 2
	counts, stepCounts, total := map[string]int{}, map[int]bool{}, int64(0)
	var states []string
	var isEndless bool
	for opts.Rank = range 2 {
		r := open(t, source, opts)
		steps := readPass(t, r, 1)
		state, err := r.State()
		check.NoError(t, err)
		limit := -1
		isEndless = opts.Weights != nil && r.source.EpochSteps > 0 && r.batchSamples > 0
		if isEndless { // a planned mix has no passes
			limit = 2
		}
		rest := readPass(t, r, limit)
		check.NoError(t, r.Restore(state))
		check.Equal(t, readPass(t, r, limit), rest)
		if r.at.Data.Epoch == 1 || isEndless { // or else the first step was the whole pass
			steps = append(steps, rest...)
		}
		for _, step := range steps {
			for _, key := range step.keys {
				counts[key]++
			}
		}
		states, stepCounts[len(steps)], total = append(states, string(state)), true, r.Len()
		check.NoError(t, r.Close())
	}
	check.Equal(t, states[0], states[1])
	check.Equal(t, len(stepCounts), 1)
	repeats, delivered := max(1, opts.Repeats), 0
	for n, key := range keysUpTo(pairSamples) {
		delivered += counts[key]
		switch isUneven := opts.Weights != nil; { // a mix whose sources differ in size goes through them at its own pace
		case !has(n):
			check.Equal(t, counts[key], 0)
		case isEndless:
		case isUneven:
			check.True(t, counts[key] <= 2*repeats, "%s comes %d times", key, counts[key])
		case opts.Tail == TailDrop || opts.Split != "":
			check.True(t, counts[key] <= repeats, "%s comes %d times", key, counts[key])
		default:
			check.Equal(t, counts[key], repeats)
		}
	}
	check.True(t, int64(delivered) == total || ((opts.Tail == TailDrop || isEndless) && delivered > 0), "%d samples of %d", delivered, total)
}

func TestAnySettingWorksWithAnyOther(t *testing.T) {
	needSound(t)
	source, joined := pairData(t)
	all := variants(t, joined, source)
	for i, a := range all {
		for _, b := range all[:i] {
			opts, ok := merged(a.Options, b.Options)
			if !ok {
				continue
			}
			t.Run(b.name+" with "+a.name, func(t *testing.T) {
				t.Parallel()
				if words := refusalOf(a, b); words != "" {
					_, err := Open(t.Context(), source, opts)
					check.ErrorContains(t, err, words)
					return
				}
				checkPair(t, source, opts, func(n int) bool { return (a.has == nil || a.has(n)) && (b.has == nil || b.has(n)) })
			})
		}
	}
}
