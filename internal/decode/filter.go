package decode

import (
	"math"
	"slices"

	"github.com/shardctl/shardctl/internal/steps"
)

// weightBits is the precision of a filter, shared with resize.h.
const weightBits = 14

// grow returns a slice of n items with any content, reusing s.
func grow[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// Axis is what one resampling does along one direction: it takes Length source pixels from Start, scales them to
// Scaled, and keeps Out of those from Offset, in reverse if Mirrored. What lies outside is black.
type Axis struct {
	Start, Length int
	Scaled        int
	Offset, Out   int
	Mirrored      bool
}

// filter says, for each output pixel along one axis, which source pixels it mixes and with what weights.
type filter struct {
	from, to int // the source pixels that it reads
	taps     int // weights for each output pixel, padded with zeros to an even number
	first    []int32
	count    []int32
	weights  []int16
	heights  []float64 // scratch
	places   []int     // scratch
}

func (f *filter) reset(out, taps int) {
	f.taps = (taps + 1) &^ 1
	f.first, f.count, f.weights = grow(f.first, out), grow(f.count, out), grow(f.weights, out*f.taps)
	clear(f.weights)
}

// radii is how many pixels each kind of filter reaches to either side, where it does not shrink.
var radii = [...]float64{steps.Nearest: 1, steps.Bilinear: 1, steps.Bicubic: 2, steps.Lanczos: 3}

// Taps is the most source pixels that one output pixel mixes.
func (a Axis) Taps(kind steps.Filter) int {
	if kind == steps.Nearest || a.Length == a.Scaled {
		return 1
	}
	return min(a.Length, int(math.Ceil(2*radii[kind]*max(1, float64(a.Length)/float64(a.Scaled)))))
}

// set makes Pillow's antialiased filter for an axis of a picture that was decoded at 1/reduction of its size.
func (f *filter) set(a Axis, kind steps.Filter, reduction int) {
	// Places count from low, so that the weights do not depend on where in a picture the axis begins.
	start, step := float64(a.Start%reduction)/float64(reduction), float64(a.Length)/float64(reduction)/float64(a.Scaled)
	low, high := a.Start/reduction, (a.Start+a.Length+reduction-1)/reduction
	stretch := max(step, 1)
	support, copies := radii[kind]*stretch, kind == steps.Nearest || (step == 1 && reduction == 1)
	if copies {
		support = 1
	}
	if kind == steps.Nearest {
		f.places = nearestPlaces(grow(f.places, a.Scaled), a.Length)
	}
	f.reset(a.Out, min(int(math.Ceil(2*support)), high-low))
	f.from, f.to = high-1, low+1
	for i := range a.Out {
		place := a.Offset + i
		if a.Mirrored {
			place = a.Offset + a.Out - 1 - i
		}
		inside := min(max(place, 0), a.Scaled-1)
		// The conversion keeps arm64 from fusing the two steps, which would round differently.
		center := start + float64((float64(inside)+0.5)*step)
		from := max(int(center-support+0.5), 0)
		to := min(int(center+support+0.5), high-low, from+f.taps)
		if kind == steps.Nearest {
			from, to = f.places[inside], f.places[inside]+1
		} else if copies {
			from, to = inside, inside+1
		}
		f.first[i], f.count[i], f.from, f.to = int32(low+from), int32(to-from), min(f.from, low+from), max(f.to, low+to)
		switch weights, distance := f.weights[i*f.taps:][:to-from], float64(from)+0.5-center; {
		case place != inside: // black
		case copies:
			weights[0] = 1 << weightBits
		case kind == steps.Bilinear && support == 1 && len(weights) == 2: // nearly all of an enlargement
			weights[1] = int16(float64(-distance*(1<<weightBits)) + 0.5)
			weights[0] = 1<<weightBits - weights[1]
		default:
			f.heights = grow(f.heights, len(weights))
			sampleCurve(f.heights, kind, distance, stretch)
			quantize(weights, f.heights)
		}
	}
}

// nearestPlaces scales length places to fill out. It adds the steps up, as Pillow does, since a product would fall on
// the other side of some ties.
func nearestPlaces(out []int, length int) []int {
	step := float64(length) / float64(len(out))
	center := step / 2
	for i := range out {
		out[i] = min(int(center), length-1)
		center += step
	}
	return out
}

// sampleCurve gives a filter's heights, to any scale, at whole steps from distance on.
func sampleCurve(heights []float64, kind steps.Filter, distance, stretch float64) {
	shrink := 1 / stretch
	for i := range heights {
		away := math.Abs(distance + float64(i))
		switch x := float64(away * shrink); {
		case kind == steps.Bilinear:
			heights[i] = stretch - away
		case kind == steps.Bicubic && x < 1:
			heights[i] = float64((float64(1.5*x)-2.5)*x*x) + 1
		case kind == steps.Bicubic:
			heights[i] = float64(-0.5 * (x - 1) * (x - 2) * (x - 2))
		case x < 1e-9:
			heights[i] = 1
		default:
			third := math.Sin(math.Pi / 3 * x) // from which follows the sine of three times the angle
			heights[i] = 3 * third * third * (3 - float64(4*third*third)) / (math.Pi * math.Pi * x * x)
		}
	}
}

// quantize rounds the running sum, so that the weights add up to one however many there are.
func quantize(weights []int16, heights []float64) {
	total := 0.0
	for _, height := range heights {
		total += height
	}
	sum, given, unit := 0.0, 0, (1<<weightBits)/total
	for i, height := range heights {
		sum += height
		due := int(math.Floor(float64(sum*unit) + 0.5))
		weights[i], given = int16(due-given), due
	}
}

// BlurRadius leaves out the taps whose weights would round to nothing.
func BlurRadius(sigma float64, kernel int) int { return min(kernel/2, int(4.5*sigma)) }

// setBlur makes a Gaussian filter, which reflects at the ends.
func (f *filter) setBlur(length int, sigma float64, kernel int) {
	radius := BlurRadius(sigma, kernel)
	width := 2*radius + 1
	f.reset(length, min(width, length))
	f.from, f.to, f.heights = 0, length, grow(f.heights, width)
	for i := range f.heights {
		x := float64(i-radius) / sigma
		f.heights[i] = math.Exp(-0.5 * x * x)
	}
	var room [255]int16 // the widest kernel
	bell := room[:width]
	quantize(bell, f.heights)
	for i := range length {
		from, to := max(0, i-radius), min(length, i+radius+1)
		f.first[i], f.count[i] = int32(from), int32(to-from)
		if weights := f.weights[i*f.taps:]; to-from == width {
			copy(weights, bell)
		} else {
			for tap, weight := range bell {
				weights[steps.Reflect.Source(i-radius+tap, length)-from] += weight
			}
		}
	}
}
