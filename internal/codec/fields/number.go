package fields

import (
	"math"

	"github.com/x448/float16"
)

// Number returns the value of an array that is a single real number.
func (a Array) Number() (_ float64, isNumber bool) {
	if len(a.Shape) > 0 || a.DType[0] == 'c' {
		return 0, false
	}
	var element [8]byte
	copy(element[:], a.Data)
	bits, unused := le.Uint64(element[:]), 64-8*len(a.Data)
	switch {
	case a.DType == "float16":
		return float64(float16.Frombits(uint16(bits)).Float32()), true
	case a.DType == "bfloat16":
		return float64(math.Float32frombits(uint32(bits) << 16)), true
	case a.DType == "float32":
		return float64(math.Float32frombits(uint32(bits))), true
	case a.DType == "float64":
		return math.Float64frombits(bits), true
	case a.DType[0] == 'i':
		return float64(int64(bits) << unused >> unused), true
	}
	return float64(bits), true
}
