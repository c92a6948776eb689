package compressed

import (
	"bufio"
	"errors"
	"io"
	"math/bits"
	"slices"
)

// Deflate64 is RFC 1951 with two changes: the distance codes 30 and 31 are used, and the length code 285 has 16 extra
// bits. Windows uses it for large zips, and neither the standard library nor klauspost/compress reads it.

var errDeflate64 = errors.New("damaged Deflate64 data")

// Inflate64 fills data from a Deflate64 stream, which must hold exactly that much.
func Inflate64(data []byte, r io.Reader) error {
	d := &inflater{in: bufio.NewReaderSize(r, 32<<10), out: data[:0:len(data)]}
	for isLast := false; !isLast && d.err == nil; {
		isLast = d.take(1) == 1
		switch d.take(2) {
		case 0:
			d.storedBlock()
		case 1:
			d.codedBlock(fixedLengths[:288], fixedLengths[288:])
		case 2:
			d.codedBlock(d.readLengths())
		default:
			d.require(false)
		}
	}
	d.require(len(d.out) == len(data))
	return d.err
}

// fixedLengths are those of the fixed codes for literals, and then for distances.
var fixedLengths = slices.Concat(repeat(8, 144), repeat(9, 112), repeat(7, 24), repeat(8, 8), repeat(5, 32))

func repeat(length byte, count int) []byte { return slices.Repeat([]byte{length}, count) }

// inflater keeps its first error, and reads zeros after it.
type inflater struct {
	in    *bufio.Reader
	bits  uint64
	count int // of bits
	out   []byte
	err   error

	literals, distances code
}

// code maps the next bits to a symbol<<4 | its length, or to 0.
type code []uint16

func (d *inflater) require(isSound bool) bool {
	if !isSound && d.err == nil {
		d.err = errDeflate64
	}
	return d.err == nil
}

func (d *inflater) fill() {
	for ; d.count < 16; d.count += 8 {
		b, err := d.in.ReadByte()
		if err != nil {
			if !errors.Is(err, io.EOF) && d.err == nil {
				d.err = err
			}
			return
		}
		d.bits |= uint64(b) << d.count
	}
}

func (d *inflater) take(count int) int {
	d.fill()
	if !d.require(count <= d.count) {
		return 0
	}
	value := d.bits & (1<<count - 1)
	d.bits, d.count = d.bits>>count, d.count-count
	return int(value)
}

func (d *inflater) symbol(c code) int {
	d.fill()
	entry := c[d.bits&uint64(len(c)-1)]
	d.require(entry != 0)
	d.take(int(entry & 15))
	return int(entry >> 4)
}

// newCode numbers the symbols in order of length, as the format does.
func (d *inflater) newCode(c code, lengths []byte) code {
	longest := slices.Max(lengths)
	c = append(c[:0], make(code, 1<<longest)...)
	for length, next := byte(1), 0; length <= longest; length, next = length+1, next<<1 {
		for symbol, own := range lengths {
			if own == length && d.require(next < 1<<length) {
				for i := int(bits.Reverse16(uint16(next)) >> (16 - length)); i < len(c); i += 1 << length {
					c[i] = uint16(symbol)<<4 | uint16(length)
				}
				next++
			}
		}
	}
	return c
}

func (d *inflater) storedBlock() {
	d.take(d.count % 8)
	size := d.take(16)
	if d.require(size^d.take(16) == 0xffff && size <= cap(d.out)-len(d.out)) {
		for range size {
			d.out = append(d.out, byte(d.take(8)))
		}
	}
}

func (d *inflater) readLengths() (literals, distances []byte) {
	literalCount, distanceCount, headerCount := 257+d.take(5), 1+d.take(5), 4+d.take(4)
	header := make([]byte, 19)
	for _, symbol := range []int{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}[:headerCount] {
		header[symbol] = byte(d.take(3))
	}
	var lengths []byte
	for c := d.newCode(nil, header); len(lengths) < literalCount+distanceCount; {
		switch symbol := d.symbol(c); {
		case symbol == 16 && d.require(lengths != nil):
			lengths = append(lengths, repeat(lengths[len(lengths)-1], 3+d.take(2))...)
		case symbol == 17:
			lengths = append(lengths, repeat(0, 3+d.take(3))...)
		case symbol == 18:
			lengths = append(lengths, repeat(0, 11+d.take(7))...)
		default:
			lengths = append(lengths, byte(symbol%16))
		}
	}
	d.require(len(lengths) == literalCount+distanceCount)
	return lengths[:literalCount], lengths[literalCount:]
}

// number reads the extra bits of a length or a distance. Each group of 1<<groupBits symbols has one bit more than the last.
func (d *inflater) number(symbol, groupBits int) int {
	group := 1 << groupBits
	if symbol < group {
		return symbol
	}
	extra := symbol>>groupBits - 1
	return (group+symbol%group)<<extra + d.take(extra)
}

func (d *inflater) codedBlock(literalLengths, distanceLengths []byte) {
	const endOfBlock, longMatch = 256, 285
	d.literals, d.distances = d.newCode(d.literals, literalLengths), d.newCode(d.distances, distanceLengths)
	for symbol := d.symbol(d.literals); symbol != endOfBlock && d.require(symbol <= longMatch && len(d.out) < cap(d.out)); symbol = d.symbol(d.literals) {
		length := 3
		switch {
		case symbol < endOfBlock:
			d.out = append(d.out, byte(symbol))
			continue
		case symbol == longMatch:
			length += d.take(16)
		default:
			length += d.number(symbol-endOfBlock-1, 2)
		}
		distance := 1 + d.number(d.symbol(d.distances), 1)
		if d.require(distance <= len(d.out) && length <= cap(d.out)-len(d.out)) {
			for from, end := len(d.out)-distance, len(d.out)+length; len(d.out) < end; { // the match may overlap its own output
				d.out = append(d.out, d.out[from:min(len(d.out), from+end-len(d.out))]...)
			}
		}
	}
}
