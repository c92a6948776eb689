package decode

import (
	"bytes"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

const (
	augment       = "random-resized-crop=224,flip"
	cachedAugment = "resize=256," + augment
)

var cropShape = Shape{Width: 224, Height: 224}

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

func measureDecode(b *testing.B, steps string, files [][]byte) {
	d := decoder(b, steps)
	measure(b, func(dst []byte, i int) error {
		return d.Decode(dst, cropShape, files[i%len(files)], seeded.New(uint64(i)))
	})
}

func BenchmarkRandomResizedCrop(b *testing.B) {
	measureDecode(b, augment, corpus.Read(b, corpus.Photos(b)))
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
				shape, _ := d.steps.ShapeOf(files[i%len(files)]) // Decode gives the same error
				dst = grow(dst, d.steps.Bytes(shape))
				return d.Decode(dst, shape, files[i%len(files)], nil)
			})
			spent, err := strconv.ParseFloat(string(bytes.TrimSpace(pillow)), 64)
			check.NoError(b, err)
			b.ReportMetric(spent, "Pillow-cpu-µs/op")
		})
	}
}

func BenchmarkFinish(b *testing.B) {
	d := decoder(b, cachedAugment)
	var kept [][]byte
	var shapes []Shape
	for _, photo := range corpus.Read(b, corpus.Photos(b)) {
		pixels, shape := d.mustKeep(b, photo)
		kept, shapes = append(kept, pixels), append(shapes, shape)
	}
	for ; d.resizer.vectors >= noVectors; d.resizer.vectors-- {
		b.Run([]string{"portable", "AVX2", "AVX-512"}[d.resizer.vectors], func(b *testing.B) {
			measure(b, func(dst []byte, i int) error {
				return d.Finish(dst, cropShape, kept[i%len(kept)], shapes[i%len(kept)], seeded.New(uint64(i)))
			})
		})
	}
}

func TestNoAllocationPerPicture(t *testing.T) {
	needTurbo(t)
	d, data := decoder(t, cachedAugment), withOrientation(pictures.JPEG(1, 300, 280), 6)
	kept, keptShape := d.mustKeep(t, data)
	dst := make([]byte, d.steps.Bytes(cropShape))
	var err error
	check.Equal(t, testing.AllocsPerRun(20, func() {
		if _, err = d.steps.ShapeOf(data); err == nil {
			err = d.Decode(dst, cropShape, data, seeded.New(1))
		}
		if err == nil {
			err = d.Finish(dst, cropShape, kept, keptShape, seeded.New(1))
		}
	}), 0)
	check.NoError(t, err)
}
