package decode

import (
	"github.com/shardctl/shardctl/internal/codec/picture"
)

const (
	// rgb is the channels of a picture in colour.
	rgb = 3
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

// resizer filters down the columns first, which vectorizes best, and then along the one row that results.
type resizer struct {
	channels int
	vectors  vectors
	x, y     *filter
	rows     []byte // room for two
	scratch  []byte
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
	return clampLevel(sum >> weightBits)
}

func clampLevel(value int32) byte { return byte(min(max(value, 0), 0xff)) }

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
