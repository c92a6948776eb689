//go:build cuda

package gpudecode

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/cudamodel"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

func TestMain(m *testing.M) { check.Main(m) }

func openDevice(t *testing.T) gpuupload.Device {
	cudamodel.New(t) // which checks for leaks at the end
	device, err := gpuupload.Open("cuda:0")
	check.NoError(t, err)
	t.Cleanup(func() { check.NoError(t, device.Close()) })
	return device
}

func open(t *testing.T) (*Renderer, gpuupload.Device) {
	device := openDevice(t)
	r, err := Open(device, 32<<20)
	check.NoError(t, err)
	t.Cleanup(func() { check.NoError(t, r.Close()) })
	return r, device
}

var everyStep = []string{
	"flip", "vertical-flip", "resize=20", "resize=33x14:filter=bicubic", "resize=51:filter=lanczos", "resize=17:filter=nearest", "random-resized-crop=25x30:filter=random",
	"center-crop=40", "pad=30x70:fill=123456", "random-crop=22:pad=30:pad-mode=reflect", "pad=66:pad-mode=symmetric", "pad=66:pad-mode=edge",
	"rotate=-180..180:filter=random:fill=ff8000", "shear-x=-1..1:filter=nearest", "translate-y=-0.4..0.4", "affine=-9..9:scale=0.5..2",
	"brightness=0..2", "contrast=0..2", "saturation=0..2", "sharpness=0..3", "hue=-0.5..0.5", "desaturate", "auto-contrast", "equalize", "invert",
	"posterize=0..8", "solarize=0..256", "solarize-add=0..128", "color-jitter=0.4/0.4/0.2/0.1", "blur=0.1..2", "blur=1..9:kernel=41x3", "rand-augment=m9-p1", "trivial-augment", "grey",
}

// The double decodes with the host's library, so that any difference is the kernel's. The pictures are too small for
// the host to decode at a reduced scale.
func TestCUDAKernelGivesTheHostsBytes(t *testing.T) {
	r, device := open(t)
	rapid.Check(t, func(t *rapid.T) {
		file := pictures.JPEG(1, rapid.IntRange(1, 50).Draw(t, "width"), rapid.IntRange(9, 50).Draw(t, "height"))
		file = pictures.WithOrientation(file, rapid.ByteRange(1, 8).Draw(t, "orientation"))
		for range 4 {
			list, cache := strings.Join(rapid.SliceOfN(rapid.SampledFrom(everyStep), 1, 4).Draw(t, "steps"), ","), decode.Cache(nil)
			if rapid.Bool().Draw(t, "cached") {
				cache = EmptyCache{}
			}
			differences, err := r.Compare(device, file, []string{list, list}, rapid.Uint64().Draw(t, "seed"), cache)
			check.NoError(t, err)
			check.True(t, slices.Max(differences) == 0, "%s: %.3f levels apart", list, differences)
		}
	})
}

func TestCUDARecipesStayWithinALevelOnPhotos(t *testing.T) {
	r, device := open(t)
	const colors = ",flip,color-jitter=0.4/0.4/0.2/0.1:p=0.8,desaturate:p=0.2,blur=0.1..2:p=0.5"
	worst, compared := 0.0, 0
	for n, file := range corpus.Read(t, corpus.Photos(t)[:12]) {
		for _, views := range [][]string{
			{"resize=256,center-crop=224", "random-resized-crop=224:scale=0.9..1:filter=bicubic", "random-resized-crop=224:filter=random,flip,rand-augment=m9-mstd0.5-inc1"},
			slices.Repeat([]string{"random-resized-crop=96:scale=0.05..0.32:filter=bicubic" + colors}, 3),
			{"resize=64:filter=lanczos,center-crop=64"},
		} {
			differences, err := r.Compare(device, file, views, uint64(n), nil)
			if errors.Is(err, decode.ErrNeedsHost) {
				continue
			}
			check.NoError(t, err)
			check.True(t, slices.Max(differences) <= StepsTolerance, "photo %d, %q: %.2f levels apart", n, views, differences)
			worst, compared = max(worst, slices.Max(differences)), compared+1
		}
	}
	check.True(t, compared > 24, "only %d were for the GPU", compared)
	t.Logf("at worst %.2f levels apart", worst)
}

