package table_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func read(name, text string) (rows, warnings string, err error) {
	return readWith(name, text, table.Options{})
}

func readWith(name, text string, opts table.Options) (rows, warnings string, err error) {
	opts.KeyColumns, opts.Guess = []string{"id"}, func(string) {}
	opts.NeedsNoKey = strings.HasPrefix(name, "rows")
	opts.Warn = func(warning string) { warnings += warning + "; " }
	opened, err := table.Open(name, io.NewSectionReader(strings.NewReader(text), 0, int64(len(text))), opts)
	if err != nil {
		return "", "", err
	}
	var out []byte
	err = opened.Rows(func(row table.Row) error { out = row.AppendJSON(out, nil); return nil })
	return string(out), warnings, err
}

func TestValues(t *testing.T) {
	for _, test := range []struct{ name, text, rows, warning string }{
		{"x.csv", "id,n,b\n007,\u22120.5,TRUE\n8,１２,\n", `{"id":"007","n":-0.5,"b":true}{"id":"8","n":12,"b":null}`, ""},
		{"x.csv", "id;a;b\nx;0,5;1,200\n", `{"id":"x","a":0.5,"b":1.200}`, ""},
		{"x.csv", "id;a;b\nx;0,5;1.200\n", `{"id":"x","a":0.5,"b":"1.200"}`, `"b" stays text, as line 2 has "1.200"`},
		{"x.tsv", "id\ttags\nx\t1,2\ny\t3\n", `{"id":"x","tags":"1,2"}{"id":"y","tags":"3"}`, "decimals, thousands or a list"},
		{"x.tsv", "id\ta\tb\nx\t0,5\t1.200\n", `{"id":"x","a":"0,5","b":"1.200"}`, `"b" stays text`},
		{"x.csv", "id;b\nx;1.200\n", `{"id":"x","b":"1.200"}`, `"b" stays text`},
		{"x.csv", "id,b\nx,1.200\n", `{"id":"x","b":1.200}`, ""},
		{"x.csv", "id,a,b\nx,y\n", `{"id":"x","a":"y","b":""}`, "missing from 1 row, such as line 2"},
		{"x.tsv", "id\tt\nx\t\"two\nlines\"\n", `{"id":"x","t":"two\nlines"}`, ""},
		{"x.csv", "id|t\nx|\"Hi\" he said\n", `{"id":"x","t":"\"Hi\" he said"}`, ""},
		{"x.csv", "photo,y\na.jpg,x\nb.jpg,id\n", `{"photo":"a.jpg","y":"x"}{"photo":"b.jpg","y":"id"}`, ""},
		{"rows.json", `{"t": {"0": "a", "1": "b"}, "n": {"0": 1, "1": 2}}`, `{"t":"a","n":1}{"t":"b","n":2}`, ""},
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

func TestWhatHasTwoReadingsIsRefusedAndAFlagSettlesIt(t *testing.T) {
	const quoted = "id\tt\n1\t\"Come in\n2\tplease\n3\tand sit down\"\n4\tthanks\n"
	ab := table.Options{Header: []string{"a", "b"}}
	for _, test := range []struct {
		name, text string
		refusal    []string
		opts       table.Options
		rows       string
	}{
		{"x.tsv", quoted, []string{"line 2", "Options.Quotes"}, table.Options{Quotes: "text"}, `{"id":1,"t":"\"Come in"}{"id":2,"t":"please"}{"id":3,"t":"and sit down\""}{"id":4,"t":"thanks"}`},
		{"x.tsv", quoted, []string{"line 2"}, table.Options{Quotes: "csv"}, `{"id":1,"t":"Come in\n2\tplease\n3\tand sit down"}{"id":4,"t":"thanks"}`},
		{"x.tsv", "t\n\"a\nb\"\n", []string{"line 2"}, table.Options{Quotes: "text"}, `{"t":"\"a"}{"t":"b\""}`},
		{"x.tsv", "a dog, asleep\thttp://x/1\na cat\thttp://x/2\n", []string{"line 1", "Options.Header"}, ab, `{"a":"a dog, asleep","b":"http://x/1"}{"a":"a cat","b":"http://x/2"}`},
		{"x.csv", "a.jpg,0\nb.jpg,1\n", []string{`"a.jpg" looks like data`, "Options.Header"}, ab, `{"a":"a.jpg","b":0}{"a":"b.jpg","b":1}`},
		{"x.tsv", "A dog runs home.\t7\nA cat.\t8\n", []string{`"A dog runs home." looks like data`, "Options.Header"}, ab, `{"a":"A dog runs home.","b":7}{"a":"A cat.","b":8}`},
		{"x.csv", "town,2020\nUlm,5\n", []string{`"2020" looks like data`}, table.Options{Header: []string{"town", "2020"}}, `{"town":"Ulm","2020":5}`},
		{"x.csv", "a|Hello|hello\n", []string{"Options.Header"}, table.Options{Header: []string{"a", "b", "c"}}, `{"a":"a","b":"Hello","c":"hello"}`},
		{"x.csv", "a,b\ncat,noun\nid,noun\n", []string{"line 3", "Options.Header"}, ab, `{"a":"cat","b":"noun"}{"a":"id","b":"noun"}`},
		{"x.csv", "Where,,Size\na,b,c\nUlm,DE,5\n", []string{"line 2", "second line of the header"}, table.Options{Header: []string{"a", "b", "c"}}, `{"a":"Ulm","b":"DE","c":5}`},
		{"x.csv", "a,,c\nUlm,DE,big\nRom,IT,5\n", []string{"line 2"}, table.Options{Header: []string{"a", "", "c"}}, `{"a":"Ulm","column 2":"DE","c":"big"}{"a":"Rom","column 2":"IT","c":"5"}`},
		{"x.csv", "a;b,c\nx;y,z\n", []string{"Options.Delimiter"}, table.Options{Delimiter: ";"}, `{"a":"x","b,c":"y,z"}`},
	} {
		_, _, err := read(test.name, test.text)
		check.ErrorContains(t, err, test.refusal...)
		rows, _, err := readWith(test.name, test.text, test.opts)
		check.NoError(t, err)
		check.Equal(t, rows, test.rows)
	}
}

func TestWhatIsPastTheLimitIsRefusedWithoutBeingHeld(t *testing.T) {
	const limit = 32 << 20
	table.LimitText(t, limit)
	long := "{\"id\":1}\n{\"id\":\"" + strings.Repeat("a", limit)
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = io.WriteString(w, long)
	check.NoError(t, w.Close())
	for name, text := range map[string]string{"x.jsonl": long, "x.jsonl.gz": packed.String(), "x.json.gz": packed.String(), "x.csv.gz": packed.String(), "x.csv": long} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := read(name, text)
		runtime.ReadMemStats(&after)
		check.ErrorContains(t, err, "the limit of 32 MiB")
		check.True(t, after.TotalAlloc-before.TotalAlloc < limit/8, "%s took %d bytes", name, after.TotalAlloc-before.TotalAlloc)
	}
	rows, _, err := read("x.jsonl", long[:limit/8]+`"}`)
	check.True(t, err == nil && len(rows) == limit/8+1, "a long line within the limit gives %d bytes, %v", len(rows), err)

	table.LimitText(t, 1000)
	packed.Reset()
	check.NoError(t, parquet.Write(&packed, []struct{ Text string }{{long[:2000]}}))
	_, _, err = read("x.parquet", packed.String())
	check.ErrorContains(t, err, "rows larger than the limit")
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
