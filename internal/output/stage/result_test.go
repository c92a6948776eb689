package stage

import (
	"reflect"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

// Array stands for reader.Array.
type Array output.Array

func init() {
	output.Public.Array = func(array output.Array) any { return Array(array) }
	output.Public.AsArray = func(value any) (output.Array, bool) { array, ok := value.(Array); return output.Array(array), ok }
}

func TestResultsComeBackAsTheyWentIn(t *testing.T) {
	for _, value := range []any{
		"text", "", true, -3, int32(-1 << 31), int64(1<<63 - 1), float32(0.5), 1e300, []byte{1, 2}, []bool{true, false}, []int{-1, 1 << 40},
		[]int32{}, []uint16{65535}, []float64{-0.25}, Array{DType: "int64", Shape: []int{1, 2}, Data: []byte(strings.Repeat("\xff", 16))}, Array{DType: "float16", Data: []byte{1, 2}},
	} {
		encoded := appendResult(nil, value)
		got, err := parseResult(encoded, reflect.TypeOf(value))
		check.NoError(t, err)
		check.Equal(t, got, value)
		_, err = parseResult(encoded[:len(encoded)-1], reflect.TypeOf(value))
		check.True(t, err != nil, "%v parses when cut short", value)
	}
}
