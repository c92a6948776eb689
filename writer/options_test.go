package writer

import (
	"reflect"
	"testing"
)

func TestEveryOptionOfASourceIsPassedOn(t *testing.T) {
	for _, field := range reflect.VisibleFields(reflect.TypeOf(new(Options).forSource()).Elem()) {
		if field.Anonymous {
			continue
		}
		var opts Options
		switch value := reflect.ValueOf(&opts).Elem().FieldByName(field.Name); value.Kind() {
		case reflect.Bool:
			value.SetBool(true)
		case reflect.Float64:
			value.SetFloat(1)
		case reflect.Int, reflect.Int64:
			value.SetInt(1)
		case reflect.String:
			value.SetString("x")
		case reflect.Slice:
			value.Set(reflect.ValueOf([]string{"x"}))
		case reflect.Pointer:
			value.Set(reflect.New(value.Type().Elem()))
		case reflect.Func:
			opts.Scanning = func(int64) {}
		default:
			opts.S3.Anonymous = true
		}
		if reflect.ValueOf(opts.forSource()).Elem().FieldByName(field.Name).IsZero() {
			t.Errorf("forSource drops %s", field.Name)
		}
	}
}
