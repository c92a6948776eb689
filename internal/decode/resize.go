package decode

import "slices"

const (
	channels = 3
	// weightBits is the precision of the filter, shared with resize.c.
	weightBits = 14
	// tapGroup is how many weights the vector code takes at once.
	tapGroup = 4
	// slack is how far past a row's end the vector code may read or write.
	slack = 64
)

// pixels is 8-bit RGB: the part of a picture that begins at column x and row y.
type pixels struct {
	data   []byte
	stride int
	x, y   int
}

// filter is an antialiased bilinear filter along one axis, the same as Pillow's.
type filter struct {
	from, to int // the source pixels that it reads
	taps     int // weights for each output pixel, padded with zeros
	first    []int32
	count    []int32
	weights  []int16
}

// grow returns a slice of n items with any content, reusing s.
func grow[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// set makes the filter for an axis of a picture that was decoded at 1/reduction of its size.
func (f *filter) set(a axis, reduction int) {
	start, step := float64(a.start)/float64(reduction), float64(a.length)/float64(reduction)/float64(a.scaled)
	low, high := a.start/reduction, (a.start+a.length+reduction-1)/reduction
	support := max(step, 1)
	f.taps = (min(int(2*support)+1, high-low) + tapGroup - 1) / tapGroup * tapGroup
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
		from, to := max(int(center-support+0.5), low), min(int(center+support+0.5), high)
		if step == 1 && reduction == 1 {
			from, to = int(center), int(center)+1
		}
		f.first[i], f.count[i], f.from, f.to = int32(from), int32(to-from), min(f.from, from), max(f.to, to)
		if place >= 0 && place < a.scaled {
			triangle(f.weights[i*f.taps:][:to-from], float64(from)+0.5-center, support)
		}
	}
}

// triangle rounds the running sum, so that the weights add up to one however many there are.
func triangle(weights []int16, distance, support float64) {
	height := func(i int) float64 { d := distance + float64(i); return max(0, support-max(d, -d)) }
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
	x, y    filter
	row     []byte
	scratch []byte
}

func (r *resizer) run(src pixels, dst []byte) {
	r.row = grow(r.row, (r.x.to-r.x.from+r.x.taps)*channels+slack)
	src.data = src.data[(r.y.from-src.y)*src.stride+(r.x.from-src.x)*channels:]
	if !r.runVectorized(src, dst) {
		r.runPortable(src, dst)
	}
}

// runPortable gives exactly the values of the vector code. src begins at the first pixel that the filters read.
func (r *resizer) runPortable(src pixels, dst []byte) {
	const half = 1 << (weightBits - 1)
	row := r.row[:(r.x.to-r.x.from)*channels]
	for y, first := range r.y.first {
		weights, top := r.y.weights[y*r.y.taps:][:r.y.count[y]], src.data[(int(first)-r.y.from)*src.stride:]
		for i := range row {
			sum := int32(half)
			for tap, weight := range weights {
				sum += int32(weight) * int32(top[tap*src.stride+i])
			}
			row[i] = byte(sum >> weightBits)
		}
		for x, first := range r.x.first {
			red, green, blue, in := int32(half), int32(half), int32(half), row[(int(first)-r.x.from)*channels:]
			for tap, weight := range r.x.weights[x*r.x.taps:][:r.x.count[x]] {
				red += int32(weight) * int32(in[tap*channels])
				green += int32(weight) * int32(in[tap*channels+1])
				blue += int32(weight) * int32(in[tap*channels+2])
			}
			dst[0], dst[1], dst[2] = byte(red>>weightBits), byte(green>>weightBits), byte(blue>>weightBits)
			dst = dst[channels:]
		}
	}
}

// transpose swaps the axes of a picture, which comes out in the given shape.
func transpose(dst, src []byte, shape Shape) {
	for y := range shape.Height {
		for x := range shape.Width {
			*(*[channels]byte)(dst[(y*shape.Width+x)*channels:]) = [channels]byte(src[(x*shape.Height+y)*channels:])
		}
	}
}
