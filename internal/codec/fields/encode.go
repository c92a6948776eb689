package fields

import (
	"encoding/binary"
	"fmt"
	"strings"
)

// NPYHeader is what comes before an array's data in a .npy file.
func NPYHeader(dtype string, shape []int) []byte {
	const version, alignment = "\x01\x00", 64
	order, kind := '<', dtype[:1] // b, i, u, f or c, as NumPy's names and codes begin alike
	if ItemSize(dtype) == 1 {
		order = '|'
	}
	var sizes strings.Builder
	for _, size := range shape {
		fmt.Fprintf(&sizes, "%d,", size)
	}
	text := fmt.Sprintf("{'descr': '%c%s%d', 'fortran_order': False, 'shape': (%s), }", order, kind, ItemSize(dtype), &sizes)
	text += strings.Repeat(" ", alignment-1-(len(npyMagic+version)+2+len(text))%alignment) + "\n"
	return append(binary.LittleEndian.AppendUint16([]byte(npyMagic+version), uint16(len(text))), text...)
}
