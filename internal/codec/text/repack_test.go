package text

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/tinylib/msgp/msgp"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

var repacked = []string{
	`{}`, `[ ]`, "[1]\r\n", `{"\u0061\n": "b\t" , "c":1}`, `{"a": {"b": [null, true, false]}, "a2": ""}`, `["é\n\"\\\/\u00e9\ud83d\ude00\u0000", "a long text without any escape in it"]`,
	`[0, -0, -0.0, 0.1, -123.456, 1e3, 1E-400, 0.30000000000000004, 123456789012345.6, 9007199254740993, -9223372036854775808, 18446744073709551615]`,
}

func TestRepackLeavesFaultsAndRareFormsToAParser(t *testing.T) {
	for _, text := range repacked {
		_, ok := RepackJSON([]byte(text))
		check.True(t, ok, "%s was not repacked", text)
	}
	for _, text := range []string{
		``, `1`, `[1,]`, `[,1]`, `{"a"}`, `{"a":1,}`, `{1:2}`, `[01]`, `[1.]`, `[1e]`, `[-]`, `[.5]`, `[tru]`, `[1] 2`, "[1]\x00", `["a`, "[\"\n\"]", `["\x"]`, `["\u12"]`,
		`["\ud83d"]`, "[\"\xff\"]", `[18446744073709551616]`, strings.Repeat("[", 600) + strings.Repeat("]", 600),
	} {
		_, ok := RepackJSON([]byte(text))
		_, hasMembers := new(Members).Of(text)
		check.True(t, !ok && !hasMembers, "%.40q was taken", text)
	}
}

// withExactNumbers gives floats as their bits, and integers as their digits.
func withExactNumbers(value any) any {
	switch value := value.(type) {
	case json.Number:
		if strings.ContainsAny(string(value), ".eE") {
			number, _ := value.Float64()
			return math.Float64bits(number)
		}
		return strings.Replace(string(value)+" whole", "-0 ", "0 ", 1)
	case float64:
		return math.Float64bits(value)
	case int64, uint64:
		text, _ := json.Marshal(value)
		return string(text) + " whole"
	case []any:
		for i := range value {
			value[i] = withExactNumbers(value[i])
		}
	case map[string]any:
		for name := range value {
			value[name] = withExactNumbers(value[name])
		}
	}
	return value
}

func FuzzRepackAgreesWithEncodingJSON(f *testing.F) {
	for _, text := range repacked {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		packed, ok := RepackJSON(data)
		if !ok || bytes.Contains(data, []byte("NaN")) || bytes.Contains(data, []byte("Infinity")) {
			return
		}
		var want any
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		check.NoError(t, decoder.Decode(&want))
		check.True(t, json.Valid(data), "it is not JSON")
		checkMembers(t, data)
		got, rest, err := msgp.ReadIntfBytes(packed)
		check.NoError(t, err)
		check.Equal(t, len(rest), 0)
		check.Equal(t, withExactNumbers(got), withExactNumbers(want))
	})
}

func checkMembers(t *testing.T, data []byte) {
	members, ok := new(Members).Of(string(data))
	check.Equal(t, ok, data[0] == '{')
	want, got := map[string]json.RawMessage{}, map[string]json.RawMessage{}
	if !ok {
		return
	}
	check.NoError(t, json.Unmarshal(data, &want))
	for _, member := range members {
		var content string
		_ = json.Unmarshal([]byte(member.Raw), &content) // it stays empty for other values
		check.Equal(t, member.Text, content)
		got[member.Name] = json.RawMessage(member.Raw)
	}
	check.Equal(t, got, want)
}
