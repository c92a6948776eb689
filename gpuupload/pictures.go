package gpuupload

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// Pictures describes a batch of pictures, and what they become. A level turns into the float (level/255 - Mean) / Std,
// with each step rounded to float32 as torchvision does. Every device gives the same bits.
type Pictures struct {
	// Channels is 1 or 3.
	Rows, Height, Width, Channels int
	// DType is "uint8", "float32", "float16" or "bfloat16".
	DType string
	// ChannelsFirst makes the result rows × channels × height × width, in place of rows × height × width × channels.
	ChannelsFirst bool
	// Mean and Std have a value for each channel. A Std of zeros stands for ones. Both must be zero for "uint8".
	Mean, Std [3]float32
	// Erasures is the most boxes that Erase can be given for one picture.
	Erasures int
}

// element is a type of the result. Its code is the one in element.h.
type element struct{ code, bytes int }

const (
	asUint8 = iota
	asFloat32
	asFloat16
	asBFloat16
)

var elements = map[string]element{"uint8": {asUint8, 1}, "float32": {asFloat32, 4}, "float16": {asFloat16, 2}, "bfloat16": {asBFloat16, 2}}

// RowBytes is the size of a picture in Host.
func (p Pictures) RowBytes() int { return p.Height * p.Width * p.Channels }

// ResultRowBytes is the size of a converted picture.
func (p Pictures) ResultRowBytes() int { return p.RowBytes() * p.element().bytes }

// Check returns the error that AllocPictures would, short of running out of memory.
func (p Pictures) Check() error {
	const maxPixels = 1 << 29 // so that the kernel can count a picture's values in 32 bits
	const maxErasures = 256
	var none [3]float32
	switch _, known := elements[p.DType]; {
	case !known:
		return fmt.Errorf("unknown dtype %q (use uint8, float32, float16 or bfloat16)", p.DType)
	case p.Channels != 1 && p.Channels != 3:
		return fmt.Errorf("pictures have 1 or 3 channels, not %d", p.Channels)
	case min(p.Rows, p.Height, p.Width) < 1 || p.Width > maxPixels/p.Height || p.Rows > math.MaxInt32/p.Height:
		return fmt.Errorf("there cannot be a batch of %d pictures of %dx%d", p.Rows, p.Width, p.Height)
	case p.Erasures < 0 || p.Erasures > maxErasures:
		return fmt.Errorf("a picture can have from 0 to %d erased boxes, not %d", maxErasures, p.Erasures)
	case p.DType == "uint8" && (p.Mean != none || p.Std != none):
		return errors.New("normalized pictures need the dtype float32, float16 or bfloat16, not uint8")
	}
	for _, s := range p.scales()[:p.Channels] {
		if !(s.deviation > 0) || math.IsInf(float64(s.deviation), 0) || !(math.Abs(float64(s.mean)) <= math.MaxFloat32) {
			return fmt.Errorf("a mean of %v with a standard deviation of %v: both must be finite, and the deviation above 0", s.mean, s.deviation)
		}
	}
	return nil
}

func (p Pictures) element() element { return elements[p.DType] }

// onlyFlips says that the result has the form of the input.
func (p Pictures) onlyFlips() bool {
	return p.DType == "uint8" && (!p.ChannelsFirst || p.Channels == 1)
}

// scale is laid out as in element.h.
type scale struct{ mean, deviation float32 }

// scales has three entries, whatever the number of channels.
func (p Pictures) scales() []scale {
	std := cmp.Or(p.Std, [3]float32{1, 1, 1})
	return []scale{{p.Mean[0], std[0]}, {p.Mean[1], std[1]}, {p.Mean[2], std[2]}}
}

func rowOf(memory []byte, row, size int) []byte { return memory[row*size : (row+1)*size] }

func checkUpload(n, room, unit int) error {
	if n < 1 || n > room || n%unit != 0 {
		return fmt.Errorf("cannot upload %d bytes of a buffer of %d, in units of %d", n, room, unit)
	}
	return nil
}
