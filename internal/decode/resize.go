package decode

import (
	"math"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

const (
	// rgb is the channels of a picture in colour.
	rgb = 3
	// weightBits is the precision of the filter, shared with resize.h.
	weightBits = 14
	// widestVector is also how far past the end of its own row the vector code may read or write.
	widestVector = 64
)

// vectors names a set of instructions. A processor that has one has those before it.
type vectors int

const (
	noVectors vectors = iota
	avx2
	avx512
)

// filter is an antialiased bilinear filter along one axis, the same as Pillow's.
type filter struct {
	from, to int // the source pixels that it reads
	taps     int // weights for each output pixel, padded with zeros to an even number
	first    []int32
	count    []int32
	weights  []int16
}

// grow returns a slice of n items with any content, reusing s.
func grow[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// set makes the filter for an axis of a picture that was decoded at 1/reduction of its size.
func (f *filter) set(a axis, reduction int) {
	// Places count from low, so that the weights do not depend on where in a picture the axis begins.
	start, step := float64(a.start%reduction)/float64(reduction), float64(a.length)/float64(reduction)/float64(a.scaled)
	low, high := a.start/reduction, (a.start+a.length+reduction-1)/reduction
	support := max(step, 1)
	f.taps = (min(int(math.Ceil(2*support)), high-low) + 1) &^ 1
	f.first, f.count, f.weights = grow(f.first, a.out), grow(f.count, a.out), grow(f.weights, a.out*f.taps)
	clear(f.weights)
	f.from, f.to = high-1, low+1
	for i := range a.out {
		place := a.offset + i
		if a.mirrored {
			place = a.offset + a.out - 1 - i
		}
		// The conversion keeps arm64 from fusing the two steps, which would round differently.
		center := start + float64((float64(min(max(place, 0), a.scaled-1))+0.5)*step)
		from := max(int(center-support+0.5), 0)
		to := min(int(center+support+0.5), high-low, from+f.taps)
		if step == 1 && reduction == 1 {
			from, to = int(center), int(center)+1
		}
		f.first[i], f.count[i], f.from, f.to = int32(low+from), int32(to-from), min(f.from, low+from), max(f.to, low+to)
		if place >= 0 && place < a.scaled {
			triangle(f.weights[i*f.taps:][:to-from], float64(from)+0.5-center, support)
		}
	}
}

// triangle rounds the running sum, so that the weights add up to one however many there are.
func triangle(weights []int16, distance, support float64) {
	if support == 1 && len(weights) == 2 { // nearly all of an enlargement
		weights[1] = int16(float64(-distance*(1<<weightBits)) + 0.5)
		weights[0] = 1<<weightBits - weights[1]
		return
	}
	height := func(i int) float64 { return support - math.Abs(distance+float64(i)) }
	total := 0.0
	for i := range weights {
		total += height(i)
	}
	sum, given, unit := 0.0, 0, (1<<weightBits)/total
	for i := range weights {
		sum += height(i)
		due := int(float64(sum*unit) + 0.5)
		weights[i], given = int16(due-given), due
	}
}

// resizer filters down the columns first, which vectorizes best, and then along the one row that results.
type resizer struct {
	channels int
	vectors  vectors
	x, y     filter
	rows     []byte // room for two
	scratch  []byte
}

func (r *resizer) set(p pass, reduction int) {
	r.x.set(p.x, reduction)
	r.y.set(p.y, reduction)
}

func (r *resizer) run(src picture.Pixels, dst []byte) {
	r.rows = grow(r.rows, 2*((r.x.to-r.x.from+r.x.taps)*r.channels/widestVector+2)*widestVector)
	src.Data = src.Data[(r.y.from-src.Y)*src.Stride+(r.x.from-src.X)*r.channels:]
	if !r.runVectorized(src, dst) {
		r.runPortable(src, dst)
	}
}

// runPortable gives exactly the values of the vector code. src begins at the first pixel that the filters read.
func (r *resizer) runPortable(src picture.Pixels, dst []byte) {
	row := r.rows[:(r.x.to-r.x.from)*r.channels]
	for y, first := range r.y.first {
		weights, top := r.y.weights[y*r.y.taps:][:r.y.count[y]], src.Data[(int(first)-r.y.from)*src.Stride:]
		for i := range row {
			row[i] = weigh(weights, top[i:], src.Stride)
		}
		for x, first := range r.x.first {
			weights, in := r.x.weights[x*r.x.taps:][:r.x.count[x]], row[(int(first)-r.x.from)*r.channels:]
			for c := range r.channels {
				dst[c] = weigh(weights, in[c:], r.channels)
			}
			dst = dst[r.channels:]
		}
	}
}

func weigh(weights []int16, values []byte, distance int) byte {
	sum := int32(1 << (weightBits - 1))
	for tap, weight := range weights {
		sum += int32(weight) * int32(values[tap*distance])
	}
	return byte(sum >> weightBits)
}

// transpose swaps the axes of a picture, which comes out in the given shape.
func transpose(dst, src []byte, shape Shape, channels int) {
	for y := range shape.Height {
		for x := range shape.Width {
			if to, from := y*shape.Width+x, x*shape.Height+y; channels == 1 {
				dst[to] = src[from]
			} else {
				*(*[rgb]byte)(dst[to*rgb:]) = [rgb]byte(src[from*rgb:])
			}
		}
	}
}
