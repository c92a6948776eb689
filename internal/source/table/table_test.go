package table_test

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/source/table"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func read(name, text string) (rows, warnings string, err error) {
	opened, err := table.Open(name, io.NewSectionReader(strings.NewReader(text), 0, int64(len(text))), []string{"id"})
	if err != nil {
		return "", "", err
	}
	var out []byte
	err = opened.Rows(func(row table.Row) error { out = row.AppendJSON(out, -1); return nil })
	return string(out), strings.Join(opened.Warnings, "; "), err
}

func TestValues(t *testing.T) {
	for _, test := range []struct{ name, text, rows, warning string }{
		{"x.csv", "id,n,b\n007,\u22120.5,TRUE\n8,１２,\n", `{"id":"007","n":-0.5,"b":true}{"id":"8","n":12,"b":null}`, ""},
		{"x.csv", "id;a;b\nx;0,5;1,200\n", `{"id":"x","a":0.5,"b":1.200}`, ""},
		{"x.csv", "id;a;b\nx;0,5;1.200\n", `{"id":"x","a":0.5,"b":"1.200"}`, `"b" stays text, as line 2 has "1.200"`},
		{"x.tsv", "id\ttags\nx\t1,2\ny\t3\n", `{"id":"x","tags":"1,2"}{"id":"y","tags":"3"}`, "decimals, thousands or a list"},
		{"x.csv", "id,n\nx,1\ny,#DIV/0!\n", `{"id":"x","n":"1"}{"id":"y","n":"#DIV/0!"}`, "line 3"},
		{"x.csv", "id,t\nx,5\" nail\ny, \"two\r\nlines\"\nid,t\n", `{"id":"x","t":"5\" nail"}{"id":"y","t":"two\nlines"}`, ""},
		{"x.tsv", "id\tt\nx\t\"Hi\" he said\n", `{"id":"x","t":"\"Hi\" he said"}`, ""},
		{"x.csv", "A title\n\n,id,,t\n0,x,,None\n", `{"column 1":0,"id":"x","t":"None"}`, ""},
		{"x.json", `{"a.jpg": "cat", "b.jpg": [1, 2]}`, `{"id":"a.jpg","label":"cat"}{"id":"b.jpg","label":[1,2]}`, ""},
		{"x.json", `{"id": ["a", "b"], "n": [1, 2]}`, `{"id":"a","n":1}{"id":"b","n":2}`, ""},
		{"x.jsonl", "[\n {\"id\": 12345678901234567890, \"o\": { \"\\u00e9\": [ \"\\ud800\", {} ] }}\n]", `{"id":12345678901234567890,"o":{"é":["\ud800",{}]}}`, ""},
	} {
		rows, warnings, err := read(test.name, test.text)
		check.NoError(t, err)
		check.Equal(t, rows, test.rows)
		check.True(t, strings.Contains(warnings, test.warning) && (warnings == "") == (test.warning == ""), "%q warns %q", test.text, warnings)
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"": "empty", "PK\x03\x04": "spreadsheet", "[{\"id\":1},\n]": "line 2 is not JSON", `[{"id":1},2]`: "row 2 is not an object",
		`{"id":[1,2],"n":[1]}`: `"n" has 1 values`, `[{"id":` + strings.Repeat("[", 300) + strings.Repeat("]", 300) + "}]": "deeper than the limit",
	} {
		_, _, err := read("x.json", text)
		check.ErrorContains(t, err, want)
	}
}

func FuzzOpen(f *testing.F) {
	for _, seed := range []string{"t\nid;a\n\"x\";1,5\n", `{"id":{"0":1},"n":{"0":NaN}}`, "{\"id\":1}\n{\"id\":[2]}", "\xff\xfei\x00d\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rows, _, err := read("x.txt", text)
		for decoder := json.NewDecoder(strings.NewReader(rows)); err == nil && decoder.More(); {
			check.NoError(t, decoder.Decode(new(json.RawMessage)))
		}
	})
}
