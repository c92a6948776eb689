// Package seeded is the one source of random numbers behind orders, packs and augmentation. math/rand does not
// promise the same shuffle in every Go release, and saved states need that, so this is SplitMix64 written out.
package seeded

import "math/bits"

// Rand is a stream of random numbers.
type Rand struct{ state uint64 }

// New returns the stream that these values name.
func New(values ...uint64) *Rand {
	r := &Rand{}
	for _, value := range values {
		r.state = r.Uint64() ^ value
	}
	return r
}

// Uint64 returns the next number.
func (r *Rand) Uint64() uint64 {
	r.state += 0x9e3779b97f4a7c15
	z := (r.state ^ r.state>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// Below returns a number from 0 to n-1.
func (r *Rand) Below(n int64) int64 {
	high, _ := bits.Mul64(r.Uint64(), uint64(n))
	return int64(high)
}

// Between returns a number from low up to high.
func (r *Rand) Between(low, high float64) float64 {
	return low + float64((high-low)*(float64(r.Uint64()>>11)/(1<<53)))
}

// Shuffle permutes items.
func Shuffle[T any](r *Rand, items []T) {
	for i := len(items) - 1; i > 0; i-- {
		j := r.Below(int64(i + 1))
		items[i], items[j] = items[j], items[i]
	}
}
