package columns

import (
	"math"
	"math/big"
)

// LeastLarge is where a float64 stops holding every whole number.
const LeastLarge = 1 << 53

// Exact is a number as the nearest float64 and the rest, which together hold an id or a hash of 64 bits.
type Exact struct{ Float, Rest float64 }

// IsLarge reports whether arithmetic on Float alone might lose digits.
func (e Exact) IsLarge() bool { return math.Abs(e.Float) >= LeastLarge && !math.IsInf(e.Float, 0) }

// Rat returns the number, or nil for NaN and infinity.
func (e Exact) Rat() *big.Rat {
	sum := new(big.Rat).SetFloat64(e.Float)
	if sum != nil && e.Rest != 0 {
		sum.Add(sum, new(big.Rat).SetFloat64(e.Rest))
	}
	return sum
}

// ExactOf returns the nearest Exact to a number.
func ExactOf(number *big.Rat) (e Exact) {
	if e.Float, _ = number.Float64(); e.IsLarge() {
		e.Rest, _ = new(big.Rat).Sub(number, e.Rat()).Float64()
	}
	return e
}

// Whole returns a whole number. Each of its halves is exact as a float64, and so is what rounding takes off their sum.
func Whole[N int64 | uint64](number N) Exact {
	high, low := float64(number&^math.MaxUint32), float64(number&math.MaxUint32)
	sum := high + low
	return Exact{sum, high - sum + low}
}

// bits returns a whole number of 64 bits as Parquet stores it, whether it is signed or not.
func (e Exact) bits() int64 {
	high := math.Floor(e.Float / (1 << 32))
	return int64(high)<<32 + int64(e.Float-high*(1<<32)) + int64(e.Rest)
}

func (e Exact) isBelow(limit float64) bool {
	return e.Float < limit || (e.Float == limit && e.Rest < 0)
}

// Value is one sample's value in a column. A flag is 0 or 1, and a text is 0.
type Value struct {
	Kind Kind
	Exact
	Text string
	// IsRounded says that it was a whole number of more than 64 bits.
	IsRounded bool
}
