package decode

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

const (
	augment       = "random-resized-crop=224,flip"
	cachedAugment = "resize=256," + augment
)

func cpuTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now) // every system has this clock
	return time.Duration(now.Nano())
}

// measure reports CPU time too, which a busy machine disturbs less. Results go round a batch, as in a reader.
func measure(b *testing.B, run func(dst []byte, i int) error) {
	const batch, size = 64, 224 * 224 * rgb
	out := make([]byte, batch*size)
	clear(out)
	b.ReportAllocs()
	start := cpuTime()
	for i := 0; b.Loop(); i++ {
		if err := run(out[i%batch*size:][:size], i); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64((cpuTime()-start).Microseconds())/float64(b.N), "cpu-µs/op")
}

const (
	dinoColors = "flip,color-jitter=0.4/0.4/0.2/0.1:p=0.8,desaturate:p=0.2"
	dinoGlobal = "random-resized-crop=224:scale=0.32..1:filter=bicubic," + dinoColors
	dinoLocal  = "random-resized-crop=96:scale=0.05..0.32:filter=bicubic," + dinoColors + ",blur=0.1..2:p=0.5"
)

// recipes are the views of some usual ways to train.
var recipes = map[string][]string{
	"plain":     {augment},
	"open_clip": {"random-resized-crop=224:scale=0.9..1:filter=bicubic"},
	"timm":      {"random-resized-crop=224:filter=random,flip,rand-augment=m9-mstd0.5-inc1,normalize,erase"},
	"DINOv2":    append([]string{dinoGlobal + ",blur=0.1..2", dinoGlobal + ",blur=0.1..2:p=0.1,solarize=128:p=0.2"}, slices.Repeat([]string{dinoLocal}, 8)...),
	"SDXL":      {"resize=1024:filter=lanczos,random-crop=1024,flip"},
}

// measureViews takes a cache for each file, or none.
func measureViews(b *testing.B, d *Decoder, files [][]byte, caches []Cache) {
	rows, err := d.rowsFor(files[0], nil)
	check.NoError(b, err)
	measure(b, func(dst []byte, i int) error {
		for view := range rows {
			rows[view].Picture.Data = files[i%len(files)]
		}
		if len(dst) == len(rows[0].Pixels) {
			rows[0].Pixels = dst
		}
		var cache Cache
		if caches != nil {
			cache = caches[i%len(files)]
		}
		_, err := d.DecodeViews(rows, uint64(i), cache)
		return err
	})
}

func BenchmarkRecipes(b *testing.B) {
	photos := corpus.Read(b, corpus.Photos(b))
	for name, views := range recipes {
		b.Run(name, func(b *testing.B) { measureViews(b, decoder(b, views...), photos, nil) })
	}
}

// BenchmarkOtherFormats decodes whole photos that Pillow has saved so, beside Pillow itself.
func BenchmarkOtherFormats(b *testing.B) {
	for _, ending := range []string{"png", "webp"} {
		dir := b.TempDir()
		pillow := check.Python(b, "internal/decode/testdata/pillow_speed.py", append([]string{dir, ending}, corpus.Photos(b)[:20]...)...)
		files := corpus.Read(b, corpus.Glob(b, dir, "*"))
		b.Run(ending, func(b *testing.B) {
			d, dst := decoder(b, "decode"), []byte(nil)
			measure(b, func(_ []byte, i int) error {
				shape, _ := d.first().ShapeOf(files[i%len(files)]) // Decode gives the same error
				dst = grow(dst, d.first().Bytes(shape))
				return d.Decode(dst, shape, files[i%len(files)], nil)
			})
			spent, err := strconv.ParseFloat(string(bytes.TrimSpace(pillow)), 64)
			check.NoError(b, err)
			b.ReportMetric(spent, "Pillow-cpu-µs/op")
		})
	}
}

// BenchmarkAfterTheCache times steps alone, with each set of instructions.
func BenchmarkAfterTheCache(b *testing.B) {
	photos := corpus.Read(b, corpus.Photos(b))
	lists := []string{cachedAugment}
	for _, step := range strings.Fields("flip brightness=1..2 contrast=1..2 saturation=1..2 sharpness=1..2 hue=0..0.1 solarize=1..99 equalize:p=0.999 blur=1..2 rotate=1..30 rotate=1..30:filter=nearest") {
		lists = append(lists, "resize=224x224,"+step)
	}
	for _, list := range lists {
		d, caches := decoder(b, list), []Cache(nil)
		for _, photo := range photos {
			caches = append(caches, &memoryCache{entries: map[int][]byte{}})
			d.mustDecode(b, photo, nil, 0, caches[len(caches)-1])
		}
		for ; d.renderer.vectors >= noVectors; d.renderer.vectors-- {
			b.Run(list+"/"+[]string{"portable", "AVX2", "AVX-512"}[d.renderer.vectors], func(b *testing.B) { measureViews(b, d, photos, caches) })
		}
	}
}

func TestNoAllocationPerPicture(t *testing.T) {
	needTurbo(t)
	data := pictures.WithOrientation(pictures.JPEG(1, 90, 70), 6)
	d := decoder(t, cachedAugment, recipes["timm"][0], recipes["DINOv2"][1], dinoLocal)
	rows, err := d.rowsFor(data, nil)
	check.NoError(t, err)
	for _, cache := range []Cache{nil, &memoryCache{entries: map[int][]byte{}}} {
		// The count includes the runtime's own rare allocations, which the mean of several runs rounds away.
		check.Equal(t, testing.AllocsPerRun(10, func() {
			for seed := uint64(0); seed < 30 && err == nil; seed++ {
				_, err = d.DecodeViews(rows, seed, cache)
				rows[1].Geometry()
			}
		}), 0)
	}
	check.NoError(t, err)
}
