package supply

import (
	"reflect"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestAStateTakesTheOldestFormatThatHoldsIt(t *testing.T) {
	for _, state := range []State{
		{Format: 1, Dataset: "a", Weights: []float64{1, 2}},
		{Format: 2, Mixes: []order.Mix{{}}},
		{Format: 2, Additions: Additions{EpochSteps: 5}},
		{Format: 3, Additions: Additions{Plan: "pack"}},
	} {
		data, err := state.Encode()
		check.NoError(t, err)
		parsed, err := ParseState(data)
		check.NoError(t, err)
		check.Equal(t, parsed, state)
	}
	for text, want := range map[string]string{`{"format":4}`: "upgrade shardctl", `{}`: "no format version", `[1]`: "not a saved state"} {
		_, err := ParseState([]byte(text))
		check.ErrorContains(t, err, want)
	}
}

// A new member of State fails this until it is either compared or listed.
func TestAStateOfAnotherOrderIsRefused(t *testing.T) {
	positions := []string{"Format", "Epoch", "Offset", "Step", "Pass", "Round", "Taken", "Additions"}
	leftToSupplies := []string{"Weights", "Mixes", "BatchSize", "WorldSize", "Memory", "Fields"}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[State]()) {
		if slices.Contains(positions, field.Name) || slices.Contains(leftToSupplies, field.Name) {
			continue
		}
		var saved State
		switch value := reflect.ValueOf(&saved).Elem().FieldByIndex(field.Index); value.Kind() {
		case reflect.String:
			value.SetString("other")
		case reflect.Bool:
			value.SetBool(true)
		default:
			value.Set(reflect.ValueOf(2).Convert(field.Type))
		}
		check.True(t, saved.CheckAgainst(State{}) != nil && saved.CheckAgainst(saved) == nil, "%s is not compared", field.Name)
	}
	check.ErrorContains(t, State{Offset: -1}.CheckAgainst(State{}), "damaged")
}