func TestCUDATakesOnlyPlainJPEG(t *testing.T) {
	r, device := open(t)
	names := corpus.Kinds(t)
	var taken []string
	for n, file := range corpus.Read(t, names) {
		if _, err := r.Compare(device, file, []string{"center-crop=8"}, 0, nil); !errors.Is(err, decode.ErrNeedsHost) {
			check.NoError(t, err)
			taken = append(taken, filepath.Base(names[n]))
		}
	}
	check.Equal(t, strings.Join(taken, " "), "L-0-0.jpg L-1-0.jpg L-2-0.jpg RGB-0-0.jpg RGB-1-0.jpg RGB-2-0.jpg restarts.jpg "+
		"turned2.jpg turned3.jpg turned4.jpg turned5.jpg turned6.jpg turned7.jpg turned8.jpg two-frames.mpo sample-1x2.libjpeg.jpg")
}

func TestCUDAStartFailsWhereTheGPUDisagrees(t *testing.T) {
	device := openDevice(t)
	t.Setenv("CUDA_DOUBLE_QUIET", "1")
	for setting, want := range map[string]string{
		"NVJPEG_DOUBLE_BIAS=3":    "3.0 levels from the host's on a built-in picture",
		"CUDA_DOUBLE_IDLE=1":      "levels from the host's",
		"NVJPEG_DOUBLE_WIDEST=9":  "nvJPEG refused",
		"CUDA_DOUBLE_MEMORY=20e6": "lower Options.GPUDecodeMemory",
	} {
		t.Run(setting, func(t *testing.T) {
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)
			_, err := Open(device, 32<<20)
			check.ErrorContains(t, err, want)
		})
	}
	_, err := Open(device, 1000)
	check.ErrorContains(t, err, "at least 4.0 MiB")
}

func TestCUDAStartsWithoutTheJPEGEngineAndBesideACapture(t *testing.T) {
	t.Setenv("NVJPEG_DOUBLE_NO_HARDWARE", "1")
	device := openDevice(t)
	t.Setenv("CUDA_DOUBLE_CAPTURING", "1")
	r, err := Open(device, 32<<20)
	check.NoError(t, err)
	check.NoError(t, r.Close())
}

func TestCUDADoubleNoticesMisuseOfNVJPEG(t *testing.T) {
	t.Setenv("CUDA_DOUBLE_QUIET", "1")
	g, err := openGPU(openDevice(t)) // on a locked thread
	check.NoError(t, err)
	opened, err := g.newEngine(1 << 20)
	check.NoError(t, err)
	e, noWait := opened.(*cudaEngine), func() error { return nil }
	file := source{picture: picture{address(e.memory), decode.Shape{Width: 20, Height: 10}, 3}, jpeg: pictures.JPEG(1, 20, 10)}
	run := func(file source, wait func() error) error {
		return e.Do("decoding", func() error { return e.decoder.decode([]source{file}, e.stream, wait) })
	}
	check.NoError(t, run(file, e.wait))

	fromAnotherThread := make(chan error)
	go func() { fromAnotherThread <- run(file, e.wait) }()
	check.ErrorContains(t, <-fromAnotherThread, "status 1")

	pastTheEnd := file
	pastTheEnd.at += 1<<20 - 599
	check.ErrorContains(t, run(pastTheEnd, e.wait), "status 1")

	check.NoError(t, run(file, noWait))
	check.ErrorContains(t, run(file, noWait), "status 1") // its state is still at work
	file.jpeg[len(file.jpeg)/2]++
	check.True(t, e.Do("waiting", e.wait) != nil, "a file that changed too early went unnoticed")
	check.NoError(t, errors.Join(e.close(), g.close()))
}
