//go:build cuda

package reader

import (
	"bytes"
	"fmt"
	"image/png"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/cudamodel"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
	"github.com/shardctl/shardctl/writer"
)

func onGPU(opts Options) Options {
	opts.Device, opts.DecodeOn, opts.GPUDecodeMemory = "cuda:0", "gpu", 4<<20
	return opts
}

// mixedFiles has, among plain JPEGs, a PNG, one that nvJPEG refuses for its width, one too large for the GPU's memory, and
// a run of bad ones that fills a batch.
func mixedFiles(t *testing.T) fixture.Files {
	t.Setenv("NVJPEG_DOUBLE_WIDEST", "900")
	files, keys := photoFiles(30), keysUpTo(30)
	var file bytes.Buffer
	check.NoError(t, png.Encode(&file, pictures.Draw(1, 50, 40)))
	files[keys[1]+".jpg"], files[keys[2]+".jpg"], files[keys[17]+".jpg"] = file.Bytes(), pictures.JPEG(2, 901, 40), pictures.JPEG(3, 890, 800)
	good := pictures.JPEG(4, 60, 50)
	for n := 7; n < 12; n++ {
		files[keys[n]+".jpg"] = [][]byte{[]byte("damaged"), slices.Concat(good[:640], good[len(good)-2:])}[n%2]
	}
	return files
}

// The double decodes with the host's library, so that the batches must be the very same.
func TestCUDADecodingGivesASlowModelTheHostsBatches(t *testing.T) {
	source, _ := mixedFiles(t).Pack(t, "", writer.Options{NoShuffle: true})
	local := View{Name: "local", Steps: slices.Repeat([]string{"random-resized-crop=20:filter=bicubic,color-jitter=0.4,blur=0.1..2:p=0.5,flip"}, 2)}
	for i, opts := range []Options{
		{Image: "random-resized-crop=20,flip"},
		{Image: "random-resized-crop=21,flip,rand-augment=m9,normalize,erase:p=0.5", DType: "bfloat16", ChannelsFirst: true, Geometry: true},
		{Image: "grey,center-crop=19,flip", Views: []View{local}, Padding: PaddingDrop},
		{Image: "resize=24,random-resized-crop=16,flip,normalize", Views: []View{local}, CacheDecoded: true, DecodedMemory: 1 << 20},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			opts.BatchSize, opts.SkipBad, opts.MaxBadShare, opts.NoShuffle = 4, true, 0.5, true
			var want [][]byte
			onHost := eachTensor(t, open(t, source, opts), func(_ *Batch, tensor Tensor) { want = append(want, download(t, tensor)) })
			want = slices.DeleteFunc(want, func(tensor []byte) bool { return len(tensor) == 0 })
			model, n := cudamodel.NewOnStream(t), 0
			stats := eachTensor(t, open(t, source, onGPU(opts)), func(batch *Batch, tensor Tensor) {
				check.NoError(t, batch.HandOver(model.Stream()))
				if !slices.Contains(tensor.Shape, 0) {
					model.Read(tensor.Pointer, len(want[n]))
					n++
				}
			})
			check.True(t, slices.EqualFunc(model.Finish(), want, bytes.Equal), "the model saw other batches than the host's")
			check.True(t, stats.Skipped == 5 && onHost.Skipped == 5, "%d bad samples, and %d on the host", stats.Skipped, onHost.Skipped)
		})
	}
}

func TestCUDADecodingNamesTheBadSample(t *testing.T) {
	files, good := photoFiles(8), pictures.JPEG(4, 60, 50)
	files[keysUpTo(8)[5]+".jpg"] = slices.Concat(good[:640], good[len(good)-2:])
	source, _ := files.Pack(t, "", writer.Options{})
	check.ErrorContains(t, epochError(t, open(t, source, onGPU(Options{BatchSize: 8, Image: "resize=16x16"}))), keysUpTo(8)[5], "field jpg: broken JPEG")
}

