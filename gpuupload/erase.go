package gpuupload

import (
	"fmt"
	"math"
)

// Erasure is a box of a converted picture that is overwritten, after any flip. Its layout is the one in element.h.
type Erasure struct {
	X, Y, Width, Height int32
	// Value is what each channel becomes, where NoiseSeed is 0. For "uint8" it is clamped and rounded down.
	Value [3]float32
	// NoiseSeed chooses noise, which has the standard normal distribution or, for "uint8", is uniform over the levels.
	NoiseSeed uint32
	// IsOneColor gives every pixel of the box the same noise.
	IsOneColor bool
}

// eraser is a PictureBuffer of this package.
type eraser interface {
	erase(row, number int, box Erasure)
}

// Erase overwrites a box in a row that has been Filled. A row's boxes are numbered in the order of the calls, from 0 and
// below Pictures.Erasures. Different rows may be given at the same time.
func Erase(buffer PictureBuffer, row, number int, box Erasure) error {
	p := buffer.Pictures()
	switch target, isOurs := buffer.(eraser); {
	case !isOurs:
		return fmt.Errorf("cannot erase in a %T, which AllocPictures did not return", buffer)
	case row < 0 || row >= p.Rows || number < 0 || number >= p.Erasures:
		return fmt.Errorf("cannot erase box %d in row %d, with room for %d in each of %d rows", number, row, p.Erasures, p.Rows)
	case min(box.X, box.Y, box.Width, box.Height) < 0 || int(box.X)+int(box.Width) > p.Width || int(box.Y)+int(box.Height) > p.Height:
		return fmt.Errorf("cannot erase %dx%d pixels at %d, %d in a picture of %dx%d", box.Width, box.Height, box.X, box.Y, p.Width, p.Height)
	case math.IsNaN(float64(box.Value[0]) + float64(box.Value[1]) + float64(box.Value[2])):
		return fmt.Errorf("cannot erase with the value %v", box.Value)
	default:
		target.erase(row, number, box)
		return nil
	}
}

// The noise is made of whole numbers and one multiplication, so that every device gives the same bits. kernel/convert.cu
// has the same three functions.

// randomBits is SplitMix64's mixing of a seed and a value's place in its picture.
func randomBits(seed, place uint32) uint64 {
	z := (uint64(seed)<<32 | uint64(place)) * 0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

const largestByteSum = 8 * 0xff

func sumOfBytes(bits uint64) uint64 {
	const alternate = 0x00ff00ff00ff00ff
	return (bits&alternate + bits>>8&alternate) * 0x0001000100010001 >> 48
}

// normalOf takes a sum of eight random bytes, which is nearly normal already. The cube lengthens its tails to match.
func normalOf(sum int64) float32 {
	sum -= largestByteSum / 2
	return float32(sum*(sum*sum+6859330)) * 6.8497e-10
}
