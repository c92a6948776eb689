package order

import (
	"fmt"
	"slices"
)

// Shards are those that the order was made of, for one source. They must not be changed.
func (o *Order) Shards(source int) []Shard { return o.sources[source].shards }

// Has reports whether the sample at a place takes part.
func (s *Shard) Has(place int32) bool {
	_, isListed := slices.BinarySearch(s.Keep, place)
	return isListed || s.Keep == nil
}

// KeepBits is Keep with a bit for each sample, the lowest first. It is nil where Keep is.
func (s *Shard) KeepBits() []byte {
	if s.Keep == nil {
		return nil
	}
	bits := make([]byte, ceilDiv(s.Samples, 8))
	for _, n := range s.Keep {
		bits[n/8] |= 1 << (n % 8)
	}
	return bits
}

// SetKeepBits undoes KeepBits.
func (s *Shard) SetKeepBits(bits []byte) error {
	s.Keep = nil
	if bits == nil {
		return nil
	}
	if len(bits) != ceilDiv(s.Samples, 8) {
		return fmt.Errorf("%d bytes are not a bit for each of %d samples", len(bits), s.Samples)
	}
	s.Keep = []int32{}
	for n := range int32(s.Samples) {
		if bits[n/8]&(1<<(n%8)) != 0 {
			s.Keep = append(s.Keep, n)
		}
	}
	return nil
}