func TestCUDADecodingTakesAFewLaunchesABatchAndBoundedMemory(t *testing.T) {
	source, _ := photoFiles(64).Pack(t, "", writer.Options{})
	opts := onGPU(Options{BatchSize: 64, Epochs: 1, Fields: []string{"jpg"}, Views: []View{{Name: "local", Steps: slices.Repeat([]string{"random-resized-crop=16,hue=0.1"}, 3)}}})
	opts.GPUDecodeMemory = 8 << 20
	r := open(t, source, opts)
	check.Equal(t, cudamodel.CountsDuring(func() { check.NoError(t, epochError(t, r)) }), cudamodel.Counts{Launches: 4, Batches: 1, Files: 64, Preallocations: 1})
	check.True(t, r.Stats().UploadedBytes < 64*3*16, "%d bytes went from the batch's own buffer", r.Stats().UploadedBytes)
	check.NoError(t, r.Close())

	t.Setenv("CUDA_DOUBLE_MEMORY", "9e6") // for the setting, and the batch
	opts.GPUDecodeMemory, opts.Views[0].Steps = 4<<20, []string{"resize=130x130,center-crop=50,blur=1,resize=130x130,flip,rotate=3,center-crop=9"}
	r = open(t, source, opts)
	counts := cudamodel.CountsDuring(func() { check.NoError(t, epochError(t, r)) })
	check.True(t, counts.Batches > 2 && counts.Files == 64, "%+v", counts)
}

func TestCUDADecodingNamesItsBackEndAndAsksTheEngineFirst(t *testing.T) {
	source, _ := mixedFiles(t).Pack(t, "", writer.Options{NoShuffle: true})
	for lacksEngine, want := range map[string]string{"0": "its hardware back end", "1": "its hybrid back end"} {
		t.Setenv("NVJPEG_DOUBLE_NO_HARDWARE", lacksEngine)
		var log fixture.Log
		r := open(t, source, onGPU(Options{BatchSize: 4, Epochs: 1, Image: "resize=16x16", SkipBad: true, MaxBadShare: 0.5, NoShuffle: true, Logger: log.Logger()}))
		counts := cudamodel.CountsDuring(func() { check.NoError(t, epochError(t, r)) })
		check.Equal(t, log.Count(want), 1)
		check.True(t, (counts.Unsupported > 0) == (lacksEngine == "1") && r.Stats().Skipped == 5, "%+v", counts)
		check.NoError(t, r.Close())
	}
}

func TestCUDADecodingRefusesWhatItCannotDo(t *testing.T) {
	source, _ := photoFiles(2).Pack(t, "", writer.Options{})
	look := Map("image", "size", func(image Array, _ *rand.Rand) (int, error) { return len(image.Data), nil })
	for want, opts := range map[string]Options{
		"add Options.Device \"cuda\"":        {Image: "decode", DecodeOn: "gpu"},
		"must be cpu or gpu":                 {Image: "decode", DecodeOn: "cuda"},
		"budget of Options.DecodeOn \"gpu\"": {Image: "decode", GPUDecodeMemory: 1 << 30},
		"need Options.Image":                 onGPU(Options{}),
		"a stage cannot read picture":        onGPU(Options{Image: "decode", Stages: []Stage{look}}),
	} {
		_, err := Open(t.Context(), source, opts)
		check.ErrorContains(t, err, want)
	}
}

// BenchmarkCUDADecodingOurShareOfTheCPU turns the doubles' work off. It leaves out what the real driver and nvJPEG spend.
func BenchmarkCUDADecodingOurShareOfTheCPU(b *testing.B) {
	dir := b.TempDir()
	check.NoError(b, pictures.Fill(dir, 2048, corpus.Read(b, corpus.Photos(b))))
	source := b.TempDir()
	_, err := writer.Pack(b.Context(), dir, source, writer.Options{})
	check.NoError(b, err)
	cpuTime := func() time.Duration {
		var now unix.Timespec
		check.NoError(b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
		return time.Duration(now.Nano())
	}
	for name, steps := range map[string]string{
		"plain": "random-resized-crop=224,flip,normalize", "timm": "random-resized-crop=224:filter=random,flip,rand-augment=m9-mstd0.5-inc1,normalize,erase",
	} {
		b.Run(name, func(b *testing.B) {
			r := open(b, source, Options{BatchSize: 256, Image: steps, DType: "bfloat16", Device: "cuda:0", DecodeOn: "gpu"})
			b.Setenv("CUDA_DOUBLE_IDLE", "1")
			check.NoError(b, epochError(b, r))
			start := cpuTime()
			for b.Loop() {
				check.NoError(b, epochError(b, r))
			}
			b.ReportMetric(float64((cpuTime()-start).Microseconds())/float64(b.N*2048), "cpu-µs/picture")
		})
	}
}
