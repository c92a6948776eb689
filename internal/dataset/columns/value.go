package columns

import (
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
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
	e.Float, _ = number.Float64()
	if e.IsLarge() {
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

// ValueOf gives a JSON value as a column holds it. isValue is false for null, NaN, infinity, lists and objects.
func ValueOf(member gjson.Result) (_ Value, isValue bool) {
	switch member.Type {
	case gjson.Number:
		value := Value{Kind: Number, Exact: Exact{Float: member.Num}}
		if value.IsLarge() && !strings.ContainsAny(member.Raw, ".eE") {
			if signed, err := strconv.ParseInt(member.Raw, 10, 64); err == nil {
				value.Exact = Whole(signed)
			} else if unsigned, err := strconv.ParseUint(member.Raw, 10, 64); err == nil {
				value.Exact = Whole(unsigned)
			} else {
				value.IsRounded = true
			}
		}
		return value, !math.IsNaN(member.Num) && !math.IsInf(member.Num, 0)
	case gjson.True:
		return Value{Kind: Flag, Exact: Exact{Float: 1}}, true
	case gjson.False:
		return Value{Kind: Flag}, true
	}
	return Value{Kind: Text, Text: member.Str}, member.Type == gjson.String
}

// SetMeasured gives a sample a value of JSON, which it does not keep a part of. A long text is only counted.
func (c *Column) SetMeasured(place int, value Value) {
	if len(value.Text) > MaxTextBytes {
		c.TooLong++
		return
	}
	value.Text = strings.Clone(value.Text)
	c.SetValue(place, value)
}

// SetJSON is SetMeasured, and does nothing for a value of another kind.
func (c *Column) SetJSON(place int, member gjson.Result) {
	if value, isValue := ValueOf(member); isValue && value.Kind == c.Kind {
		c.SetMeasured(place, value)
	}
}
