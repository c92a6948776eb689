package decode

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
)

const (
	augment       = "random-resized-crop=224,flip"
	cachedAugment = "resize=256," + augment
)

var cropShape = Shape{224, 224}

func readFiles(t check.T, names []string) (files [][]byte) {
	for _, name := range names {
		data, err := os.ReadFile(name)
		check.NoError(t, err)
		files = append(files, data)
	}
	return files
}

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

func BenchmarkRandomResizedCrop(b *testing.B) { measureDecode(b, augment, readFiles(b, photoFiles(b))) }

// BenchmarkRestartMarkers weighs what markers gain against what they cost, by the units between two of them. The
// cases take turns picture by picture, so that a busy machine slows them alike.
func BenchmarkRestartMarkers(b *testing.B) {
	photos, d := readFiles(b, photoFiles(b)), decoder(b, augment)
	for _, interval := range []int{2, 3, 4, 8, 16} {
		b.Run(fmt.Sprint(interval), func(b *testing.B) {
			files := [2][][]byte{photos}
			for _, photo := range photos {
				marked, err := addRestarts(photo, interval)
				check.NoError(b, err)
				files[1] = append(files[1], marked)
			}
			var spent [2]time.Duration
			measure(b, func(dst []byte, i int) (err error) {
				for which := 0; which < 2 && err == nil; which++ {
					n, start := (i+which*len(photos)/2)%len(photos), cpuTime() // far apart, so that neither warms a cache for the other
					err = d.Decode(dst, cropShape, files[which][n], seeded.New(uint64(i/len(photos)), uint64(n)))
					spent[which] += cpuTime() - start
				}
				return err
			})
			b.ReportMetric(100*(float64(spent[0])/float64(spent[1])-1), "%-faster")
			b.ReportMetric(100*(float64(len(bytes.Join(files[1], nil)))/float64(len(bytes.Join(photos, nil)))-1), "%-larger")
		})
	}
}

// BenchmarkOtherFormats decodes whole photos that Pillow has saved so, beside Pillow itself.
func BenchmarkOtherFormats(b *testing.B) {
	for _, ending := range []string{"png", "webp"} {
		dir := b.TempDir()
		pillow := check.Python(b, "internal/decode/testdata/pillow_speed.py", append([]string{dir, ending}, photoFiles(b)[:20]...)...)
		files := readFiles(b, glob(b, dir, "*"))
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
	for _, photo := range readFiles(b, photoFiles(b)) {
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
