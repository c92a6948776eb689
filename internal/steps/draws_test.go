package steps

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

// call is something that a transform asks of Pillow.
type call struct {
	Name    string
	Numbers []float64
}

// callsOf describes a drawing as draws.py describes the original's work.
func callsOf(d *Drawing) (calls []call) {
	add := func(name string, numbers ...float64) { calls = append(calls, call{name, numbers}) }
	names := map[Kind]string{
		Brightness: "brightness", Contrast: "contrast", Saturation: "saturation", Sharpness: "sharpness", Hue: "hue",
		AutoContrast: "auto-contrast", Equalize: "equalize", Posterize: "posterize", SolarizeAdd: "solarize-add",
	}
	for _, op := range d.Ops {
		filter := map[Filter]float64{Nearest: 0, Lanczos: 1, Bilinear: 2, Bicubic: 3}[op.Filter]
		switch op.Kind {
		case Crop, Resize:
			add("crop", float64(op.Box.X), float64(op.Box.Y), float64(op.Box.Width), float64(op.Box.Height))
			if op.Kind == Resize {
				add("resize", filter)
			}
		case Flip, VerticalFlip:
			add("flip", float64(op.Kind-Flip))
		case Warp:
			add("warp", append(op.Inverse[:], filter, float64(op.Fill[0]), float64(op.Fill[1]), float64(op.Fill[2]))...)
		case Blur:
			add("blur", op.Amount, float64(op.Kernel.Width), float64(op.Kernel.Height))
		case Solarize:
			add("solarize", math.Ceil(op.Amount))
		default:
			add(names[op.Kind], op.Amount)
		}
	}
	if len(d.Erasures) > 0 {
		var area float64
		columns, rows, erased := map[int32]bool{}, map[int32]bool{}, make([]bool, d.Shape.Width*d.Shape.Height)
		for _, box := range d.Erasures {
			for x := box.X; x < box.X+box.Width; x++ {
				columns[x] = true
			}
			for y := box.Y; y < box.Y+box.Height; y++ {
				rows[y] = true
				for i, line := 0, erased[int(y)*d.Shape.Width+int(box.X):]; i < int(box.Width); i++ {
					if !line[i] {
						line[i], area = true, area+1
					}
				}
			}
		}
		first := func(places map[int32]bool) float64 { return float64(slices.Min(slices.Collect(maps.Keys(places)))) }
		add("erase", first(columns), first(rows), float64(len(columns)), float64(len(rows)), area)
	}
	return calls
}

// measures sorts what the draws did: each number of each kind of call, how often the kind comes, and in what place.
func measures(draws [][]call) map[string][]float64 {
	found, counts := map[string][]float64{}, map[string][]float64{}
	for n, calls := range draws {
		calls = slices.DeleteFunc(slices.Clone(calls), func(c call) bool { // the originals leave these out at times, as they change nothing
			return (c.Name == "posterize" && c.Numbers[0] == 8) || (c.Name == "warp" && Matrix(c.Numbers[:6]) == identity)
		})
		found["calls"] = append(found["calls"], float64(len(calls)))
		for place, c := range calls {
			if counts[c.Name] == nil {
				counts[c.Name] = make([]float64, len(draws))
			}
			counts[c.Name][n]++
			for i, number := range append(c.Numbers, float64(place)) {
				name := c.Name + " number " + strconv.Itoa(i)
				found[name] = append(found[name], number)
			}
			if c.Name == "contrast" { // how far it goes, whichever way
				found["reach"] = append(found["reach"], math.Abs(c.Numbers[0]-1))
			}
		}
	}
	maps.Copy(found, counts)
	return found
}

// distance is Kolmogorov and Smirnov's statistic. Numbers as close as float32 leaves them count as equal.
func distance(a, b []float64) (furthest float64) {
	slices.Sort(a)
	slices.Sort(b)
	below := func(values []float64, limit float64) float64 {
		n, _ := slices.BinarySearch(values, limit)
		return float64(n) / float64(len(values))
	}
	for _, pair := range [][2][]float64{{a, b}, {b, a}} {
		for _, value := range pair[0] {
			furthest = max(furthest, below(pair[0], value+1e-9)-below(pair[1], value+1e-4))
		}
	}
	return furthest * math.Sqrt(float64(len(a)*len(b))/float64(len(a)+len(b)))
}

func TestDrawsAreDistributedAsTheOriginals(t *testing.T) {
	corpus.NeedTimm(t)
	const draws, limit = 2000, 2.5 // one fair comparison in 130,000 exceeds that
	var originals map[string][][]call
	check.NoError(t, json.Unmarshal(check.Python(t, "internal/steps/testdata/draws.py", fmt.Sprint(draws)), &originals))
	check.True(t, len(originals) > 20, "there are only %d cases", len(originals))
	differences := func(text, original string) (names []string) {
		list, ours := mustParse(t, text), [][]call(nil)
		for n := range uint64(2 * draws) {
			d := Drawing{Shape: Shape{80, 60}, Rand: *seeded.New(n)}
			check.NoError(t, list.Draw(&d))
			ours = append(ours, callsOf(&d))
		}
		got, want := measures(ours), measures(originals[original])
		check.Equal(t, slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
		for name := range want {
			if distance(got[name], want[name]) > limit {
				names = append(names, name)
			}
		}
		return names
	}
	for text := range originals {
		if names := differences(text, text); names != nil {
			t.Errorf("%s differs in %q", text, names)
		}
	}
	for near, original := range map[string]string{
		"rand-augment=m5-mstd2-inc1-p1-n8": "rand-augment=m5-mstd1-inc1-p1-n8", "erase:p=0.35": "erase", "random-resized-crop=9:scale=0.2..1": "random-resized-crop=9",
	} {
		check.True(t, differences(near, original) != nil, "the test cannot tell %s from %s", near, original)
	}
}
