//go:build !amd64 || purego

package text

import (
	"encoding/binary"
	"math/bits"
)

// copyPlain copies text up to the first byte that JSON escapes, and returns the count. It may stop up to 7 bytes before the
// end of either, and may write to all of room.
func copyPlain(room []byte, text string) (n int) {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; n+8 <= min(len(room), len(text)); n += 8 {
		copy(room[n:n+8], text[n:n+8])
		word := binary.LittleEndian.Uint64(room[n:])
		// Below 0x80, a subtraction sets the high bit of a byte that is too small, or that the xor has made 0.
		if special := ((word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)) &^ word & highs; special != 0 {
			return n + bits.TrailingZeros64(special)/8
		}
	}
	return n
}
