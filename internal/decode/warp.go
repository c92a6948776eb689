package decode

import (
	"math"

	"github.com/shardctl/shardctl/internal/steps"
)

// These are shared with augment.h.
const (
	placeBits    = 32 // after the point, in a place within a picture
	fractionBits = 8  // of those, which choose the weights
	warpBorder   = 2  // is how far outside a picture a warp's taps can lie
	betweenBits  = 6  // after the point, in a level that has been filtered along the row
)

// WarpPath is where a warp's first pixel lies in the source, and how far that moves with each column and each row.
type WarpPath struct{ X, Y, XAcross, YAcross, XDown, YDown int64 }

// PathOf counts in pixels, with 32 bits after the point.
func PathOf(op *steps.Op) WarpPath {
	m, bits := &op.Inverse, placeBits
	if op.Filter == steps.Nearest && (m[1] != 0 || m[3] != 0) {
		bits = 16 // Pillow's precision there, which decides the pixel wherever a place is near a boundary
	}
	fixed := func(value float64) int64 { return int64(math.Floor(math.Ldexp(value, bits)+0.5)) << (placeBits - bits) }
	return WarpPath{fixed(m[2] + m[0]/2 + m[1]/2), fixed(m[5] + m[3]/2 + m[4]/2), fixed(m[0]), fixed(m[3]), fixed(m[1]), fixed(m[4])}
}

func isWithin(place int64, length int) bool { return uint64(place>>placeBits) < uint64(length) }

// warpNearest takes pixels of as many bytes as fill has.
func warpNearest(dst, src []byte, op *steps.Op, fill []byte) {
	path, width, height, channels := PathOf(op), op.From.Width, op.From.Height, len(fill)
	for range height {
		for x, y, left := path.X, path.Y, width; left > 0; x, y, left, dst = x+path.XAcross, y+path.YAcross, left-1, dst[channels:] {
			pixel := fill
			if isWithin(x, width) && isWithin(y, height) {
				pixel = src[(int(y>>placeBits)*width+int(x>>placeBits))*channels:]
			}
			dst[0] = pixel[0]
			if channels == rgb {
				dst[2], dst[1] = pixel[2], pixel[1]
			}
		}
		path.X, path.Y = path.X+path.XDown, path.Y+path.YDown
	}
}

// WarpWeights has the weights of four pixels in a row, for each place between the second and the third.
type WarpWeights [1 << fractionBits][4]int16

var bilinearWarp, bicubicWarp = func() (bilinear, bicubic *WarpWeights) {
	bilinear, bicubic = new(WarpWeights), new(WarpWeights)
	for i := range bilinear {
		t := float64(i) / float64(len(bilinear))
		u := 1 - t
		quantize(bilinear[i][:], []float64{0, u, t, 0})
		quantize(bicubic[i][:], []float64{-t * u * u, u + t*u*u, t + t*t*u, -t * t * u}) // Pillow warps with a = -1
	}
	return bilinear, bicubic
}()

// WeightsOf returns those of a warp that is bilinear or bicubic.
func WeightsOf(op *steps.Op) *WarpWeights {
	if op.Filter == steps.Bicubic {
		return bicubicWarp
	}
	return bilinearWarp
}

// warpSmoothly reads a source that has a border. It rounds down, as Pillow's warps do.
func warpSmoothly(dst, bordered []byte, op *steps.Op, fill []byte, v vectors) {
	weights := WeightsOf(op)
	path, width, height, channels := PathOf(op), op.From.Width, op.From.Height, len(fill)
	if v.warp(dst, bordered, op.From, fill, path, weights) {
		return
	}
	// The first tap lies 1.5 pixels before a place, to the nearest fraction, and the border comes before that.
	const toFirstTap = (2*warpBorder-3)<<(placeBits-1) + 1<<(placeBits-fractionBits-1)
	stride := (width + 2*warpBorder) * channels
	for range height {
		for x, y, left := path.X, path.Y, width; left > 0; x, y, left, dst = x+path.XAcross, y+path.YAcross, left-1, dst[channels:] {
			if !isWithin(x, width) || !isWithin(y, height) {
				copy(dst, fill)
				continue
			}
			column, row := (x+toFirstTap)>>(placeBits-fractionBits), (y+toFirstTap)>>(placeBits-fractionBits)
			across, down := &weights[byte(column)], &weights[byte(row)]
			corner := int(row>>fractionBits)*stride + int(column>>fractionBits)*channels
			for c := range channels {
				sum := int32(0)
				for tap, weight := range down {
					in := bordered[corner+tap*stride+c:]
					level := int32(across[0])*int32(in[0]) + int32(across[1])*int32(in[channels]) + int32(across[2])*int32(in[2*channels]) + int32(across[3])*int32(in[3*channels])
					sum += int32(weight) * (level >> (weightBits - betweenBits))
				}
				dst[c] = clampLevel(sum >> (weightBits + betweenBits))
			}
		}
		path.X, path.Y = path.X+path.XDown, path.Y+path.YDown
	}
}
