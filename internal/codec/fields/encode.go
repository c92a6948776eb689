package fields

import (
	"fmt"
	"math"
	"strings"

	"github.com/x448/float16"
)

// NPYHeader is what comes before an array's data in a .npy file.
func NPYHeader(dtype string, shape []int) []byte {
	const version, alignment = "\x01\x00", 64
	order, kind := '<', dtype[:1] // b, i, u, f or c, as NumPy's names and codes begin alike
	if dtype == "bfloat16" {
		kind = "V"
	}
	if ItemSize(dtype) == 1 {
		order = '|'
	}
	var sizes strings.Builder
	for _, size := range shape {
		fmt.Fprintf(&sizes, "%d,", size)
	}
	text := fmt.Sprintf("{'descr': '%c%s%d', 'fortran_order': False, 'shape': (%s), }", order, kind, ItemSize(dtype), &sizes)
	text += strings.Repeat(" ", alignment-1-(len(npyMagic+version)+2+len(text))%alignment) + "\n"
	return append(le.AppendUint16([]byte(npyMagic+version), uint16(len(text))), text...)
}

// EncodeNumber returns one element of an array. ok is false if the type cannot hold the value.
func EncodeNumber(dtype string, value float64) (element []byte, ok bool) {
	size := ItemSize(dtype)
	switch dtype {
	case "float16":
		half := float16.Fromfloat32(float32(value))
		return le.AppendUint16(nil, half.Bits()), !half.IsInf(0) || math.IsInf(value, 0)
	case "bfloat16":
		return le.AppendUint16(nil, uint16(math.Float32bits(float32(value))>>16)), true
	case "float32", "complex64":
		return append(le.AppendUint32(nil, math.Float32bits(float32(value))), make([]byte, size-4)...), true
	case "float64", "complex128":
		return append(le.AppendUint64(nil, math.Float64bits(value)), make([]byte, size-8)...), true
	}
	least, end := 0.0, math.Exp2(float64(8*size))
	if dtype == "bool" {
		end = 2
	} else if dtype[0] == 'i' {
		least, end = -end/2, end/2
	}
	bits := uint64(value)
	if value < 0 {
		bits = uint64(int64(value))
	}
	return le.AppendUint64(nil, bits)[:size], value == math.Trunc(value) && value >= least && value < end
}
