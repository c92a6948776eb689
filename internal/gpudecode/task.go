// Package gpudecode decodes JPEG with nvJPEG and runs the picture steps as a kernel, into the device's side of
// gpuupload's buffers. The host only draws the random numbers, and turns what they give into tasks. It needs the build
// tag "cuda".
package gpudecode

import (
	"unsafe"

	"github.com/shardctl/shardctl/internal/decode"
)

// taskKind is in the order of kernel/task.h.
type taskKind int32

const (
	resizeWeights taskKind = iota // fills table with the filter for an axis, of width pixels
	blurWeights                   // likewise
	filterDown                    // these five make out from in
	filterAcross
	crop
	warp
	sharpen
	brightness // the rest change out, or measure it into table
	sumGreys
	contrast
	saturation
	hue
	posterize
	solarize
	solarizeAdd
	countLevels
	stretchTable
	equalizeTable
	lookUp
	permute
)

// address is a place in the device's memory. Until its sample has been given room there, it may count from the start of
// the sample's uploaded bytes or of its scratch memory.
type address uint64

const (
	inUpload  address = 1 << 62
	inScratch address = 1 << 63
)

func (a address) resolve(upload, scratch address) address {
	switch {
	case a&inUpload != 0:
		return upload + a&^inUpload
	case a&inScratch != 0:
		return scratch + a&^inScratch
	}
	return a
}

// task is one sweep over one picture. It is laid out as in kernel/task.h.
type task struct {
	in, out, table address
	path           decode.WarpPath // or a crop's corner, in X and Y
	amount         float64
	kind           taskKind
	channels       int32
	// The result's size, and how many bytes apart its columns and its rows lie.
	width, height, columnStep, rowStep int32
	inWidth, inHeight, inStride        int32
	filter, taps                       int32
	length, scaled, offset, isMirrored int32 // of a decode.Axis
	padding                            int32
	fill                               [4]byte
}

const taskBytes = int(unsafe.Sizeof(task{}))

// aligned rounds up to where any kind of data may begin.
func aligned(size int) int { return (size + 255) &^ 255 }
