package stage

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/shardctl/shardctl/internal/output"
)

var bytesType = reflect.TypeFor[[]byte]()

// jsonText is a json field on its way into the type that a stage takes.
type jsonText []byte

// convert gives a stage its input. An input of nil is one that the sample lacks.
func convert[In any](value any) (in In, err error) {
	if text, ok := value.(jsonText); ok {
		return in, json.Unmarshal(text, &in)
	}
	if in, ok := value.(In); ok || (value == nil && canBeNil(reflect.TypeFor[In]())) {
		return in, nil
	}
	found := fmt.Sprintf("%T", value)
	if array, ok := output.AsArray(value); ok {
		if converted, ok := output.FromArray(array, reflect.TypeFor[In]()); ok {
			return converted.(In), nil
		}
		found = array.String()
	}
	return in, output.Mismatchf("it is %s, and the stage takes %v", found, reflect.TypeFor[In]())
}

func canBeNil(t reflect.Type) bool {
	return t.Kind() == reflect.Interface || t.Kind() == reflect.Slice || t.Kind() == reflect.Map || t.Kind() == reflect.Pointer
}
