// Package stage is the output that runs the user's own functions on each sample.
package stage

import (
	"math/rand/v2"
	"reflect"
)

// Kind says what a stage does with its function's result.
type Kind int

// The kinds, as reader.Map, reader.Filter and reader.Deterministic describe them.
const (
	Map Kind = iota + 1
	Filter
	Deterministic
)

// Stage is one function, and where its input and its result are.
type Stage struct {
	Kind              Kind
	From, To, Version string

	in, out reflect.Type
	run     func(in any, rng *rand.Rand) (any, error)

	source source
	// field is what a deterministic stage's input comes from, through any other stages.
	field string
}

type source int

const (
	fromField source = iota
	fromStage
	fromTensor
	fromSample
)

// WithFunction completes a stage.
func WithFunction[In, Out any](s Stage, do func(In, *rand.Rand) (Out, error)) Stage {
	s.in, s.out = reflect.TypeFor[In](), reflect.TypeFor[Out]()
	s.run = func(in any, rng *rand.Rand) (any, error) {
		typed, err := convert[In](in)
		if err != nil {
			return nil, err
		}
		return do(typed, rng)
	}
	return s
}
