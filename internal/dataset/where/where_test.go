package where_test

import (
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/source/measure"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/tarshard"
)

func TestExpressions(t *testing.T) {
	const keys = "abcd"
	var b measure.Builder
	for i, json := range []string{
		`{"n": 1, "m": 4, "t": "a cat", "ok": true, "my key": 1, "id": 9007199254740993, "other": 9007199254740992}`,
		`{"id": 9007199254740992, "other": 9007199254740992, "n": 2.5, "m": -1, "t": "dog", "ok": false}`, `{"m": NaN, "n": "n/a", "t": null, "id": 18446744073709551615}`, `{}`,
	} {
		b.Sample(tarshard.Sample{Key: keys[i : i+1], Fields: []tarshard.Field{{Name: "json", Data: []byte(json)}}})
	}
	for text, want := range map[string]string{
		"json.n > 1": "b", "json.n >= 1": "ab", "json.n < 2.5": "a", "json.n <= 2.5": "ab", "json.n == 1": "a", "json.n != 1": "b", "not (json.n == 1)": "bcd",
		"1 < json.n < 3": "b", "json.n > 1 or json.m > 0 and json.ok": "ab", `json.n == "n/a"`: "c", "json.n < json.m": "a", "json.m == -1": "b",
		"json.m / json.n > 3": "a", "json.m % 2 == 0": "a", "json.n * 2 + 1 - json.m == 7": "b", "min(json.n, json.m) >= 1": "a", "max(json.n, json.m) < 3": "b", "abs(json.m) == 1": "b",
		"json.ok": "a", "json.ok == false": "b", "!json.ok": "bcd", `json["my key"] == 1`: "a", `$env["json.my key"] == 1`: "a", "json.bytes == 2": "d",
		`json.t != "dog"`: "a", `key > "b"`: "cd", `json.t contains "cat"`: "a", `json.t not contains "cat"`: "b", `json.t startsWith "d"`: "b", `json.t endsWith "t"`: "a", `json.t matches "^.o"`: "b",
		`json.t in ["dog", "x"]`: "b", `json.t not in ["dog"]`: "a", "json.m in [-1, 7]": "b", "json.m not in [-1]": "a",
		"json.n == nil": "d", "json.m != nil": "ab", "json.m == nil or json.m > 0": "acd",
		"json.id == 9007199254740993": "a", "json.id > 9007199254740992": "ac", "json.id in [9007199254740992]": "b", "json.id == json.other": "b", "json.id % 10 == 5": "c",
		"json.id % 2 == 1": "ac", "json.id - json.other == 1": "a", "-json.id == -9007199254740993": "a", "max(json.id, json.other) == 9007199254740993": "a", "json.id % 0 == 0": "",
	} {
		filter, err := where.Parse(text)
		check.NoError(t, err)
		got, values := "", b.Select(filter.Columns)
		for place := range keys {
			if filter.Holds(values, place) {
				got += keys[place : place+1]
			}
		}
		check.True(t, got == want, "%s keeps %q, and not %q", text, got, want)
	}
}

func TestBadExpressionsAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"width = 3": "unexpected token", "width >": "unexpected token", "width + 1": "not a comparison", "1 < 2": "names no column", `width + 1 == "a"`: "not a text",
		"len(key) > 3": "not a number", "x in y": "in takes a list", "x in [cat]": "put a text in quotes", `x matches "("`: "missing closing", "x < nil": "COLUMN == nil",
		strings.Repeat("x + ", 100_000) + "1 > 0": "exceeds",
	} {
		_, err := where.Parse(text)
		check.ErrorContains(t, err, "Options.Where", want)
	}
}
